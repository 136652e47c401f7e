"""The training loop that every code's networks share."""

import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional
from torch.optim import swa_utils
from torch.utils.flop_counter import FlopCounterMode

from ibrun.coding.computation import Computation, spans
from ibrun.coding.message import Message

# Random warps of training images: the codes' data augmentation.

# Standard deviations, for an image that spans [−1, 1].
ROTATION_STD = 0.15
STRETCH_STD = 0.08
SHIFT_STD = 0.07
ELASTIC_STD = 0.06
LOG_GAMMA_STD = 0.5  # of the log of the power that pixels are raised to

KNOTS = 6  # the displacement is drawn on a grid of KNOTS × KNOTS points, and interpolated between them
DARKEST = 1e-4  # keeps the logarithm of a pixel finite


def distort(images: Tensor, strength: float, generator: Generator) -> Tensor:
    """Warp each image (image, channel, height, width) at random, and thicken or thin its strokes.

    The pixel at u is read from u + s·(A·u + b + e(u)), with zeros outside the frame. A is a small rotation plus a
    random matrix, b a shift and e a smooth field. Each image has its own s between 0 and ``strength``, so a network
    also sees nearly clean images, which matters where classes differ in fine detail.
    """
    count, _, height, width = images.shape

    def normal(*shape: int) -> Tensor:
        """Draw standard normal numbers of this shape for each image."""
        return torch.randn(count, *shape, generator=generator)

    strengths = strength * torch.rand(count, 1, 1, 1, generator=generator).sqrt()

    # Displace the knots.
    quarter_turn = torch.tensor([[0.0, -1.0], [1.0, 0.0]])
    stretch = STRETCH_STD * normal(2, 2)
    rotation = ROTATION_STD * normal(1, 1) * quarter_turn
    shift = SHIFT_STD * normal(2, 1, 1)
    elastic = ELASTIC_STD * normal(2, KNOTS, KNOTS)
    linear = (stretch + rotation) @ _coordinates(KNOTS, KNOTS).view(2, -1)
    at_knots = strengths * (linear.view(count, 2, KNOTS, KNOTS) + shift + elastic)

    # Read each pixel from its displaced position.
    at_pixels = _interpolation(height) @ at_knots @ _interpolation(width).T
    positions = _coordinates(height, width) + at_pixels
    warped = functional.grid_sample(images, positions.permute(0, 2, 3, 1), align_corners=True)

    # A power below 1 thickens strokes, and one above 1 thins them.
    gamma = (LOG_GAMMA_STD * strengths * normal(1, 1, 1)).exp()
    log_magnitude = warped.abs().clamp(min=DARKEST).log()
    return warped.sign() * (gamma * log_magnitude).exp()


def _coordinates(height: int, width: int) -> Tensor:
    """Return the x and y of every pixel, (2, height, width), each from −1 to 1."""
    x = torch.linspace(-1, 1, width)
    y = torch.linspace(-1, 1, height)
    return torch.stack(torch.meshgrid(x, y, indexing="xy"))


def _interpolation(pixels: int) -> Tensor:
    """Return the matrix (pixel, knot) that interpolates linearly along one side. It is faster than resizing."""
    positions = torch.linspace(0, KNOTS - 1, pixels)
    distances = (positions[:, None] - torch.arange(KNOTS)).abs()
    return (1 - distances).clamp(min=0)


# Muon (Jordan et al. 2024) for convolutions' filters, which it trains in fewer updates than Adam does.
#
# torch.optim.Muon takes only matrices, and multiplies them in bfloat16, which many processors have to emulate.

MOMENTUM = 0.9
UPDATE_SIZE = 0.15  # the root mean square of a step over the learning rate, which is about that of Adam's steps
ITERATIONS = 4
QUINTIC = (3.4445, -4.7750, 2.0315)  # a, b and c in s → a·s + b·s³ + c·s⁵, which lifts small singular values quickly
TINY = 1e-12  # keeps a gradient of 0 from dividing by 0


def orthogonalised(matrix: Tensor) -> Tensor:
    """Keep a matrix's singular vectors, and bring its singular values near 1, by Newton and Schulz's iteration."""
    a, b, c = QUINTIC
    matrix = matrix / (matrix.norm() + TINY)
    for _ in range(ITERATIONS):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=a)
    return matrix


class Muon(torch.optim.Optimizer):
    """Steps along the orthogonalised Nesterov momentum, with a row for each filter. Weight decay is AdamW's."""

    def __init__(self, filters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(filters, {"lr": lr, "weight_decay": weight_decay})
        for weights in self.param_groups[0]["params"]:
            self.state[weights]["momentum"] = torch.zeros_like(weights)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update each layer's filters from their gradient."""
        (group,) = self.param_groups
        for weights in group["params"]:
            momentum = self.state[weights]["momentum"]
            momentum.lerp_(weights.grad, 1 - MOMENTUM)
            look_ahead = weights.grad.lerp(momentum, MOMENTUM)

            # The entries of an orthogonal matrix have a mean square of 1 over its longer side.
            direction = orthogonalised(look_ahead.flatten(1))
            rate = group["lr"] * UPDATE_SIZE * math.sqrt(max(direction.shape))
            weights.mul_(1 - group["lr"] * group["weight_decay"])
            weights.sub_(direction.view(weights.shape), alpha=rate)


UPDATES_PER_STEP = 32
ROWS_PER_STEP = 8192
ROWS_PER_PASS = 256
BATCH_NORM_ROWS = 512  # the inputs that give the averaged model its batch-norm statistics
AVERAGE_POWER = 8  # update i weighs about i^(AVERAGE_POWER − 1) in the average of weights
PRIORITY_FLOOR = 0.03  # an example's chance to be drawn follows this plus √loss, with the loss capped at 1 nat

# Rough speeds on one core.
FLOPS_PER_SECOND = 1e11
ROW_OVERHEAD_SECONDS = 1e-6
UPDATE_OVERHEAD_SECONDS = 1e-3
PASSES_PER_UPDATE = 3  # the backward pass costs about two forward passes


@dataclass(frozen=True)
class Hyperparameters:
    """How a network is trained."""

    lr: float
    batch_size: int
    weight_decay: float = 0.0
    distortion: float = 0.0  # the strength of the random warps of training images
    prioritised: bool = False  # draw the examples with a high loss more often
    mixed_precision: bool = False  # convolve in bfloat16 on a CPU that has instructions for it


BeforeUpdate = Callable[[float, Generator], Tensor | float]
"""Is called with the fraction of training done. It may change the model, and returns a penalty in nats per label."""


class Learner:
    """A model, its optimisers, and a running average of its weights. The average makes the predictions."""

    def __init__(self, model: nn.Module, message: Message, hyperparameters: Hyperparameters, device: str) -> None:
        self.message = message
        self.hyperparameters = hyperparameters
        self.device = torch.device(device)
        self.bfloat16 = hyperparameters.mixed_precision and message.has_images and has_native_bfloat16(self.device)

        self.model = model.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.average = copy.deepcopy(self.model).eval().requires_grad_(False)
        self.updates_done = torch.zeros((), dtype=torch.int64)
        self.priorities = torch.ones(message.sent)

        # A step at rate 0 makes the optimisers allocate their moments, so that a checkpoint has tensors to fill.
        self.optimisers = _optimisers(model, hyperparameters.weight_decay)
        for parameter in model.parameters():
            parameter.grad = torch.zeros_like(parameter)
        for optimiser in self.optimisers:
            optimiser.step()
        self.reset()

        # Estimate the time of a forward pass from the operations that one row takes.
        with FlopCounterMode(display=False) as counter:
            self.average(message.inputs[:1].to(self.device))
        self.seconds_per_row = ROW_OVERHEAD_SECONDS + counter.get_total_flops() / FLOPS_PER_SECOND

    def state(self) -> dict[str, Tensor]:
        """Return every tensor that training changes, by name. They are the live tensors, and not copies."""
        state = {"updates_done": self.updates_done, "priorities": self.priorities}
        state |= self.model.state_dict(prefix="model.")
        state |= self.average.state_dict(prefix="average.")
        for index, moments in enumerate(self._moments()):
            for name, tensor in moments.items():
                state[f"{name}.{index}"] = tensor
        return state

    def reset(self) -> None:
        """Clear everything that training has accumulated, except the weights."""
        self.updates_done.zero_()
        self.priorities.fill_(1)
        for moments in self._moments():
            for tensor in moments.values():
                tensor.zero_()

    def _moments(self) -> list[dict[str, Tensor]]:
        """List what the optimisers keep for each parameter."""
        return [moments for optimiser in self.optimisers for moments in optimiser.state.values()]

    def plan_training(
        self,
        computation: Computation,
        *,
        known: int,
        updates: float,
        anneal: bool,
        before_update: BeforeUpdate | None = None,
    ) -> None:
        """Add steps that train on the first ``known`` labels, for so many updates, rounded up.

        With ``anneal``, the learning rate falls linearly to 0 over the second half of those updates.
        """
        total = math.ceil(updates)

        def train(span: slice, generator: Generator) -> None:
            for update in range(span.start, span.stop):
                fraction_done = update / total

                lr = self.hyperparameters.lr
                if anneal:
                    lr *= min(1, 2 - 2 * fraction_done)
                for optimiser in self.optimisers:
                    optimiser.param_groups[0]["lr"] = lr

                penalty = before_update(fraction_done, generator) if before_update else 0.0
                self._update(known, penalty, generator)

        batch_seconds = self.hyperparameters.batch_size * self.seconds_per_row
        update_seconds = UPDATE_OVERHEAD_SECONDS + PASSES_PER_UPDATE * batch_seconds
        for span in spans(0, total, UPDATES_PER_STEP):
            computation.add(partial(train, span), seconds=(span.stop - span.start) * update_seconds)

    def plan_prediction(self, computation: Computation, logits: Tensor, *, start: int, stop: int) -> None:
        """Add steps that fill ``logits[start:stop]`` with the predictions for those rows of the message."""

        def fill(rows: slice, generator: Generator) -> None:
            if rows.start == start:
                self._refresh_batch_norm(generator)
            logits[rows] = self.predict(self.message.inputs[rows])

        for rows in spans(start, stop, ROWS_PER_STEP):
            computation.add(partial(fill, rows), seconds=(rows.stop - rows.start) * self.seconds_per_row)

    @torch.no_grad()
    def predict(self, inputs: Tensor) -> Tensor:
        """Return the averaged model's logits (row, class), on the CPU."""
        logits = torch.empty(len(inputs), self.message.classes)
        for batch, out in zip(inputs.split(ROWS_PER_PASS), logits.split(ROWS_PER_PASS), strict=True):
            # torch compiles and keeps kernels for every batch size that it meets, so repeat rows up to a power of 2.
            padded_size = 2 ** math.ceil(math.log2(len(batch)))
            padded = batch[torch.arange(padded_size) % len(batch)]
            out.copy_(self._forward(self.average, padded)[: len(batch)])
        return logits

    def _precision(self) -> torch.autocast:
        """Return the context in which the models run: bfloat16 if it is on, and float32 otherwise."""
        return torch.autocast("cpu", torch.bfloat16, enabled=self.bfloat16)

    def _forward(self, model: nn.Module, inputs: Tensor) -> Tensor:
        """Return a model's logits in float32."""
        with self._precision():
            return model(inputs.to(self.device)).float()

    def _update(self, known: int, penalty: Tensor | float, generator: Generator) -> None:
        """Take one step of the optimiser, on a batch drawn from the first ``known`` labels."""
        hyperparameters = self.hyperparameters

        # Draw a batch.
        if hyperparameters.prioritised:
            priorities = self.priorities[:known]
            rows = torch.multinomial(priorities, hyperparameters.batch_size, replacement=True, generator=generator)
        else:
            rows = torch.randint(known, (hyperparameters.batch_size,), generator=generator)
        inputs = self.message.inputs[rows]
        labels = self.message.labels[rows].to(self.device)
        if hyperparameters.distortion and self.message.has_images:
            inputs = distort(inputs, hyperparameters.distortion, generator)

        # Follow the gradient.
        logits = self._forward(self.model, inputs)
        losses = functional.cross_entropy(logits, labels, reduction="none")
        self.model.zero_grad()
        (losses.mean() + penalty).backward()
        for optimiser in self.optimisers:
            optimiser.step()

        # Move the average towards the new weights.
        rate = AVERAGE_POWER / (int(self.updates_done) + AVERAGE_POWER)
        with torch.no_grad():
            torch._foreach_lerp_(list(self.average.parameters()), list(self.model.parameters()), rate)
        self.updates_done += 1

        # Move each drawn example's priority halfway to what its loss asks for.
        if hyperparameters.prioritised:
            difficulty = losses.detach().cpu().clamp(max=1).sqrt()
            self.priorities[rows] = (self.priorities[rows] + PRIORITY_FLOOR + difficulty) / 2

    def _refresh_batch_norm(self, generator: Generator) -> None:
        """Give the averaged model's batch normalisation, if it has any, the statistics of undistorted inputs."""
        rows = torch.randint(self.message.sent, (BATCH_NORM_ROWS,), generator=generator)
        with self._precision():
            swa_utils.update_bn([self.message.inputs[rows]], self.average, self.device)


def _optimisers(model: nn.Module, weight_decay: float) -> list[torch.optim.Optimizer]:
    """Make Muon for any parameters that are convolutions' filters, and AdamW for the others. Both have a rate of 0."""
    filters = [parameter for parameter in model.parameters() if parameter.ndim == 4]
    others = [parameter for parameter in model.parameters() if parameter.ndim != 4]

    adamw = torch.optim.AdamW(others, lr=0.0, weight_decay=weight_decay, fused=True)
    if not filters:
        return [adamw]
    return [adamw, Muon(filters, lr=0.0, weight_decay=weight_decay)]


def has_native_bfloat16(device: torch.device) -> bool:
    """Return whether the device is a CPU with bfloat16 instructions. Emulating them is far slower than float32."""
    return device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
