"""Stochastic gradient descent."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from ibrun.training.optimizers.optimizer import ShippedOptimizer

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, kw_only=True)
class SGD(ShippedOptimizer):
    """Steps against the batch's mean gradient: w ← w − lr·g."""

    name: ClassVar[str] = "sgd"
    title: ClassVar[str] = "SGD"

    def build(self, parameters: "list[torch.Tensor]") -> "torch.optim.Optimizer":
        import torch

        return torch.optim.SGD(parameters, self.lr, weight_decay=self.weight_decay, fused=True)
