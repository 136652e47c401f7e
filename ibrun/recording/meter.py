"""Turning a user's model, as it stands, into a record."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from torch import nn

from ibrun.datasets.split import input_groups
from ibrun.errors import UserError
from ibrun.estimators.estimator import DataFacts, LayerValues, check_sampling
from ibrun.estimators.from_arrays import choose_estimator
from ibrun.estimators.labels import Labels, arrange_labels
from ibrun.estimators.preactivation import Preactivation
from ibrun.plane.meter import estimate_layers, input_entropy
from ibrun.plane.records import assemble, measurement_attributes, record_type
from ibrun.progress import progress_bar
from ibrun.recording.arguments import Arguments
from ibrun.recording.calling import device_of
from ibrun.recording.evaluator import Evaluator, RowSample
from ibrun.recording.examples import Examples
from ibrun.recording.gradients import frozen_gradients
from ibrun.recording.survey import group_by_prefix
from ibrun.results.stored import write_results
from ibrun.theory.information import entropy
from ibrun.threads import parallel_map

BAR_DELAY = 2.0  # seconds; a quicker record shows no bar
_GRADIENT_COST = 3  # of an example, in forward passes
_UNLABELLED_NOISE = 1.0  # the default relative variance where there are no labels
_ESTIMATORS_MEMORY = 1e9  # bytes, for all the threads that estimate
_OF_PARAMETERS = ("grad_mean", "grad_std", "epoch_grad_mean", "epoch_grad_std", "weight_norm")


def _weights_hash(model: nn.Module) -> int:
    """Hash the first weights of each parameter, so that different models get different draws of the noise."""
    leading = [parameter.detach().flatten()[:16].float().cpu().numpy().tobytes() for parameter in model.parameters()]
    return crc32(b"".join(leading))


def _in_threads(work: Callable[[int], None], count: int, at_once: int) -> None:
    """Call ``work`` with each number below ``count``, on no more than ``at_once`` threads at a time."""
    threads = min(at_once, count)
    parallel_map(lambda first: list(map(work, range(first, count, threads))), range(threads))


class ModelMeter:
    """Measures one model on its ``parts``: "train", "test" or both. Gradients are those of the training part."""

    def __init__(self, model: nn.Module, parts: dict[str, Examples], measured_on: str, arguments: Arguments) -> None:
        self._measured_on = measured_on
        measured = [name for name in parts if measured_on in (name, "all")]
        facts = DataFacts(held_out="test" in measured)
        self.estimator, self._estimator_settings = choose_estimator(
            arguments.estimator, arguments.estimator_keys, facts
        )

        self.evaluator = Evaluator(model, parts, measured, arguments, isinstance(self.estimator, Preactivation))
        self.model = self.evaluator.model
        self.layers = self.evaluator.layers
        self.notes = self.evaluator.notes
        self._explain_targets()
        if self.evaluator.classes is None and getattr(self.estimator, "keep", None):
            # Without labels there is no I(T;Y) of which the noise could keep a share.
            noise = {"relative_variance": _UNLABELLED_NOISE}
            self.estimator, self._estimator_settings = choose_estimator("variational", noise, facts)

        self._sample_size = self.evaluator.measured_rows()
        if self.evaluator.positions is not None:
            self._sample_size = min(self._sample_size, arguments.max_positions)
        check_sampling(self.estimator, self.layers)
        self.estimator.check(self.layers, self._sample_size)

        self._group_examples()
        self._seed = _weights_hash(self.model)

        # These describe the scored rows, which are the same at every record.
        self._scored_rows = 0
        self._input_entropy = np.nan
        self._label_entropy = np.nan

    def _explain_targets(self) -> None:
        """Say what cannot be measured with these targets and this output."""
        evaluator = self.evaluator
        if evaluator.classes is None:
            self.notes.add(
                "I(T;Y) is NaN, since the targets are neither one class or number for each example, "
                "nor whole numbers in the shape of a layer's positions."
            )
        elif evaluator.classes.caption:
            self.notes.add(f"I(T;Y) is about {evaluator.classes.caption}. Pass classes= for more.", warn=False)

        reason = "the output is not taken for logits of the labels"
        if not evaluator.has_loss:
            remedy = "Pass loss=, or head=True if it is."
            warn = "train" in evaluator.parts
            self.notes.add(f"Loss, accuracy and gradients are NaN, since {reason}. {remedy}", warn=warn)
        elif evaluator.head is None:
            self.notes.add(f"The accuracy is NaN, since {reason}.", warn=False)

    def _group_examples(self) -> None:
        """Group the examples of all parts by their inputs, and find those without a copy among the training ones."""
        surveys = self.evaluator.surveys
        self._hashes = np.concatenate([each.hashes for each in surveys.values()])
        self._groups = input_groups(self._hashes)
        parts = np.concatenate([np.full(len(each.hashes), name) for name, each in surveys.items()])
        self._is_unseen = ~np.isin(self._groups, self._groups[parts == "train"])

        is_measured = np.isin(parts, self.evaluator.measured)
        prefixes = [surveys[name].prefix_hashes for name in self.evaluator.measured]
        known = [each for each in prefixes if each is not None]
        if len(known) == len(prefixes):
            self._groups[is_measured] = group_by_prefix(self._groups[is_measured], np.concatenate(known))

        if not self.estimator.gives_bounds:
            return
        repeated = np.count_nonzero(~self._is_unseen[parts == "test"])
        if not self._is_unseen.any():
            self.notes.add(
                "Information is NaN, since every test example repeats a training input. "
                "Give other test examples, or pass data='train' for estimates that are no bounds."
            )
        elif repeated:
            self.notes.add(f"{repeated:,} test examples repeat a training input, and count in no bound.", warn=False)
        if self.evaluator.positions is not None and len(np.unique(self._groups[is_measured])) == 1:
            raise UserError("Folds go by sequence, and there is only one. Cut it into twenty or more.")

    def parameters(self) -> list[list[nn.Parameter]]:
        """List each layer's parameters."""
        by_name = dict(self.model.named_parameters())
        names = [layer.parameters for layer in self.evaluator.reader.layers]
        if by_name.keys() != {name for layer in names for name in layer}:
            raise UserError("The model's parameters were renamed or replaced, as by pruning. Make a new Recorder.")
        return [[by_name[name] for name in layer] for layer in names]

    def measure(self) -> NDArray[np.void]:
        """Return one record, as an array of length 1. What cannot be measured is NaN."""
        evaluator = self.evaluator
        record = np.full(1, np.nan, record_type(len(self.layers), self.estimator))
        with_gradients = evaluator.has_loss and "train" in evaluator.parts

        work = sum(map(evaluator.examples_in, evaluator.parts))
        if with_gradients:
            work += _GRADIENT_COST * evaluator.examples_in("train")
        with progress_bar(work, "Measuring", delay=BAR_DELAY, leave=False) as bar:
            sample = RowSample(self.layers, self._sample_size)
            with evaluator.evaluating():
                is_stochastic = evaluator.stochastic_layers()
                for name in evaluator.parts:
                    record[f"{name}_loss"], record[f"{name}_accuracy"] = evaluator.evaluate(name, sample, bar.update)

            if with_gradients:
                self._fill_gradients(record, lambda rows: bar.update(min(_GRADIENT_COST * rows, work - bar.n)))
            self._fill_information(record, sample, is_stochastic)

        squares = [sum(float(each.detach().float().square().sum()) for each in layer) for layer in self.parameters()]
        record["weight_norm"] = np.sqrt(squares)

        # As in a run, the record of a network that has diverged is blank.
        if not np.isfinite(squares).all() or (with_gradients and not np.isfinite(record["train_loss"]).all()):
            record[:] = np.nan
        return record

    def _fill_gradients(self, record: NDArray[np.void], tick: Callable[[int], object]) -> None:
        """Fill in the statistics of batch gradients in training mode, at these weights."""
        with self.evaluator.undisturbed():
            # A model that is already training keeps any part that its owner has left in evaluation mode.
            if not self.model.training:
                self.model.train()
            try:
                gradients = frozen_gradients(
                    self.parameters(), self.evaluator.loss, self.evaluator.parts["train"], tick
                )
            except RuntimeError as error:
                if "use_reentrant" not in str(error):
                    raise
                self.notes.add("grad_mean and grad_std are NaN. For them, call checkpoint with use_reentrant=False.")
                return

        record["grad_mean"] = gradients.mean
        record["grad_std"] = gradients.std
        if np.isfinite(record["train_loss"]).all() and np.isnan(gradients.mean).any():
            names = self._names_where(np.isnan(gradients.mean))
            self.notes.add(f"The gradients of {names} are NaN, since the loss reaches no trainable parameter there.")

    def _fill_information(self, record: NDArray[np.void], sample: RowSample, is_stochastic: NDArray[np.bool_]) -> None:
        """Fill in the estimator's variables."""
        model_device = device_of(self.model)
        device = str(model_device) if model_device.type == "cuda" else "cpu"
        labels = self._arranged_labels(sample)

        def estimate(number: int) -> None:
            layer = self.layers[number]
            values = LayerValues(layer, sample.values(number)[None], range(layer.units), device)
            own_record = np.empty(1, record_type(1, self.estimator))
            estimate_layers(own_record, self.estimator, [values], labels)
            for name in self.estimator.variables:
                record[name][:, number] = own_record[name][:, 0]

        # The variational estimator is slow enough to need threads, and says how much memory each takes.
        memory = self.estimator.memory(self.layers, self._sample_size)
        if memory:
            _in_threads(estimate, len(self.layers), at_once=max(1, int(_ESTIMATORS_MEMORY / memory)))
        else:
            for number in range(len(self.layers)):
                estimate(number)

        # One pass cannot tell a layer's own noise from information about the input. The label's is not affected.
        for name in self.estimator.variables:
            if "mi_xt" in name:
                record[name][:, is_stochastic] = np.nan
            elif "mi_ty" in name and self.evaluator.classes is None:
                record[name] = np.nan
        if is_stochastic.any():
            names = self._names_where(is_stochastic)
            self.notes.add(f"I(X;T) is NaN for {names}, whose values are random in evaluation mode.")

    def _arranged_labels(self, sample: RowSample) -> Labels:
        """Arrange the labels of the sample's rows for the estimator, and note what the scored rows are."""
        targets = sample.column("targets")
        examples = sample.column("example")
        is_unseen = self._is_unseen[examples]

        # Bounds describe the unseen rows alone.
        is_scored = is_unseen if self.estimator.gives_bounds and is_unseen.any() else np.ones_like(is_unseen)
        self._scored_rows = int(is_scored.sum())
        self._input_entropy = input_entropy((self._hashes[examples] + sample.column("position"))[is_scored])
        if self.evaluator.classes is not None:
            self._label_entropy = float(entropy(targets[is_scored].sum(axis=0, dtype=np.float64)))
        return arrange_labels(targets, is_unseen, self._groups[examples], [self._seed])

    def _names_where(self, chosen: NDArray[np.bool_]) -> str:
        """Name some of the layers."""
        return ", ".join(layer.name for layer, is_chosen in zip(self.layers, chosen, strict=True) if is_chosen)

    def results(self, records: NDArray[np.void], epochs: list[float]) -> xr.Dataset:
        """Make a dataset like a run's of records (epoch, 1)."""
        results = assemble(
            records, epochs, self.layers, self.estimator, [self._input_entropy], label_entropies=[self._label_entropy]
        )

        first_part, examples = next(iter(self.evaluator.parts.items()))
        count = self.evaluator.examples_in(first_part)
        results.attrs = measurement_attributes(
            self.estimator,
            measured_on="test" if self.estimator.gives_bounds else self._measured_on,
            measured_rows=self._scored_rows,
            examples=count,
            batch=min(examples.batch_size, count),
            exhaustive=False,
        )
        results.attrs["estimator"] = ", ".join([results.attrs["estimator"], *self.evaluator.caption()])
        results.attrs["notes"] = "\n".join(self.notes.texts)

        # A run counts a layer's weight matrices alone.
        for name in _OF_PARAMETERS:
            attributes = results[name].attrs
            attributes["long_name"] = attributes["long_name"].replace("weights", "parameters, biases included")

        loss = self.evaluator.arguments.loss
        if loss is not None:
            results.attrs["loss"] = f"loss: {getattr(loss, '__name__', type(loss).__name__)}".removesuffix(": <lambda>")
            results["train_loss"].attrs = {"long_name": "loss on the training rows"}
            results["test_loss"].attrs = {"long_name": "loss on the test rows"}
        return results

    def described(self, results: xr.Dataset) -> xr.Dataset:
        """Add the settings and captions that stored results have, and that their figures need."""
        return results.assign_attrs(config=json.dumps(self._settings()), captions=json.dumps(self._captions()))

    def write(self, folder: Path, results: xr.Dataset) -> None:
        """Store results as a job's ``results.nc``."""
        checksum = hashlib.sha256("".join(each.checksum for each in self.evaluator.surveys.values()).encode())
        write_results(folder, results, self._settings(), self._captions(), checksum.hexdigest())

    def _settings(self) -> dict[str, Any]:
        """Return what stands in for a job's settings."""
        return {"task": "plane", "model": str(self.model), "estimator": self._estimator_settings}

    def _captions(self) -> dict[str, str]:
        """Return what stands in for the captions of a job's options."""
        return {"estimator": self.estimator.caption()}
