"""What every optimiser has, and the wrapper for one that is written for ``torch.optim``."""

import math
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, ClassVar, Self

from ibrun.errors import UserError
from ibrun.options.option import Option, Wrapper
from ibrun.options.settings import NOT_NEGATIVE, POSITIVE, setting

if TYPE_CHECKING:
    import torch

# The learning-rate schedules are numbered, so that Numba can compile ``rate_factor`` for the fused engine.
CONSTANT = 0
COSINE = 1
STEP = 2
SCHEDULES = {"constant": CONSTANT, "cosine": COSINE, "step": STEP}

_STEP_FACTOR = 0.1


def rate_factor(schedule: int, steps_taken: int, run_steps: int) -> float:
    """Return the share of ``lr`` that the next step uses, in a run of ``run_steps`` steps.

    The cosine schedule falls from 1 to 0 along half a wave. The step schedule is divided by 10 after half of the run,
    and again after three quarters. A schedule moves with every step and spans the run, so a shorter run is not the
    beginning of a longer one. SGLD's noise does not follow it.

    Example:
        ``rate_factor(COSINE, 50, 100)`` is 0.5.
    """
    if schedule == COSINE:
        return (1 + math.cos(math.pi * steps_taken / run_steps)) / 2

    factor = 1.0
    if schedule == STEP:
        if 2 * steps_taken >= run_steps:
            factor *= _STEP_FACTOR
        if 4 * steps_taken >= 3 * run_steps:
            factor *= _STEP_FACTOR
    return factor


@dataclass(frozen=True, kw_only=True)
class Optimizer(Option):
    """The group of options that choose how weights are updated."""

    group: ClassVar[str] = "optimizer"

    lr: float = setting(meaning="the learning rate", between=POSITIVE)
    clip: float | None = setting(None, "the largest norm of a batch's gradient", between=POSITIVE)
    schedule: str = setting("constant", "how the learning rate falls over the run", choices=SCHEDULES)
    run_steps: int | None = field(default=None, metadata={"internal": True})  # ``for_run`` fills this in.

    @abstractmethod
    def build(self, parameters: list[torch.Tensor]) -> torch.optim.Optimizer:
        """Make the torch optimiser of these tensors."""

    def for_run(self, steps: int) -> Self:
        """Return this optimiser with its schedule spanning a run of this many steps."""
        return replace(self, run_steps=steps) if self.is_scheduled else self

    @property
    def is_scheduled(self) -> bool:
        """Whether the learning rate changes from step to step."""
        return self.schedule != "constant"

    @property
    def schedule_steps(self) -> int:
        """The number of steps over which the learning rate falls, or 0 if it is constant."""
        if self.is_scheduled and self.run_steps is None:
            raise TypeError("A schedule needs the run's length. Train with optimizer.for_run(steps).")
        return self.run_steps or 0

    def _schedule_caption(self) -> str:
        """Return the words that end the caption if the learning rate changes."""
        return f", {self.schedule} schedule" if self.is_scheduled else ""

    @property
    def elementwise(self) -> bool:
        """Whether each parameter's update depends on that parameter alone, so that networks can share an optimiser."""
        return False

    @property
    def step_noise(self) -> float:
        """The standard deviation of the noise that is added to every parameter after each step."""
        return 0.0

    @classmethod
    def wrapper(cls) -> type[Wrapper]:
        return OwnOptimizer


@dataclass(frozen=True, kw_only=True)
class ShippedOptimizer(Optimizer):
    """The keys and the caption that ibrun's own optimisers share."""

    title: ClassVar[str]

    weight_decay: float = setting(0.0, "times each parameter, added to its gradient", between=NOT_NEGATIVE)

    @property
    def elementwise(self) -> bool:
        return type(self).__module__.startswith("ibrun.")  # A user's subclass may build anything.

    def caption(self) -> str:
        text = f"{self.title} {self.lr:g}"
        for name, value in (("noise", self.step_noise), ("weight decay", self.weight_decay), ("clip", self.clip)):
            if value:
                text += f", {name} {value:g}"
        return text + self._schedule_caption()


@dataclass(frozen=True, kw_only=True)
class OwnOptimizer(Wrapper, Optimizer):
    """A ``torch.optim.Optimizer`` class, or a function that makes one from parameters and keys."""

    supplied: ClassVar[tuple[str, ...]] = ("params", "parameters")
    leading: ClassVar[int] = 1

    def __post_init__(self) -> None:
        if "lr" not in self.keywords:
            raise UserError(f"{self.target} must take the learning rate as its argument lr.")

    def build(self, parameters: list[torch.Tensor]) -> torch.optim.Optimizer:
        import torch

        optimizer = self.function(parameters, **self.keywords)
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise UserError(f"{self.target} returned a {type(optimizer).__name__}, not a torch.optim.Optimizer.")
        return optimizer

    def caption(self) -> str:
        return super().caption() + self._schedule_caption()
