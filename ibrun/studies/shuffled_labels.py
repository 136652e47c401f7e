"""A control: the paper's networks, trained on labels that have nothing to do with the inputs."""

from dataclasses import dataclass
from typing import ClassVar

from ibrun.studies.common.claims import Claim
from ibrun.studies.tanh_vs_relu import TanhVsRelu


@dataclass(frozen=True, kw_only=True)
class ShuffledLabels(TanhVsRelu):
    """Shows the paths and the gradients, as the study tanh_vs_relu does, of networks that have no rule to learn."""

    title: ClassVar[str] = "Shuffled labels"
    note: ClassVar[str] = "These networks have no rule to learn. They can only memorise a few of their labels."
    claims: ClassVar[tuple[Claim, ...]] = ()


@dataclass(frozen=True, kw_only=True)
class ShuffledRelu(ShuffledLabels):
    """Shows the same for the ReLU networks of the experiment tanh_vs_relu."""

    name: ClassVar[str] = "shuffled_relu"
    title: ClassVar[str] = "ReLU networks with shuffled labels"
