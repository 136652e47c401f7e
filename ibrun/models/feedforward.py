"""ibrun's own networks: convolutions, then dense hidden layers, then a softmax."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ibrun.datasets.dataset import Dataset
from ibrun.errors import UserError
from ibrun.models.activations import ACTIVATIONS, SOFTMAX, Activation
from ibrun.models.layers import KERNEL, Layer, Norm, convolved
from ibrun.models.model import Architecture, MeasuredLayer, Model, Sampler, StackedModel
from ibrun.options.settings import setting

MOST_LAYERS = 100
LEAST_NOISE = 1e-4  # Below this σ, rounding to float32 is no longer small beside the noise.
TRUNCATION = 2  # Initial weights lie within this many standard deviations.


@dataclass(frozen=True, kw_only=True)
class Feedforward(Architecture):
    """The keys of the shipped architectures.

    Every ``init_scale`` starts from the same draw. Batch norm comes before each hidden activation, and its scales and
    shifts count in no weight norm or gradient statistic. Noise is added after each hidden activation.
    """

    widths: tuple[int, ...] = setting(meaning="units in each dense hidden layer", between=(1, 10**5))
    depth: int | None = setting(None, "use the first so many widths, the last one repeating", between=(0, MOST_LAYERS))
    channels: tuple[int, ...] = setting((), "5×5 convolutions of stride 2 before the dense layers", between=(1, 4096))
    activation: str = setting("tanh", "of the hidden layers", choices=ACTIVATIONS)
    init: str = setting("fan_in", "initial weights have σ = 1/√ of this count", choices=("fan_in", "fan_out"))
    init_scale: float = setting(1.0, "multiplies the initial weights", between=(1e-9, 1e9))
    dropout: float = setting(0.0, "the share of the hidden activations that training sets to 0", between=(0.0, 0.99))
    batch_norm: bool = setting(False, "normalise each hidden layer's pre-activations over the batch")
    quantize_bits: int | None = setting(None, "round hidden activations, in training too", between=(1, 16))
    noise: float = setting(0.0, "σ of the Gaussian noise that is added to every hidden unit", between=(0.0, 100.0))

    def __post_init__(self) -> None:
        if len(self.widths) + len(self.channels) > MOST_LAYERS:
            raise UserError(f"architecture.widths lists too many layers. The limit is {MOST_LAYERS}.")
        if self.depth and not self.widths:
            raise UserError(f"architecture.depth={self.depth} has no width to use. Give architecture.widths too.")
        if self.noise:
            self._check_noise()

    def _check_noise(self) -> None:
        """Raise a UserError unless the noisy layers' information can be measured."""
        if self.noise < LEAST_NOISE:
            raise UserError(f"architecture.noise={self.noise:g} is lost in rounding. Use 0, or {LEAST_NOISE} or more.")
        if not self.hidden_widths:
            raise UserError("architecture.noise is added to hidden layers, and there are none. Give some widths.")
        for key in ("channels", "batch_norm", "quantize_bits"):
            if getattr(self, key):
                raise UserError(f"architecture.noise cannot go with architecture.{key}. Leave one of them out.")

    @property
    def hidden_widths(self) -> tuple[int, ...]:
        """The widths of the dense hidden layers, once ``depth`` has cut or lengthened them."""
        if self.depth is None:
            return self.widths
        return (self.widths + self.widths[-1:] * self.depth)[: self.depth]

    def caption(self) -> str:
        shape = f"hidden widths {'-'.join(map(str, self.hidden_widths)) or 'none'}"
        if self.channels:
            shape = f"convolutions {'-'.join(map(str, self.channels))}, then {shape}"
        activation = self.activation
        if self.quantize_bits:
            activation += f" in {self.quantize_bits} bits"
        if self.noise:
            activation += f", noise σ = {self.noise:g}"
        if self.batch_norm:
            activation += ", batch norm"
        if self.dropout:
            activation += f", dropout {self.dropout:g}"
        if self.init_scale != 1:
            activation += f", initial weights ×{self.init_scale:g}"
        return f"{shape} · {activation}"

    def build(self, data: Dataset) -> Network:
        layers = []
        offset = 0
        features = data.inputs.shape[1]

        image = data.image_shape
        for channels in self.channels:
            if image is None:
                raise UserError("Convolutions need images, and this dataset has none. Choose a dense architecture.")
            height = convolved(image[1])
            width = convolved(image[2])
            layers.append(Layer(image[0] * KERNEL**2, channels, offset, image, positions=height * width))
            image = (channels, height, width)
            features = layers[-1].units
            offset = layers[-1].biases.stop

        for units in (*self.hidden_widths, len(data.classes)):
            layers.append(Layer(features, units, offset))
            features = units
            offset = layers[-1].biases.stop
        return Network(
            layers=tuple(layers),
            activation=ACTIVATIONS[self.activation],
            quantize_bits=self.quantize_bits,
            init=self.init,
            init_scale=self.init_scale,
            dropout=self.dropout,
            batch_norm=self.batch_norm,
            noise=self.noise,
        )


@dataclass(frozen=True)
class Network(Model):
    """A feedforward network that has been fitted to a dataset. Its ``repr`` identifies its compiled kernel."""

    layers: tuple[Layer, ...]
    activation: Activation
    quantize_bits: int | None
    init: str = field(repr=False, compare=False)
    init_scale: float = field(default=1.0, repr=False, compare=False)
    dropout: float = 0.0
    batch_norm: bool = False
    noise: float = 0.0  # Noise of this σ follows each hidden activation, in training and evaluation alike.

    @property
    def size(self) -> int:
        return self.norms[-1].running_variance.stop if self.norms else self.layers[-1].biases.stop

    @property
    def is_random(self) -> bool:
        """Whether a training step draws noise or dropout."""
        return self.noise > 0 or self.dropout > 0

    @cached_property
    def norms(self) -> tuple[Norm, ...]:
        """The hidden layers' batch norms, if there are any. They follow the last layer in the parameter vector."""
        if not self.batch_norm:
            return ()

        norms = []
        offset = self.layers[-1].biases.stop
        for layer in self.layers[:-1]:
            starts = [offset + part * layer.fan_out for part in range(len(Norm._fields))]
            norms.append(Norm(*(slice(start, start + layer.fan_out) for start in starts)))
            offset = norms[-1].running_variance.stop
        return tuple(norms)

    @cached_property
    def measured_layers(self) -> tuple[MeasuredLayer, ...]:
        measured = []
        for number, layer in enumerate(self.layers, 1):
            is_output = number == len(self.layers)

            # The output has no noise of its own, and its Gaussian is a projection of the last hidden layer's.
            source = number - 1 if is_output else number
            measured.append(
                MeasuredLayer(
                    name="output" if is_output else f"layer {number}",
                    units=layer.units,
                    activation=SOFTMAX if is_output else self.activation,
                    weights=(layer.weights,),
                    levels=self.levels,
                    is_stochastic=self.noise > 0,
                    noisy_input=self.noise > 0 and source > 1,
                )
            )
        return tuple(measured)

    @property
    def levels(self) -> tuple[float, float] | None:
        """(one level, the spacing) of quantised activations.

        2^bits levels span a bounded range. Unbounded units have tanh's spacing and a level at 0, so ReLU's zero stays.
        """
        if self.quantize_bits is None:
            return None
        intervals = 2**self.quantize_bits - 1
        if not self.activation.bounded:
            return 0.0, 2 / intervals
        return float(self.activation.lowest), (self.activation.highest - self.activation.lowest) / intervals

    def quantize[Values: Any](self, values: Values) -> Values:
        """Round to the nearest level, if there are levels: for NumPy arrays, tensors and machine vectors alike."""
        if self.levels is None:
            return values
        origin, spacing = self.levels
        return ((values - origin) * (1 / spacing)).round() * spacing + origin

    def initial_parameters(self, generator: np.random.Generator) -> NDArray[np.float32]:
        """Draw weights from a normal distribution with σ = init_scale/√fan, truncated at 2σ. Biases are zero."""
        parameters = np.zeros(self.size, np.float32)
        for layer in self.layers:
            weights = generator.standard_normal(layer.fan_in * layer.fan_out)
            while (outside := np.abs(weights) > TRUNCATION).any():
                weights[outside] = generator.standard_normal(outside.sum())
            fan = layer.fan_in if self.init == "fan_in" else layer.fan_out
            parameters[layer.weights] = self.init_scale * weights / np.sqrt(fan)
        for norm in self.norms:
            parameters[norm.scale] = 1
            parameters[norm.running_variance] = 1
        return parameters

    def stacked(self, device: str) -> StackedModel:
        from ibrun.models.stacked_feedforward import StackedFeedforward

        return StackedFeedforward(
            layers=self.layers,
            norms=self.norms,
            activation=self.activation,
            noise=self.noise,
            dropout=self.dropout,
            quantize=self.quantize if self.levels else None,
        )

    def sampler(self, parameters: NDArray[np.float32], inputs: NDArray[np.float32]) -> Sampler:
        from ibrun.models.noisy_sampler import NoisySampler

        function = self.activation.function or self.activation.non_monotonic
        weights = [parameters[layer.weights].reshape(-1, layer.fan_out) for layer in self.layers]
        biases = [parameters[layer.biases] for layer in self.layers]
        return NoisySampler(weights, biases, function, self.noise, inputs)
