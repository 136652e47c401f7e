"""The classifiers that are certified by sample compression: running Pick-to-Learn, and choosing where it stops."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor
from torch.nn import functional

from ibrun.certificate.candidate import Problem
from ibrun.certificate.pick_to_learn import Round, pick_to_learn, round_sizes
from ibrun.certificate.theorem import Guarantee
from ibrun.coding.computation import Computation, seeded
from ibrun.coding.features import ROWS_PER_CHUNK, WINDOWS, by_chunks, gradient_histograms

# The features of the picked classifiers. A row's features depend on that row alone, and have a length of about 1.

# The settings for images were compared on MNIST's training rows. Every combination of these values was a candidate, and
# a union bound over all of them pays for the choice. The first value of each is that of `picked`.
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

TINY = 1e-6  # keeps the divisors of a blank image or region above 0
ALIGNED_STD = 0.4  # of an aligned image's mass along its height, which runs from −1 to 1
SIDE = 28  # pixels, to which images are resized before they are blurred
FILTERS = 16
FILTER_SIDE = 5


def picked_features(name: str, inputs: Tensor, seed: int) -> Tensor:
    """Return a classifier's features (row, feature), from images (row, channel, height, width) or plain features."""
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
    """Return the histograms of oriented gradients of the aligned images."""
    histograms = gradient_histograms(align(images))
    return normalise_contrast(histograms.view(len(images), -1, WINDOWS, WINDOWS))


def pooled_convolution(images: Tensor, filters: Tensor) -> Tensor:
    """Apply one untrained layer of a convolutional network: the filters with both signs, ReLU, and average pooling."""
    filters = filters - filters.mean(dim=(1, 2, 3), keepdim=True)
    both_signs = torch.cat([filters, -filters]).to(memory_format=torch.channels_last)  # the layout that pools fastest
    responses = functional.conv2d(blur(images), both_signs, padding="same").relu_()
    pooled = functional.avg_pool2d(responses, kernel_size=7, stride=4, padding=2)
    return normalise_contrast(pooled.sqrt())


def align(images: Tensor) -> Tensor:
    """Normalise each image's moments: centre it, remove its slant, and standardise its size."""
    count, _, height, width = images.shape
    x = (2 * torch.arange(width) + 1) / width - 1
    y = (2 * torch.arange(height)[:, None] + 1) / height - 1
    mass = images.abs().sum(dim=1)
    mass = mass / mass.sum(dim=(1, 2), keepdim=True).clamp(min=TINY)

    def mean(values: Tensor) -> Tensor:
        """Average over the pixels of each image, weighted by their mass."""
        return (mass * values).sum(dim=(1, 2), keepdim=True)

    centre_x = mean(x)
    centre_y = mean(y)
    y_variance = mean((y - centre_y) ** 2).clamp(min=TINY)
    slant = mean((x - centre_x) * (y - centre_y)) / y_variance
    x_variance = (mean((x - centre_x) ** 2) - slant**2 * y_variance).clamp(min=TINY)

    # The aspect ratio becomes its square root, so that a thin stroke stays thin.
    y_scale = y_variance.sqrt() / ALIGNED_STD
    x_scale = (y_scale * x_variance.sqrt() / ALIGNED_STD).sqrt()

    entries = [x_scale, slant * y_scale, centre_x, torch.zeros_like(slant), y_scale, centre_y]
    affine = torch.cat(entries, dim=1).view(count, 2, 3)
    positions = functional.affine_grid(affine, list(images.shape), align_corners=False)
    return functional.grid_sample(images, positions, align_corners=False)


def blur(images: Tensor) -> Tensor:
    """Resize images to SIDE × SIDE, and blur them with a Gaussian whose standard deviation is one pixel."""
    resized = functional.interpolate(images, (SIDE, SIDE), mode="bilinear", antialias=True)
    positions = torch.arange(SIDE)
    weights = torch.exp(-0.5 * (positions - positions[:, None]) ** 2) / math.sqrt(2 * math.pi)
    return weights @ resized @ weights


def normalise_contrast(maps: Tensor) -> Tensor:
    """Flatten maps (image, channel, height, width) to unit vectors, dividing each place by the root of its length."""
    lengths = maps.square().sum(dim=1, keepdim=True).sqrt()
    return functional.normalize((maps / (lengths + TINY).sqrt()).flatten(1))


PATIENCE = 256  # picking ends this many picks beyond twice those of the best round

# Rough seconds on one core, for each row.
FEATURE_SECONDS = 5e-5
ROUND_SECONDS_PER_PICK = 2e-10


class PickedCandidate:
    """A run of Pick-to-Learn, of which the round with the smallest compression set is kept.

    Stopping after a fixed number of rounds has the preference property, whereas stopping at the best round does not.
    So a union bound pays for every round at which the run could stop, and then any rule for stopping is valid.
    """

    def __init__(self, name: str, problem: Problem) -> None:
        self.name = name
        self.problem = problem
        self._sizes = round_sizes(problem.sample.most_picks)

        self.nats = math.log(len(self._sizes) + 1)
        if problem.message.has_images:
            self.nats += IMAGE_SETTINGS_NATS

        self._predictions = torch.zeros(len(problem.places), dtype=torch.int64)
        self._is_picked = torch.zeros(problem.message.sent, dtype=torch.bool)
        self._is_compressed = torch.ones(problem.message.sent, dtype=torch.bool)
        state = {"predictions": self._predictions, "is_picked": self._is_picked, "is_compressed": self._is_compressed}
        self.computation = Computation(name, state)

        self._rounds = enumerate(self._run())
        rows = problem.message.rows
        self.computation.add(partial(self._advance_to, 0), seconds=rows * FEATURE_SECONDS)
        for number, picks in enumerate(accumulate(self._sizes), start=1):
            self.computation.add(partial(self._advance_to, number), seconds=rows * picks * ROUND_SECONDS_PER_PICK)

        # Asking for one round more ends the run, which frees its memory.
        self.computation.add(partial(self._advance_to, len(self._sizes) + 1))

    @property
    def predictions(self) -> NDArray[np.int64]:
        """The kept classifier's class for each row of the dataset."""
        return self._predictions.numpy()

    @property
    def is_picked(self) -> NDArray[np.bool_]:
        """For each counted example, whether the kept classifier has learned from it."""
        return self._is_picked.numpy()

    def guarantee(self) -> Guarantee:
        """Return the bound on the kept classifier's error."""
        sample = self.problem.sample
        compression_rows = sample.counted_rows[self._is_compressed.numpy()]
        return sample.certify_compression(self.predictions, compression_rows, self.nats)

    def _advance_to(self, number: int, _: Generator) -> None:
        """Run up to this round. The regression is too large to checkpoint, so a resumed run repeats earlier rounds."""
        for reached, best in self._rounds:
            self._keep(best)
            if reached >= number:
                return

    def _run(self) -> Iterator[Round]:
        """Yield the best round so far after each round, until there is little hope of a better one."""
        sample = self.problem.sample
        message = self.problem.message
        features = picked_features(self.name, message.inputs, sample.seed).numpy()
        labels = sample.draw_labels(sample.counted_rows, "labels")

        best = None
        for latest in pick_to_learn(features, labels, message.classes, self._sizes):
            if best is None or len(latest.compression_set) < len(best.compression_set):
                best = latest
            yield best

            if len(latest.picks) >= min(len(best.compression_set), 2 * len(best.picks) + PATIENCE):
                return

    def _keep(self, best: Round) -> None:
        """Store a round in the tensors that are checkpointed."""
        self._predictions.copy_(torch.from_numpy(best.predictions[self.problem.places]))
        self._is_picked.zero_()
        self._is_picked[best.picks] = True
        self._is_compressed.zero_()
        self._is_compressed[best.compression_set] = True
