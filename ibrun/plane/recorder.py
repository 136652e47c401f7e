"""Measuring a model of your own, from your own training loop."""

import warnings
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np
import torch
import xarray as xr
from torch import Tensor, nn

from ibrun.datasets.dataset import Dataset, one_hot
from ibrun.errors import UserError
from ibrun.estimators.estimator import Estimator, split_layers
from ibrun.estimators.labels import arrange_labels
from ibrun.models.model import MeasuredLayer
from ibrun.options.building import complete, from_keys
from ibrun.plane.foreign import ForeignModel
from ibrun.plane.meter import estimate_layers, input_entropy
from ibrun.plane.records import assemble, blank_diverged, measurement_attributes, record_type
from ibrun.runner.files import LOCK
from ibrun.runner.job_files import present_job
from ibrun.runner.results import write_results

Examples = tuple[Any, Any]  # inputs, and class numbers (row,) or p(y|x) as (row, class); tensors or arrays


class Recorder:
    """Records a classifier's information plane, gradient statistics and learning curves.

        with ibrun.Recorder(model, (x, y), test=(x_test, y_test), batch_size=256, output="outputs/mine") as recorder:
            recorder.record(0)
            for epoch in range(1, 101):
                ...  # train
                recorder.record(epoch)

    The model returns logits. ``layers`` lists the modules whose outputs are the hidden layers; by default they are
    its activation modules. ``data`` chooses the rows on which information is measured: "train", "test" or "all".
    Further keywords are the estimator's: ``bins``, ``width`` or ``variance``. Leaving the block, even by an error,
    writes a job's usual files to ``folder``: ``output``, with a number added if that is taken.
    """

    def __init__(
        self,
        model: nn.Module,
        train: Examples,
        *,
        batch_size: int,
        test: Examples | None = None,
        layers: list[nn.Module] | None = None,
        output: str | Path = "outputs/recorded",
        data: str = "all",
        estimator: str = "binning",
        **estimator_settings: float,
    ) -> None:
        self._estimator = from_keys(Estimator, {"name": estimator} | estimator_settings, "estimator")
        self._settings = complete(Estimator, {"name": estimator} | estimator_settings, "estimator")
        if batch_size != int(batch_size) or batch_size < 1:
            raise UserError(f"batch_size takes whole numbers from 1 on, not {batch_size}.")
        if data not in ("train", "all", *(["test"] if test is not None else [])):
            raise UserError(f"data must be 'train', 'all' or, if test is given, 'test', not {data!r}.")
        self._model, self._split = ForeignModel(model, layers), data
        self._activations, self._units, self._weighted = self._model.layout(torch.as_tensor(train[0]))
        self._layers = [
            MeasuredLayer(f"layer {number + 1}", units, activation)
            for number, (units, activation) in enumerate(zip(self._units, self._activations, strict=True))
        ]
        given = {"train": train} | ({} if test is None else {"test": test})
        self._parts = {name: _examples(name, pair, self._units[-1]) for name, pair in given.items()}
        self._batch = min(batch_size, len(self._parts["train"][0]))
        inputs, targets = (torch.cat(tensors).cpu() for tensors in zip(*self._parts.values(), strict=True))
        rows = Dataset(inputs.flatten(1).float().numpy(), targets.numpy(), ())
        examples = len(self._parts["train"][0])
        kept = {"train": slice(examples), "test": slice(examples, None), "all": slice(None)}[data]
        self._estimator.check(self._layers, len(inputs[kept]))
        self._labels, self._ceiling = arrange_labels(rows.targets[kept]), input_entropy(rows.identities[kept])
        self._checksum, self._records = rows.checksum, dict[int, np.ndarray]()
        self.folder = _new_folder(Path(output).expanduser())

    def record(self, epoch: int) -> None:
        """Measure the model as it stands. Its modes, gradients and the random state are left as they were."""
        if epoch != int(epoch) or epoch <= next(reversed(self._records), -1):
            raise UserError(f"Epochs must be rising whole numbers from 0 on, and {epoch} is not the next of such.")
        records, blocks = np.full(1, np.nan, record_type(len(self._units), self._estimator)), []
        for name, (inputs, targets) in self._parts.items():
            keep = self._split in (name, "all")
            block, records[f"{name}_loss"], records[f"{name}_accuracy"] = self._model.outputs(inputs, targets, keep)
            blocks += [block] * keep
        device = "cuda" if next(self._model.model.parameters()).is_cuda else "cpu"
        layers = split_layers(np.hstack(blocks)[None], self._layers, device)
        estimate_layers(records, self._estimator, layers, self._labels)
        moments = self._model.gradient_moments(*self._parts["train"])
        by_layer = [[(*moments.get(m, (0, 0)), _square(m)) for m in group] or [(0, 0, 0)] for group in self._weighted]
        mean_squared, mean_square, weights = np.array([np.sum(rows, axis=0) for rows in by_layer], float).T
        records["grad_mean"], records["weight_norm"] = np.sqrt(mean_squared), np.sqrt(weights)
        examples = len(self._parts["train"][0])
        shrinkage = (examples - self._batch) / (self._batch * max(examples - 1, 1))
        records["grad_std"] = np.sqrt(np.maximum(mean_square - mean_squared, 0) * shrinkage)
        blank_diverged(records)
        self._records[int(epoch)] = records

    def save(self) -> xr.Dataset:
        """Write the results so far, with their summary and figures, and return them."""
        if not self._records:
            raise UserError("Nothing was recorded. Call recorder.record(epoch) in the training loop.")
        results = assemble(
            np.stack(list(self._records.values())), list(self._records), self._layers, self._estimator, [self._ceiling]
        )
        results.attrs = measurement_attributes(
            self._estimator,
            measured_on=self._split,
            measured_rows=len(self._labels.order),
            examples=len(self._parts["train"][0]),
            batch=self._batch,
            exhaustive=False,
        )
        config = {"task": "plane", "model": str(self._model.model), "estimator": self._settings}
        write_results(self.folder, results, config, {"estimator": self._estimator.caption()}, self._checksum)
        if failure := present_job(self.folder).get("failure"):
            warnings.warn(failure, stacklevel=2)
        return results

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        if self._records or kind is None:
            self.save()


def _square(module: Any) -> float:
    return float(module.weight.detach().double().square().sum())


def _examples(name: str, pair: Examples, classes: int) -> tuple[Tensor, Tensor]:
    inputs, labels = torch.as_tensor(pair[0]).detach(), torch.as_tensor(pair[1]).detach().cpu().float().numpy()
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if not 0 < len(inputs) == len(labels):
        raise UserError(f"{name} has {len(inputs)} inputs and {len(labels)} labels. Give one label for each input.")
    targets = one_hot(labels, classes) if labels.ndim == 1 else labels
    if targets.shape[1:] != (classes,) or (targets < 0).any() or not np.allclose(targets.sum(axis=1), 1, atol=1e-4):
        raise UserError(
            f"{name}'s labels must be class numbers from 0 to {classes - 1}, or rows of {classes} probabilities."
        )
    return inputs, torch.from_numpy(targets)


def _new_folder(output: Path) -> Path:
    """``output`` itself if it is new or empty, else the first free one of ``output-2``, ``output-3`` and so on."""
    output.parent.mkdir(parents=True, exist_ok=True)
    folder, number = output, 1
    while True:
        with suppress(FileExistsError):
            folder.mkdir(exist_ok=folder.is_dir() and not any(folder.iterdir()))
            (folder / LOCK).touch(exist_ok=False)
            return folder
        number += 1
        folder = output.absolute().with_name(f"{output.absolute().name}-{number}")
