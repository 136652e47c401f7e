"""The settings of a plane job, and what they imply once the data is known."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from ibrun.datasets.dataset import Dataset
from ibrun.errors import UserError
from ibrun.estimators.estimator import DataFacts, Estimator
from ibrun.models.model import Model
from ibrun.options.building import Settings, build, complete, declared_keys, shipped_names, shipped_option
from ibrun.options.settings import setting
from ibrun.runner.job import Job
from ibrun.runner.task import Needs, Task
from ibrun.training.schedule import Epochs, Sample, log_spaced, steps_per_epoch, within_first_epochs
from ibrun.training.settings import TrainingSettings

if TYPE_CHECKING:
    pass


_PROTOCOL_GROUPS = ("objective", "optimizer", "batch", "sample", "estimator")


@dataclass(frozen=True, kw_only=True)
class MeasureSettings:
    """When, and on which rows, the networks are measured."""

    points: int = setting(300, "log-spaced epochs, at which weights are kept", between=(2, 10**4))
    every: int | None = setting(None, "measure every so many epochs; null is the log-spaced ones", between=(1, 10**7))
    data: str = setting(
        "auto", "auto is a dataset's own test split, or else all", choices=("auto", "train", "test", "all")
    )


@dataclass(frozen=True)
class Setup:
    """What a job's settings and its data imply together."""

    data: Dataset
    model: Model
    examples: int  # in each training sample
    batch: int
    measured_on: str  # "train", "test" or "all"
    estimator: Estimator  # with ``auto`` resolved for this data

    @property
    def rows(self) -> int:
        """The number of rows that a network meets, in training or testing."""
        return self.examples + self.data.n_test if self.data.n_test else self.data.n_train

    @property
    def measured_rows(self) -> int:
        """The most rows on which a network's information is measured."""
        return {"train": self.examples, "test": self.rows - self.examples, "all": self.rows}[self.measured_on]


@dataclass(frozen=True, kw_only=True)
class Plane(Task, TrainingSettings):
    """Trains an ensemble, and stores each layer's information and gradient statistics by epoch."""

    name: ClassVar[str] = "plane"

    sample: Sample
    estimator: Estimator
    measure: MeasureSettings

    def weight_epochs(self, setup: Setup) -> Epochs:
        """Return the epochs at which weights are kept. Where an epoch has many steps, the first are fractions."""
        whole = log_spaced(self.epochs, self.measure.points)
        if self.measure.every is not None:
            return whole
        fractions = within_first_epochs(self.epochs, self.measure.points, steps_per_epoch(setup.examples, setup.batch))
        return np.union1d(whole, fractions) if len(fractions) else whole

    def measured_epochs(self, setup: Setup) -> Epochs:
        """Return the epochs at which the networks are measured as they train."""
        if self.measure.every is None:
            return self.weight_epochs(setup)
        return np.r_[np.arange(0, self.epochs, self.measure.every), self.epochs]

    def set_up(self, data: Dataset) -> Setup:
        """Fit the settings to the data."""
        measured_on = self.measure.data
        if measured_on == "auto":
            measured_on = "test" if data.n_test else "all"

        examples = self.sample.size(data.n_train)
        model = self.build_model(data)
        facts = DataFacts(
            exhaustive=data.exhaustive,
            complete=data.exhaustive and measured_on == "all",
            held_out=measured_on != "train" and (data.n_test > 0 or examples < data.n_train),
            images=data.image_shape is not None,
            stochastic_layers=any(layer.is_stochastic for layer in model.measured_layers),
            has_rate="rate" in self.objective.variables,
            deterministic_layers=not all(layer.is_stochastic for layer in model.measured_layers),
        )
        setup = Setup(data, model, examples, self.batch.within(examples), measured_on, self.estimator.for_data(facts))
        if not setup.measured_rows:
            raise UserError("measure.data=test has no rows, as all are trained on. Lower sample.fraction.")
        return setup

    def training_settings(self, settings: Settings) -> Settings | None:
        if self.measure.every is not None:  # weights are not kept at the measured epochs
            return None
        return settings | {"estimator": None, "protocol": None, "measure": self.measure.points}

    def check(self, job: Job, data: Dataset) -> Needs:
        return self.module("checks").check_job(self, job, self.set_up(data))

    def captions(self, data: Dataset) -> dict[str, str]:
        return super().captions(data) | {"protocol": self.protocol if self.follows_protocol(data) else ""}

    def follows_protocol(self, data: Dataset) -> bool:
        """Say whether a shipped protocol's objective, optimiser, batch, sample, init and estimator were all kept."""
        if self.protocol not in shipped_names("protocol"):
            return False
        protocol = shipped_option("protocol", self.protocol)
        names: dict[str, str] = {}
        for entry in protocol.get("defaults", []):
            names |= {group.removeprefix("override /"): name for group, name in entry.items()}

        expected = {}
        for field, kind in declared_keys(Plane):
            if field.name in _PROTOCOL_GROUPS:
                keys = shipped_option(field.name, names.get(field.name)) | protocol.get(field.name, {})
                expected[field.name] = build(kind, complete(kind, keys, field.name), field.name)
        usual = replace(self, estimator=expected.pop("estimator"))

        init = protocol.get("architecture", {}).get("init", "fan_in")
        if getattr(self.architecture, "init", None) != init or usual != replace(usual, **expected):
            return False
        with suppress(UserError):  # the protocol's estimator may refuse this network
            return usual.set_up(data).estimator == self.set_up(data).estimator
        return False
