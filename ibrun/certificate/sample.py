"""Which rows the bound counts, and inputs that those rows have had no say in."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ibrun.certificate.settings import CLASSIFIERS, CertificateSettings
from ibrun.certificate.theorem import Guarantee, guarantee
from ibrun.datasets.dataset import Dataset
from ibrun.datasets.features import scale_features
from ibrun.datasets.images import scale_pixels
from ibrun.datasets.split import held_out_rows
from ibrun.errors import UserError
from ibrun.seeding import stream

SCALING_SHARE = 0.1  # of the sample sets the scale of a user's inputs, within these limits:
FEWEST_SCALING_ROWS = 5
MOST_SCALING_ROWS = 1000

Rows = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class CountedSample:
    """A training sample, divided into the rows that the bound counts and those that the priors may depend on."""

    data: Dataset
    settings: CertificateSettings
    scaling_rows: Rows
    counted_rows: Rows

    @cached_property
    def distinct_rows(self) -> Rows:
        """The counted rows that are left if repeats are copies: one for each input that no scaling row has."""
        if self.data.exhaustive or self.settings.independent_rows:
            return self.counted_rows

        rows = np.concatenate([self.scaling_rows, self.counted_rows])
        _, first_places = np.unique(self.data.input_numbers[rows], return_index=True)
        return rows[first_places[first_places >= len(self.scaling_rows)]]

    @property
    def test_rows(self) -> NDArray[np.integer]:
        """The rows on which the error is measured, for comparison. They are the whole population where it is known."""
        if self.data.exhaustive:
            return np.arange(self.data.pool)
        return held_out_rows(self.data, np.concatenate([self.scaling_rows, self.counted_rows]))

    @property
    def label_cuts(self) -> int:
        """The number of edges between classes that depend on the sample. Those of a whole population do not."""
        return 0 if self.data.exhaustive else self.data.label_cuts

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

    def certify(self, predictions: NDArray[np.integer], nats: float) -> Guarantee:
        """Bound the error of a classifier that cost so many nats, from its predicted class for every row."""
        # All the classifiers are paid for, so that the list may be shortened after a look at the results.
        nats += math.log(len(CLASSIFIERS))

        # Each edge between classes is the label of one row. Naming that row is a choice, and it cannot be counted.
        nats += self.label_cuts * math.log(self.data.pool)

        # One bound holds if repeated inputs are independent draws, and the other if they are copies.
        guarantees = []
        for rows in (self.counted_rows, self.distinct_rows):
            guarantees.append(guarantee(self.errors(predictions, rows), nats, self.settings.delta, self.label_cuts))
        return max(guarantees, key=lambda found: found.certified_error)


def draw_counted_sample(data: Dataset, examples: int, settings: CertificateSettings, seed: int) -> CountedSample:
    """Draw a sample of so many rows, in a way that does not depend on what the rows hold."""
    generator = stream(seed, "certificate")

    # Where the rows are the whole population, independent examples are draws with replacement.
    if data.exhaustive:
        rows = generator.integers(data.pool, size=examples)
    else:
        rows = generator.permutation(data.pool)[:examples]

    scaling = 0
    if data.unscaled is not None and not data.exhaustive:
        scaling = int(np.clip(round(SCALING_SHARE * examples), FEWEST_SCALING_ROWS, MOST_SCALING_ROWS))
    if examples <= scaling:
        raise UserError(
            f"A certificate needs more than {scaling} rows, since so many set the inputs' scale, but the sample has "
            f"{examples}. Give more rows, or raise sample.fraction."
        )
    return CountedSample(data, settings, scaling_rows=rows[:scaling], counted_rows=rows[scaling:])
