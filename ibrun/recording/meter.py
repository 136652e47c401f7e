"""Making one record of a user's model as it stands: its information, gradient statistics, loss and accuracy.

The bounds are cross-fitted, so rows that are not independent must stay in one fold. Duplicate inputs do, as do the
positions of one sequence and sequences with a common prefix. Each such group counts once in a standard error. A test
example that repeats a training input counts in no bound.
"""

import json
from collections.abc import Callable
from pathlib import Path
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
from ibrun.recording.data import DataSplit, group_by_prefix
from ibrun.recording.evaluator import Arguments, Evaluator, RowSample
from ibrun.recording.gradients import frozen_gradients
from ibrun.recording.pooling import FLATTEN
from ibrun.recording.undisturbed import device_of
from ibrun.results.stored import write_results
from ibrun.theory.information import entropy
from ibrun.threads import parallel_map

BAR_DELAY = 2.0  # A record that takes fewer seconds shows no progress bar.
_GRADIENT_COST = 3  # An example's gradient costs as much as this many forward passes.
_ESTIMATORS_MEMORY = 1e9  # All the threads that estimate may take this many bytes together.


class ModelMeter:
    """Measures one model on its ``splits``, "train", "test" or both. Gradients are those of the training split."""

    def __init__(self, model: nn.Module, splits: dict[str, DataSplit], measured_on: str, arguments: Arguments) -> None:
        self._measured_on = measured_on
        measured = [name for name in splits if measured_on in (name, "all")]
        facts = DataFacts(held_out="test" in measured)
        self.estimator, settings = choose_estimator(arguments.estimator, arguments.estimator_keys, facts)

        self.evaluator = Evaluator(model, splits, measured, arguments, isinstance(self.estimator, Preactivation))
        self.model = self.evaluator.model
        self.layers = self.evaluator.layers
        self.notes = self.evaluator.notes
        self._explain_targets()
        if self.evaluator.classes is None and getattr(self.estimator, "keep", None):
            # Without labels, the noise cannot be chosen to keep a share of I(T;Y).
            self.estimator, settings = choose_estimator("variational", {"relative_variance": 1.0}, facts)

        # These stand in for a job's settings and for the captions of its options.
        self._settings = {"task": "plane", "model": str(self.model), "estimator": settings}
        self._captions = {"estimator": self.estimator.caption()}

        self._sample_size = self.evaluator.measured_rows
        if self.evaluator.positions is not None:
            self._sample_size = min(self._sample_size, arguments.max_positions)
        check_sampling(self.estimator, self.layers)
        self.estimator.check(self.layers, self._sample_size)
        self._group_examples()

        # The seed depends on the first weights, so that different models get different draws of the noise.
        leading = [each.detach().flatten()[:16].float().cpu().numpy().tobytes() for each in self.model.parameters()]
        self._seed = crc32(b"".join(leading))

        # These describe the scored rows, which are the same at every record.
        self._scored_rows = 0
        self._input_entropy = self._label_entropy = np.nan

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
            text = f"Loss, accuracy and gradients are NaN, since {reason}. Pass loss=, or head=True if it is."
            self.notes.add(text, warn="train" in evaluator.splits)
        elif evaluator.head is None:
            self.notes.add(f"The accuracy is NaN, since {reason}.", warn=False)

    def _group_examples(self) -> None:
        """Group the examples of all splits for the folds, and find those that duplicate no training input."""
        evaluator = self.evaluator
        self._hashes = np.concatenate(list(evaluator.row_hashes.values()))
        self._groups = input_groups(self._hashes)
        splits = np.repeat(list(evaluator.splits), list(map(evaluator.size, evaluator.splits)))
        self._is_unseen = ~np.isin(self._groups, self._groups[splits == "train"])

        is_measured = np.isin(splits, evaluator.measured)
        if sum(map(len, evaluator.prefix_hashes)) == is_measured.sum():
            prefix_hashes = np.concatenate(evaluator.prefix_hashes)
            self._groups[is_measured] = group_by_prefix(self._groups[is_measured], prefix_hashes)

        if not self.estimator.gives_bounds:
            return
        repeated = np.count_nonzero(~self._is_unseen[splits == "test"])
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
        with_gradients = evaluator.has_loss and "train" in evaluator.splits

        work = sum(map(evaluator.size, evaluator.splits))
        if with_gradients:
            work += _GRADIENT_COST * evaluator.size("train")
        with progress_bar(work, "Measuring", delay=BAR_DELAY, leave=False) as bar:
            sample = RowSample(self.layers, self._sample_size)
            with evaluator.evaluating():
                is_stochastic = evaluator.stochastic_layers()
                for name in evaluator.splits:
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
                record["grad_mean"], record["grad_std"] = frozen_gradients(
                    self.parameters(), self.evaluator.loss, self.evaluator.splits["train"], tick
                )
            except RuntimeError as error:
                if "use_reentrant" not in str(error):
                    raise
                self.notes.add("grad_mean and grad_std are NaN. For them, call checkpoint with use_reentrant=False.")
                return

        names = self._names_where(np.isnan(record["grad_mean"][0]))
        if names and np.isfinite(record["train_loss"]).all():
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
        numbers = range(len(self.layers))
        if memory := self.estimator.memory(self.layers, self._sample_size):
            threads = min(max(1, int(_ESTIMATORS_MEMORY / memory)), len(numbers))
            parallel_map(lambda first: list(map(estimate, numbers[first::threads])), range(threads))
        else:
            for number in numbers:
                estimate(number)

        # One pass would count a stochastic layer's own noise as information about the input. I(T;Y) is not affected.
        for name in self.estimator.variables:
            if "mi_xt" in name:
                record[name][:, is_stochastic] = np.nan
            elif "mi_ty" in name and self.evaluator.classes is None:
                record[name] = np.nan
        if names := self._names_where(is_stochastic):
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
        """List the names of the chosen layers, for a note."""
        return ", ".join(layer.name for layer, is_chosen in zip(self.layers, chosen, strict=True) if is_chosen)

    def results(self, records: NDArray[np.void], epochs: list[float]) -> xr.Dataset:
        """Make a dataset like a run's of records (epoch, 1)."""
        results = assemble(
            records, epochs, self.layers, self.estimator, [self._input_entropy], label_entropies=[self._label_entropy]
        )

        first, split = next(iter(self.evaluator.splits.items()))
        count = self.evaluator.size(first)
        results.attrs = measurement_attributes(
            self.estimator,
            measured_on="test" if self.estimator.gives_bounds else self._measured_on,
            measured_rows=self._scored_rows,
            examples=count,
            batch=min(split.batch_size, count),
            exhaustive=False,
        )
        results.attrs["estimator"] = ", ".join([results.attrs["estimator"], *self._row_captions()])
        results.attrs["notes"] = "\n".join(self.notes)
        results.attrs |= {"config": json.dumps(self._settings), "captions": json.dumps(self._captions)}

        # A run counts a layer's weight matrices alone.
        for name in ("grad_mean", "grad_std", "epoch_grad_mean", "epoch_grad_std", "weight_norm"):
            attributes = results[name].attrs
            attributes["long_name"] = attributes["long_name"].replace("weights", "parameters, biases included")

        loss = self.evaluator.arguments.loss
        if loss is not None:
            results.attrs["loss"] = f"loss: {getattr(loss, '__name__', type(loss).__name__)}".removesuffix(": <lambda>")
            results["train_loss"].attrs = {"long_name": "loss on the training rows"}
            results["test_loss"].attrs = {"long_name": "loss on the test rows"}
        return results

    def _row_captions(self) -> list[str]:
        """Say what a row is and what the classes are, where that is more than an example and its label."""
        evaluator = self.evaluator
        pool = evaluator.arguments.pool
        if evaluator.positions is not None:
            rows = "each position's next token" if evaluator.positions.is_next_token else "each position's label"
        elif all(layer.pool == FLATTEN for layer in evaluator.reader.layers):
            rows = ""
        elif callable(pool):
            rows = f"pooled by {getattr(pool, '__name__', type(pool).__name__)}".replace("<lambda>", "a function")
        else:
            rows = f"at the {pool} position" if pool in ("first", "last") else "pooled over positions"
        return [phrase for phrase in (rows, evaluator.classes.caption if evaluator.classes else "") if phrase]

    def write(self, folder: Path, results: xr.Dataset) -> None:
        """Store results as a job's ``results.nc``."""
        write_results(folder, results, self._settings, self._captions, self.evaluator.checksum.hexdigest())
