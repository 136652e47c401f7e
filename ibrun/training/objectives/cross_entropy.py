"""The cross-entropy of the labels under the softmax output."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from ibrun.models.model import Output
from ibrun.training.objectives.objective import Objective

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class CrossEntropy(Objective):
    """−Σ p(y|x)·ln softmax(logits)[y], in nats. Soft labels are the target as they are."""

    name: ClassVar[str] = "cross_entropy"
    reads_hidden: ClassVar[bool] = False

    def losses(self, output: Output, targets: Tensor) -> Tensor:
        return -(targets * output.logits.log_softmax(-1)).sum(-1)

    def caption(self) -> str:
        return ""  # Captions leave out the default objective.
