"""Bounds on a trained bottleneck's information about the population, where the data is only a sample of it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ibrun.estimators.labels import Labels, class_probabilities
from ibrun.estimators.mixture import Mixture, decoder_log_ratios
from ibrun.estimators.variational.folds import mean_and_error
from ibrun.models.model import MeasuredLayer
from ibrun.models.sampling import Sampler

_FEWEST_DRAWS = 8192  # where there are fewer test rows, each is drawn several times


@dataclass(frozen=True, kw_only=True)
class BottleneckBounds(Mixture):
    """What ``estimator=mixture`` becomes for a network with a marginal r(t) and a decoder q(y|t) of its own.

    With X uniform on N rows, I(X;T) can never pass log2 N, so that value is kept only as the lower bound. On rows that
    were not trained on,

        I(X;T) ≤ E log [p(t|x) / r(t)]        I(T;Y) ≥ H(Y) + E log q(y|t)

    Both hold for the output too, which is a function of T and is q itself.
    """

    @property
    def gives_bounds(self) -> bool:
        return True

    @property
    def has_ceiling(self) -> bool:
        return False

    def caption(self) -> str:
        text = "variational bounds, with the rate as I(X;T)"
        if self.facts.deterministic_layers:
            text += f" (deterministic layers: {self._ordinary.caption()})"
        return text

    def estimate_network(
        self, sampler: Sampler, layers: Sequence[MeasuredLayer], labels: Labels, generator: np.random.Generator
    ) -> dict[int, dict[str, float]]:
        unseen = np.flatnonzero(labels.unseen)
        if not len(unseen):  # the sample took a copy of every input
            return {}

        # Score the network's own marginal and decoder. The draws of one input lie together, and count once in an error.
        unseen = unseen[np.argsort(labels.groups[unseen], kind="stable")]
        rows = unseen.repeat(-(-_FEWEST_DRAWS // len(unseen)))
        targets = class_probabilities(labels)[rows]
        scored = sampler.score(rows, generator)
        terms = np.stack([scored.rates, decoder_log_ratios(scored.logits, targets)]) / np.log(2)
        means, (rate_error, decoded_error) = mean_and_error(terms, labels.groups[rows])
        rate, decoded = np.maximum(means, 0)

        estimates = super().estimate_network(sampler, layers, labels, generator)
        for number, estimate in estimates.items():
            estimate["mi_xt"] = rate
            estimate["mi_xt_error"] = rate_error

            # Early in training, a classifier that is fitted to the bottleneck does better than the decoder.
            if number == len(layers) - 1 or not estimate["mi_ty"] > decoded:
                estimate["mi_ty"] = decoded
                estimate["mi_ty_error"] = decoded_error

            # Sampling error may not take a bound past its opposite.
            estimate["mi_xt_lower"] = min(estimate["mi_xt_lower"], rate)
            estimate["mi_ty_upper"] = max(estimate["mi_ty_upper"], estimate["mi_ty"])
        return estimates
