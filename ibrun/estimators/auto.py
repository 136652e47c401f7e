"""The default estimator, which chooses binning, variational bounds or the mixture estimator to suit the data."""

from dataclasses import dataclass
from typing import Any, ClassVar

from ibrun.estimators.binning import Binning
from ibrun.estimators.estimator import DataFacts, Estimate, Estimator, LayerValues
from ibrun.estimators.labels import Labels
from ibrun.estimators.mixture import Mixture, deterministic_estimator
from ibrun.estimators.variational.estimator import Variational
from ibrun.options.building import declared_keys


@dataclass(frozen=True, kw_only=True)
class Auto(Estimator):
    """Binning where the task lists its whole input distribution, and variational bounds where it is a sample.

    A network with stochastic layers has finite true information, which the mixture estimator bounds.
    """

    name: ClassVar[str] = "auto"

    @classmethod
    def gives_way_to(cls, keys: dict[str, Any]) -> str | None:
        """Name the estimator that one of these keys belongs to, as ``bins`` belongs to ``binning``."""
        for estimator in (Binning, Variational, Mixture):
            if any(field.name in keys for field, _ in declared_keys(estimator)):
                return estimator.name
        return None

    def for_data(self, facts: DataFacts) -> Estimator:
        return Mixture().for_data(facts) if facts.stochastic_layers else deterministic_estimator(facts)

    def estimate(self, layer: LayerValues, labels: Labels) -> Estimate:
        raise TypeError("Estimate with the estimator that for_data returns.")
