"""What one column of a table holds: numbers or categories, with or without gaps."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_numeric_dtype

from ibrun.datasets.cells import (
    DecimalMark,
    are_symbols,
    evident_mark,
    has_deliberate_case,
    is_gap,
    is_number,
    loose_form,
    readings,
    tidy,
    to_number,
)
from ibrun.datasets.dataset import one_hot
from ibrun.datasets.tables.reading import Table
from ibrun.datasets.wording import quoted
from ibrun.errors import UserError

_FEW_NUMBERS = 10  # so few numbers beside a word, as in 2, 3, 4 and "more", are categories
_FEW_WORDS = 3
_SMALL_SHARE = 0.1
_NUMBER_WITH_UNIT = re.compile(r"[-+]?\d[\d.,]* ?(?P<unit>[^\d.,]+)")


@dataclass(frozen=True)
class Numbers:
    """A column of numbers, with NaN for a gap."""

    values: NDArray[np.float64]


@dataclass(frozen=True)
class Categories:
    """A column of text. The categories are numbered alphabetically, and all gaps are one more category."""

    codes: NDArray[np.intp]
    count: int

    def encode(self) -> NDArray[np.float32]:
        """Return a 0/1 input for each category, or a single one if there are only two."""
        indicators = one_hot(self.codes, self.count)
        if self.count == 2:
            return indicators[:, 1:]
        return indicators


@dataclass(frozen=True)
class Fault:
    """A column of numbers with a cell that is not one."""

    message: str


def read_column(table: Table, column: int, mark: DecimalMark) -> Numbers | Categories | Fault:
    """Read a column as numbers if it evidently holds numbers, and otherwise as categories."""
    cells = table.cells[column]
    if is_numeric_dtype(cells):
        return _finite_numbers(table, column, cells.to_numpy(np.float64, na_value=np.nan))

    # Each distinct spelling is parsed once.
    codes, distinct = pd.factorize(cells.astype(object).fillna(""))
    spellings = [tidy(str(cell)) for cell in distinct]
    numbers = np.array([_value_of(cell, mark) for cell in distinct])
    is_word = np.isnan(numbers) & ~np.array([is_gap(spelling) for spelling in spellings])
    if not is_word.any():
        return _finite_numbers(table, column, numbers[codes])

    rows = np.bincount(codes)
    words = [spellings[index] for index in np.flatnonzero(is_word).tolist()]
    is_numeric = _are_slips(word_rows=rows[is_word], number_rows=rows[~np.isnan(numbers)])

    def fault(cell: str, problem: str) -> Fault:
        row = int(np.argmax(codes == spellings.index(cell)))
        return Fault(f"{table.where(column, row)}: {quoted(cell)} {problem}.")

    # Numbers that cannot be read must not pass for categories.
    other_marks = [word for word in words if is_number(word)]
    if other_marks and (is_numeric or len(other_marks) == len(words)):
        other = evident_mark(other_marks)
        return fault(other_marks[0], f"has a decimal {other}, but the table is read with a decimal {mark}")
    if is_numeric or _have_units(words):
        return fault(words[0], "is not a number")
    return _categories(spellings, codes)


def settle_mark(table: Table, columns: Sequence[int]) -> DecimalMark:
    """Return the table's decimal mark, looking through all of its rows if the first ones did not show it."""
    if table.mark:
        return table.mark

    texts = {}
    for column in columns:
        if not is_numeric_dtype(table.cells[column]):
            texts[column] = [cell for cell in table.cells[column].unique() if isinstance(cell, str)]

    mark = evident_mark(cell for cells in texts.values() for cell in cells)
    if mark:
        return mark

    for column, cells in texts.items():
        for cell in cells:
            # Between commas, 1.234 is an ordinary decimal: those who group digits by points do not separate by commas.
            could_be_grouped = "," in cell or ("." in cell and table.separator != ",")
            values = set(readings(cell).values()) if could_be_grouped else set()
            if len(values) > 1:
                row = int((table.cells[column] == cell).argmax())
                raise UserError(
                    f"{table.where(column, row)}: {quoted(cell)} may mean {min(values):g} or {max(values):g}. "
                    "Add dataset.decimal=point or dataset.decimal=comma."
                )
    return DecimalMark.point


def _value_of(cell: object, mark: DecimalMark) -> float:
    """Return a cell's value, or NaN. A workbook's cell may be a number already."""
    if isinstance(cell, int | float):
        return to_number(str(cell), DecimalMark.point)
    return to_number(str(cell), mark)


def _finite_numbers(table: Table, column: int, values: NDArray[np.float64]) -> Numbers | Fault:
    """Accept the values unless one is infinite."""
    is_infinite = np.isinf(values)
    if is_infinite.any():
        row = int(is_infinite.argmax())
        return Fault(f"{table.where(column, row)}: {quoted(values[row])} is not a finite number.")
    return Numbers(values)


def _are_slips(word_rows: NDArray[np.intp], number_rows: NDArray[np.intp]) -> bool:
    """Say whether a column's words are slips among numbers, from the rows that each word and each number has."""
    if len(number_rows) <= _FEW_NUMBERS:
        return bool(word_rows.max() == 1 and number_rows.sum() > word_rows.sum())
    return bool(len(word_rows) <= _FEW_WORDS or word_rows.sum() <= _SMALL_SHARE * number_rows.sum())


def _have_units(words: Sequence[str]) -> bool:
    """Say whether the words are many numbers with a few units, such as 5 kg, 7 kg and 300 g."""
    units = set()
    for word in words:
        match = _NUMBER_WITH_UNIT.fullmatch(word)
        if not match:
            return False
        units.add(match["unit"])
    return len(words) > _FEW_NUMBERS and len(units) <= _FEW_WORDS


def _categories(spellings: Sequence[str], codes: NDArray[np.intp]) -> Categories:
    """Number the categories of rows that hold `spellings[codes[row]]`. Red, RED and red are one."""
    names = ["" if is_gap(spelling) else spelling for spelling in spellings]
    if not are_symbols(names):
        names = [name if has_deliberate_case(name) else loose_form(name) for name in names]

    category_of_spelling, categories = pd.factorize(np.array(names, object), sort=True)
    return Categories(category_of_spelling[codes], len(categories))
