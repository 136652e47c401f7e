"""NumPy .npz and MATLAB .mat files: finding the inputs, the labels and a fixed test split among their arrays."""

import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ibrun.config.dataset import DatasetConfig
from ibrun.datasets.arrays import dataset_from_arrays, paired_arrays
from ibrun.datasets.dataset import Dataset
from ibrun.datasets.labels import USUAL_NAMES
from ibrun.datasets.wording import listed, quoted
from ibrun.errors import UserError

_SPLIT_IN_NAME = re.compile(r"^(train|test)(ing)?|(train|test)(ing)?$")


@dataclass(frozen=True)
class _Role:
    """What an array is for, and how it is recognised."""

    noun: str
    key: str
    usual_stems: tuple[str, ...]


_INPUTS = _Role("inputs", "dataset.inputs", ("x", "f", "inputs", "features", "data", "images", "arr0"))
_LABELS = _Role("labels", "dataset.label", (*USUAL_NAMES, "arr1"))


def read_array_file(path: Path, config: DatasetConfig) -> Dataset:
    """Read an .npz or .mat file. Arrays such as x_test and y_test, if it has them, become a fixed test split."""
    for key in ("ignore", "decimal", "header"):
        if getattr(config, key) is not None:
            raise UserError(f"dataset.{key} applies to tables, not to {path.name}. Remove it.")
    if config.inputs is not None and len(config.inputs) != 1:
        raise UserError(f"dataset.inputs must name one array of {path.name}, not {len(config.inputs)}.")

    if path.suffix.lower() == ".mat":
        return _choose_arrays(_load_mat(path), config, path.name)

    # An .npz unpacks an array only when it is used, so its errors can come from anywhere in this block.
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            return _choose_arrays(arrays, config, path.name)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, RuntimeError) as error:
        if "allow_pickle" in str(error):
            raise UserError(
                f"{path.name} holds pickled Python objects, which ibrun does not load. "
                "Save plain arrays: x.astype(float), and y.astype(str) for text labels."
            ) from error
        raise UserError(f"{path.name} is not a whole .npz file ({error}). Save it with numpy.savez.") from error


def _load_mat(path: Path) -> dict[str, Any]:
    """Load the variables of a MATLAB file, with sparse matrices made dense."""
    from scipy import io, sparse

    try:
        content = io.loadmat(str(path), simplify_cells=True)
    except NotImplementedError as error:
        raise UserError(f"{path.name} is a MATLAB 7.3 file. Save it with save(..., '-v7').") from error
    except (io.matlab.MatReadError, zlib.error, OSError, ValueError, TypeError, IndexError) as error:
        raise UserError(f"{path.name} is not a readable MATLAB file ({error}). Save it with '-v7'.") from error

    arrays = {}
    for name, array in content.items():
        if not name.startswith("__"):
            arrays[name] = array.toarray() if sparse.issparse(array) else array
    return arrays


def _choose_arrays(arrays: Mapping[str, Any], config: DatasetConfig, file: str) -> Dataset:
    """Make a dataset of the arrays that the settings name, or of those with the usual names."""
    names = list(arrays)
    x_name = _find_training_array(names, config.inputs[0] if config.inputs else None, _INPUTS, file)
    y_name = _find_training_array(names, config.label, _LABELS, file)
    if x_name == y_name:
        raise UserError(f"{file}: {quoted(x_name)} cannot be both inputs and labels. Change dataset.inputs or .label.")
    x, y = paired_arrays(arrays[x_name], arrays[y_name], f"{file} ({x_name}, {y_name})")
    note = f"Inputs: {quoted(x_name)}. Labels: {quoted(y_name)}."

    # Append the fixed test split.
    held_out = 0
    others = [name for name in names if name not in (x_name, y_name)]
    if any(_is_test(name) for name in others):
        x_test_name = _find_test_array(others, x_name, _INPUTS, file)
        y_test_name = _find_test_array(others, y_name, _LABELS, file)
        x_test, y_test = paired_arrays(arrays[x_test_name], arrays[y_test_name], f"{file} ({x_test_name})")
        if x.shape[1:] != x_test.shape[1:] or y.shape[1:] != y_test.shape[1:]:
            raise UserError(
                f"{file}: the training arrays have shapes {x.shape} and {y.shape}, the test arrays {x_test.shape} and "
                f"{y_test.shape}. Make them agree in all but the first axis."
            )
        x = np.concatenate([x, x_test])
        y = np.concatenate([y, y_test])
        held_out = len(x_test)
        note += f" Test split: {quoted(x_test_name)} and {quoted(y_test_name)}."
        others = [name for name in others if name not in (x_test_name, y_test_name)]

    if others:
        note += f" Not used: {listed([quoted(name) for name in others])}."
    data = dataset_from_arrays(x, y, file, held_out=held_out, classes=config.classes)
    return replace(data, notes=(note, *data.notes))


def _find_training_array(names: Sequence[str], wanted: str | None, role: _Role, file: str) -> str:
    """Find the array called `wanted`, or without one the only array that has a usual name for its role."""
    if wanted is None:
        found = [name for name in names if _stem(name) in role.usual_stems and not _is_test(name)]
    elif wanted in names:
        found = [wanted]
    else:
        found = [name for name in names if name.lower() == wanted.lower()]

    if len(found) != 1:
        raise UserError(
            f"Cannot tell which array of {file} holds the {role.noun}: it has {names}. Name one by {role.key}."
        )
    return found[0]


def _find_test_array(others: Sequence[str], training_name: str, role: _Role, file: str) -> str:
    """Find the test array that goes with a training array, as test_x goes with train_x."""
    tests = [name for name in others if _is_test(name)]
    found = [name for name in tests if _stem(name) == _stem(training_name)]

    # A usual name such as y_test will do too, unless it belongs to another training array.
    if not found:
        taken_stems = {_stem(name) for name in others if not _is_test(name)}
        found = [name for name in tests if _stem(name) in role.usual_stems and _stem(name) not in taken_stems]

    if len(found) != 1:
        raise UserError(
            f"{file} has the test arrays {tests}, but it is unclear which holds the test {role.noun}. "
            f"Save them as {_stem(training_name)}_test, or remove the test arrays."
        )
    return found[0]


def _stem(name: str) -> str:
    """Return the name without its split, case and punctuation: X_train, testX and x all give x."""
    return _SPLIT_IN_NAME.sub("", re.sub(r"[\W_]", "", name.lower()))


def _is_test(name: str) -> bool:
    """Say whether the name is that of a test array."""
    return name.lower().startswith("test") or name.lower().endswith(("test", "testing"))
