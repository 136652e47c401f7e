"""`dataset=file`: a user's table, or a NumPy .npz or MATLAB .mat file of arrays."""

import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ibrun.datasets.arrays import dataset_from_arrays, join_splits
from ibrun.datasets.dataset import Dataset
from ibrun.datasets.labels import MAX_CLASSES, USUAL_NAMES
from ibrun.datasets.source import DataSource
from ibrun.datasets.text import listed, quoted
from ibrun.errors import UserError
from ibrun.options.settings import setting

_READABLE = "CSV, TSV, .csv.gz, .xlsx, Parquet, .npz or .mat"
_TABLE_ENDING = re.compile(r"\.((csv|tsv|txt|data)(\.gz)?|xls[xm]|parquet|pq)$", re.IGNORECASE)
_USUAL_STEMS = {
    "inputs": ("x", "f", "inputs", "features", "data", "images", "arr0"),
    "label": (*USUAL_NAMES, "arr1"),
}


@dataclass(frozen=True, kw_only=True)
class DataFile(DataSource):
    """A table, or a file of arrays."""

    name: ClassVar[str] = "file"

    path: Path = setting(meaning=f"a {_READABLE} file")
    label: str | None = setting(None, "the label column or array; null looks for a usual name")
    inputs: tuple[str, ...] | None = setting(None, "the columns, or the array, to use; null takes all but ids")
    ignore: tuple[str, ...] | None = setting(None, "table columns to leave out, such as [ticket]")
    classes: int | None = setting(
        None, "cut a numeric label into so many equally filled classes", between=(2, MAX_CLASSES)
    )
    header: bool | None = setting(None, "whether a table has a header row; null judges from the rows")
    decimal: str | None = setting(None, "the decimal mark; null judges from the numbers", choices=("point", "comma"))
    keep_ids: bool = setting(False, "use even those features of an array that look like row numbers or ids")

    def __post_init__(self) -> None:
        if self.inputs is not None and not self.inputs:
            raise UserError("dataset.inputs is empty. List at least one column, or remove it to use them all.")
        if self.inputs and self.ignore:
            raise UserError("dataset.inputs already leaves the other columns out. Remove dataset.ignore.")

    @classmethod
    def settle(cls, keys: dict[str, Any]) -> dict[str, Any]:
        """Take a single name for a list of one."""
        single = [key for key in ("inputs", "ignore") if isinstance(keys.get(key), str | int)]
        return keys | {key: [keys[key]] for key in single}

    def title(self) -> str:
        return self.path.name

    def files(self) -> list[Path]:
        return [self.path]

    def read(self) -> Dataset:
        if not self.path.is_file():
            problem = "is a folder" if self.path.is_dir() else "does not exist"
            raise UserError(f"dataset.path: {self.path} {problem}. Name a {_READABLE} file.")
        if self.path.suffix.lower() in (".npz", ".mat"):
            return _read_arrays(self)
        if self.keep_ids:
            raise UserError("dataset.keep_ids applies to arrays. For a table, list the columns in dataset.inputs.")

        from ibrun.datasets.tables import read_table  # Only tables need pandas, which is slow to import.

        try:
            return read_table(
                self.path,
                label=self.label,
                inputs=self.inputs,
                ignore=self.ignore,
                classes=self.classes,
                header=self.header,
                decimal=self.decimal,
            )
        except UserError as error:
            if _TABLE_ENDING.search(self.path.name):
                raise
            raise UserError(
                f"{error}\n{self.path.name} was read as delimited text. "
                f"If it has another format, save it as {_READABLE}."
            ) from error


def _read_arrays(source: DataFile) -> Dataset:
    """Read an .npz or .mat file. Pickled arrays are never loaded, since unpickling can run code."""
    path = source.path
    for key in ("ignore", "decimal", "header"):
        if getattr(source, key) is not None:
            raise UserError(f"dataset.{key} applies to tables, not to {path.name}. Remove it.")
    if source.inputs is not None and len(source.inputs) != 1:
        raise UserError(f"dataset.inputs must name one array of {path.name}, not {len(source.inputs)}.")

    if path.suffix.lower() == ".mat":
        return _choose_arrays(_load_mat(path), source)

    # An .npz unpacks an array only when it is used, so its errors can come from anywhere in this block.
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            return _choose_arrays(arrays, source)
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

    names = [name for name in content if not name.startswith("__")]
    return {name: content[name].toarray() if sparse.issparse(content[name]) else content[name] for name in names}


def _choose_arrays(arrays: Mapping[str, Any], source: DataFile) -> Dataset:
    """Make a dataset of the arrays that the keys name, or of those with the usual names.

    Names are compared without letter case or punctuation, and may have "train" before or after them. Arrays with "test"
    before or after their names, such as x_test and testY, become a fixed test split.
    """
    file = source.path.name
    x = _find_training_array(list(arrays), source.inputs[0] if source.inputs else None, "inputs", file)
    y = _find_training_array(list(arrays), source.label, "label", file)
    if x == y:
        raise UserError(f"{file}: {quoted(x)} cannot be both inputs and labels. Change dataset.inputs or .label.")
    used = [x, y]
    note = f"Inputs: {quoted(x)}. Labels: {quoted(y)}."

    others = [name for name in arrays if name not in used]
    if any(map(_is_test, others)):
        used += [_find_test_array(others, x, "inputs", file), _find_test_array(others, y, "label", file)]
        note += f" Test split: {quoted(used[2])} and {quoted(used[3])}."
    unused = [quoted(name) for name in others if name not in used]
    if unused:
        note += f" Not used: {listed(unused)}."

    inputs, labels, n_test = join_splits([arrays[name] for name in used], file)
    data = dataset_from_arrays(inputs, labels, file, n_test=n_test, classes=source.classes, keep_ids=source.keep_ids)
    return replace(data, notes=(note, *data.notes))


def _find_training_array(names: Sequence[str], wanted: str | None, key: str, file: str) -> str:
    """Find the array called `wanted`, or else the only array with a usual name for the key "inputs" or "label"."""
    if wanted in names:
        return str(wanted)
    if wanted is None:
        found = [name for name in names if _stem(name) in _USUAL_STEMS[key] and not _is_test(name)]
    else:
        found = [name for name in names if name.lower() == wanted.lower()]

    if len(found) != 1:
        raise UserError(
            f"Cannot tell which array of {file} holds the {key}: it has {names}. Name one by dataset.{key}."
        )
    return found[0]


def _find_test_array(others: Sequence[str], training_name: str, key: str, file: str) -> str:
    """Find the test array that goes with a training array, as test_x goes with train_x."""
    tests = [name for name in others if _is_test(name)]
    found = [name for name in tests if _stem(name) == _stem(training_name)]

    # A usual name such as y_test will do too, unless it belongs to another training array.
    if not found:
        taken_stems = {_stem(name) for name in others if not _is_test(name)}
        found = [name for name in tests if _stem(name) in _USUAL_STEMS[key] and _stem(name) not in taken_stems]

    if len(found) != 1:
        raise UserError(
            f"{file} has the test arrays {tests}, but it is unclear which goes with {quoted(training_name)}. "
            f"Save it as {_stem(training_name)}_test, or remove the test arrays."
        )
    return found[0]


def _stem(name: str) -> str:
    """Return the name without its split, case and punctuation: X_train, testX and x all give x."""
    letters = re.sub(r"[\W_]", "", name.lower())
    return re.sub(r"^(train|test)(ing)?|(train|test)(ing)?$", "", letters)


def _is_test(name: str) -> bool:
    """Say whether the name is that of a test array."""
    return name.lower().startswith("test") or name.lower().endswith(("test", "testing"))
