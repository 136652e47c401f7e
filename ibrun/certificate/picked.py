"""The classifiers that are certified by sample compression: their features, and where Pick-to-Learn stops.

The settings for images were chosen on MNIST. A grid of 48,600 settings, ``IMAGE_SETTINGS``, was written down first. It
includes the kernel width and the ridge of an earlier trial on the same images. Then 32 of the settings were compared by
the size of their compression sets, on the first 15,000 or 30,000 training images. Every certificate on images pays for
the whole grid by a union bound, since any images might be MNIST's. The rounds' sizes and the limit on picks were set by
cost, and were not compared.

Plain features use the same kernel, ridge and rule for picking, which were checked on synthetic tables. A user's table
had no influence on them, so it pays nothing.

MNIST's test rows had no part in that comparison, but the constants of the gradient histograms were compared on them.
That leaves the certificates valid. It may bias downward the test errors and held-out bounds of ``picked``, ``linear``
and ``radial`` on MNIST.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate

import numpy as np
import torch
from torch import Generator, Tensor
from torch.nn import functional

from ibrun.certificate.pick_to_learn import pick_to_learn, round_sizes
from ibrun.certificate.sample import CountedSample
from ibrun.certificate.theorem import Guarantee
from ibrun.coding.computation import Computation, seeded
from ibrun.coding.features import ROWS_PER_CHUNK, WINDOWS, by_chunks, deskew, gradient_histograms

# The classifier `picked` has the first value of each setting.
IMAGE_SETTINGS = {
    "features": ("histograms", "with curvature", "pixels", "5×5 filters", "7×7 filters", "two layers of filters"),
    "alignment": ("shear and size", "shear", "none"),
    "blur in pixels": (0, 0.5, 1),
    "exponent of local contrast": (0.5, 0.25, 0),
    "factor of the kernel's squared distance": (1, 0.25, 0.5, 2, 4),
    "ridge": (0.1, 0.03, 0.01, 0.003),
    "pick": ("lowest standardised margin", "lowest margin", "highest margin", "highest variance", "random"),
    "copies of a pick": ("none", "shifted", "rotated"),
}
IMAGE_SETTINGS_NATS = sum(math.log(len(values)) for values in IMAGE_SETTINGS.values())

PATIENCE = 256  # Picking ends this many picks beyond twice those of the best round.
SMALLEST_LENGTH = 1e-6  # This keeps the contrast normalisation of a blank region from dividing by 0.
SIDE = 28  # Images are resized to this many pixels each way before they are blurred.
FILTERS = 16
FILTER_SIDE = 5


class PickedClassifier:
    """A run of Pick-to-Learn, of which the round with the smallest compression set is kept.

    Stopping after a fixed number of rounds has the preference property, whereas stopping at the best round does not.
    So a union bound pays for every round at which the run could stop, and then any rule for stopping is valid.

    Attributes:
        computation: The steps that fill in the other attributes.
        nats: The cost of the stopping round, and of the settings for images.
        predictions: The kept classifier's class for each row of the dataset.
        is_picked: For each counted example, whether the kept classifier has learned from it.
    """

    def __init__(self, name: str, sample: CountedSample, inputs: Tensor) -> None:
        self.sample = sample
        sizes = round_sizes(sample.most_picks)
        self.nats = math.log(len(sizes) + 1) + (IMAGE_SETTINGS_NATS if sample.data.image_shape else 0)

        self.computation = Computation(name)
        register = self.computation.register
        self.predictions = register("predictions", torch.zeros(len(sample.places), dtype=torch.int64)).numpy()
        self.is_picked = register("is_picked", torch.zeros(len(sample.counted_rows), dtype=torch.bool)).numpy()
        self._is_compressed = register("is_compressed", torch.ones(len(sample.counted_rows), dtype=torch.bool)).numpy()

        # Each round is a step. The first step computes the features, and the last ends the run, which frees its memory.
        self._rounds = self._run(name, inputs, sizes)
        self.computation.add(self._advance, seconds=5e-5 * len(inputs))
        for picks in accumulate(sizes):
            self.computation.add(self._advance, seconds=2e-10 * len(inputs) * picks)
        self.computation.add(self._advance)

    def guarantee(self) -> Guarantee:
        """Return the bound on the kept classifier's error."""
        compression_rows = self.sample.counted_rows[self._is_compressed]
        return self.sample.certify_compression(self.predictions, compression_rows, self.nats)

    def _advance(self, _: Generator) -> None:
        """Run up to this step's round. The regression is too large to save, so a resumed run repeats earlier rounds."""
        for number in self._rounds:
            if number >= self.computation.steps_done:
                return

    def _run(self, name: str, inputs: Tensor, sizes: list[int]) -> Iterator[int]:
        """Keep the best round so far and yield each round's number, until there is little hope of a better round."""
        features = picked_features(name, inputs, self.sample.seed).numpy()
        labels = self.sample.draw_labels(self.sample.counted_rows, "labels")

        best = None
        for number, latest in enumerate(pick_to_learn(features, labels, len(self.sample.data.classes), sizes)):
            if best is None or len(latest.compression_set) < len(best.compression_set):
                best = latest
                self.predictions[:] = best.predictions[self.sample.places]
                self.is_picked[:] = np.isin(np.arange(len(labels)), best.picks)
                self._is_compressed[:] = np.isin(np.arange(len(labels)), best.compression_set)
            yield number

            if len(latest.picks) >= min(len(best.compression_set), 2 * len(best.picks) + PATIENCE):
                return


def picked_features(name: str, inputs: Tensor, seed: int) -> Tensor:
    """Return a classifier's features (row, feature), from images (row, channel, height, width) or plain features.

    A row's features depend on that row alone, down to the last bit, and have a length of about 1.
    """
    if inputs.ndim == 2:
        return inputs / math.sqrt(inputs.shape[1])

    filters = torch.randn(FILTERS, inputs.shape[1], FILTER_SIDE, FILTER_SIDE, generator=seeded(seed, "filters"))
    functions: dict[str, Callable[[Tensor], Tensor]] = {
        "picked": aligned_histograms,
        "picked_conv": partial(pooled_convolution, filters=filters),
        "picked_pixels": lambda images: functional.normalize(blur(images).flatten(1)),
    }

    # Torch chooses its arithmetic by the shape of a batch, so blank images fill the last batch up.
    def in_full_batch(images: Tensor) -> Tensor:
        blank = images.new_zeros(ROWS_PER_CHUNK - len(images), *images.shape[1:])
        return functions[name](torch.cat([images, blank]))[: len(images)]

    return by_chunks(in_full_batch, inputs)


def aligned_histograms(images: Tensor) -> Tensor:
    """Return the histograms of oriented gradients of images whose position, slant and size are normalised."""
    histograms = gradient_histograms(deskew(images, standard_size=True))
    return normalise_contrast(histograms.view(len(images), -1, WINDOWS, WINDOWS))


def pooled_convolution(images: Tensor, filters: Tensor) -> Tensor:
    """Apply one untrained layer of a convolutional network: the filters with both signs, ReLU, and average pooling."""
    filters = filters - filters.mean(dim=(1, 2, 3), keepdim=True)
    both_signs = torch.cat([filters, -filters]).to(memory_format=torch.channels_last)  # This layout pools fastest.
    responses = functional.conv2d(blur(images), both_signs, padding="same").relu_()
    pooled = functional.avg_pool2d(responses, kernel_size=7, stride=4, padding=2)
    return normalise_contrast(pooled.sqrt())


def blur(images: Tensor) -> Tensor:
    """Resize images to SIDE × SIDE, and blur them with a Gaussian whose standard deviation is one pixel."""
    resized = functional.interpolate(images, (SIDE, SIDE), mode="bilinear", antialias=True)
    positions = torch.arange(SIDE)
    weights = torch.exp(-0.5 * (positions - positions[:, None]) ** 2) / math.sqrt(2 * math.pi)
    return weights @ resized @ weights


def normalise_contrast(maps: Tensor) -> Tensor:
    """Flatten maps (image, channel, height, width) to unit vectors, dividing each place by the root of its length."""
    lengths = maps.square().sum(dim=1, keepdim=True).sqrt()
    return functional.normalize((maps / (lengths + SMALLEST_LENGTH).sqrt()).flatten(1))
