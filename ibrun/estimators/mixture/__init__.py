"""The true information of layers that sample, between Monte Carlo bounds (after Goldfeld et al. 2019)."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from ibrun.estimators.estimator import DataFacts, Estimate, Estimator, LayerValues, SamplingEstimator
from ibrun.estimators.labels import Labels, class_probabilities
from ibrun.estimators.mixture.bounds import Passes, bounded_information, draw_points, exact_information
from ibrun.estimators.variational.estimator import Variational
from ibrun.estimators.variational.folds import mean_and_error
from ibrun.models.activations import SOFTMAX
from ibrun.models.model import Conditional, MeasuredLayer, Sampler
from ibrun.options.settings import setting

# The default numbers of draws. One is far cheaper where noise does not go on through further layers.
CHAIN_DRAWS = 256
SINGLE_LAYER_DRAWS = 2048

_BYTES_FOR_EACH_UNIT = 20  # in each pass: its mean, its Gaussian's record, and temporary copies


class _Sizes(NamedTuple):
    """The estimator's keys, as they apply to one network."""

    draws: int
    passes: int
    own_passes: int


@dataclass(frozen=True, kw_only=True)
class Mixture(SamplingEstimator):
    """X is uniform on the measured rows, and both p(t|x) and p(t) are mixtures of Gaussians over the passes.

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

    @property
    def _ordinary(self) -> Estimator:
        """The estimator that any deterministic layers would get in another network."""
        from ibrun.estimators.auto import Auto

        return Auto().for_data(replace(self.facts, random_layers=False))

    def caption(self) -> str:
        text = "Monte Carlo bounds on the true information"
        if not self.facts.complete:
            text = "Monte Carlo bounds, with X uniform on the rows"
        if self.facts.deterministic_layers:
            text += f" (deterministic layers: {self._ordinary.caption()})"
        return text

    def check(self, layers: Sequence[MeasuredLayer], rows: int) -> None:
        Variational(facts=self.facts).check(layers, rows)

    def memory(self, layers: Sequence[MeasuredLayer], rows: int) -> float:
        sizes = self._sizes(layers)
        units = sum(layer.units for layer in layers)
        return _BYTES_FOR_EACH_UNIT * units * (rows * sizes.passes + sizes.draws * sizes.own_passes)

    def _sizes(self, layers: Sequence[MeasuredLayer]) -> _Sizes:
        """Apply the defaults. One pass is all that there is to know, unless noise goes on through further layers."""
        if any(layer.noisy_input for layer in layers):
            return _Sizes(self.draws or CHAIN_DRAWS, self.passes, max(self.own_passes, self.passes))
        return _Sizes(self.draws or SINGLE_LAYER_DRAWS, passes=1, own_passes=1)

    def estimate(self, layer: LayerValues, labels: Labels) -> Estimate:
        """Measure a deterministic layer before those that sample, as it would be measured in any other network."""
        found = self._ordinary.estimate(layer, labels)
        return {name: found.get(name, np.full(len(layer.block), np.nan)) for name in self.variables}

    def estimate_network(
        self, sampler: Sampler, layers: Sequence[MeasuredLayer], labels: Labels, generator: np.random.Generator
    ) -> dict[int, dict[str, float]]:
        # X is uniform on the rows in use. Bounds for the population use the unseen rows alone.
        is_used = labels.unseen if self.gives_bounds else np.ones(len(labels.order), bool)
        every_row = np.flatnonzero(is_used)
        targets = class_probabilities(labels)[every_row]
        count, passes, own_passes = self._sizes(layers)

        # Draws are spread evenly over the inputs and the classes.
        by_class = np.argsort(targets.argmax(axis=1), kind="stable")
        drawn_rows = by_class[_evenly(count, len(targets), generator)]
        everyone = sampler.draw(every_row.repeat(passes), generator)
        owners = sampler.draw(every_row[drawn_rows].repeat(own_passes), generator)
        approximations = sampler.approximations()

        estimates: dict[int, dict[str, float]] = {}
        for number, layer in enumerate(layers):
            if not layer.samples:
                continue
            if everyone[number].scales is None:
                assert layer.activation == SOFTMAX
                logits = everyone[number].means[:, ::passes]
                estimates[number] = _decoded(logits, targets, estimates[number - 1])
                continue

            draws = draw_points(drawn_rows, _by_pass(owners[number], own_passes), generator)
            if layer.noisy_input:
                all_passes = _by_pass(everyone[number], passes)
                estimates[number] = bounded_information(draws, all_passes, approximations.get(number), targets)
            else:
                first_pass = Passes(*(values[..., :1] for values in _by_pass(everyone[number], passes)))
                estimates[number] = exact_information(draws, first_pass, targets)

            if not self.facts.complete:
                one_pass = _by_pass(everyone[number], passes)
                if not is_used.all():  # the training rows may be needed to fit a decoder
                    one_pass = _by_pass(sampler.draw(np.arange(len(is_used)), generator)[number], 1)
                mi_ty, error = self._on_unseen_rows(layer, one_pass, labels, generator)
                estimates[number]["mi_ty"] = np.minimum(mi_ty, estimates[number]["mi_ty_upper"])
                estimates[number]["mi_ty_error"] = error
        return estimates

    def _on_unseen_rows(
        self, layer: MeasuredLayer, everyone: Passes, labels: Labels, generator: np.random.Generator
    ) -> tuple[float, float]:
        """Bound a sample's I(T;Y) from below, with an error. The mixture would look up each row's own label."""
        points = draw_points(np.arange(len(labels.order)), everyone, generator).points
        values = LayerValues(layer, points[None], range(len(points)))
        found = Variational(facts=self.facts).estimate(values, labels)
        return float(found["mi_ty_noiseless"][0]), float(found["mi_ty_noiseless_error"][0])


def _evenly(count: int, rows: int, generator: np.random.Generator) -> NDArray[np.int64]:
    """Draw one position from each of ``count`` equal parts of range(rows)."""
    return (np.arange(count) * rows + generator.integers(rows, size=count)) // count


def _by_pass(layer: Conditional, passes: int) -> Passes:
    """Give the passes of each row, which follow one another, an axis of their own."""
    assert layer.scales is not None
    means = layer.means.reshape(len(layer.means), -1, passes)
    if layer.scales.shape[1] == 1:
        return Passes(means, layer.scales[..., None])
    return Passes(means, layer.scales.reshape(len(layer.scales), -1, passes))


def decoder_log_ratios(logits: NDArray[np.floating], targets: NDArray[np.float32]) -> NDArray[np.floating]:
    """Return each row's log q(y|t)/p(y) in nats, from logits and p(y|x) as (row, class). Their mean bounds I(T;Y)."""
    prior = targets.mean(axis=0, dtype=np.float64)
    log_ratios = log_softmax(logits, axis=1) - np.log(np.where(prior > 0, prior, 1))
    return (targets * log_ratios).sum(axis=1)


def _decoded(logits: NDArray[np.float32], targets: NDArray[np.float32], before: dict[str, float]) -> dict[str, float]:
    """Bound a softmax that is not Gaussian. It holds no more than the layer before, and no less than it predicts."""
    terms = decoder_log_ratios(logits.T.astype(np.float64), targets) / np.log(2)
    lower = float(np.clip(terms.mean(), 0, min(before["mi_xt"], before["mi_ty_upper"])))
    error = float(terms.std() / np.sqrt(len(terms)))
    return before | {"mi_xt_lower": lower, "mi_xt_lower_error": error, "mi_ty": lower, "mi_ty_error": error}


# Bounds on a trained bottleneck's information about the population, where the data is only a sample of it.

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
