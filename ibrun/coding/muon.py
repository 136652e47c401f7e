"""Muon (Jordan et al. 2024) for convolutions' filters, which it trains in fewer updates than Adam does.

torch.optim.Muon takes only matrices, and multiplies them in bfloat16, which many processors have to emulate.
"""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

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
