"""A model, its data and its objective, in torch and on one device."""

import torch
from torch import Tensor
from torch.nn import functional

from ibrun.datasets.dataset import Dataset
from ibrun.errors import UserError
from ibrun.models.model import Model
from ibrun.training.objectives.cross_entropy import CrossEntropy
from ibrun.training.objectives.objective import Objective

# One pass holds at most this many activations. Larger batches and probes go through in parts.
_CPU_ACTIVATIONS = 2**21
_GPU_ACTIVATIONS = 2**26


class TorchProblem:
    """Gathers batches and computes their losses, for training and probing alike."""

    def __init__(self, model: Model, data: Dataset, objective: Objective, device: str) -> None:
        self.model = model
        self.stacked = model.stacked(device)
        self.objective = objective
        self.device = device
        self.on_gpu = device != "cpu"
        self._inputs = torch.as_tensor(data.inputs, device=device)
        self._targets = torch.as_tensor(data.targets, device=device)

        activations = _GPU_ACTIVATIONS if self.on_gpu else _CPU_ACTIVATIONS
        self.rows_per_pass = max(1, activations // (data.inputs.shape[1] + model.unit_edges[-1]))

    @property
    def pure(self) -> bool:
        """Whether a batch's loss is known to be a sum over its examples, with no random draws and no state."""
        return self.stacked.pure and type(self.objective) is CrossEntropy

    def examples_used(self, examples: int, batch: int) -> int:
        """Count the examples that an epoch trains on: batch norm skips a last batch of a single example."""
        if self.stacked.trains_on_one_example:
            return examples
        if batch == 1:
            raise UserError("This model cannot train on one example at a time. Use batch.size=2 or more.")
        return examples - 1 if examples % batch == 1 else examples

    def inputs(self, rows: Tensor) -> Tensor:
        """Gather the inputs (network, example, feature) of rows (network, example)."""
        return functional.embedding(rows, self._inputs)

    def targets(self, rows: Tensor) -> Tensor:
        """Gather p(y|x) as (network, example, class) for rows (network, example)."""
        return functional.embedding(rows, self._targets)

    def losses(self, tensors: list[Tensor], rows: Tensor, step: int | None = None) -> Tensor:
        """Return the objective of each example (network, example) in training mode, as it is at a ``step`` if given."""
        objective = self.objective if step is None else self.objective.at_step(step)
        output = self.stacked.forward(tensors, self.inputs(rows), training=True, hidden=objective.reads_hidden)
        losses = objective.losses(output, self.targets(rows))
        if not isinstance(losses, Tensor) or losses.shape != rows.shape:
            raise UserError(f"{type(objective).__name__}.losses must return a tensor of shape (network, example).")
        return losses

    def leaves(self, vectors: Tensor) -> list[Tensor]:
        """Copy (network, parameter) into tensors of their own, of which the trainable ones record gradients."""
        views = self.stacked.unflatten(vectors)
        copies = [view.clone(memory_format=torch.contiguous_format) for view in views]
        return [copy.requires_grad_(trainable) for copy, trainable in zip(copies, self.stacked.trainable, strict=True)]


Problem = TorchProblem


def flatten(tensors: list[Tensor]) -> Tensor:
    """Join a model's tensors into (network, parameter)."""
    return torch.cat([tensor.detach().reshape(len(tensor), -1) for tensor in tensors], 1)


def flat_gradient(tensors: list[Tensor]) -> Tensor:
    """Join the gradients of a model's tensors into (network, parameter). Those without one give zeros."""
    return flatten([torch.zeros_like(tensor) if tensor.grad is None else tensor.grad for tensor in tensors])
