"""Splitting a text, Excel or Parquet file into cells.

Text is UTF-8, and may be gzipped. Its cells are separated by commas, semicolons, tabs, bars or spaces. Titles above the
table and empty rows are skipped.
"""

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

from ibrun.datasets.tables.header import HEAD_ROWS, Header, find_header, find_label
from ibrun.datasets.text import MISSING_VALUES, evident_mark, is_number, quoted, tidy
from ibrun.errors import UserError

_SEPARATORS = "\t;|,"  # The comma comes last in order of preference, because it may also be a decimal mark.
_PANDAS_MARKS = {"point": ".", "comma": ",", None: "\x01"}  # While the mark is unknown, pandas parses only integers.
_LONG_ROW = re.compile(r"Expected (?P<columns>\d+) fields in line (?P<line>\d+), saw (?P<cells>\d+)")


@dataclass
class Table:
    """The examples of a table.

    Attributes:
        header: The names of the columns.
        cells: The non-empty rows, indexed as a spreadsheet shows them, with columns numbered from 0. A column that
            pandas could not read as numbers holds text.
        mark: The decimal mark, or None if the first rows do not show it.
        separator: The character between cells.
    """

    header: Header
    cells: pd.DataFrame
    mark: str | None
    separator: str = ","

    def __post_init__(self) -> None:
        self.cells.index = pd.RangeIndex(len(self.cells)) + self.header.rows_above + 1
        self.cells = self.cells.dropna(how="all")
        if self.cells.empty:
            raise UserError(f"{self.header.file} has a header but no examples. Add one row for each.")

    def name(self, column: int) -> str:
        """Name a column in a note."""
        name = self.header.names[column]
        return quoted(name) if name and self.header.is_present else f"column {column + 1}"

    def where(self, column: int, row: int) -> str:
        """Name a cell in a message. `row` is its position among the examples."""
        return f"{self.header.file}, row {self.cells.index[row]}, column {self.name(column).removeprefix('column ')}"


def read_cells(
    path: Path, label: str | None, has_header: bool | None, mark: str | None, choose: Callable[[Header], list[int]]
) -> Table:
    """Read a table in the format that its name ends with. Any unknown ending means text.

    Args:
        path: The file.
        label: The name or number of the label column, or None to look for a usual name.
        has_header: Whether the table has a header, or None to judge from the rows.
        mark: The decimal mark, or None to judge from the first rows.
        choose: A function that returns the columns that may be inputs. No other column decides the decimal mark.
    """
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return _read_excel(path, label, has_header, mark)
    if path.suffix.lower() in (".parquet", ".pq"):
        return _read_parquet(path, label, has_header, mark)

    try:
        return _read_text(path, label, has_header, mark, choose)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{path.name} is not a whole gzip file ({error}). Save it again.") from error
    except (csv.Error, pd.errors.ParserError) as error:
        raise UserError(f"{path.name} is not a readable table: {error}. Look for an unclosed quote.") from error


def _read_excel(path: Path, label: str | None, has_header: bool | None, mark: str | None) -> Table:
    """Read the first sheet of a workbook."""
    sheet = _call_pandas(pd.read_excel, path, "excel", engine="openpyxl", header=None, dtype=object, na_filter=False)
    head = sheet.head(HEAD_ROWS).astype(str).fillna("").to_numpy().tolist()
    header = find_header(head, label, has_header, f"{path.name} (first sheet)")
    cells = sheet.iloc[header.rows_above :]
    return Table(header, cells.mask(cells == "").infer_objects(), mark)


def _read_parquet(path: Path, label: str | None, has_header: bool | None, mark: str | None) -> Table:
    """Read a Parquet file. What pandas saved as its index is a column too, unless it is unnamed row numbers."""
    if has_header is not None:
        raise UserError(f"dataset.header does not apply to {path.name}, whose columns always have names. Remove it.")
    cells = _call_pandas(pd.read_parquet, path, "parquet")

    for level, name in enumerate(cells.index.names):
        values = cells.index.get_level_values(level)
        is_row_number = name is None and is_integer_dtype(values)
        if not is_row_number and name not in cells.columns:
            cells.insert(cells.shape[1], "index" if name is None else name, values, allow_duplicates=True)

    names = [tidy(str(name)) for name in cells.columns]
    cells.columns = range(len(names))

    # Categories, dates, decimals and lists are judged by how they are written.
    for column in cells.select_dtypes(exclude=["number", "bool", "boolean"]):
        cells[column] = cells[column].astype(object).map(str, na_action="ignore")
    return Table(Header(path.name, names, find_label(names, label, path.name), rows_above=0), cells, mark)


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
        except Exception as error:  # These libraries have no common class of error for a damaged file.
            raise UserError(f"{path.name} is not a readable {extra.title()} file ({error}). Save it again.") from error


def _read_text(
    path: Path, label: str | None, has_header: bool | None, mark: str | None, choose: Callable[[Header], list[int]]
) -> Table:
    """Read delimited text. The first rows decide the separator, the header and the decimal mark."""
    content = path.read_bytes()
    if path.suffix.lower() == ".gz":
        content = gzip.decompress(content)
    _check_text(content, path.name)

    separator = _find_separator(list(islice(_open_text(content), HEAD_ROWS)))
    if separator == "\t" and _has_doubled_tabs(content):
        content = re.sub(rb"\t+", b"\t", content)

    head = list(islice(_split_rows(_open_text(content), separator), HEAD_ROWS))
    header = find_header(head, label, has_header, path.name)
    named = [column for column in choose(header) if header.names[column]]
    first_cells = (row[column] for row in head[header.rows_above :] for column in named if column < len(row))
    mark = mark or evident_mark(first_cells)

    # Skip to the first example, from which pandas reads on. The labels are kept as they are written.
    file = _open_text(content)
    list(islice(_split_rows(file, separator), header.rows_above))
    columns = range(len(header.names))
    try:
        cells = pd.read_csv(
            file,
            sep=r"\s+" if separator == " " else separator,
            names=columns,
            dtype={header.label: object},
            decimal=_PANDAS_MARKS[mark],
            keep_default_na=False,
            na_values={column: [""] if column == header.label else MISSING_VALUES for column in columns},
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        long_row = _LONG_ROW.search(str(error))
        if not long_row:
            raise
        raise UserError(
            f"{path.name}, row {header.rows_above + int(long_row['line'])}: {long_row['cells']} cells, where the "
            f"table has {long_row['columns']} columns. Delete the extra ones, or put quotes around values that hold "
            f"{separator!r}."
        ) from error
    return Table(header, cells, mark, separator)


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

    def score(separator: str) -> int:
        score_of_length: Counter[int] = Counter()
        for row in _split_rows(filled, separator):
            if len(row) > 1:
                score_of_length[len(row)] += 1 + sum(map(is_number, row))
        return max(score_of_length.values(), default=0)

    return candidates[0] if len(candidates) == 1 else max(candidates, key=score)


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
