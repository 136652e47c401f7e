"""A user's own data file: choosing its reader by the ending of its name."""

from pathlib import Path

from ibrun.config.dataset import DatasetConfig
from ibrun.datasets.dataset import Dataset
from ibrun.errors import UserError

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


def locate_file(path: str) -> Path:
    """Return the file that dataset.path names, with ~ expanded."""
    file = Path(path).expanduser()
    if not file.is_file():
        problem = "is a folder" if file.is_dir() else "does not exist"
        raise UserError(f"dataset.path: {file.absolute()} {problem}. Name a {_READABLE} file.")
    return file


def read_file(path: Path, config: DatasetConfig) -> Dataset:
    """Read a table or a file of arrays. Each reader, with its libraries, is imported only when it is needed."""
    name = path.name.lower()
    unzipped_name = name.removesuffix(".gz")
    for format_name, endings in _UNREAD_FORMATS.items():
        if unzipped_name.endswith(endings):
            raise UserError(f"ibrun does not read {format_name} files. Save {path.name} as {_READABLE}.")
    if name != unzipped_name and unzipped_name.endswith((*_ARRAY_ENDINGS, ".xlsx", ".parquet")):
        raise UserError(f"ibrun unpacks only gzipped text. Unpack {path.name} first.")

    if name.endswith(_ARRAY_ENDINGS):
        from ibrun.datasets.array_files import read_array_file

        return read_array_file(path, config)

    from ibrun.datasets.table import read_table

    return read_table(path, config)
