"""What every objective has, and the wrapper for a user's loss function."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from ibrun.datasets.dataset import Dataset
from ibrun.errors import UserError
from ibrun.models.model import Architecture, Model, Output
from ibrun.options.option import Option, Wrapper

if TYPE_CHECKING:
    from torch import Tensor


class VariableInfo(NamedTuple):
    """The long name and the unit that results store beside a variable's values."""

    meaning: str
    unit: str


@dataclass(frozen=True, kw_only=True)
class Objective(Option):
    """The group of options that choose what training minimises. A subclass needs only ``losses``."""

    group: ClassVar[str] = "objective"
    # Collecting the hidden layers can be slow, so an objective whose ``losses`` ignores them should say so.
    reads_hidden: ClassVar[bool] = True
    # ``measure`` returns these variables, which are stored for each network and epoch.
    variables: ClassVar[dict[str, VariableInfo]] = {}

    @abstractmethod
    def losses(self, output: Output, targets: Tensor) -> Tensor:
        """Return each example's loss as (network, example), for p(y|x) as (network, example, class).

        Training minimises the mean over a batch.
        """

    def build_model(self, architecture: Architecture, data: Dataset) -> Model:
        """Return the model that is trained. An objective with layers or parameters of its own adds them here."""
        return architecture.build(data)

    def at_step(self, step: int) -> Objective:
        """Return the objective that a step minimises, counted from 1. Frozen networks are probed under ``self``."""
        return self

    def measure(self, output: Output, targets: Tensor) -> dict[str, Tensor]:
        """Return each of the ``variables`` as (network, example). Results hold its mean over the measured rows."""
        return {}

    @classmethod
    def wrapper(cls) -> type[Wrapper]:
        return OwnObjective


@dataclass(frozen=True, kw_only=True)
class OwnObjective(Wrapper, Objective):
    """A function ``loss(logits, targets)`` of one network's batch, or a class such as ``nn.CrossEntropyLoss``.

    Both arguments are (example, class), and the targets are probabilities. It returns each example's loss, or their
    mean.
    """

    leading: ClassVar[int] = 2
    reads_hidden: ClassVar[bool] = False

    @cached_property
    def _loss(self) -> Callable[..., Any]:
        return self.bound()

    def losses(self, output: Output, targets: Tensor) -> Tensor:
        import torch

        if isinstance(self._loss, torch.nn.Module):
            self._loss.to(targets.device)  # The module may hold tensors, such as class weights.

        examples = targets.shape[1]
        losses = []
        for logits, own_targets in zip(output.logits, targets, strict=True):
            loss = self._loss(logits, own_targets)
            if not isinstance(loss, torch.Tensor) or loss.shape not in ((), (examples,)):
                found = f"shape {tuple(loss.shape)}" if isinstance(loss, torch.Tensor) else f"a {type(loss).__name__}"
                raise UserError(f"{self.target} returned {found}. Return a tensor: each example's loss, or their mean.")
            losses.append(loss.expand(examples))
        return torch.stack(losses)
