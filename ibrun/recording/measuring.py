"""``ibrun.measure`` and ``ibrun.activations``: one look at a trained model."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from torch import nn

from ibrun.errors import UserError
from ibrun.progress import progress_bar
from ibrun.recording.arguments import Arguments
from ibrun.recording.evaluator import Evaluator, RowSample
from ibrun.recording.examples import as_examples
from ibrun.recording.folders import new_folder, present
from ibrun.recording.meter import BAR_DELAY, ModelMeter

_BATCH_SIZE = 32
_ACTIVATIONS_KEYWORDS = ("batch_size", "layers", "pool", "mask", "head", "classes")


def measure(model: nn.Module, data: Any, *, output: str | Path | None = None, **keywords: Any) -> xr.Dataset:
    """Measure I(X;T) and I(T;Y) of each layer of a model, in bits, in one forward pass over the data.

    If the targets hold a label for each position, each position is an example, except for padding and labels of −100.
    For a causal model, ``labels=input_ids`` means the next token.

    Args:
        model: Any ``nn.Module``. It is not changed.
        data: Examples that it was not trained on: ``(inputs, labels)``, a Dataset or a DataLoader.
        output: A folder for the results with a summary and figures. By default nothing is written.
        **keywords: Those below, and the estimator's keys, such as ``variance`` or ``bins``.

    Keyword Args:
        batch_size: How many examples go through at once. By default that is the DataLoader's, or 32.
        layers: Modules, their names, or patterns such as ``"blocks.*"``. By default the layers are the blocks of a
            ResNet or a transformer, recurrent modules, and every activation function outside those.
        pool: How feature maps and sequences become one row for each example. The default is their "mean" over the
            positions. "first" and "last" take one real position, and False flattens them. A function gets a layer's
            values with the examples first, and the mask too if it has a second parameter.
        mask: A function from a batch's inputs to (example, position), true where there is no padding. An
            ``attention_mask``, a key padding mask or an embedding's ``padding_idx`` is found without it.
        head: Whether the output predicts the labels' classes. By default that is judged from its width.
        loss: ``loss(output, targets)`` gives a batch's mean loss. The default is a head's cross-entropy.
        classes: The number of classes for I(T;Y). By default a numeric target is cut into 10, and a vocabulary is
            merged into 64: its commonest tokens, and one class for the rest.
        max_positions: Of more labelled positions than this, a random sample is measured. The default is 20,000.
        estimator: A name as on the command line, or a function from activations (row, unit) and class numbers (row,)
            to I(X;T) and I(T;Y) in bits.

    Returns:
        A dataset like a run's, with one network and one epoch. Gradients are NaN, and ``attrs["notes"]`` says why
        anything else is.

    Example:
        ``ibrun.measure(model, loader, layers="layer*").squeeze().mi_ty`` has a value for each stage of a ResNet,
        and for its output.
    """
    arguments = Arguments.from_keywords(keywords)
    examples = as_examples("data", data, arguments.batch_size, otherwise=_BATCH_SIZE)
    meter = ModelMeter(model, {"test": examples}, "test", arguments)
    folder = None if output is None else new_folder(output)

    results = meter.results(meter.measure()[None], epochs=[0])
    if folder is not None:
        meter.write(folder, results)
        present(folder)
    meter.notes.show_warnings()
    return meter.described(results)


def activations(model: nn.Module, data: Any, **keywords: Any) -> dict[str, NDArray[np.float32]]:
    """Return the layers that ``measure`` would measure, as arrays (row, unit) by name, from input to output.

    The rows are in the order of the dataset, even if a DataLoader shuffles it. There is one for each example, or for
    each labelled position if the targets label positions. None is left out to save memory.

    Args:
        model: Any ``nn.Module``. It is not changed.
        data: As for ``measure``. It needs no labels.
        **keywords: ``batch_size``, ``layers``, ``pool``, ``mask``, ``head`` and ``classes``, as for ``measure``.

    Example:
        ``ibrun.activations(model, loader, pool="last")["blocks.3"]`` is the fourth block at each last token.
    """
    for name in keywords:
        if name not in _ACTIVATIONS_KEYWORDS:
            raise UserError(f"activations has no argument {name!r}. It takes: {', '.join(_ACTIVATIONS_KEYWORDS)}.")
    arguments = Arguments.from_keywords(keywords)
    examples = as_examples("data", data, arguments.batch_size, otherwise=_BATCH_SIZE)
    evaluator = Evaluator(model, {"test": examples}, ["test"], arguments)

    sample = RowSample(evaluator.layers, evaluator.measured_rows())
    count = evaluator.examples_in("test")
    with progress_bar(count, "Reading", delay=BAR_DELAY, leave=False) as bar, evaluator.evaluating():
        evaluator.evaluate("test", sample, bar.update)
    evaluator.notes.show_warnings()
    return {layer.name: sample.values(number).T for number, layer in enumerate(evaluator.layers)}
