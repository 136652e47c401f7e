"""The labels to send, and the inputs that both sides have."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ibrun.datasets.dataset import Dataset
from ibrun.datasets.split import held_out_rows
from ibrun.errors import UserError
from ibrun.seeding import stream


@dataclass(frozen=True, eq=False)
class Message:
    """A dataset's sent rows in sending order, followed by all its other rows. The tensors are on the CPU."""

    inputs: Tensor  # (row, channel, height, width) or (row, feature)
    labels: Tensor  # (row,)
    sent: int  # the number of labels to send
    classes: int
    test_rows: Tensor  # the places in `inputs` of the rows that give the test accuracy

    @property
    def rows(self) -> int:
        """Return the number of rows, sent or not."""
        return len(self.inputs)

    @property
    def has_images(self) -> bool:
        """Return whether the inputs are images, and not plain features."""
        return self.inputs.ndim == 4

    def label_bits(self, logits: Tensor) -> NDArray[np.float64]:
        """Return each sent label's cost in bits, −log2 softmax(logits)[label], from logits (row, class)."""
        nats = functional.cross_entropy(logits[: self.sent].double(), self.labels[: self.sent], reduction="none")
        return nats.numpy() / math.log(2)

    def test_accuracy(self, logits: Tensor) -> float:
        """Return the fraction of test rows whose label has the largest logit, or NaN if there are no test rows."""
        logits = logits[self.test_rows]
        labels = self.labels[self.test_rows]

        # Classes that tie for the largest logit share the row's credit.
        is_largest = (logits == logits.amax(dim=1, keepdim=True)).double()
        is_right = is_largest[torch.arange(len(labels)), labels]
        return float((is_right / is_largest.sum(dim=1)).mean())


def make_message(data: Dataset, rows: NDArray[np.integer], seed: int) -> Message:
    """Build the message that sends the labels of ``rows``, in that order."""
    _check_rows(data, rows)
    unsent = np.setdiff1d(np.arange(len(data.inputs)), rows)
    order = np.concatenate([rows.astype(np.int64), unsent])

    inputs = torch.from_numpy(data.inputs[order])
    if data.image_shape:
        inputs = inputs.view(len(order), *data.image_shape)
    else:
        # Standardising over the sent inputs is free, because the receiver has them too.
        std, mean = torch.std_mean(inputs[: len(rows)].double(), dim=0, correction=0)
        inputs.sub_(mean)
        inputs.div_(torch.where(std > 0, std, 1))

    # The test rows are a fixed test split, and every other unsent row that would be held out if there were no split.
    held_out = held_out_rows(replace(data, n_test=0), rows)
    is_test = (unsent >= data.n_train) | np.isin(unsent, held_out)

    return Message(
        inputs=inputs,
        labels=torch.from_numpy(hard_labels(data, seed)[order]),
        sent=len(rows),
        classes=len(data.classes),
        test_rows=torch.from_numpy(len(rows) + np.flatnonzero(is_test)),
    )


def hard_labels(data: Dataset, seed: int) -> NDArray[np.int64]:
    """Return one label for every row: the dataset's own, or for soft targets a draw from p(y|x) that the seed fixes."""
    if not data.soft:
        return data.labels

    draws = stream(seed).random((len(data.targets), 1))
    class_boundaries = data.targets.cumsum(axis=1)[:, :-1]
    return (class_boundaries <= draws).sum(axis=1)


def _check_rows(data: Dataset, rows: NDArray[np.integer]) -> None:
    """Raise UserError unless ``rows`` are distinct rows of a dataset that has something to send."""
    if len(data.classes) < 2:
        raise UserError("The dataset has one class, so there is nothing to send. Use labels with two or more values.")

    if rows.ndim != 1 or len(rows) == 0 or not np.issubdtype(rows.dtype, np.integer):
        raise UserError("There are no labels to send. Give a sample of at least one row, as a list of row numbers.")

    last = len(data.inputs) - 1
    if rows.min() < 0 or rows.max() > last or len(np.unique(rows)) < len(rows):
        raise UserError(f"The rows to send repeat or lie outside the dataset. Give distinct rows, 0 to {last}.")
