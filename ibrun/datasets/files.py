"""A user's own data file: its keys, and the choice of its reader by the ending of its name."""

import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ibrun.datasets.arrays import Examples, dataset_from_arrays, with_test_split
from ibrun.datasets.cells import DecimalMark
from ibrun.datasets.dataset import Dataset
from ibrun.datasets.labels import MAX_CLASSES, USUAL_NAMES
from ibrun.datasets.source import DataSource
from ibrun.datasets.wording import listed, quoted
from ibrun.errors import UserError
from ibrun.options.settings import setting

_READABLE = "CSV, TSV, .csv.gz, .xlsx, Parquet, .npz or .mat"
_ARRAY_ENDINGS = (".npz", ".mat")
_UNREAD_FORMATS = {
    "ARFF": (".arff",),
    "JSON": (".json", ".jsonl", ".ndjson"),
    "LIBSVM": (".libsvm", ".svm", ".svmlight"),
    "old or binary Excel": (".xls", ".xlsb"),
    "OpenDocument or Numbers": (".ods", ".numbers"),
    "Arrow": (".feather", ".arrow", ".orc"),
    "HDF5 or NetCDF": (".h5", ".hdf5", ".hdf", ".nc"),
    "single-array NumPy": (".npy",),
    "pickle or PyTorch": (".pkl", ".pickle", ".joblib", ".pt", ".pth", ".safetensors"),
    "R": (".rds", ".rda", ".rdata"),
    "SPSS, Stata or SAS": (".sav", ".dta", ".sas7bdat", ".xpt"),
    "SQLite": (".db", ".sqlite", ".sqlite3"),
    "HTML or XML": (".html", ".htm", ".xml"),
    "picture or PDF": (".png", ".jpg", ".jpeg", ".pdf"),
    "archive": (".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar"),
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

    @property
    def decimal_mark(self) -> DecimalMark | None:
        """The decimal mark that the user has set, if any."""
        return DecimalMark(self.decimal) if self.decimal else None

    def title(self) -> str:
        return self.path.name

    def files(self) -> list[Path]:
        return [self.path]

    def read(self) -> Dataset:
        _check_format(self.path)

        # Each reader, with its libraries, is imported only when it is needed.
        if self.path.name.lower().endswith(_ARRAY_ENDINGS):
            return read_array_file(self)

        if self.keep_ids:
            raise UserError("dataset.keep_ids applies to arrays. For a table, list the columns in dataset.inputs.")

        from ibrun.datasets.tables.table import read_table

        return read_table(self)


def _check_format(path: Path) -> None:
    """Refuse what is not a file, and a file whose name ends as that of a format which ibrun does not read."""
    if not path.is_file():
        problem = "is a folder" if path.is_dir() else "does not exist"
        raise UserError(f"dataset.path: {path} {problem}. Name a {_READABLE} file.")

    name = path.name.lower()
    unzipped_name = name.removesuffix(".gz")
    for format_name, endings in _UNREAD_FORMATS.items():
        if unzipped_name.endswith(endings):
            raise UserError(f"ibrun does not read {format_name} files. Save {path.name} as {_READABLE}.")
    if name != unzipped_name and unzipped_name.endswith((*_ARRAY_ENDINGS, ".xlsx", ".parquet")):
        raise UserError(f"ibrun unpacks only gzipped text. Unpack {path.name} first.")


# NumPy .npz and MATLAB .mat files: finding the inputs, the labels and a fixed test split among their arrays.

_SPLIT_IN_NAME = re.compile(r"^(train|test)(ing)?|(train|test)(ing)?$")


@dataclass(frozen=True)
class _Role:
    """What an array is for, and how it is recognised."""

    noun: str
    key: str
    usual_stems: tuple[str, ...]


_INPUTS = _Role("inputs", "dataset.inputs", ("x", "f", "inputs", "features", "data", "images", "arr0"))
_LABELS = _Role("labels", "dataset.label", (*USUAL_NAMES, "arr1"))


def read_array_file(source: DataFile) -> Dataset:
    """Read an .npz or .mat file. Arrays such as x_test and y_test, if it has them, become a fixed test split."""
    path = source.path
    for key in ("ignore", "decimal", "header"):
        if getattr(source, key) is not None:
            raise UserError(f"dataset.{key} applies to tables, not to {path.name}. Remove it.")
    if source.inputs is not None and len(source.inputs) != 1:
        raise UserError(f"dataset.inputs must name one array of {path.name}, not {len(source.inputs)}.")

    if path.suffix.lower() == ".mat":
        return _choose_arrays(_load_mat(path), source, path.name)

    # An .npz unpacks an array only when it is used, so its errors can come from anywhere in this block.
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            return _choose_arrays(arrays, source, path.name)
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


def _choose_arrays(arrays: Mapping[str, Any], source: DataFile, file: str) -> Dataset:
    """Make a dataset of the arrays that the settings name, or of those with the usual names."""
    names = list(arrays)
    x_name = _find_training_array(names, source.inputs[0] if source.inputs else None, _INPUTS, file)
    y_name = _find_training_array(names, source.label, _LABELS, file)
    if x_name == y_name:
        raise UserError(f"{file}: {quoted(x_name)} cannot be both inputs and labels. Change dataset.inputs or .label.")
    note = f"Inputs: {quoted(x_name)}. Labels: {quoted(y_name)}."

    others = [name for name in names if name not in (x_name, y_name)]
    if any(_is_test(name) for name in others):
        x_test = _find_test_array(others, x_name, _INPUTS, file)
        y_test = _find_test_array(others, y_name, _LABELS, file)
        examples = with_test_split(arrays[x_name], arrays[y_name], arrays[x_test], arrays[y_test], file)
        note += f" Test split: {quoted(x_test)} and {quoted(y_test)}."
        others = [name for name in others if name not in (x_test, y_test)]
    else:
        examples = Examples(arrays[x_name], arrays[y_name])

    if others:
        note += f" Not used: {listed([quoted(name) for name in others])}."
    data = dataset_from_arrays(
        examples.inputs,
        examples.labels,
        file,
        n_test=examples.n_test,
        classes=source.classes,
        keep_ids=source.keep_ids,
    )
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
