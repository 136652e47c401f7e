"""Reading the cells of a text, Excel or Parquet table."""

import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.api.types import is_integer_dtype

from ibrun.datasets.cells import GAPS, DecimalMark, evident_mark, is_number, tidy
from ibrun.datasets.files import DataFile
from ibrun.datasets.tables.header import HEAD_ROWS, Layout, find_column, find_label, find_layout
from ibrun.datasets.wording import quoted
from ibrun.errors import UserError

_SEPARATORS = "\t;|,"  # in order of preference: a comma may also be a decimal mark
_PANDAS_MARKS = {DecimalMark.point: ".", DecimalMark.comma: ",", None: "\x01"}  # with no mark yet, parse only integers
_LONG_ROW = re.compile(r"Expected (?P<columns>\d+) fields in line (?P<line>\d+), saw (?P<cells>\d+)")


@dataclass(frozen=True)
class Table:
    """The cells of a table. Columns that pandas could not read as numbers hold text."""

    file: str
    layout: Layout
    cells: pd.DataFrame  # columns numbered from 0, and rows numbered as a spreadsheet shows them
    mark: DecimalMark | None = None  # None if the first rows do not show it
    separator: str = ","

    def name(self, column: int) -> str:
        """Name a column in a note."""
        if self.layout.has_header and self.layout.names[column]:
            return quoted(self.layout.names[column])
        return f"column {column + 1}"

    def where(self, column: int, row: int) -> str:
        """Name a cell in a message. `row` is its position among the examples."""
        return f"{self.file}, row {self.cells.index[row]}, column {self.name(column).removeprefix('column ')}"


def read_cells(source: DataFile) -> Table:
    """Read a table in the format that its name ends with. Any unknown ending means text."""
    path = source.path
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        return _read_excel(source)
    if suffix in (".parquet", ".pq"):
        return _read_parquet(source)

    try:
        return _read_text(source)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{path.name} is not a whole gzip file ({error}). Save it again.") from error
    except (csv.Error, pd.errors.ParserError) as error:
        raise UserError(f"{path.name} is not a readable table: {error}. Look for an unclosed quote.") from error


def _read_excel(source: DataFile) -> Table:
    """Read the first sheet of a workbook."""
    path = source.path
    sheet = _call_pandas(pd.read_excel, path, "excel", engine="openpyxl", header=None, dtype=object, na_filter=False)
    head = sheet.head(HEAD_ROWS).astype(str).fillna("").to_numpy().tolist()
    file = f"{path.name} (first sheet)"
    layout = find_layout(head, source.label, source.header, file)

    cells = sheet.iloc[layout.rows_above :]
    cells = cells.mask(cells == "").infer_objects()
    return Table(file, layout, _numbered_examples(cells, layout, file), source.decimal_mark)


def _read_parquet(source: DataFile) -> Table:
    """Read a Parquet file, whose columns have names and types."""
    path = source.path
    if source.header is not None:
        raise UserError(f"dataset.header does not apply to {path.name}, whose columns always have names. Remove it.")
    cells = _with_index_as_columns(_call_pandas(pd.read_parquet, path, "parquet"))

    names = [tidy(str(name)) for name in cells.columns]
    layout = Layout(names, find_label(names, source.label, path.name), rows_above=0)
    cells.columns = range(len(names))

    # Categories, dates, decimals and lists are judged by how they are written.
    for column in cells.select_dtypes(exclude=["number", "bool", "boolean"]):
        cells[column] = cells[column].astype(object).map(str, na_action="ignore")
    return Table(path.name, layout, _numbered_examples(cells, layout, path.name), source.decimal_mark)


def _with_index_as_columns(cells: pd.DataFrame) -> pd.DataFrame:
    """Make the levels of pandas' index the last columns, as they are in the file. Unnamed row numbers are dropped."""
    for level, name in enumerate(cells.index.names):
        values = cells.index.get_level_values(level)
        is_row_number = name is None and is_integer_dtype(values)
        if not is_row_number and name not in cells.columns:
            cells.insert(cells.shape[1], "index" if name is None else name, values, allow_duplicates=True)
    return cells


def _call_pandas(read: Callable[..., pd.DataFrame], path: Path, extra: str, **options: Any) -> pd.DataFrame:
    """Call a reader that needs the library which comes with one of ibrun's extras."""
    with path.open("rb") as file:
        try:
            return read(file, **options)
        except ImportError as error:
            raise UserError(
                f"Reading {path.name} needs a library. In ibrun's folder: pip install '.[{extra}]'"
            ) from error
        except MemoryError:
            raise
        except Exception as error:  # these libraries have no common class for a damaged file
            raise UserError(f"{path.name} is not a readable {extra.title()} file ({error}). Save it again.") from error


def _read_text(source: DataFile) -> Table:
    """Read a table of text, which may be gzipped."""
    path = source.path
    content = path.read_bytes()
    if path.suffix.lower() == ".gz":
        content = gzip.decompress(content)
    _check_text(content, path.name)

    head_lines = list(islice(_open_text(content), HEAD_ROWS))
    separator = _find_separator(head_lines)
    if separator == "\t" and _has_doubled_tabs(content):
        content = re.sub(rb"\t+", b"\t", content)

    head = list(islice(_split_rows(_open_text(content), separator), HEAD_ROWS))
    layout = find_layout(head, source.label, source.header, path.name)
    mark = source.decimal_mark or evident_mark(_input_cells(head, layout, source, path.name))

    # pandas reads on from the first example. It keeps the labels as they are written.
    file = _open_text(content)
    list(islice(_split_rows(file, separator), layout.rows_above))
    columns = range(len(layout.names))
    try:
        cells = pd.read_csv(
            file,
            sep=r"\s+" if separator == " " else separator,
            names=columns,
            dtype={layout.label: object},
            decimal=_PANDAS_MARKS[mark],
            keep_default_na=False,
            na_values={column: [""] if column == layout.label else GAPS for column in columns},
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        long_row = _LONG_ROW.search(str(error))
        if not long_row:
            raise
        raise UserError(
            f"{path.name}, row {layout.rows_above + int(long_row['line'])}: {long_row['cells']} cells, where the "
            f"table has {long_row['columns']} columns. Delete the extra ones, or put quotes around values that hold "
            f"{separator!r}."
        ) from error
    return Table(path.name, layout, _numbered_examples(cells, layout, path.name), mark, separator)


def _check_text(content: bytes, file: str) -> None:
    """Refuse a byte that is not UTF-8, and a zero byte, which UTF-16 has and at which pandas would cut a cell short."""
    try:
        content.decode()
        position = content.find(b"\0")
    except UnicodeDecodeError as error:
        position = error.start

    if position >= 0:
        row = len(content[: position + 1].splitlines())
        raise UserError(
            f"{file}, row {row}: the byte 0x{content[position]:02X} is not UTF-8 text. "
            'Save the file as "CSV UTF-8", or delete that character.'
        )


def _open_text(content: bytes) -> io.TextIOWrapper:
    """Open bytes as UTF-8 text, with or without a byte order mark."""
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig")


def _split_rows(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    """Split lines into cells, dropping the "# " that numpy.savetxt puts before a header."""
    lines = (line.removeprefix("# ") for line in lines)
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _find_separator(lines: list[str]) -> str:
    """Choose the separator that gives the most rows of one length, and the most numbers in them."""
    filled = [line for line in lines if line.strip()]
    candidates = [separator for separator in _SEPARATORS if any(separator in line for line in filled)]

    # Spaces separate only where most lines have nothing else, since text is full of them.
    separated = [line for line in filled if any(separator in line for separator in candidates)]
    if 2 * len(separated) <= len(filled):
        candidates.append(" ")
    if len(candidates) == 1:
        return candidates[0]

    def score(separator: str) -> int:
        score_of_length: Counter[int] = Counter()
        for row in _split_rows(filled, separator):
            if len(row) > 1:
                score_of_length[len(row)] += 1 + sum(map(is_number, row))
        return max(score_of_length.values(), default=0)

    return max(candidates, key=score)


def _has_doubled_tabs(content: bytes) -> bool:
    """Say whether some cells are lined up with extra tabs. Rows then differ in their tabs, but not in their cells."""
    if b"\t\t" not in content:
        return False

    tab_counts = set()
    cell_counts = set()
    for line in content.splitlines():
        cells = line.split(b"\t")
        filled = len(cells) - cells.count(b"")
        if filled > 1:
            tab_counts.add(len(cells))
            cell_counts.add(filled)
    return len(cell_counts) == 1 and len(tab_counts) > 1


def _input_cells(head: list[list[str]], layout: Layout, source: DataFile, file: str) -> Iterator[str]:
    """Yield the first examples' cells in the columns that may be inputs."""
    columns = [column for column in chosen_columns(layout, source, file) if layout.names[column]]
    for row in head[layout.rows_above :]:
        yield from (row[column] for column in columns if column < len(row))


def chosen_columns(layout: Layout, source: DataFile, file: str) -> list[int]:
    """Return the columns that dataset.inputs lists, or else all but the label and those of dataset.ignore."""
    if source.inputs is None:
        ignored = {find_column(layout.names, name, "dataset.ignore", file) for name in source.ignore or []}
        return [column for column in range(len(layout.names)) if column != layout.label and column not in ignored]

    columns = [find_column(layout.names, name, "dataset.inputs", file) for name in source.inputs]
    if layout.label in columns:
        raise UserError(f"dataset.inputs lists the label, {quoted(layout.names[layout.label])}. Take it off the list.")
    return list(dict.fromkeys(columns))


def _numbered_examples(cells: pd.DataFrame, layout: Layout, file: str) -> pd.DataFrame:
    """Number the rows as a spreadsheet does, and drop the empty ones."""
    first = layout.rows_above + 1
    cells.index = pd.RangeIndex(first, first + len(cells))
    cells = cells.dropna(how="all")
    if cells.empty:
        raise UserError(f"{file} has a header but no examples. Add one row for each.")
    return cells
