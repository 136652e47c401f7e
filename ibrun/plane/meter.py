"""Turning snapshots of an ensemble's parameters into records."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ibrun.datasets.dataset import Dataset
from ibrun.datasets.split import held_out_rows, input_groups
from ibrun.errors import UserError
from ibrun.estimators.estimator import Estimator, LayerValues, SamplingEstimator, split_layers
from ibrun.estimators.labels import Labels, arrange_labels
from ibrun.plane.records import blank_diverged, record_type
from ibrun.plane.task import Setup
from ibrun.seeding import stream
from ibrun.theory.information import entropy
from ibrun.threads import parallel_map, thread_count
from ibrun.training.engine import Engine

_BLOCK = 2**23  # activations that one thread holds at a time, unless one snapshot has more


@dataclass(frozen=True)
class View:
    """The data as one network meets it."""

    # Its training rows, then its test rows, then any copies of a training input that the sample had no room for.
    rows: NDArray[np.uint32]
    training: range  # positions in ``rows``
    test: range
    measured: range
    classes: NDArray[np.int32]  # of ``rows``
    labels: Labels  # of the measured rows

    @property
    def measured_rows(self) -> NDArray[np.uint32]:
        """The rows of the dataset on which information is measured."""
        return self.rows[self.measured.start : self.measured.stop]


def view_of(data: Dataset, sample: NDArray[np.uint32], measured_on: str, network: Sequence[int] = ()) -> View:
    """Arrange the rows for the network that trains on ``sample``. ``network`` seeds the estimator's draws for it."""
    rows = np.r_[sample, held_out_rows(data, sample)]
    training = range(len(sample))
    test = range(len(sample), len(rows))
    if not data.n_test and len(rows) < data.n_train:
        rows = np.r_[rows, np.setdiff1d(np.arange(data.n_train), rows)]
    rows = rows.astype(np.uint32)

    measured = {"train": training, "test": test, "all": range(len(rows))}[measured_on]
    if not measured:
        raise UserError("measure.data=test has no rows, as every input is trained on. Lower sample.fraction.")

    # A row is unseen if neither it nor a copy of its input was trained on.
    groups = input_groups(data.row_hashes)
    measured_rows = rows[measured.start : measured.stop]
    unseen = ~np.isin(groups[measured_rows], groups[sample])
    labels = arrange_labels(data.targets[measured_rows], unseen, groups[measured_rows], network)
    return View(rows, training, test, measured, data.labels[rows].astype(np.int32), labels)


def input_entropy(identities: NDArray[np.int64]) -> float:
    """Return H(X) in bits, from a number for each row that is equal for equal inputs."""
    return float(entropy(np.sort(np.unique_counts(identities).counts)))


def estimate_layers(records: NDArray[np.void], estimator: Estimator, layers: list[LayerValues], labels: Labels) -> None:
    """Fill in the estimator's variables in the records of one network's snapshots, for layers that do not sample."""
    for number, layer in enumerate(layers):
        if layer.layer.samples:
            continue
        estimate = estimator.estimate(layer, labels)
        if not isinstance(estimate, dict) or estimate.keys() != estimator.variables.keys():
            raise UserError(f"{type(estimator).__name__}.estimate must return a dict of {list(estimator.variables)}.")
        for name, bits in estimate.items():
            records[name][:, number] = bits


class Meter:
    """Measures the networks of one job."""

    def __init__(self, engine: Engine, setup: Setup, samples: NDArray[np.uint32], seed: int) -> None:
        self.engine = engine
        self.setup = setup
        self.estimator = setup.estimator
        self.views = [
            view_of(setup.data, sample, setup.measured_on, (seed, network)) for network, sample in enumerate(samples)
        ]
        self.record_type = record_type(len(setup.model.measured_layers), setup.estimator, engine.variables)

    def scored_rows(self, view: View) -> NDArray[np.uint32]:
        """Return the rows of the dataset that a network's estimates describe. Bounds describe its test rows alone."""
        if self.estimator.gives_bounds and view.labels.unseen.any():
            return view.measured_rows[view.labels.unseen]
        return view.measured_rows

    def ceilings(self) -> list[float]:
        """Return H(X) on each network's scored rows."""
        return [input_entropy(self.setup.data.row_hashes[self.scored_rows(view)]) for view in self.views]

    def label_entropies(self) -> list[float]:
        """Return H(Y) on each network's scored rows."""
        targets = self.setup.data.targets
        return [entropy(targets[self.scored_rows(view)].sum(axis=0, dtype=np.float64)) for view in self.views]

    def measure(self, snapshots: NDArray[np.float32]) -> NDArray[np.void]:
        """Return records (epoch, network) for parameters (network, epoch, parameter)."""
        networks, epochs, _ = snapshots.shape
        records = np.full((epochs, networks), np.nan, self.record_type)

        # A thread takes some epochs of one network: few enough to fit its memory, and to leave work for the others.
        fitting = _BLOCK // (self.setup.model.unit_edges[-1] * self.setup.rows)
        fair_share = -(-networks * epochs // thread_count())
        size = max(1, min(fitting, fair_share))
        parts = [
            (network, slice(start, start + size)) for network in range(networks) for start in range(0, epochs, size)
        ]

        def measure_part(part: tuple[int, slice]) -> None:
            network, some_epochs = part
            self._fill(records[some_epochs, network], snapshots[network, some_epochs], self.views[network])
            self._fill_sampled(records[some_epochs, network], snapshots[network, some_epochs], network)

        parallel_map(measure_part, parts)
        blank_diverged(records)
        return records

    @np.errstate(all="ignore")  # a diverged network's numbers overflow, and are blanked afterwards
    def _fill(self, records: NDArray[np.void], parameters: NDArray[np.float32], view: View) -> None:
        """Measure some snapshots of one network."""
        model = self.setup.model
        examples = len(view.training)
        probe = self.engine.probe(parameters, view.rows, kept=view.measured, examples=examples, batch=self.setup.batch)

        layers = split_layers(probe.activations, model.measured_layers, self.engine.device)
        estimate_layers(records, self.estimator, layers, view.labels)

        records["weight_norm"] = model.weight_norms(parameters)
        records["grad_mean"] = model.weight_norms(probe.gradient_sum) / examples
        records["grad_std"] = probe.gradient_std
        for name, of_rows in probe.variables.items():
            records[name] = of_rows.mean(axis=1, dtype=np.float64)

        correct = probe.predictions == view.classes
        for part, span in (("train", view.training), ("test", view.test)):
            for name, values in (("loss", probe.losses), ("accuracy", correct)):
                records[f"{part}_{name}"] = values[:, span.start : span.stop].sum(axis=1, dtype=np.float32) / len(span)

    def _fill_sampled(self, records: NDArray[np.void], parameters: NDArray[np.float32], network: int) -> None:
        """Estimate the layers that sample. A network's snapshots share their draws, so its path does not jitter."""
        if not isinstance(self.estimator, SamplingEstimator):
            return
        model = self.setup.model
        view = self.views[network]
        inputs = self.setup.data.inputs[view.measured_rows]

        for snapshot in np.flatnonzero(np.isfinite(records["train_loss"])):
            sampler = model.sampler(parameters[snapshot], inputs)
            generator = stream(network, "passes")
            with np.errstate(all="ignore"):  # a network on its way to diverging overflows
                estimates = self.estimator.estimate_network(sampler, model.measured_layers, view.labels, generator)
            for number, estimate in estimates.items():
                for name, bits in estimate.items():
                    records[name][snapshot, number] = bits
