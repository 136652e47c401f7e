"""Loading a dataset from Python."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from ibrun.datasets.dataset import Dataset
from ibrun.datasets.source import DataSource
from ibrun.errors import UserError
from ibrun.options.building import from_keys


def load_dataset(config: DataSource | Mapping[str, Any], seed: int) -> Dataset:
    """Return the data that the keys of the `dataset` group describe. Calls share their arrays: do not write to them.

    Args:
        config: The keys, with the dataset's `name`, or the option that they make.
        seed: Decides the draws of `shuffle_labels` and `label_noise`, and nothing else.

    Example:
        data = load_dataset({"name": "file", "path": "iris.csv", "label": "species"}, seed=0)
        rows, features = data.inputs.shape
    """
    if isinstance(config, DataSource):
        return config.load(seed)
    if not isinstance(config, Mapping):
        raise UserError(f"load_dataset takes the dataset's keys, such as {{'name': 'mnist'}}, not {config!r}.")

    keys = {key: str(value) if isinstance(value, PathLike) else value for key, value in config.items()}
    return from_keys(DataSource, keys, "dataset").load(seed)
