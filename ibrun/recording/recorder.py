"""``ibrun.measure`` and ``ibrun.activations`` look once at a user's model, and ``ibrun.Recorder`` follows its training.

None of them changes the model's weights, buffers, gradients or modes, the inputs, or the random state.
"""

import math
import time
import warnings
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import xarray as xr
from numpy.typing import NDArray
from torch import nn

from ibrun.errors import UserError
from ibrun.progress import progress_bar
from ibrun.recording.data import as_split
from ibrun.recording.evaluator import Arguments, Evaluator, RowSample
from ibrun.recording.gradients import StepWatcher
from ibrun.recording.meter import BAR_DELAY, ModelMeter
from ibrun.results.files import LOCK
from ibrun.results.stored import JOURNAL, SUMMARY, append_to_journal
from ibrun.runner.job_files import present_job

_BATCH_SIZE = 32
_REWRITE_SECONDS = 30  # results.nc is written at most this often, and the records in between go to its journal.


def measure(model: nn.Module, data: Any, *, output: str | Path | None = None, **keywords: Any) -> xr.Dataset:
    """Measure I(X;T) and I(T;Y) of each layer of a model, in bits, in one forward pass over the data.

    The model runs in evaluation mode. A layer that is stochastic even then has no I(X;T), since one pass would count
    its noise as information.

    Targets may be class numbers, class names, rows of p(y|x) or a quantity. If they are integers with the shape of a
    layer's positions, each position is an example. For a causal model, ``labels=input_ids`` means the next token.
    Padding and labels of −100 are left out. A sequence stays in one fold, so give twenty or more, and cut a text into
    windows that do not overlap.

    Args:
        model: Any ``nn.Module`` but a TorchScript one. It is not changed. Its output is its ``logits`` if it returns
            any by that name, and else its first tensor.
        data: Examples that the model was not trained on: ``(inputs, labels)``, a dict, a Dataset or a DataLoader. The
            target comes last in a tuple. In a dict, it is ``labels``, ``label``, ``targets``, ``target`` or ``y``. A
            missing label is refused with its row, and so is an input of NaN or infinity that reaches the output.
        output: A folder for the results with a summary and figures. By default nothing is written.
        **keywords: Those below, and the estimator's keys, such as ``variance`` or ``bins``.

    Keyword Args:
        batch_size: How many examples go through at once. By default that is the DataLoader's, or 32.
        layers: Modules, their names, or patterns such as ``"blocks.*"``, where ``*`` stands for any text between two
            dots. By default the layers are the blocks of a ResNet or a transformer, recurrent modules, and every
            activation function outside those. The output follows them. A language model's logits are skipped unless
            they are a head, because over 8192 channels are too many to pool.
        pool: How feature maps and sequences become one row for each example. The default is each channel's "mean" over
            the positions that are no padding. "first" and "last" take one such position, but still average an image.
            False flattens the layer. A function gets a layer's values, with the examples first and the other axes as in
            the model, and the mask too if it has a second parameter.
        mask: A function from a batch's inputs to (example, position), true where there is no padding. It may return a
            dict with a mask for each pattern of layer names, in which None means no padding. An ``attention_mask``, a
            key padding mask or an embedding's ``padding_idx`` is found without it.
        head: Whether the output predicts the labels' classes. By default it does if it has a logit or a probability for
            each class. A head's layer is its softmax. Any other output has no accuracy.
        loss: ``loss(output, targets)`` gives a batch's mean loss. The default is a head's cross-entropy.
        classes: The number of classes for I(T;Y). By default a quantity is cut into 10, and a vocabulary is merged into
            64: its commonest tokens, and one class for the rest.
        max_positions: Of more labelled positions than this, a random sample is measured. The default is 20,000.
        estimator: A name as on the command line, or a function from activations (row, unit) and class numbers (row,)
            to I(X;T) and I(T;Y) in bits. The default gives variational bounds.

    Returns:
        A dataset like a run's, with one network and one epoch. Gradients are NaN, and ``attrs["notes"]`` says why
        anything else is.

    Example:
        ``ibrun.measure(model, loader, layers="layer*").squeeze().mi_ty`` has a value for each stage of a ResNet,
        and for its output.
    """
    arguments = Arguments.from_keywords(keywords)
    meter = ModelMeter(model, {"test": as_split("data", data, arguments.batch_size, _BATCH_SIZE)}, "test", arguments)
    folder = None if output is None else _new_folder(output)

    results = meter.results(meter.measure()[None], epochs=[0])
    if folder is not None:
        meter.write(folder, results)
        _present(folder)
    meter.notes.show_warnings()
    return results


def activations(model: nn.Module, data: Any, **keywords: Any) -> dict[str, NDArray[np.float32]]:
    """Return the layers that ``measure`` would measure, as arrays (row, unit) by name, from input to output.

    The rows are in the order of the dataset, even if a DataLoader shuffles it. There is one for each example, or for
    each labelled position if the targets label positions. All rows are kept, however many there are.

    Args:
        model: Any ``nn.Module``. It is not changed.
        data: As for ``measure``. It needs no labels.
        **keywords: ``batch_size``, ``layers``, ``pool``, ``mask``, ``head`` and ``classes``, as for ``measure``.

    Example:
        ``ibrun.activations(model, loader, pool="last")["blocks.3"]`` is the fourth block at each last token.
    """
    known = ("batch_size", "layers", "pool", "mask", "head", "classes")
    for name in sorted(keywords.keys() - known):
        raise UserError(f"activations has no argument {name!r}. It takes: {', '.join(known)}.")
    arguments = Arguments.from_keywords(keywords)
    evaluator = Evaluator(
        model, {"test": as_split("data", data, arguments.batch_size, _BATCH_SIZE)}, ["test"], arguments
    )

    sample = RowSample(evaluator.layers, evaluator.measured_rows)
    with progress_bar(evaluator.size("test"), "Reading", delay=BAR_DELAY, leave=False) as bar, evaluator.evaluating():
        evaluator.evaluate("test", sample, bar.update)
    evaluator.notes.show_warnings()
    return {layer.name: sample.values(number).T for number, layer in enumerate(evaluator.layers)}


class Recorder:
    """Records a model's information plane, gradient statistics and learning curves while you train it.

    A record costs a forward pass over all rows and a backward pass over the training rows. Each is saved as it is made,
    so a killed process loses none. Leaving the block, even by an error, adds a run's summary and figures.

    ``grad_mean`` and ``grad_std`` come from a shuffled epoch in training mode, at the recorded weights. They are NaN
    for a frozen layer, and under ``checkpoint(use_reentrant=True)``, which ``torch.autograd.grad`` refuses.

    Args:
        model: Any ``nn.Module``. It is not changed.
        train: The training data, in any of the forms that ``ibrun.measure`` takes.
        test: Held-out data. Without it, information is that of the training rows, which is no bound and counts
            memorised labels. Test examples that repeat a training input count in no bound.
        batch_size: The number of examples in each step of your optimiser. A DataLoader has its own. With gradient
            accumulation, give the size of a whole step, or ``grad_std`` is that of the smaller batches.
        optimizer: Yours, to get ``epoch_grad_mean`` and ``epoch_grad_std`` from its steps in the epoch just ended.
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

        splits = {"train": as_split("train", train, batch_size)}
        batch = splits["train"].batch_size
        if test is not None:
            splits["test"] = as_split("test", test, batch_size, default=batch)
        self._meter = ModelMeter(model, splits, list(splits)[-1] if data == "auto" else data, arguments)
        if data == "auto" and test is None:
            self._meter.notes.add("Without test=, I(T;Y) is that of the training rows, and includes what is memorised.")

        self._steps = None
        if optimizer is not None:
            epoch_steps = splits["train"].steps or math.ceil(self._meter.evaluator.size("train") / batch)
            self._steps = StepWatcher(optimizer, self._meter.parameters(), epoch_steps)

        self._meter.notes.show_warnings()
        self.folder = _new_folder(output)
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
            statistics = self._steps.finish(epoch, self._meter.notes.add)
            if statistics is not None and np.isfinite(record["weight_norm"]).all():
                record["epoch_grad_mean"], record["epoch_grad_std"] = statistics
        self._records[epoch] = record

        (self.folder / SUMMARY).unlink(missing_ok=True)  # Its absence says that the tables and figures are due.
        if len(self._meter.notes) > self._written_notes or time.monotonic() > self._written_at + _REWRITE_SECONDS:
            self._write()
        else:
            # A failure may leave half a line in the journal, and then the next record must write everything again.
            written_at, self._written_at = self._written_at, -math.inf
            append_to_journal(self.folder, self._meter.results(record[None], [epoch]))
            self._written_at = written_at
        self._meter.notes.show_warnings()
        return self._numbers(record)

    def save(self) -> xr.Dataset:
        """Write the results so far with their summary and figures, and return them as ``ibrun.load`` would."""
        if not self._records:
            raise UserError("Nothing was recorded. Call recorder.record(epoch) in the training loop.")
        results = self._write()
        _present(self.folder)
        return results

    def close(self) -> None:
        """Stop watching the optimiser, and save any records. Leaving a ``with`` block does this."""
        self._stop_watching()
        if self._records:
            self.save()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close()
        if kind is None and not self._records:
            self.save()  # This raises the error that nothing was recorded.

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
        """Name each scalar of a record that is not NaN."""
        numbers = {}
        for name in record.dtype.names or ():
            values = record[name][0]
            if values.ndim == 0:
                numbers[name] = float(values)
            elif values.ndim == 1:
                for layer, value in zip(self._meter.layers, values, strict=True):
                    numbers[f"{name}/{layer.name}"] = float(value)
        return {name: value for name, value in numbers.items() if not math.isnan(value)}

    def _write(self) -> xr.Dataset:
        """Put every record in ``results.nc``, which makes its journal needless."""
        results = self._meter.results(np.stack(list(self._records.values())), list(self._records))
        self._meter.write(self.folder, results)
        (self.folder / JOURNAL).unlink(missing_ok=True)
        self._written_at = time.monotonic()
        self._written_notes = len(self._meter.notes)
        return results


def _new_folder(output: str | Path) -> Path:
    """Claim ``output`` if it is new or empty, or else the first free one of ``output-2``, ``output-3`` and so on."""
    folder = first = Path(output).expanduser().absolute()
    numbers = count(2)
    try:
        first.parent.mkdir(parents=True, exist_ok=True)
        while True:
            with suppress(FileExistsError):
                folder.mkdir(exist_ok=folder.is_dir() and not any(folder.iterdir()))
                (folder / LOCK).touch(exist_ok=False)  # Only one of two processes can do this.
                return folder
            folder = first.with_name(f"{first.name}-{next(numbers)}")
    except OSError as error:
        raise UserError(f"Cannot write to the folder {first} ({error.strerror}). Choose another output.") from error


def _present(folder: Path) -> None:
    """Write the summary, table and figures of the results in a folder."""
    if failure := present_job(folder).get("failure"):
        warnings.warn(failure, stacklevel=3)
