"""The variational information bottleneck (Alemi, Fischer, Dillon & Murphy 2017)."""

from dataclasses import dataclass, replace
from math import log
from typing import TYPE_CHECKING, ClassVar

from ibrun.datasets.dataset import Dataset
from ibrun.errors import UserError
from ibrun.models.model import Architecture, Model, Output
from ibrun.options.settings import setting
from ibrun.training.objectives.cross_entropy import CrossEntropy
from ibrun.training.objectives.objective import Objective, VariableInfo

if TYPE_CHECKING:
    from torch import Tensor

NATS_PER_BIT = log(2)
_MOST_USUAL_DIMENSIONS = 32


@dataclass(frozen=True, kw_only=True)
class Vib(Objective):
    """Minimises cross-entropy + rate / β, where rate = E log [ p(t|x) / r(t) ] is an upper bound on I(X;T).

    Up to a constant and a factor β, that bounds the solver's I(X;T) − β·I(T;Y) from above. The β of Alemi et al. is
    1/β here. The architecture becomes the encoder p(t|x), and a linear decoder follows it.

    With hard labels every β > 1 aims at the curve's corner. The squared penalty, rate² / β with both terms in bits,
    reaches the points before it too (Kolchinsky, Tracey & Van Kuyk 2019): its optimum there is a rate of β/2.

    The rate exceeds I(X;T) by the KL divergence of T's true marginal from r(t), so a learned r makes it tighter. That
    marginal's gradient is divided by β, so SGD hardly moves it, and Adam is the better optimiser. At β ≤ 1 the optimum
    is to learn nothing.

    Stored losses leave out the penalty. ``grad_mean`` and ``grad_std`` include it at full weight, whereas the
    gradient statistics over an epoch follow the warm-up.
    """

    name: ClassVar[str] = "vib"
    reads_hidden: ClassVar[bool] = False
    variables: ClassVar[dict[str, VariableInfo]] = {
        "rate": VariableInfo("the bottleneck's rate on the measured rows: an upper bound on its I(X;T)", "bits"),
        "single_draw_accuracy": VariableInfo("accuracy on the measured rows from one draw of the bottleneck", "1"),
    }

    beta: float = setting(100.0, "bits of rate that one bit about the label is worth", between=(1e-6, 1e12))
    dimensions: int | None = setting(
        None, "the bottleneck's width; null is one for each class, up to 32", between=(1, 1024)
    )
    marginal: str = setting("learned", "r(t): a mixture of Gaussians, or N(0, I)", choices=("learned", "fixed"))
    components: int = setting(16, "Gaussians in the learned marginal", between=(1, 100))
    penalty: str = setting("linear", "the rate, or its square", choices=("linear", "squared"))
    warmup: int = setting(1000, "steps over which the penalty rises from 0", between=(0, 10**9))

    def build_model(self, architecture: Architecture, data: Dataset) -> Model:
        from ibrun.models.bottleneck import Bottleneck

        classes = len(data.classes)
        dimensions = self.dimensions or min(classes, _MOST_USUAL_DIMENSIONS)

        # In place of a logit for each class, the architecture gives a mean and a scale for each dimension.
        outputs = tuple(f"{kind} {number}" for kind in ("mean", "spread") for number in range(dimensions))
        encoder = architecture.build(replace(data, classes=outputs))
        if any(layer.is_stochastic for layer in encoder.measured_layers):
            raise UserError(
                "objective=vib learns its own noise, and needs an encoder with none. Leave out architecture.noise."
            )
        return Bottleneck(encoder, classes, self.components if self.marginal == "learned" else 0)

    def at_step(self, step: int) -> Vib:
        """Raise the penalty linearly during the warm-up. At full weight it can collapse an untrained encoder."""
        if step >= self.warmup:
            return self
        return replace(self, beta=self.beta * self.warmup / step)

    def losses(self, output: Output, targets: Tensor) -> Tensor:
        penalty = output.extras["rate"]
        if self.penalty == "squared":
            # The mean of these over a batch is the square of the batch's rate.
            penalty = penalty * penalty.mean(1, keepdim=True) / NATS_PER_BIT
        return CrossEntropy().losses(output, targets) + penalty / self.beta

    def measure(self, output: Output, targets: Tensor) -> dict[str, Tensor]:
        correct = output.extras["draw_logits"].argmax(-1) == targets.argmax(-1)
        return {"rate": output.extras["rate"] / NATS_PER_BIT, "single_draw_accuracy": correct.float().mean(0)}

    def caption(self) -> str:
        text = f"VIB, {self.marginal} marginal"
        if self.penalty == "squared":
            text += ", squared penalty"
        return f"{text} · β = {self.beta:g}"
