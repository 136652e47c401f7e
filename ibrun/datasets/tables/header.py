"""Finding, in a table's first rows, where its examples start and what its columns are called."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ibrun.datasets.cells import fold, is_gap, is_number, tidy
from ibrun.datasets.labels import USUAL_NAMES
from ibrun.datasets.wording import listed, quoted
from ibrun.errors import UserError

HEAD_ROWS = 100  # the header must lie within so many rows
_ROWS_OF_A_CATEGORY = 10  # where values recur this often on average, one that occurs once stands out

Row = Sequence[str]


@dataclass(frozen=True)
class Layout:
    """The columns of a table, and where its examples start."""

    names: list[str]  # "" where the header is blank; without a header, the columns' numbers from 1
    label: int  # the label's position in `names`
    rows_above: int  # the number of rows above the first example, with the header
    has_header: bool = True


@dataclass(frozen=True)
class _Evidence:
    """How a row's cells compare with the rest of their columns."""

    like_examples: int  # numbers among numbers, and words that recur in their column
    like_names: int  # words among numbers
    unique_words: int  # words that occur once, in a column whose other words recur often

    @property
    def is_example(self) -> bool:
        return self.like_examples > self.like_names


class _Head:
    """A table's first rows, and what each column typically holds."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = [[tidy(cell) for cell in row] for row in rows]
        self.width = max(map(len, rows))
        self.cell_counts: list[Counter[str]] = [Counter() for _ in range(self.width)]
        for row in self.rows:
            if _filled(row) > 1:
                for column, cell in enumerate(row):
                    self.cell_counts[column][cell] += 1
        self.is_numeric = [_is_mostly_numbers(counts) for counts in self.cell_counts]

    def evidence(self, index: int) -> _Evidence:
        """Compare the cells of one row with their columns."""
        like_examples = 0
        like_names = 0
        unique_words = 0
        for column, cell in enumerate(self.rows[index]):
            counts = self.cell_counts[column]
            if is_gap(cell):
                continue
            if self.is_numeric[column] and not is_number(cell):
                like_names += 1
            elif self.is_numeric[column] or counts[cell] > 1:
                like_examples += 1
            elif counts.total() >= _ROWS_OF_A_CATEGORY * (len(counts) - 1):
                unique_words += 1
        return _Evidence(like_examples, like_names, unique_words)


def find_layout(rows: Sequence[Row], label: str | None, header: bool | None, file: str) -> Layout:
    """Work out a table's layout from its first rows.

    Args:
        rows: The cells of the first rows, with any title and empty rows.
        label: The name or number of the label column, or None to look for a usual name.
        header: Whether the table has a header, or None to judge from the rows.
        file: The file's name, for messages.
    """
    if not any(map(_filled, rows)):
        raise UserError(f"{file} is empty. Give a table with one row for each example.")
    wide_rows = [index for index, row in enumerate(rows) if _filled(row) > 1]
    if not wide_rows:
        raise UserError(
            f"{file} has no row of two or more cells. Give the features and the label in columns, "
            "separated by commas, semicolons or tabs."
        )
    head = _Head(rows)

    header_row = None
    if header is not False:
        header_row = _row_that_names_label(head, wide_rows, label)
    if header is not False and header_row is None:
        header_row = _row_above_examples(head, wide_rows, header, file)
    if header_row is None:
        return _layout_without_header(head, wide_rows, label, header, file)

    names = _column_names(head, header_row)
    return Layout(names, find_label(names, label, file), rows_above=header_row + 1)


def find_column(names: Sequence[str], name: str, key: str, file: str) -> int:
    """Find the column that a key names: by its exact name, by its name in any case, or by its number from 1."""
    found = [column for column, other in enumerate(names) if other == name]
    if not found:
        found = [column for column, other in enumerate(names) if fold(other) == fold(name)]
    if not found and name.isdecimal() and 1 <= int(name) <= len(names):
        found = [int(name) - 1]

    if not found:
        raise UserError(f"{key}: {file} has no column {quoted(name)}. Its columns are {_list_names(names)}.")
    if len(found) > 1:
        raise UserError(f"{key}: {file} has {len(found)} columns called {quoted(name)}. Rename all but one.")
    return found[0]


def find_label(names: Sequence[str], label: str | None, file: str) -> int:
    """Find the label column: the one called `label`, or without that the only one with a usual name."""
    if label is not None:
        return find_column(names, label, "dataset.label", file)

    folded = [fold(name) for name in names]
    usual = [column for column, name in enumerate(folded) if name in USUAL_NAMES]

    # Beside an x, a y is a coordinate, unless it is the last column.
    last_name = next((name for name in reversed(folded) if name), "")
    if "x" in folded and last_name != "y":
        usual = [column for column in usual if folded[column] != "y"]

    if len(usual) != 1:
        raise UserError(f"Which column of {file} is the label? Add dataset.label=NAME, one of {_list_names(names)}.")
    return usual[0]


def _row_that_names_label(head: _Head, wide_rows: Sequence[int], label: str | None) -> int | None:
    """Find the fullest row that holds the label's name, other than an example that happens to hold it."""
    if label is not None and is_number(label):
        return None
    wanted = USUAL_NAMES if label is None else (fold(label),)

    found = []
    fullest_example = 0
    for index in wide_rows:
        row = head.rows[index]
        if _filled(row) <= fullest_example:
            continue

        # Names can be numbers, such as wavelengths. A label's name that never recurs below still marks the header.
        evidence = head.evidence(index)
        columns = [column for column, cell in enumerate(row) if fold(cell) in wanted]
        is_unique_name = any(
            head.is_numeric[column] or (head.cell_counts[column][row[column]] == 1 and len(row[column]) > 1)
            for column in columns
        )
        if columns and (is_unique_name or not evidence.is_example):
            found.append(index)
        elif evidence.is_example:
            fullest_example = _filled(row)
    return max(found, key=lambda index: _filled(head.rows[index]), default=None)


def _row_above_examples(head: _Head, wide_rows: Sequence[int], header: bool | None, file: str) -> int | None:
    """Find a header that does not name the label, or return None if the table starts with an example."""
    full_rows = _full_rows(head, wide_rows)
    first_example = next((index for index in full_rows if head.evidence(index).is_example), None)
    above = [index for index in full_rows if first_example is None or index < first_example]

    if above:
        index = max(above, key=lambda index: _filled(head.rows[index]))
        equally_full = [other for other in above if _filled(head.rows[other]) == _filled(head.rows[index])]
        if first_example is not None and len(equally_full) > 1:
            raise UserError(
                f"{file} has several rows that could be its header: rows {index + 1} to {first_example} hold no "
                "example. Keep the one that names the columns, and delete the others."
            )

        evidence = head.evidence(index)
        if header or evidence.like_names + evidence.unique_words > evidence.like_examples or first_example is None:
            return index
        raise _unclear_header(head, index, file)

    index = full_rows[0]
    row = head.rows[index]
    if header:
        return index

    # pandas writes 0, 1, 2 ... for columns without names. It is an example if the columns hold such values too.
    cells = [cell for cell in row if cell]
    is_numbering = cells[:-1] == [str(number) for number in range(len(cells) - 1)] and len(cells) > 2
    has_new_value = any(head.cell_counts[column][cell] == 1 for column, cell in enumerate(row) if cell)
    if is_numbering and cells[-1] == str(len(cells) - 1) and has_new_value:
        return index
    if head.evidence(index).unique_words or (is_numbering and has_new_value):
        raise _unclear_header(head, index, file)
    return None


def _layout_without_header(
    head: _Head, wide_rows: Sequence[int], label: str | None, header: bool | None, file: str
) -> Layout:
    """Number the columns from 1. Unless it is given, the label is the last column, if only that one holds text."""
    # Only what is clearly no example is skipped as a title.
    full_rows = _full_rows(head, wide_rows)
    first = next(index for index in wide_rows if index in full_rows or head.evidence(index).is_example)
    names = [str(column + 1) for column in range(head.width)]

    if label is not None and label.isdecimal():
        return Layout(names, find_column(names, label, "dataset.label", file), first, has_header=False)

    used = [column for column, counts in enumerate(head.cell_counts) if any(counts)]
    text_columns = [column for column in used if not head.is_numeric[column]]
    if label is None and text_columns == used[-1:]:
        return Layout(names, used[-1], first, has_header=False)

    remedy = f"Say which column is the label by its number, from dataset.label=1 to dataset.label={used[-1] + 1}."
    if header is None:
        remedy += f" If row {first + 1} does name the columns, add dataset.header=true."
    raise UserError(f"{file} has no header row. {remedy}")


def _column_names(head: _Head, header_row: int) -> list[str]:
    """Return a name for every column, which is "" where the header gives none."""
    names = list(head.rows[header_row])
    examples = [row for row in head.rows[header_row + 1 :] if _filled(row)]

    # R's write.table starts each row with its name, and gives that column no cell in the header.
    all_longer = all(len(row) == len(names) + 1 for row in examples)
    if all_longer and any(row[-1] for row in examples) and len({row[0] for row in examples}) == len(examples):
        names.insert(0, "")

    width = max(map(len, [names, *examples]))
    return names + [""] * (width - len(names))


def _full_rows(head: _Head, wide_rows: Sequence[int]) -> list[int]:
    """Keep the rows that fill more than half as many cells as the typical row. The others may be titles."""
    filled = {index: _filled(head.rows[index]) for index in wide_rows}
    typical = sorted(filled.values())[len(filled) // 2]
    return [index for index in wide_rows if 2 * filled[index] > typical]


def _unclear_header(head: _Head, index: int, file: str) -> UserError:
    """Ask whether a row is the header."""
    return UserError(
        f"Is row {index + 1} of {file} a header or an example? It holds {_list_names(head.rows[index])}. "
        "Add dataset.header=true, or dataset.header=false and the label's column number as dataset.label."
    )


def _is_mostly_numbers(counts: Counter[str]) -> bool:
    """Say whether at least half of a column's cells, apart from its gaps, are numbers."""
    known = {cell: count for cell, count in counts.items() if not is_gap(cell)}
    numbers = sum(count for cell, count in known.items() if is_number(cell))
    return numbers > 0 and 2 * numbers >= sum(known.values())


def _filled(row: Row) -> int:
    """Count the cells that are not empty."""
    return sum(1 for cell in row if cell.strip())


def _list_names(names: Sequence[str]) -> str:
    """List the names of the columns that have one."""
    return listed([quoted(name) for name in names if name])
