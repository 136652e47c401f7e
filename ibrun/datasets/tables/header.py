"""Finding a table's header among its first 100 rows, and finding columns by name.

The header is the first of these that exists:

1. The fullest row that holds the name of the label column.
2. The fullest row above the first example. A row looks like an example if it has more cells that are typical of their
   columns than words in numeric columns. Rows with at most half the usual number of cells are titles.
3. A first row of 0, 1, 2 ..., which pandas writes for columns without names.

Otherwise the table has no header. If a row could be either the header or an example, the error asks for
`dataset.header`.
"""

from collections import Counter
from collections.abc import Sequence
from statistics import median_high
from typing import NamedTuple

from ibrun.datasets.labels import USUAL_NAMES
from ibrun.datasets.text import fold, is_missing, is_number, listed, quoted, tidy
from ibrun.errors import UserError

HEAD_ROWS = 100


class Header(NamedTuple):
    """The columns of a table, and where its examples start.

    Attributes:
        file: What messages call the table.
        names: The columns' names, with "" for a blank one. If the file has no header, their numbers from 1.
        label: The label's position in `names`.
        rows_above: The number of rows above the first example.
        is_present: Whether the file has a header.
    """

    file: str
    names: list[str]
    label: int
    rows_above: int
    is_present: bool = True


class _FirstRows:
    """A table's first rows, and what each column typically holds."""

    def __init__(self, rows: Sequence[Sequence[str]], file: str) -> None:
        self.rows = [[tidy(cell) for cell in row] for row in rows]
        self.filled = [sum(map(bool, row)) for row in self.rows]
        if not any(self.filled):
            raise UserError(f"{file} is empty. Give a table with one row for each example.")

        # A wide row has two cells or more. A full row has more than half as many cells as the typical wide row.
        self.wide = [index for index, filled in enumerate(self.filled) if filled > 1]
        if not self.wide:
            raise UserError(
                f"{file} has no row of two or more cells. Give the features and the label in columns, "
                "separated by commas, semicolons or tabs."
            )
        typical = median_high(self.filled[index] for index in self.wide)
        self.full = [index for index in self.wide if 2 * self.filled[index] > typical]

        self.counts: list[Counter[str]] = [Counter() for _ in range(max(map(len, rows)))]
        for index in self.wide:
            for column, cell in enumerate(self.rows[index]):
                self.counts[column][cell] += 1
        self.is_numeric = [_is_mostly_numbers(counts) for counts in self.counts]

    def likeness(self, index: int) -> int:
        """Count a row's numbers among numbers and words that recur, less its words among numbers.

        The result is positive for a row that looks like an example.
        """
        total = 0
        for column, cell in enumerate(self.rows[index]):
            if is_missing(cell):
                continue
            if self.is_numeric[column]:
                total += 1 if is_number(cell) else -1
            elif self.counts[column][cell] > 1:
                total += 1
        return total

    def has_unique_word(self, index: int) -> bool:
        """Say whether a row has a word that occurs once, in a column whose other words occur 10 times on average."""
        for cell, counts, is_numeric in zip(self.rows[index], self.counts, self.is_numeric, strict=False):
            is_categorical = not is_numeric and counts.total() >= 10 * (len(counts) - 1)
            if is_categorical and counts[cell] == 1 and not is_missing(cell):
                return True
        return False


def find_header(rows: Sequence[Sequence[str]], label: str | None, header: bool | None, file: str) -> Header:
    """Find the names of a table's columns, its label column and its first example.

    Args:
        rows: The cells of the first rows, with any title and empty rows.
        label: The name or number of the label column, or None to look for a usual name.
        header: Whether the table has a header, or None to judge from the rows.
        file: The file's name, for messages.
    """
    head = _FirstRows(rows, file)
    index = None
    if header is not False:
        index = _row_that_names_label(head, label)
        if index is None:
            index = _row_above_examples(head, header, file)
    if index is None:
        return _numbered_columns(head, label, header, file)

    # R's write.table starts each row with the row's name, and gives that column no cell in the header.
    names = head.rows[index]
    examples = [row for row in head.rows[index + 1 :] if any(row)]
    all_longer = all(len(row) == len(names) + 1 for row in examples)
    if all_longer and any(row[-1] for row in examples) and len({row[0] for row in examples}) == len(examples):
        names = ["", *names]

    width = max(map(len, [names, *examples]))
    names = names + [""] * (width - len(names))
    return Header(file, names, find_label(names, label, file), rows_above=index + 1)


def find_label(names: Sequence[str], label: str | None, file: str) -> int:
    """Find the column called `label`, or else the only one called label(s), class, target(s) or y."""
    if label is not None:
        return _find_column(names, label, "dataset.label", file)

    # Beside an x, a y is a coordinate, unless it is the last column.
    folded = [fold(name) for name in names]
    usual = [column for column, name in enumerate(folded) if name in USUAL_NAMES]
    if "x" in folded and list(filter(None, folded))[-1] != "y":
        usual = [column for column in usual if folded[column] != "y"]

    if len(usual) != 1:
        raise UserError(f"Which column of {file} is the label? Add dataset.label=NAME, one of {_list_names(names)}.")
    return usual[0]


def choose_columns(header: Header, inputs: Sequence[str] | None, ignore: Sequence[str]) -> list[int]:
    """Return the columns that `inputs` lists, or else all but the label and those that `ignore` lists."""
    if inputs is None:
        ignored = {_find_column(header.names, name, "dataset.ignore", header.file) for name in ignore}
        return [column for column in range(len(header.names)) if column != header.label and column not in ignored]

    columns = [_find_column(header.names, name, "dataset.inputs", header.file) for name in inputs]
    if header.label in columns:
        raise UserError(f"dataset.inputs lists the label, {quoted(header.names[header.label])}. Take it off the list.")
    return list(dict.fromkeys(columns))


def _find_column(names: Sequence[str], name: str, key: str, file: str) -> int:
    """Find the column that a key names: by its exact name, by its name in any case, or by its number from 1."""
    found = [column for column, other in enumerate(names) if other == name]
    if not found:
        found = [column for column, other in enumerate(names) if fold(other) == fold(name)]
    if not found and name.isdecimal() and 1 <= int(name) <= len(names):
        return int(name) - 1

    if not found:
        raise UserError(f"{key}: {file} has no column {quoted(name)}. Its columns are {_list_names(names)}.")
    if len(found) > 1:
        raise UserError(f"{key}: {file} has {len(found)} columns called {quoted(name)}. Rename all but one.")
    return found[0]


def _row_that_names_label(head: _FirstRows, label: str | None) -> int | None:
    """Find the fullest row that holds the label's name, other than an example that happens to hold that word."""
    if label is not None and is_number(label):
        return None
    wanted = USUAL_NAMES if label is None else (fold(label),)

    # A row counts only if it is fuller than every example above it.
    found = []
    fullest_example = 0
    for index in head.wide:
        if head.filled[index] <= fullest_example:
            continue

        # A header of numbers, such as wavelengths, looks like an example. It is known by a label that never recurs.
        matches = [(column, cell) for column, cell in enumerate(head.rows[index]) if fold(cell) in wanted]
        is_unique = any(
            head.is_numeric[column] or (head.counts[column][cell] == 1 and len(cell) > 1) for column, cell in matches
        )
        if not is_unique and head.likeness(index) > 0:
            fullest_example = head.filled[index]
        elif matches:
            found.append(index)
    return max(found, key=lambda index: head.filled[index], default=None)


def _row_above_examples(head: _FirstRows, header: bool | None, file: str) -> int | None:
    """Find a header that does not name the label, or return None if the table starts with an example."""
    first_example = next((index for index in head.full if head.likeness(index) > 0), None)
    above = [index for index in head.full if first_example is None or index < first_example]
    index = max(above, key=lambda index: head.filled[index], default=head.full[0])
    if first_example is not None and sum(head.filled[other] == head.filled[index] for other in above) > 1:
        raise UserError(
            f"{file} has several rows that could be its header: rows {index + 1} to {first_example} hold no "
            "example. Keep the one that names the columns, and delete the others."
        )
    if header or first_example is None or (above and (head.likeness(index) < 0 or head.has_unique_word(index))):
        return index

    # A row of 0, 1, 2 ... is pandas' header, unless each of its values recurs in its column.
    cells = [cell for cell in head.rows[index] if cell]
    numbering = [str(number) for number in range(len(cells))]
    has_new_value = any(head.counts[column][cell] == 1 for column, cell in enumerate(head.rows[index]) if cell)
    starts_as_numbering = len(cells) > 2 and cells[:-1] == numbering[:-1] and has_new_value
    if not above and starts_as_numbering and cells == numbering:
        return index

    if above or starts_as_numbering or head.has_unique_word(index):
        raise UserError(
            f"Is row {index + 1} of {file} a header or an example? It holds {_list_names(cells)}. "
            "Add dataset.header=true, or dataset.header=false and the label's column number as dataset.label."
        )
    return None


def _numbered_columns(head: _FirstRows, label: str | None, header: bool | None, file: str) -> Header:
    """Number the columns of a table without a header. The default label is the last column, if only it holds text."""
    first = next(index for index in head.wide if index in head.full or head.likeness(index) > 0)
    names = [str(column + 1) for column in range(len(head.counts))]
    if label is not None and label.isdecimal():
        return Header(file, names, find_label(names, label, file), first, is_present=False)

    used = [column for column, counts in enumerate(head.counts) if any(counts)]
    text_columns = [column for column in used if not head.is_numeric[column]]
    if label is None and text_columns == used[-1:]:
        return Header(file, names, used[-1], first, is_present=False)

    hint = f" If row {first + 1} does name the columns, add dataset.header=true." if header is None else ""
    raise UserError(
        f"{file} has no header row. Say which column is the label by its number, "
        f"from dataset.label=1 to dataset.label={used[-1] + 1}.{hint}"
    )


def _is_mostly_numbers(counts: Counter[str]) -> bool:
    """Say whether at least half of a column's cells, apart from its missing values, are numbers."""
    known = sum(count for cell, count in counts.items() if not is_missing(cell))
    numbers = sum(count for cell, count in counts.items() if is_number(cell))
    return numbers > 0 and 2 * numbers >= known


def _list_names(names: Sequence[str]) -> str:
    return listed([quoted(name) for name in names if name])
