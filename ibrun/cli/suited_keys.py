"""Defaults that suit a user's own data, or a network with stochastic layers.

The paper's network ends in three units, and its batches hold 256 examples. Three units are too few for ten classes,
and a table of 150 rows does not fill one batch. Variational bounds also cost far more than binning, so fewer networks
are measured at fewer epochs.

These defaults lie beneath the experiment's keys and the typed ones, so a key that is set replaces only its own default.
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
from ibrun.training.schedule import Sample, steps_per_epoch

# The other keys that set the same thing as a default's key. Choosing a group's option sets all the keys in its file.
SYNONYMS = {
    "architecture.widths": ("architecture", "architecture.name", f"architecture.{TARGET}"),
    "batch.size": ("batch",),
    "optimizer": ("optimizer.name", f"optimizer.{TARGET}"),
    "measure.points": ("measure.every",),
}

TAPER = (4, 3, 2, 1)  # These are the hidden widths, in multiples of the last one.
NARROWEST = 4  # The last hidden layer has a unit for each class, but at least this many.
WIDEST = 128
FEWEST_BATCHES = 8  # An epoch needs several batches for its gradients to have a spread.
LARGEST_BATCH = 256
LEARNING_RATE = 0.001
STEPS = 5000  # About this many steps fit such data, and show what follows the fit.
FEWEST_EPOCHS = 20
MOST_NETWORKS = 50
TEST_ROWS = 1000  # So many test rows over all networks give the mean test accuracy to about 0.01.
MEASURED_EPOCHS = 50
SAMPLED_EPOCHS = 30  # Stochastic layers are measured at this many epochs.


def suited_keys(data: Dataset, examples: int, usual_examples: int) -> dict[str, Any]:
    """Choose the defaults for this data, as a user would type them.

    Args:
        data: The user's data.
        examples: The size of the job's training sample.
        usual_examples: That of the default sample, so that a sweep of the sample has the same networks in each job.
    """
    last_width = min(max(len(data.classes), NARROWEST), WIDEST)
    batch = min(2 ** int(math.log2(max(1, examples / FEWEST_BATCHES))), LARGEST_BATCH)
    epochs = STEPS / steps_per_epoch(examples, batch)
    round_epochs = int(float(f"{epochs:.0e}"))
    return {
        "architecture.widths": [factor * last_width for factor in TAPER],
        "batch.size": batch,
        "optimizer": "adam",
        "optimizer.lr": LEARNING_RATE,
        "epochs": max(round_epochs, FEWEST_EPOCHS),
        "repeats": _networks(data, usual_examples),
        "measure.points": MEASURED_EPOCHS,
    }


def _networks(data: Dataset, examples: int) -> int:
    """Choose the number of networks, in tens. Each has its own test rows, so a small table needs more networks."""
    if data.n_test:  # a fixed test split is the same for all
        return FEWEST_NETWORKS
    needed = TEST_ROWS / max(1, data.n_train - examples)
    return min(FEWEST_NETWORKS * math.ceil(needed / FEWEST_NETWORKS), MOST_NETWORKS)


def keys_for_own_data(files: ConfigFiles, chosen: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """Return the keys that suit a job's data, if that is the user's own and no protocol was asked for."""
    dataset = settings["dataset"]
    is_own = dataset.get("name") == "file" or TARGET in dataset
    if not is_own or settings["task"] != "plane" or "protocol" in chosen or settings["protocol"] != "text":
        return {}
    try:
        data = build_task(settings).load_data()
        examples = Sample(**settings["sample"]).size(data.n_train)
    except UserError:
        return {}  # the job's own check reports it, and --cfg needs no data
    if data.exhaustive:  # such as the authors' file of the 12-bit task
        return {}

    usual_fraction = flatten(files.compose({}).keys)["sample.fraction"]
    defaults = suited_keys(data, examples, round(usual_fraction * data.n_train))
    given = _given_keys(files, chosen)
    keys = _not_given(defaults, given)

    # Another optimiser brings its own rate. Choosing Adam here would replace an experiment's rate, so that is repeated.
    if "optimizer" not in keys and settings["optimizer"].get("name") != "adam":
        keys.pop("optimizer.lr", None)
    if "optimizer" in keys and "optimizer.lr" in given - chosen.keys():
        keys["optimizer.lr"] = settings["optimizer"]["lr"]
    return keys


def keys_for_sampling(files: ConfigFiles, chosen: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """Return the keys that suit a network with stochastic layers, whose information is the slowest to measure."""
    if settings["task"] != "plane":
        return {}
    is_stochastic = settings["architecture"].get("noise") or settings["objective"].get("name") == "vib"
    return _not_given({"measure.points": SAMPLED_EPOCHS}, _given_keys(files, chosen)) if is_stochastic else {}


def _given_keys(files: ConfigFiles, chosen: dict[str, Any]) -> set[str]:
    """Collect the keys that are typed, that the user's experiment sets, or that a shipped experiment changes."""
    usual = flatten(files.compose({}).keys)
    experiment = files.compose({"experiment": chosen["experiment"]})
    changed = {key for key, value in flatten(experiment.keys).items() if key not in usual or usual[key] != value}
    return changed | experiment.users_keys.keys() | chosen.keys()


def _not_given(defaults: dict[str, Any], given: set[str]) -> dict[str, Any]:
    """Keep the defaults whose keys are not given, under their own name or a synonym."""
    return {key: value for key, value in defaults.items() if given.isdisjoint([key, *SYNONYMS.get(key, ())])}
