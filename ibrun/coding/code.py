"""The labels to send, what a code pays to send them, and what that cost says about the data."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import entropy
from torch import Tensor
from torch.nn import functional

from ibrun.coding.computation import Computation
from ibrun.datasets.dataset import Dataset, draw_classes
from ibrun.datasets.split import held_out_rows
from ibrun.errors import UserError
from ibrun.seeding import stream


@dataclass(frozen=True, eq=False)
class Message:
    """A dataset's sent rows in sending order, followed by all its other rows. The tensors are on the CPU.

    The first ``sent`` labels are to be sent, and the receiver has all the inputs. ``test_rows`` holds the places of the
    rows that give the test accuracy.
    """

    inputs: Tensor  # (row, channel, height, width) or (row, feature)
    labels: Tensor  # (row,)
    sent: int
    classes: int
    test_rows: Tensor

    @property
    def rows(self) -> int:
        """The number of rows, sent or not."""
        return len(self.inputs)

    @property
    def has_images(self) -> bool:
        """Whether the inputs are images, and not plain features."""
        return self.inputs.ndim == 4

    def label_bits(self, logits: Tensor) -> NDArray[np.float64]:
        """Return each sent label's cost in bits, −log2 softmax(logits)[label], from logits (row, class)."""
        nats = functional.cross_entropy(logits[: self.sent].double(), self.labels[: self.sent], reduction="none")
        return nats.numpy() / math.log(2)

    def test_accuracy(self, logits: Tensor) -> float:
        """Return the fraction of test rows whose label has the largest logit, or NaN if there are no test rows."""
        logits = logits[self.test_rows]

        # Classes that tie for the largest logit share the row's credit.
        is_largest = (logits == logits.amax(dim=1, keepdim=True)).double()
        is_right = is_largest[torch.arange(len(logits)), self.labels[self.test_rows]]
        return float((is_right / is_largest.sum(dim=1)).mean())


def make_message(data: Dataset, rows: NDArray[np.integer], seed: int) -> Message:
    """Build the message that sends the labels of ``rows``, in that order."""
    if len(data.classes) < 2:
        raise UserError("The dataset has one class, so there is nothing to send. Use labels with two or more values.")

    if rows.ndim != 1 or len(rows) == 0 or not np.issubdtype(rows.dtype, np.integer):
        raise UserError("There are no labels to send. Give a sample of at least one row, as a list of row numbers.")

    last = len(data.inputs) - 1
    if rows.min() < 0 or rows.max() > last or len(np.unique(rows)) < len(rows):
        raise UserError(f"The rows to send repeat or lie outside the dataset. Give distinct rows, 0 to {last}.")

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
    return draw_classes(data.targets, stream(seed))


@dataclass(frozen=True, eq=False)
class Switching:
    """The choices of a code that changes model between blocks.

    Block b holds the labels ``edges[b]:edges[b + 1]``, and is sent by the candidate number ``choices[b]``. ``bits``
    holds what each candidate alone would pay.
    """

    candidates: tuple[str, ...]
    bits: NDArray[np.float64]  # (candidate, label)
    edges: NDArray[np.int64]  # (block + 1,)
    choices: NDArray[np.int64]  # (block,)


@dataclass(frozen=True, eq=False)
class Code:
    """What one code paid to send the labels, and how good its final model is.

    Attributes:
        label_bits: −log2 of the probability given to each label, in sending order.
        model_bits: The bits paid for weights, settings and choices.
        test_accuracy: The final model's accuracy on the test rows, or NaN if there are none.
        final_bits: The final model's log-loss on the sent labels, or NaN if a self-switch ends on an early stop.
        switching: The candidates and choices of a switch.
    """

    label_bits: NDArray[np.float64]
    model_bits: float
    test_accuracy: float
    final_bits: float
    switching: Switching | None = None

    @property
    def bits(self) -> float:
        """The length of the whole message, in bits."""
        return self.model_bits + float(self.label_bits.sum())

    @property
    def weight_information(self) -> float:
        """The bits that the final model holds about the labels: the code's length less that model's log-loss."""
        return self.bits - self.final_bits


class Predictions:
    """A model's logits and its own length, which a computation fills in. They start at the uniform prediction.

    ``final`` (row, class) is from the model that has seen every sent label. ``sending`` holds the logits by which the
    labels are sent. For an ``online`` model, its row i depends only on the labels before i. Any other model is paid for
    in ``model_bits``, and sends the labels by its final logits.
    """

    def __init__(self, computation: Computation, message: Message, name: str = "", online: bool = False) -> None:
        self.computation = computation
        self.message = message
        self.model_bits = computation.register(f"{name}_model_bits", torch.zeros((), dtype=torch.float64))
        self.final = computation.register(f"{name}_final", torch.zeros(message.rows, message.classes))
        self.sending = self.final
        if online:
            self.sending = computation.register(f"{name}_online", torch.zeros(message.sent, message.classes))

    def code(self) -> Code:
        """Return the code of length L(model) − Σ_i log2 p(y_i), once the computation has run."""
        return Code(
            label_bits=self.message.label_bits(self.sending),
            model_bits=float(self.model_bits),
            test_accuracy=self.message.test_accuracy(self.final),
            final_bits=float(self.message.label_bits(self.final).sum()),
        )


def block_edges(labels: int, first: int, growth: float) -> list[int]:
    """Cut so many labels into blocks at 0, first, first·growth, first·growth², …, rounding up so that none is empty."""
    edges = [0, min(first, labels)]
    while edges[-1] < labels:
        edges.append(min(math.ceil(edges[-1] * growth), labels))
    return edges


def mutual_information_bound(labels: NDArray[np.integer], bits: float) -> float:
    """Estimate I(X;Y) from below, by how far a code compressed the labels (Blier & Ollivier 2018).

    No code for n labels has an expected length L below n·H(Y|X), so I(X;Y) ≥ H(Y) − E[L]/n. Here H(Y) is the entropy
    of the sent labels' frequencies. X and Y are those of a row drawn at random, so duplicate rows count as draws that
    came out the same.

    Args:
        labels: The class number of each sent label.
        bits: The length of their code, in bits.

    Returns:
        H(Y) − L/n, in bits per label. A negative value is a vacuous bound.

    Example:
        >>> mutual_information_bound(np.array([0, 1, 0, 1]), bits=1.0)
        0.75
    """
    label_entropy = float(entropy(np.bincount(labels))) / math.log(2)
    return label_entropy - bits / len(labels)
