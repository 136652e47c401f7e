"""The sample behind a certificate: which rows it counts, what it assumes of them, and what it pays for.

The examples must be independent draws from the distribution that new examples come from, which no program can check.
Several visits of one patient break the assumption, as do an image and its mirror image.

- A prior must not depend on a counted row. A user's table, arrays or images therefore set aside a random tenth of the
  sample. Those rows alone set the scale, fill missing values and place the clipping thresholds for outliers. MNIST's
  pixels are divided by 255, which needs no rows. A ``Dataset`` that a user's code builds is used as it is, so that code
  must not scale it by its own rows.
- Duplicate inputs may be independent draws, or may be one example that was recorded twice. A bound is computed for each
  case, and the larger is reported. The first bound counts every row. The second counts each input once, and leaves out
  the inputs that were set aside. ``certificate.independent_rows=true`` asserts the first case.
- Where the rows are the whole population, as on the 12-bit tasks, the sample is drawn from them with replacement.
- The list of classes and the table's layout count as fixed beforehand. The layout is which columns are inputs, and
  whether each holds numbers or text.

Choosing the best of M bounds is valid if each gets δ/M. This union bound costs ln M nats, and is paid for:

- the classifier, among all of ``CLASSIFIERS``, however few are run;
- each edge of ``dataset.classes``, which is the label of one of the N rows, and costs ln N and one example;
- the round at which Pick-to-Learn stops, and its settings for images (see ``picked.py``);
- the best of several draws of the weights, a code's rounding grid, and a prior's scales (see ``pac_bayes.py``).

Choices among a user's own runs are not paid for. To take the best of M seeds, efforts or sets of columns, divide
``certificate.delta`` by M.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ibrun.certificate.theorem import Guarantee, clopper_pearson_bound, compression_bound, guarantee
from ibrun.datasets.dataset import Dataset, draw_classes
from ibrun.datasets.features import scale_features, scale_pixels
from ibrun.datasets.split import held_out_rows
from ibrun.errors import UserError
from ibrun.options.settings import setting
from ibrun.seeding import stream

PICKED = ("picked", "picked_conv", "picked_pixels")
NEED_IMAGES = ("picked_conv", "picked_pixels")
DEFAULT_CLASSIFIERS = (*PICKED, "linear", "radial")
CLASSIFIERS = (*DEFAULT_CLASSIFIERS, "variational", "subspace", "compression", "two_part")

# This share of the sample sets the scale of a user's inputs, within the limits that follow.
SCALING_SHARE = 0.1
FEWEST_SCALING_ROWS = 5
MOST_SCALING_ROWS = 1000

MOST_PICKS = 2048
MOST_COORDINATES = 2**28  # Pick-to-Learn stores a coordinate for each row and pick, so large datasets get fewer picks.

Rows = NDArray[np.int64]


@dataclass(frozen=True, kw_only=True)
class CertificateSettings:
    """Which classifiers are certified, and with what confidence."""

    delta: float = setting(0.05, "the chance δ that the guarantee is wrong", between=(1e-30, 0.5))
    classifiers: tuple[str, ...] = setting(DEFAULT_CLASSIFIERS, "the classifiers to certify", choices=CLASSIFIERS)
    effort: float = setting(1.0, "multiplies the training steps, and the limit on picks", between=(1e-6, 1000))
    independent_rows: bool = setting(False, "rows with the same input are independent draws, and not duplicates")

    def __post_init__(self) -> None:
        if not self.classifiers or len(set(self.classifiers)) < len(self.classifiers):
            raise UserError("certificate.classifiers is empty or repeats a name. Name each classifier once.")


@dataclass(frozen=True, eq=False)
class CountedSample:
    """A training sample, divided into the rows that the bound counts and those that the priors may depend on."""

    data: Dataset
    settings: CertificateSettings
    scaling_rows: Rows
    counted_rows: Rows
    seed: int

    @cached_property
    def distinct_rows(self) -> Rows:
        """The counted rows without duplicates: one for each input that no scaling row has."""
        return self._without_duplicates(self.counted_rows, earlier=self.scaling_rows)

    @cached_property
    def order(self) -> Rows:
        """The order in which classifiers are given the dataset's rows: the counted rows, and then all the others."""
        other_rows = np.setdiff1d(np.arange(len(self.data.inputs)), self.counted_rows)
        return np.concatenate([self.counted_rows, other_rows])

    @cached_property
    def places(self) -> NDArray[np.intp]:
        """The first place in ``order`` of each row of the dataset."""
        return np.unique(self.order, return_index=True)[1]

    @property
    def has_independent_rows(self) -> bool:
        """Whether rows with the same input are known to be independent draws."""
        return self.data.exhaustive or self.settings.independent_rows

    def _without_duplicates(self, rows: Rows, earlier: Rows) -> Rows:
        """Return the first of ``rows`` for each input that no earlier row has, or all if they are independent."""
        if self.has_independent_rows:
            return rows

        both = np.concatenate([earlier, rows])
        _, first_places = np.unique(self.data.input_numbers[both], return_index=True)
        return both[first_places[first_places >= len(earlier)]]

    @property
    def classifiers(self) -> list[str]:
        """The chosen classifiers, without those that need images if the inputs are plain features."""
        return [name for name in self.settings.classifiers if self.data.image_shape or name not in NEED_IMAGES]

    @property
    def most_picks(self) -> int:
        """The limit on the picks of Pick-to-Learn. It depends on how many rows there are, and not on what they hold."""
        usual = min(MOST_PICKS, MOST_COORDINATES / len(self.data.inputs))
        return min(math.ceil(self.settings.effort * usual), len(self.counted_rows))

    @cached_property
    def test_rows(self) -> NDArray[np.integer]:
        """The rows on which the error is measured, for comparison. They are the whole population where it is known."""
        if self.data.exhaustive:
            return np.arange(self.data.n_train)
        return held_out_rows(self.data, np.concatenate([self.scaling_rows, self.counted_rows]))

    @property
    def label_cuts(self) -> int:
        """The number of edges between classes that depend on the sample. Those of a whole population do not."""
        return 0 if self.data.exhaustive else self.data.label_cuts

    @property
    def label_cut_nats(self) -> float:
        """The cost of the edges between classes. Each is the label of one row, which is a choice and is not counted."""
        return self.label_cuts * math.log(self.data.n_train)

    @property
    def shared_nats(self) -> float:
        """The cost of the choices that every certificate makes. All classifiers are paid for, however few are run."""
        return math.log(len(CLASSIFIERS)) + self.label_cut_nats

    def draw_labels(self, rows: Rows, purpose: str) -> NDArray[np.int64]:
        """Draw a label for each of these rows from its p(y|x). A hard label comes out as it is."""
        return draw_classes(self.data.targets[rows], stream(self.seed, "certificate", purpose))

    def inputs(self) -> NDArray[np.float32]:
        """Return the dataset's inputs (row, feature), with each row a function of itself and the scaling rows."""
        if self.data.unscaled is None or self.data.exhaustive:
            return self.data.inputs

        # Scaling takes its statistics from the leading rows, so put the scaling rows before the whole dataset.
        unscaled = self.data.unscaled()
        values = np.concatenate([unscaled[self.scaling_rows], unscaled])
        leading = len(self.scaling_rows)
        if self.data.image_shape:
            return scale_pixels(values, training_rows=leading).inputs[leading:]

        # A category that only counted rows have is a column that exists because of them. It is constant on the rest.
        inputs = scale_features(values, names=[""] * values.shape[1], training_rows=leading).inputs
        varies = np.ptp(inputs[:leading], axis=0) > 0
        if not varies.any():
            return np.zeros((len(unscaled), 1), np.float32)
        return np.ascontiguousarray(inputs[leading:, varies])

    def errors(self, predictions: NDArray[np.integer], rows: NDArray[np.integer]) -> NDArray[np.float32]:
        """Return the chance of an error on each of these rows, from the predicted class of every row of the dataset."""
        return np.maximum(0, 1 - self.data.targets[rows, predictions[rows]])

    def test_error(self, predictions: NDArray[np.integer]) -> float:
        """Return a classifier's error on the test rows, or NaN if there are none."""
        errors = self.errors(predictions, self.test_rows)
        return float(errors.mean(dtype=np.float64)) if len(errors) else math.nan

    def certify(self, predictions: NDArray[np.integer], nats: float) -> Guarantee:
        """Bound the error of a classifier that cost so many nats, from its predicted class for every row."""
        # One bound holds if duplicate inputs are independent draws, and the other if they are one example.
        errors = [self.errors(predictions, rows) for rows in (self.counted_rows, self.distinct_rows)]
        guarantees = [guarantee(each, nats + self.shared_nats, self.settings.delta, self.label_cuts) for each in errors]
        return max(guarantees, key=lambda found: found.certified_error)

    def certify_compression(self, predictions: NDArray[np.integer], compression_rows: Rows, nats: float) -> Guarantee:
        """Bound the error of a classifier from its compression set, and the nats that its settings cost."""
        log_delta = math.log(self.settings.delta) - nats - self.shared_nats
        cases = [(self.counted_rows, len(compression_rows))]

        # If all the rows of an input are one example, that example is in the compression set if any of its rows is.
        if not self.has_independent_rows:
            numbers = self.data.input_numbers
            is_compressed = np.isin(numbers[self.distinct_rows], numbers[compression_rows])
            cases.append((self.distinct_rows, int(is_compressed.sum())))

        guarantees = []
        for rows, size in cases:
            examples = max(0, len(rows) - self.label_cuts)
            certified_error = compression_bound(size, examples, log_delta)
            training_error = float(self.errors(predictions, rows).mean(dtype=np.float64)) if examples else math.nan
            guarantees.append(Guarantee(certified_error, training_error, examples, compression_size=size))
        return max(guarantees, key=lambda found: found.certified_error)

    def held_out_bound(self, predictions: NDArray[np.integer]) -> float:
        """Return the Clopper–Pearson bound from the rows outside the sample, or NaN if there are no test rows."""
        if self.data.exhaustive or not len(self.test_rows):
            return math.nan

        # Without a fixed split, every row outside the sample is held out, and may have set an edge between classes.
        sampled = np.concatenate([self.scaling_rows, self.counted_rows])
        if self.data.n_test:
            held_out = np.arange(self.data.n_train, len(self.data.inputs))
            delta = self.settings.delta
            spent = 0
        else:
            held_out = np.setdiff1d(np.arange(self.data.n_train), sampled)
            delta = self.settings.delta * math.exp(-self.label_cut_nats)
            spent = self.label_cuts

        # One bound holds if duplicate inputs are independent draws, and the other if they are one example.
        bounds = []
        for rows in (held_out, self._without_duplicates(held_out, earlier=sampled)):
            errors = np.count_nonzero(predictions[rows] != self.draw_labels(rows, "held-out labels"))
            bounds.append(clopper_pearson_bound(int(errors), len(rows) - spent, delta))
        return max(bounds)


def draw_counted_sample(data: Dataset, examples: int, settings: CertificateSettings, seed: int) -> CountedSample:
    """Draw a sample of so many rows, in a way that does not depend on what the rows hold."""
    generator = stream(seed, "certificate")

    # Where the rows are the whole population, independent examples are draws with replacement.
    if data.exhaustive:
        rows = generator.integers(data.n_train, size=examples)
    else:
        rows = generator.permutation(data.n_train)[:examples]

    scaling = 0
    if data.unscaled is not None and not data.exhaustive:
        scaling = int(np.clip(round(SCALING_SHARE * examples), FEWEST_SCALING_ROWS, MOST_SCALING_ROWS))
    if examples <= scaling:
        raise UserError(
            f"A certificate needs more than {scaling} rows, since so many set the inputs' scale, but the sample has "
            f"{examples}. Give more rows, or raise sample.fraction."
        )
    return CountedSample(data, settings, scaling_rows=rows[:scaling], counted_rows=rows[scaling:], seed=seed)
