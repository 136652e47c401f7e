"""Coordinates read from the figures of Shwartz-Ziv & Tishby 2017, to about 2% of an axis, and ours beside them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from ibrun.options.building import TARGET
from ibrun.plane import phases
from ibrun.plane.runs import Run

TURN = None  # in place of an epoch: the moment at which the paths turn
END = -1  # in place of an epoch: the end of training, where a figure does not say when that is

# What most of the printed figures show.
DATASET = "symmetric_12bit"
FRACTION = 0.85
WIDTHS = (10, 7, 5, 4, 3, 2)

_COLUMNS = {
    "moment": str,
    "epoch": int,
    "layer": int,
    "printed_mi_xt": float,
    "mi_xt": float,
    "printed_mi_ty": float,
    "mi_ty": float,
}


@dataclass(frozen=True)
class PrintedLayers:
    """Where a printed figure shows one network's last layers at one moment."""

    epoch: int | None
    points: list[tuple[float, float]]  # (I(X;T), I(T;Y)), from the output layer backwards
    fraction: float = FRACTION
    widths: tuple[int, ...] = WIDTHS
    dataset: str = DATASET
    nats: bool = False  # the figure's axes are in nats


def beside_printed(figure: Sequence[PrintedLayers], run: Run) -> pd.DataFrame:
    """Set a run's mean layers beside the printed points that show the same networks, all in bits."""
    means = run.results[["mi_xt", "mi_ty"]].mean("network")
    rows = []
    for printed in figure:
        is_shown = is_printed_setup(run, dataset=printed.dataset, fraction=printed.fraction, widths=printed.widths)
        epoch = _our_epoch(printed, run) if is_shown else None
        if epoch is None:
            continue

        moment = "turn" if printed.epoch is TURN else "epoch"
        per_bit = math.log(2) if printed.nats else 1
        for layer, (mi_xt, mi_ty) in zip(means.layer.values[::-1], printed.points, strict=False):
            ours = means.sel(epoch=epoch, layer=layer)
            rows.append((moment, epoch, layer, mi_xt / per_bit, float(ours.mi_xt), mi_ty / per_bit, float(ours.mi_ty)))
    return pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)


def is_printed_setup(
    run: Run, *, dataset: str = DATASET, fraction: float = FRACTION, widths: tuple[int, ...] = WIDTHS
) -> bool:
    """Say whether the run has the task, sample and network that a printed figure had."""
    task = run.settings["dataset"]
    architecture = run.settings["architecture"]
    if TARGET in task or TARGET in architecture:
        return False

    true_labels = not (task["shuffle_labels"] or task.get("label_noise"))
    same_task = task["name"] == dataset and true_labels
    same_network = architecture["activation"] == "tanh" and tuple(run.results.layer_width.values) == widths
    return same_task and same_network and run.settings["sample"]["fraction"] == fraction


def _our_epoch(printed: PrintedLayers, run: Run) -> int | None:
    """Find the measured epoch that matches the printed moment, if any. Our turn is the median compression onset."""
    epochs = run.results.epoch
    if printed.epoch == END:
        return int(epochs[-1])
    if printed.epoch is not TURN:
        return printed.epoch if printed.epoch in epochs else None
    onset = phases.typical(phases.onset(run.results))
    return None if onset is None else int(epochs.sel(epoch=onset, method="nearest"))
