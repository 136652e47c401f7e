"""Stochastic gradient Langevin dynamics (Welling & Teh 2011)."""

from dataclasses import dataclass
from typing import ClassVar

from ibrun.options.settings import POSITIVE, setting
from ibrun.training.optimizers.sgd import SGD


@dataclass(frozen=True, kw_only=True)
class SGLD(SGD):
    """SGD with Gaussian noise added to every parameter after each step: w ← w − lr·g + N(0, noise²)."""

    name: ClassVar[str] = "sgld"
    title: ClassVar[str] = "SGLD"

    noise: float = setting(meaning="the standard deviation of each step's noise", between=POSITIVE)

    @property
    def step_noise(self) -> float:
        return self.noise
