"""Monte Carlo bounds on the true information of stochastic layers (after Goldfeld et al. 2019).

``bounds.py`` gives the formulas, and ``sums.py`` evaluates the Gaussian mixtures. The bounds hold in expectation, so
one network's values can miss the truth by about their standard error.

If the rows are only a sample, as in MNIST, ``mi_xt`` bounds the information about those rows and not about the
population, and cannot exceed log2 N. ``mi_ty`` is then the variational estimator's bound for one forward pass.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from ibrun.estimators.binning import Binning
from ibrun.estimators.estimator import DataFacts, Estimate, Estimator, LayerValues, SamplingEstimator
from ibrun.estimators.labels import Labels, class_probabilities
from ibrun.estimators.mixture.bounds import Passes, bounded_information, draw_points, exact_information
from ibrun.estimators.variational.cross_fitting import mean_and_error
from ibrun.estimators.variational.estimator import Variational
from ibrun.models.activations import SOFTMAX
from ibrun.models.model import Conditional, MeasuredLayer, Sampler
from ibrun.options.settings import setting

# These are the default numbers of draws. A draw is far cheaper if no noise passes through a further layer.
CHAIN_DRAWS = 256
SINGLE_LAYER_DRAWS = 2048

_BYTES_FOR_EACH_UNIT = 20  # Each pass holds a unit's mean, its Gaussian's record, and temporary copies.
_FEWEST_DRAWS = 8192  # If a bottleneck has fewer test rows than this, each row is drawn several times.


def deterministic_estimator(facts: DataFacts) -> Estimator:
    """Return the default estimator for deterministic layers, in a stochastic network or any other."""
    return Binning() if facts.exhaustive else Variational(facts=facts)


@dataclass(frozen=True, kw_only=True)
class Mixture(SamplingEstimator):
    """X is uniform on the measured rows, and both p(t|x) and p(t) are mixtures of Gaussians over forward passes.

    The time of one snapshot grows as draws × rows × passes.
    """

    name: ClassVar[str] = "mixture"
    variables: ClassVar[dict[str, str]] = {
        "mi_xt": "upper bound on I(X;T)",
        "mi_ty": "lower bound on I(T;Y)",
        "mi_xt_lower": "lower bound on I(X;T)",
        "mi_ty_upper": "upper bound on I(T;Y)",
        "mi_xt_error": "Monte Carlo standard error of mi_xt",
        "mi_xt_lower_error": "Monte Carlo standard error of mi_xt_lower",
        "mi_ty_error": "Monte Carlo standard error of mi_ty",
    }

    draws: int | None = setting(
        None, "values of each layer; null is 256, or 2048 for a bottleneck", between=(16, 10**5)
    )
    passes: int = setting(24, "of every input, for p(t)", between=(2, 256))
    own_passes: int = setting(1024, "of each draw's own input, for p(t|x)", between=(8, 4096))
    facts: DataFacts = field(default=DataFacts(), metadata={"internal": True})

    def for_data(self, facts: DataFacts) -> Estimator:
        if facts.has_rate and facts.held_out and not facts.complete:
            return BottleneckBounds(draws=self.draws, facts=facts)
        return replace(self, facts=facts)

    def caption(self) -> str:
        text = "Monte Carlo bounds on the true information"
        if self.gives_bounds:
            text = "variational bounds, with the rate as I(X;T)"
        elif not self.facts.complete:
            text = "Monte Carlo bounds, with X uniform on the rows"
        if self.facts.deterministic_layers:
            text += f" (deterministic layers: {deterministic_estimator(self.facts).caption()})"
        return text

    def check(self, layers: Sequence[MeasuredLayer], rows: int) -> None:
        Variational(facts=self.facts).check(layers, rows)

    def memory(self, layers: Sequence[MeasuredLayer], rows: int) -> float:
        draws, passes, own_passes = self._sizes(layers)
        units = sum(layer.units for layer in layers)
        return _BYTES_FOR_EACH_UNIT * units * (rows * passes + draws * own_passes)

    def _sizes(self, layers: Sequence[MeasuredLayer]) -> tuple[int, int, int]:
        """Return the numbers of draws, passes and own passes. One pass is enough if no layer has a noisy input."""
        if any(layer.noisy_input for layer in layers):
            return self.draws or CHAIN_DRAWS, self.passes, max(self.own_passes, self.passes)
        return self.draws or SINGLE_LAYER_DRAWS, 1, 1

    def estimate(self, layer: LayerValues, labels: Labels) -> Estimate:
        """Measure a deterministic layer before the stochastic layers, as in any other network."""
        found = deterministic_estimator(self.facts).estimate(layer, labels)
        return {name: found.get(name, np.full(len(layer.block), np.nan)) for name in self.variables}

    def estimate_network(
        self, sampler: Sampler, layers: Sequence[MeasuredLayer], labels: Labels, generator: np.random.Generator
    ) -> dict[int, dict[str, float]]:
        # X is uniform on the rows in use. Bounds for the population use only the held-out rows.
        is_used = labels.unseen if self.gives_bounds else np.ones(len(labels.order), bool)
        every_row = np.flatnonzero(is_used)
        targets = class_probabilities(labels)[every_row]
        count, passes, own_passes = self._sizes(layers)

        # Stratified sampling takes one draw from each of ``count`` equal parts of the rows, sorted by class.
        by_class = np.argsort(targets.argmax(axis=1), kind="stable")
        drawn_rows = by_class[(np.arange(count) * len(targets) + generator.integers(len(targets), size=count)) // count]
        every_input = sampler.draw(every_row.repeat(passes), generator)
        drawn_inputs = sampler.draw(every_row[drawn_rows].repeat(own_passes), generator)
        approximations = sampler.approximations()

        estimates: dict[int, dict[str, float]] = {}
        for number, layer in enumerate(layers):
            if not layer.is_stochastic:
                continue
            if every_input[number].scales is None:
                assert layer.activation == SOFTMAX
                logits = every_input[number].means[:, ::passes]
                estimates[number] = _softmax_bounds(logits, targets, estimates[number - 1])
                continue

            draws = draw_points(drawn_rows, _by_pass(drawn_inputs[number], own_passes), generator)
            all_passes = _by_pass(every_input[number], passes)
            if layer.noisy_input:
                estimates[number] = bounded_information(draws, all_passes, approximations.get(number), targets)
            else:
                first_pass = Passes(*(values[..., :1] for values in all_passes))
                estimates[number] = exact_information(draws, first_pass, targets)

            # On a sample, the mixture would look up each row's own label. The variational bound on one pass does not.
            if not self.facts.complete:
                if not is_used.all():  # The training rows may be needed to fit a decoder.
                    all_passes = _by_pass(sampler.draw(np.arange(len(is_used)), generator)[number], 1)
                points = draw_points(np.arange(len(is_used)), all_passes, generator).points
                values = LayerValues(layer, points[None], range(len(points)))
                found = Variational(facts=self.facts).estimate(values, labels)
                estimates[number]["mi_ty"] = np.minimum(found["mi_ty_noiseless"][0], estimates[number]["mi_ty_upper"])
                estimates[number]["mi_ty_error"] = found["mi_ty_noiseless_error"][0]
        return estimates


def _by_pass(layer: Conditional, passes: int) -> Passes:
    """Reshape a layer's Gaussians from (unit, row × pass) to (unit, row, pass)."""
    assert layer.scales is not None
    means = layer.means.reshape(len(layer.means), -1, passes)
    if layer.scales.shape[1] == 1:
        return Passes(means, layer.scales[..., None])
    return Passes(means, layer.scales.reshape(len(layer.scales), -1, passes))


def decoder_log_ratios(logits: NDArray[np.floating], targets: NDArray[np.float32]) -> NDArray[np.floating]:
    """Return each row's log q(y|t)/p(y) in nats, from logits and p(y|x) as (row, class).

    The mean of these terms is the Barber–Agakov lower bound on I(T;Y).
    """
    prior = targets.mean(axis=0, dtype=np.float64)
    log_ratios = log_softmax(logits, axis=1) - np.log(np.where(prior > 0, prior, 1))
    return (targets * log_ratios).sum(axis=1)


def _softmax_bounds(
    logits: NDArray[np.float32], targets: NDArray[np.float32], before: dict[str, float]
) -> dict[str, float]:
    """Bound the information of a softmax that is not Gaussian.

    The upper bounds are those of the layer ``before``, by the data-processing inequality. The lower bounds use the
    softmax itself as the decoder.
    """
    terms = decoder_log_ratios(logits.T.astype(np.float64), targets) / np.log(2)
    lower = float(np.clip(terms.mean(), 0, min(before["mi_xt"], before["mi_ty_upper"])))
    error = float(terms.std() / np.sqrt(len(terms)))
    return before | {"mi_xt_lower": lower, "mi_xt_lower_error": error, "mi_ty": lower, "mi_ty_error": error}


@dataclass(frozen=True, kw_only=True)
class BottleneckBounds(Mixture):
    """The mixture estimator for a variational bottleneck that was trained on a sample (Alemi et al. 2017).

    With X uniform on N rows, I(X;T) can never exceed log2 N, so that value is kept only as the lower bound. The
    network's own marginal r(t) and decoder q(y|t) give Barber–Agakov bounds for the population, on held-out rows:

        I(X;T) ≤ E log [p(t|x) / r(t)]        I(T;Y) ≥ H(Y) + E log q(y|t)

    Both bounds hold for the output too, because the output is a function of T and equals q.
    """

    @property
    def gives_bounds(self) -> bool:
        return True

    @property
    def has_ceiling(self) -> bool:
        return False

    def estimate_network(
        self, sampler: Sampler, layers: Sequence[MeasuredLayer], labels: Labels, generator: np.random.Generator
    ) -> dict[int, dict[str, float]]:
        unseen = np.flatnonzero(labels.unseen)
        if not len(unseen):  # Every test row duplicates a training input.
            return {}

        # Score the network's own marginal and decoder. The draws of one input count once in a standard error.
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

            # Sampling error must not put a lower bound above its upper bound.
            estimate["mi_xt_lower"] = min(estimate["mi_xt_lower"], rate)
            estimate["mi_ty_upper"] = max(estimate["mi_ty_upper"], estimate["mi_ty"])
        return estimates
