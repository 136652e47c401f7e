"""The base class of studies whose theory is about a layer that takes finitely many values."""

from dataclasses import dataclass
from typing import Any

from ibrun.estimators.estimator import Estimator
from ibrun.options.building import complete
from ibrun.studies.study import Study


@dataclass(frozen=True, kw_only=True)
class CountedStudy(Study):
    """A study that counts bins on any data, unless another estimator is named."""

    def adjust(self, keys: dict[str, Any]) -> dict[str, Any]:
        """Turn ``estimator=auto`` into binning."""
        if complete(Estimator, keys["estimator"], "estimator").get("name") == "auto":
            return keys | {"estimator": {"name": "binning"}}
        return keys
