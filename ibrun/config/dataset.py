"""The `dataset` group's settings, and the checks that need no data."""

import math
from dataclasses import dataclass
from enum import StrEnum

from ibrun.errors import UserError

MAX_CLASSES = 1000


class DatasetName(StrEnum):
    symmetric_12bit = "symmetric_12bit"
    symmetric_12bit_soft = "symmetric_12bit_soft"
    committee_12bit = "committee_12bit"
    mnist = "mnist"
    fashion_mnist = "fashion_mnist"
    file = "file"


class DecimalMark(StrEnum):
    point = "point"
    comma = "comma"


@dataclass
class DatasetConfig:
    """A key that the chosen dataset does not use is None."""

    name: DatasetName
    gain: float | None  # steepness of the soft task's sigmoid
    root: str | None  # a folder of IDX files; None downloads them
    mirrors: list[str] | None  # None is the dataset's standard mirrors
    path: str | None  # a table, an .npz or a .mat file
    label: str | None  # the table's label column, or the name of the label array
    ignore: list[str] | None  # table columns that are neither feature nor label
    decimal: DecimalMark | None  # None reads the mark from the table's numbers
    shuffle_labels: bool
    header: bool | None = None  # whether a table's first row names its columns; None judges from the rows
    inputs: list[str] | None = None  # the table columns, or the one array, to use as inputs
    classes: int | None = None  # cut a numeric label into so many equally filled classes


_IMAGES = (DatasetName.mnist, DatasetName.fashion_mnist)
_USED_BY = {
    "gain": (DatasetName.symmetric_12bit_soft,),
    "root": _IMAGES,
    "mirrors": _IMAGES,
    "path": (DatasetName.file,),
    "label": (DatasetName.file,),
    "ignore": (DatasetName.file,),
    "decimal": (DatasetName.file,),
    "header": (DatasetName.file,),
    "inputs": (DatasetName.file,),
    "classes": (DatasetName.file,),
}


def check_dataset(config: DatasetConfig) -> None:
    """Refuse settings that are missing, out of range, or would have no effect."""
    for key, users in _USED_BY.items():
        if getattr(config, key) is not None and config.name not in users:
            choices = " or ".join(f"dataset={name}" for name in users)
            raise UserError(f"dataset.{key} does not apply to dataset={config.name}. Remove it, or choose {choices}.")
    if config.name == DatasetName.symmetric_12bit_soft and not 0 < (config.gain or 0) < math.inf:
        raise UserError(f"dataset.gain must be a positive number, not {config.gain}.")
    if config.name == DatasetName.file and not config.path:
        raise UserError("dataset=file needs a file. Add dataset.path=FILE (a table, .npz or .mat).")
    if config.classes is not None and not 2 <= config.classes <= MAX_CLASSES:
        raise UserError(f"dataset.classes must be from 2 to {MAX_CLASSES}, not {config.classes}.")
    if config.inputs is not None and not config.inputs:
        raise UserError("dataset.inputs is empty. List at least one column, or remove it to use them all.")
    if config.inputs and config.ignore:
        raise UserError("dataset.inputs already leaves the other columns out. Remove dataset.ignore.")
    if config.mirrors is not None:
        if config.root is not None:
            raise UserError("dataset.root downloads nothing, so dataset.mirrors has no effect. Give only one of them.")
        if not config.mirrors or not all(url.startswith(("http://", "https://")) for url in config.mirrors):
            raise UserError(
                f"dataset.mirrors must list http:// or https:// addresses, not {list(config.mirrors)}. "
                "For a local folder use dataset.root."
            )
