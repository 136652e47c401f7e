"""``ibrun.measure``: one look at a trained model."""

from pathlib import Path
from typing import Any

import xarray as xr
from torch import nn

from ibrun.recording.arguments import Arguments, LayerChoice, Loss
from ibrun.recording.examples import as_examples
from ibrun.recording.folders import new_folder, present
from ibrun.recording.meter import ModelMeter
from ibrun.recording.pooling import Mask

_BATCH_SIZE = 32


def measure(
    model: nn.Module,
    data: Any,
    *,
    batch_size: int | None = None,
    output: str | Path | None = None,
    layers: LayerChoice = None,
    pool: bool = True,
    mask: Mask | None = None,
    head: bool | None = None,
    loss: Loss | None = None,
    classes: int | None = None,
    estimator: str = "auto",
    **estimator_keys: Any,
) -> xr.Dataset:
    """Measure I(X;T) and I(T;Y) of each layer of a model, in bits, in one forward pass over the data.

    Args:
        model: Any ``nn.Module``. It is not changed.
        data: Examples that it was not trained on: ``(inputs, labels)``, a Dataset or a DataLoader.
        batch_size: How many go through at once. By default that is the DataLoader's, or 32.
        output: A folder for the results with a summary and figures. By default nothing is written.
        layers: Modules, their names, or patterns such as ``"blocks.*"``. By default the layers are the blocks of a
            ResNet or a transformer, recurrent modules, and every activation function outside those.
        pool: Whether feature maps and sequences are averaged over their positions. If not, they are flattened.
        mask: A function from a batch's inputs to (example, position), true where there is no padding. An
            ``attention_mask``, a key padding mask or an embedding's ``padding_idx`` is found without it.
        head: Whether the output predicts the labels' classes. By default that is judged from its width.
        loss: ``loss(output, targets)`` gives a batch's mean loss. The default is a head's cross-entropy.
        classes: Into how many equally filled classes a numeric target is cut for I(T;Y). The default is 10.
        estimator: As on the command line.
        **estimator_keys: Its keys, such as ``variance`` or ``bins``.

    Returns:
        A dataset like a run's, with one network and one epoch. Gradients are NaN, and ``attrs["notes"]`` says why
        anything else is.

    Example:
        ``ibrun.measure(model, loader, layers="layer*").squeeze().mi_ty`` has a value for each stage of a ResNet,
        and for its output.
    """
    arguments = Arguments(
        batch_size=batch_size,
        layers=layers,
        pool=pool,
        mask=mask,
        head=head,
        loss=loss,
        classes=classes,
        estimator=estimator,
        estimator_keys=estimator_keys,
    )
    examples = as_examples("data", data, batch_size, otherwise=_BATCH_SIZE)
    meter = ModelMeter(model, {"test": examples}, "test", arguments)
    folder = None if output is None else new_folder(output)

    results = meter.results(meter.measure()[None], epochs=[0])
    if folder is not None:
        meter.write(folder, results)
        present(folder)
    meter.show_warnings()
    return meter.described(results)
