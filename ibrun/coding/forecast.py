"""A model's predictions of each label from the labels before it, and the blocks in which the labels arrive."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ibrun.coding.code import Code
from ibrun.coding.computation import Computation
from ibrun.coding.message import Message


@dataclass(frozen=True, eq=False)
class Forecast:
    """Logits that are ready once ``computation`` has run. Zeros are the uniform prediction."""

    computation: Computation
    online: Tensor  # (sent label, class): row i depends only on the labels before i
    final: Tensor  # (row, class): from the model that has seen every sent label

    def code(self, message: Message) -> Code:
        """Return the code that sends each label by its online prediction: L = −Σ log2 p(y_i | x_i, y_1 … y_i−1)."""
        return Code(
            label_bits=message.label_bits(self.online),
            model_bits=0.0,
            test_accuracy=message.test_accuracy(self.final),
            final_bits=float(message.label_bits(self.final).sum()),
        )


def blank_forecast(name: str, message: Message, state: dict[str, Tensor]) -> Forecast:
    """Return uniform predictions, with a computation that has no steps yet and keeps them beside ``state``."""
    online = torch.zeros(message.sent, message.classes)
    final = torch.zeros(message.rows, message.classes)
    computation = Computation(name, state | {"online": online, "final": final})
    return Forecast(computation, online, final)


def block_edges(labels: int, first: int, growth: float) -> list[int]:
    """Cut so many labels into blocks at 0, first, first·growth, first·growth², …, rounding up so that none is empty."""
    edges = [0, min(first, labels)]
    while edges[-1] < labels:
        edges.append(min(math.ceil(edges[-1] * growth), labels))
    return edges
