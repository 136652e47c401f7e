"""Defaults that suit a user's own data, or a network that samples.

The paper's network ends in three units, and its batches hold 256 examples. Ten classes do not fit through the one,
and 150 rows do not fill the other. Bounds on information also cost far more than counting bins does, so fewer networks
are measured at fewer epochs.
"""

import math
from typing import Any

from ibrun.cli.config_files import ConfigFiles
from ibrun.datasets.dataset import Dataset
from ibrun.errors import UserError
from ibrun.options.building import TARGET, Settings
from ibrun.options.settings import flatten
from ibrun.runner.task import build_task
from ibrun.studies.common.claims import FEWEST_NETWORKS
from ibrun.training.sizes import steps_per_epoch

# What may be chosen, and the keys by which a user chooses it instead.
GROUPS = {
    "architecture": ("architecture", f"architecture.{TARGET}", "architecture.widths"),
    "batch": ("batch", "batch.size"),
    "optimizer": ("optimizer", f"optimizer.{TARGET}", "optimizer.name", "optimizer.lr", "optimizer.momentum"),
    "epochs": ("epochs",),
    "repeats": ("repeats",),
    "measure": ("measure.points", "measure.every"),
}

TAPER = (4, 3, 2, 1)  # the hidden widths, in multiples of the last one
NARROWEST = 4  # units in the last hidden layer, which otherwise has one for each class
WIDEST = 128
FEWEST_BATCHES = 8  # in an epoch, so that their gradients have a spread
LARGEST_BATCH = 256
LEARNING_RATE = 0.001
STEPS = 5000  # about; enough to fit such data, and to see what follows
FEWEST_EPOCHS = 20
MOST_NETWORKS = 50
TEST_ROWS = 1000  # over all networks, for a mean test accuracy that is good to about 0.01
MEASURED_EPOCHS = 50
SAMPLED_EPOCHS = 30  # at which layers that sample are measured


def suited_keys(data: Dataset, examples: int, unset: set[str]) -> dict[str, Any]:
    """Choose keys, as a user would type them, for those of ``GROUPS`` that are ``unset``.

    ``examples`` is the size of the usual training sample.
    """
    last_width = min(max(len(data.classes), NARROWEST), WIDEST)
    batch = min(2 ** int(math.log2(max(1, examples / FEWEST_BATCHES))), LARGEST_BATCH)
    epochs = STEPS / steps_per_epoch(examples, batch)
    round_epochs = int(float(f"{epochs:.0e}"))

    keys: dict[str, Any] = {}
    if "architecture" in unset:
        keys["architecture.widths"] = [factor * last_width for factor in TAPER]
    if "batch" in unset:
        keys["batch.size"] = batch
    if "optimizer" in unset:
        keys |= {"optimizer": "adam", "optimizer.lr": LEARNING_RATE}
    if {"epochs", "batch", "optimizer"} <= unset:  # with other steps, so few epochs may not be enough
        keys["epochs"] = max(round_epochs, FEWEST_EPOCHS)
    if "repeats" in unset:
        keys["repeats"] = _networks(data, examples)
    if "measure" in unset:
        keys["measure.points"] = MEASURED_EPOCHS
    return keys


def _networks(data: Dataset, examples: int) -> int:
    """Choose the number of networks, in tens. Each has its own test rows, so a small table needs more networks."""
    if data.held_out:  # a fixed test split is the same for all
        return FEWEST_NETWORKS
    needed = TEST_ROWS / max(1, data.pool - examples)
    return min(FEWEST_NETWORKS * math.ceil(needed / FEWEST_NETWORKS), MOST_NETWORKS)


def keys_for_own_data(files: ConfigFiles, chosen: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """Return the keys that suit a job's data, if that is the user's own and no protocol was asked for."""
    dataset = settings["dataset"]
    is_own = dataset.get("name") == "file" or TARGET in dataset
    if not is_own or settings["task"] != "plane" or "protocol" in chosen or settings["protocol"] != "text":
        return {}
    try:
        data = build_task(settings).load_data()
    except UserError:
        return {}  # the job's own check reports it, and --cfg needs no data
    if data.exhaustive:  # such as the authors' file of the 12-bit task
        return {}

    fraction = flatten(files.compose({}).keys)["sample.fraction"]
    return suited_keys(data, round(fraction * data.pool), _unset_groups(files, chosen))


def keys_for_sampling(files: ConfigFiles, chosen: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """Return the keys that suit a network with layers that sample, whose information is the dearest to measure."""
    if settings["task"] != "plane":
        return {}
    samples = settings["architecture"].get("noise") or settings["objective"].get("name") == "vib"
    if samples and "measure" in _unset_groups(files, chosen):
        return {"measure.points": SAMPLED_EPOCHS}
    return {}


def _unset_groups(files: ConfigFiles, chosen: dict[str, Any]) -> set[str]:
    """Find those of ``GROUPS`` of which no key is typed, and none is changed by the experiment."""
    usual = flatten(files.compose({}).keys)
    experiments = flatten(files.compose({"experiment": chosen["experiment"]}).keys)
    changed = {key for key, value in experiments.items() if key not in usual or usual[key] != value}
    return {group for group, keys in GROUPS.items() if not set(keys) & (changed | chosen.keys())}
