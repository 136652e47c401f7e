"""Choosing an estimator from Python."""

from typing import Any, NamedTuple

from ibrun.errors import UserError
from ibrun.estimators.estimator import DataFacts, Estimator
from ibrun.options.building import Settings, complete, from_keys

_HELD_OUT_SAMPLE = DataFacts()


class Choice(NamedTuple):
    """An estimator that is ready to measure, and the settings to store with its results."""

    estimator: Estimator
    settings: Settings


def choose_estimator(name: str, keys: dict[str, Any], facts: DataFacts = _HELD_OUT_SAMPLE) -> Choice:
    """Check an estimator's name and keys, and fit it to the data, as in ``choose_estimator("auto", {"bins": 10})``."""
    given = {"name": name} | keys
    estimator = from_keys(Estimator, given, "estimator")
    settings = complete(Estimator, given, "estimator")
    for key, value in keys.items():
        if value is not None and settings[key] is None:
            raise UserError(f"{key} is overridden by another of the estimator's keys. Give only one of them.")
    return Choice(estimator.for_data(facts), settings)
