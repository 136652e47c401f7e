"""The arguments that ``measure``, ``Recorder`` and ``activations`` share, and their checks."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import Any, Self

from torch import Tensor, nn

from ibrun.errors import UserError
from ibrun.estimators.from_arrays import EstimatorChoice
from ibrun.recording.pooling import Mask

LayerChoice = str | nn.Module | Sequence[str | nn.Module] | None
Loss = Callable[[Any, Any], Tensor]  # from the model's output and a batch's targets to the batch's mean loss


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """What a user has chosen. ``measure`` explains each."""

    batch_size: int | None = None
    layers: LayerChoice = None
    pool: bool | str | Callable[..., Tensor] = True
    mask: Mask | None = None
    head: bool | None = None
    loss: Loss | None = None
    classes: int | None = None
    max_positions: int = 20_000
    estimator: EstimatorChoice = "auto"
    estimator_keys: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> Self:
        """Sort a call's keywords. Those that are no fields belong to the estimator."""
        names = {each.name for each in fields(cls)} - {"estimator_keys"}
        own = {name: value for name, value in keywords.items() if name in names}
        others = {name: value for name, value in keywords.items() if name not in names}
        return cls(**own, estimator_keys=others)

    def __post_init__(self) -> None:
        for name, least in (("batch_size", 1), ("classes", 2), ("max_positions", 1)):
            value = getattr(self, name)
            is_default = value is getattr(Arguments, name)
            if not is_default and not (isinstance(value, Integral) and int(value) >= least):
                raise UserError(f"{name} takes whole numbers from {least} on, not {value!r}.")

        for name, example in (("loss", "nn.MSELoss()"), ("mask", "lambda tokens: tokens != 0")):
            value = getattr(self, name)
            if value is not None and (not callable(value) or isinstance(value, type)):
                raise UserError(f"{name} must be a function, such as {name}={example}.")

        if not callable(self.pool) and self.pool not in (True, False, "mean", "first", "last"):
            raise UserError(f'pool takes "mean", "first", "last", a function, or False, not {self.pool!r}.')
        if not isinstance(self.head, bool | None):
            raise UserError("head takes True or False.")


# Remarks on a measurement, which are stored with its results and shown once as warnings.


class Notes:
    """Collects remarks, such as why a value is NaN."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self._unshown: list[str] = []

    def add(self, text: str, *, warn: bool = True) -> None:
        """Keep a remark, unless it is known already. With ``warn``, ``show_warnings`` will show it."""
        if text not in self.texts:
            self.texts.append(text)
            if warn:
                self._unshown.append(text)

    def show_warnings(self) -> None:
        """Show the new remarks, at the user's line. Only the functions that users call may call this."""
        while self._unshown:
            warnings.warn(self._unshown.pop(0), stacklevel=3)
