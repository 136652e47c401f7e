"""``ibrun.Recorder``: measuring a model of your own, from your own training loop."""

import math
import time
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np
import torch
import xarray as xr
from numpy.typing import NDArray
from torch import nn

from ibrun.errors import UserError
from ibrun.recording.arguments import Arguments
from ibrun.recording.examples import as_examples
from ibrun.recording.folders import new_folder, present
from ibrun.recording.gradients import StepWatcher
from ibrun.recording.meter import ModelMeter
from ibrun.results.stored import JOURNAL, SUMMARY, append_to_journal

_REWRITE_SECONDS = 30  # between two writings of results.nc; the records in between go to its journal


class Recorder:
    """Records a model's information plane, gradient statistics and learning curves while you train it.

    Each record is saved as it is made. Leaving the block, even by an error, adds a run's summary and figures.

    Args:
        model: Any ``nn.Module``. It is not changed.
        train: The training data: ``(inputs, labels)``, a Dataset or a DataLoader.
        test: Held-out data in any of those forms. Give it if you can: a network can memorise its training labels.
        batch_size: The number of examples in each step of your optimiser. A DataLoader has its own.
        optimizer: Yours, to get ``epoch_grad_mean`` and ``epoch_grad_std`` from its steps.
        data: The rows on which information is measured: "train", "test" or "all". "auto" is "test" if there is any.
        output: The folder. If it is taken, a number is added, and ``recorder.folder`` has the name.
        **keywords: The other arguments of ``ibrun.measure``, such as ``layers``, ``pool``, ``loss`` and ``estimator``.

    Example:
        ::

            with ibrun.Recorder(model, train_loader, test=test_loader, optimizer=optimizer) as recorder:
                recorder.record(0)
                for epoch in range(1, 101):
                    ...  # train
                    recorder.record(epoch)
    """

    def __init__(
        self,
        model: nn.Module,
        train: Any,
        *,
        test: Any = None,
        batch_size: int | None = None,
        optimizer: torch.optim.Optimizer | None = None,
        data: str = "auto",
        output: str | Path = "outputs/recorded",
        **keywords: Any,
    ) -> None:
        arguments = Arguments.from_keywords(keywords | {"batch_size": batch_size})
        if data not in ("auto", "train", "test", "all") or (data == "test" and test is None):
            raise UserError(f"data must be 'auto', 'train', 'all' or, if test is given, 'test', not {data!r}.")

        training = as_examples("train", train, batch_size)
        parts = {"train": training}
        if test is not None:
            parts["test"] = as_examples("test", test, batch_size, otherwise=training.batch_size)
        self._meter = ModelMeter(model, parts, list(parts)[-1] if data == "auto" else data, arguments)
        if data == "auto" and test is None:
            self._meter.notes.add("Without test=, I(T;Y) is that of the training rows, and includes what is memorised.")

        self._steps = None
        if optimizer is not None:
            examples = self._meter.evaluator.examples_in("train")
            epoch_steps = training.steps or math.ceil(examples / training.batch_size)
            self._steps = StepWatcher(optimizer, self._meter.parameters(), epoch_steps)

        self._meter.notes.show_warnings()
        self.folder = new_folder(output)
        self._records: dict[float, NDArray[np.void]] = {}  # by epoch
        self._written_at = -math.inf
        self._written_notes = 0
        self._stop_watching = self._steps.attach() if self._steps else lambda: None

    def record(self, epoch: float) -> dict[str, float]:
        """Measure the model as it stands after so many epochs, which may be a fraction, and save the record.

        Returns:
            The record's numbers for a logger, under names such as ``"test_loss"`` and ``"mi_ty/blocks.0"``. Curves,
            and whatever is NaN, are left out.
        """
        epoch = self._checked(epoch)
        record = self._meter.measure()

        if self._steps is not None and isinstance(epoch, int):
            statistics = self._steps.finish(epoch)
            if isinstance(statistics, str):
                self._meter.notes.add(statistics)
            elif statistics is not None and np.isfinite(record["weight_norm"]).all():
                record["epoch_grad_mean"] = statistics.mean
                record["epoch_grad_std"] = statistics.std
        self._records[epoch] = record

        (self.folder / SUMMARY).unlink(missing_ok=True)  # its absence says that the tables and figures are due
        has_news = len(self._meter.notes.texts) > self._written_notes
        if has_news or time.monotonic() > self._written_at + _REWRITE_SECONDS:
            self._write()
        else:
            self._append(self._meter.results(record[None], [epoch]))
        self._meter.notes.show_warnings()
        return self._numbers(record)

    def save(self) -> xr.Dataset:
        """Write the results so far with their summary and figures, and return them as ``ibrun.load`` would."""
        if not self._records:
            raise UserError("Nothing was recorded. Call recorder.record(epoch) in the training loop.")
        results = self._write()
        present(self.folder)
        return results

    def close(self) -> None:
        """Stop watching the optimiser, and save any records. Leaving a ``with`` block does this."""
        self._stop_watching()
        if self._records:
            self.save()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self.close()
        if kind is None and not self._records:
            self.save()  # which says what is missing

    def _checked(self, epoch: Any) -> float:
        """Return the epoch, as an int if it is whole, or refuse one that does not follow the last."""
        last = next(reversed(self._records), None)
        try:
            number = float(epoch)
        except TypeError, ValueError:
            number = math.nan
        if not 0 <= number < math.inf or (last is not None and number <= last):
            after = "" if last is None else f" after {last}"
            raise UserError(f"Epochs must be rising numbers from 0 on, and {epoch!r} cannot come{after}.")
        return int(number) if number.is_integer() else number

    def _numbers(self, record: NDArray[np.void]) -> dict[str, float]:
        """Name each single number of a record."""
        numbers = {}
        for name in record.dtype.names or ():
            values = record[name][0]
            if values.ndim == 0:
                numbers[name] = float(values)
            elif values.ndim == 1:
                for layer, value in zip(self._meter.layers, values, strict=True):
                    numbers[f"{name}/{layer.name}"] = float(value)
        return {name: value for name, value in numbers.items() if not math.isnan(value)}

    def _append(self, latest: xr.Dataset) -> None:
        """Add one record to the journal."""
        try:
            append_to_journal(self.folder, latest)
        except BaseException:
            # The journal may now end in half a line, so the next record must write everything again.
            self._written_at = -math.inf
            raise

    def _write(self) -> xr.Dataset:
        """Put every record in ``results.nc``, which makes its journal needless."""
        results = self._meter.results(np.stack(list(self._records.values())), list(self._records))
        self._meter.write(self.folder, results)
        (self.folder / JOURNAL).unlink(missing_ok=True)
        self._written_at = time.monotonic()
        self._written_notes = len(self._meter.notes.texts)
        return self._meter.described(results)
