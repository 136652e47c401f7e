"""The arguments that ``Recorder`` and ``measure`` share, and their checks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from torch import Tensor, nn

from ibrun.errors import UserError
from ibrun.recording.pooling import Mask

LayerChoice = str | nn.Module | Sequence[str | nn.Module] | None
Loss = Callable[[Any, Any], Tensor]  # from the model's output and a batch's targets to the batch's mean loss


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """What a user has chosen. ``measure`` explains each."""

    batch_size: int | None
    layers: LayerChoice
    pool: bool
    mask: Mask | None
    head: bool | None
    loss: Loss | None
    classes: int | None
    estimator: str
    estimator_keys: dict[str, Any]

    def __post_init__(self) -> None:
        for name, least in (("batch_size", 1), ("classes", 2)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Integral) and int(value) >= least):
                raise UserError(f"{name} takes whole numbers from {least} on, not {value!r}.")

        for name, example in (("loss", "nn.MSELoss()"), ("mask", "lambda tokens: tokens != 0")):
            value = getattr(self, name)
            if value is not None and (not callable(value) or isinstance(value, type)):
                raise UserError(f"{name} must be a function, such as {name}={example}.")

        if not isinstance(self.pool, bool) or not isinstance(self.head, bool | None):
            raise UserError("pool and head take True or False.")
