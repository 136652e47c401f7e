"""Measuring snapshots of an ensemble: each layer's information, the gradient statistics, the loss and the accuracy."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ibrun.datasets.dataset import Dataset
from ibrun.datasets.split import held_out_rows, input_groups
from ibrun.errors import UserError
from ibrun.estimators.estimator import Estimator, LayerValues, SamplingEstimator, split_layers
from ibrun.estimators.labels import Labels, arrange_labels
from ibrun.plane.records import assemble, blank_diverged, measurement_attributes, record_type
from ibrun.plane.task import Setup
from ibrun.seeding import stream
from ibrun.theory.information import entropy
from ibrun.threads import parallel_map, thread_count
from ibrun.training.engine import Engine, epoch_gradients
from ibrun.training.schedule import Epochs

_THREAD_ACTIVATIONS = 2**23  # One thread holds at most this many at a time, unless a single snapshot has more.


class Snapshots(NamedTuple):
    """An ensemble's parameters at several moments of training."""

    parameters: NDArray[np.float32]  # (network, snapshot, parameter)
    measured: NDArray[np.int64]  # These are the positions of the snapshots to measure.
    # These are a ``GradientAccumulator``'s sums, with NaN where a snapshot ends no epoch. Stored weights have none.
    gradient_sums: NDArray[np.float64] | None = None  # (network, snapshot, 2, parameter)


@dataclass(frozen=True)
class View:
    """One network's split of the dataset. The ranges are positions in ``rows``."""

    # The training rows come first, then the test rows, then any duplicates of training inputs outside the sample.
    rows: NDArray[np.uint32]
    training: range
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

    # A row is unseen if no row with the same input was trained on.
    groups = input_groups(data.row_hashes)
    measured_rows = rows[measured.start : measured.stop]
    unseen = ~np.isin(groups[measured_rows], groups[sample])
    labels = arrange_labels(data.targets[measured_rows], unseen, groups[measured_rows], network)
    return View(rows, training, test, measured, data.labels[rows].astype(np.int32), labels)


def input_entropy(row_hashes: NDArray[np.int64]) -> float:
    """Return H(X) in bits, from row hashes, which are equal for equal inputs."""
    return float(entropy(np.sort(np.unique_counts(row_hashes).counts)))


def estimate_layers(records: NDArray[np.void], estimator: Estimator, layers: list[LayerValues], labels: Labels) -> None:
    """Fill in the estimator's variables in the records of one network's snapshots, for the deterministic layers."""
    for number, layer in enumerate(layers):
        if layer.layer.is_stochastic:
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

    def measure(self, snapshots: Snapshots) -> NDArray[np.void]:
        """Measure the snapshots on all cores, and return their records as (epoch, network)."""
        networks = len(self.views)
        epochs = len(snapshots.measured)
        records = np.full((epochs, networks), np.nan, self.record_type)

        # A thread takes some epochs of one network: few enough to fit its memory, and to leave work for the others.
        fitting = _THREAD_ACTIVATIONS // (self.setup.model.unit_edges[-1] * self.setup.rows)
        fair_share = -(-networks * epochs // thread_count())
        size = max(1, min(fitting, fair_share))

        @np.errstate(all="ignore")  # A diverging network's numbers overflow.
        def measure_part(part: tuple[int, int]) -> None:
            network, start = part
            own_records = records[start : start + size, network]
            positions = snapshots.measured[start : start + size]
            parameters = snapshots.parameters[network, positions]

            self._measure_frozen(own_records, parameters, self.views[network])
            if snapshots.gradient_sums is not None:
                batches = self.engine.batches_per_epoch(self.setup.examples, self.setup.batch)
                mean, std = epoch_gradients(self.setup.model, snapshots.gradient_sums[network, positions], batches)
                own_records["epoch_grad_mean"] = mean
                own_records["epoch_grad_std"] = std
            self._estimate_stochastic_layers(own_records, parameters, network)
            blank_diverged(own_records)

        parallel_map(measure_part, product(range(networks), range(0, epochs, size)))
        return records

    def _measure_frozen(self, records: NDArray[np.void], parameters: NDArray[np.float32], view: View) -> None:
        """Run some snapshots of one network on its rows, and fill in all that the pass gives."""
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

    def _estimate_stochastic_layers(
        self, records: NDArray[np.void], parameters: NDArray[np.float32], network: int
    ) -> None:
        """Estimate the stochastic layers. A network's snapshots use common random numbers, so its path is smooth."""
        if not isinstance(self.estimator, SamplingEstimator):
            return
        model = self.setup.model
        view = self.views[network]
        inputs = self.setup.data.inputs[view.measured_rows]

        for snapshot in np.flatnonzero(np.isfinite(records["train_loss"])):
            sampler = model.sampler(parameters[snapshot], inputs)
            generator = stream(network, "passes")
            estimates = self.estimator.estimate_network(sampler, model.measured_layers, view.labels, generator)
            for number, estimate in estimates.items():
                for name, bits in estimate.items():
                    records[name][snapshot, number] = bits

    def results(self, records: NDArray[np.void], epochs: Epochs) -> xr.Dataset:
        """Turn the records (epoch, network) of a whole job into its results."""
        setup = self.setup
        data = setup.data

        # An estimator's bounds describe a network's unseen rows alone, so H(X) and H(Y) are taken on those.
        scored_rows = [view.measured_rows for view in self.views]
        for network, view in enumerate(self.views):
            if self.estimator.gives_bounds and view.labels.unseen.any():
                scored_rows[network] = view.measured_rows[view.labels.unseen]

        results = assemble(
            records,
            epochs,
            setup.model.measured_layers,
            self.estimator,
            ceilings=[input_entropy(data.row_hashes[rows]) for rows in scored_rows],
            objective_variables=self.engine.variables,
            label_entropies=[entropy(data.targets[rows].sum(axis=0, dtype=np.float64)) for rows in scored_rows],
        )
        attributes = measurement_attributes(
            self.estimator,
            measured_on="test" if self.estimator.gives_bounds else setup.measured_on,
            measured_rows=len(scored_rows[0]),
            examples=setup.examples,
            batch=setup.batch,
            exhaustive=data.exhaustive and setup.measured_on == "all",
        )
        return results.assign_attrs(attributes, engine=f"{self.engine.name} on {self.engine.device}")
