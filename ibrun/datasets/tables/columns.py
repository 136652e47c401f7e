"""Turning a table's columns into inputs: reading each as numbers or categories, leaving out ids, and encoding them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_numeric_dtype

from ibrun.datasets.arrays import detect_id, has_id_name
from ibrun.datasets.dataset import one_hot
from ibrun.datasets.features import Scaled, scale_features
from ibrun.datasets.labels import RawLabels
from ibrun.datasets.tables.reading import Table
from ibrun.datasets.text import (
    are_symbols,
    counted,
    evident_mark,
    fold,
    has_deliberate_case,
    is_missing,
    is_number,
    listed,
    loose_form,
    quoted,
    readings,
    tidy,
    to_number,
)
from ibrun.errors import UserError

_MOST_CATEGORIES = 1000
_UNNAMED = re.compile(r"(unnamed: [\d.]+)?")  # pandas gives its index no name, or this one when it is saved again.
_NUMBER_WITH_UNIT = re.compile(r"[-+]?\d[\d.,]* ?(?P<unit>[^\d.,]+)")


class Feature(NamedTuple):
    """A column of numbers with NaN for a missing value or, if it has `categories`, of category numbers from 0."""

    values: NDArray[Any]
    categories: int = 0


def find_decimal_mark(table: Table, columns: Sequence[int]) -> str:
    """Find the one decimal mark of the whole table, from the first cell that is a number under only one mark.

    If there is no such cell, 1,234 is ambiguous and is refused. 1.234 is ambiguous too, unless commas separate the
    cells, because files that group digits by points are not separated by commas.
    """
    texts = {}
    for column in columns:
        if table.header.names[column] and not is_numeric_dtype(table.cells[column]):
            texts[column] = [cell for cell in table.cells[column].unique() if isinstance(cell, str)]

    mark = evident_mark(cell for cells in texts.values() for cell in cells)
    if mark:
        return mark

    for column, cells in texts.items():
        for cell in cells:
            could_be_grouped = "," in cell or ("." in cell and table.separator != ",")
            values = set(readings(cell).values()) if could_be_grouped else set()
            if len(values) > 1:
                row = int((table.cells[column] == cell).argmax())
                raise UserError(
                    f"{table.where(column, row)}: {quoted(cell)} may mean {min(values):g} or {max(values):g}. "
                    "Add dataset.decimal=point or dataset.decimal=comma."
                )
    return "point"


def select_inputs(
    table: Table, columns: Sequence[int], mark: str, labels: RawLabels, are_listed: bool, ignored: Sequence[str]
) -> tuple[dict[int, Feature], list[str]]:
    """Read the columns that are inputs, and return them with notes on the others. One error lists all faulty columns.

    Args:
        table: The table.
        columns: The candidates.
        mark: The decimal mark.
        labels: The rows' labels.
        are_listed: Whether `dataset.inputs` lists the columns. They are then not checked for ids, text or leakage.
        ignored: The names in `dataset.ignore`, which the error's remedy repeats.
    """
    inputs = {}
    left_out = defaultdict(list)
    faults = {}
    for column in columns:
        name = table.header.names[column]
        if table.cells[column].isna().all():
            if name and table.header.is_present:
                left_out["empty"].append(table.name(column))
            continue

        try:
            if not are_listed and _UNNAMED.fullmatch(fold(name)):
                _check_is_index(table, column, mark)
                left_out["row ids"].append(table.name(column))
                continue
            feature = _read_column(table, column, mark)
            reason = None if are_listed else _reason_to_leave_out(table, column, feature, labels)
            if reason:
                left_out[reason].append(table.name(column))
            elif feature.categories > _MOST_CATEGORIES:
                raise UserError(
                    f"dataset.inputs: {table.name(column)} has {feature.categories:,} categories, and the limit is "
                    f"{_MOST_CATEGORIES:,}. Take it off the list."
                )
            else:
                inputs[column] = feature
        except UserError as fault:
            faults[column] = str(fault)

    if faults:
        names = [*ignored, *(table.header.names[column] or str(column + 1) for column in faults)]
        remedy = (
            f"Correct the file, leave out {counted(len(faults), 'column')} with "
            f"'dataset.ignore=[{','.join(map(_as_typed, names))}]', or list the columns to use in dataset.inputs."
        )
        raise UserError("\n".join([*list(faults.values())[:10], remedy]))

    notes = [f"Left out as {reason}: {listed(each)}." for reason, each in left_out.items()]
    if not inputs:
        problem = " ".join([f"{table.header.file} has no feature columns beside the label.", *notes])
        raise UserError(f"{problem} Add some, or list the columns to use in dataset.inputs.")
    return inputs, notes


def encode_inputs(table: Table, inputs: dict[int, Feature]) -> Scaled:
    """Scale the numbers and one-hot encode the categories, in the columns' order. Two categories share one input."""
    numeric = {column: feature.values for column, feature in inputs.items() if not feature.categories}
    rows = len(table.cells)
    values = np.array(list(numeric.values())).reshape(len(numeric), rows).T
    scaled = scale_features(values, [table.name(column) for column in numeric], training_rows=rows)
    if len(numeric) == len(inputs):
        return scaled

    blocks = dict(zip(numeric, scaled.inputs.T, strict=True))
    encoded = []
    for column, (codes, categories) in inputs.items():
        if categories:
            blocks[column] = codes.astype(np.float32) if categories == 2 else one_hot(codes, categories)
            encoded.append(f"{table.name(column)} ({categories})")

    joined = np.ascontiguousarray(np.column_stack([blocks[column] for column in inputs]))
    note = f"Encoded categories as 0/1 inputs: {listed(encoded)}."
    return Scaled(joined, [note, *scaled.notes], partial(_unscaled_inputs, list(inputs.values())))


def _unscaled_inputs(features: list[Feature]) -> NDArray[np.float64]:
    """Return the numbers as they stand in the table, and a 0/1 input for every category."""
    blocks = [one_hot(values, categories) if categories else values[:, None] for values, categories in features]
    return np.hstack(blocks, dtype=np.float64)


def _read_column(table: Table, column: int, mark: str) -> Feature:
    """Read a column as numbers if all its cells are numbers or missing values, and otherwise as categories.

    An infinity is refused. Numbers that cannot be read are refused too, so that they do not pass for categories: those
    with the other decimal mark, those with units, and those beside a few words that are probably typos.
    """
    cells = table.cells[column]
    if is_numeric_dtype(cells):
        return _finite_numbers(table, column, cells.to_numpy(np.float64, na_value=np.nan))

    # Each distinct spelling is parsed once. A workbook's cell may already be a number, written with a point.
    codes, distinct = pd.factorize(cells.astype(object).fillna(""))
    spellings = [tidy(str(cell)) for cell in distinct]
    numbers = np.array([to_number(str(cell), "point" if isinstance(cell, int | float) else mark) for cell in distinct])
    is_word = np.isnan(numbers) & ~np.array([is_missing(spelling) for spelling in spellings])
    if not is_word.any():
        return _finite_numbers(table, column, numbers[codes])

    rows = np.bincount(codes)
    words = [spellings[index] for index in np.flatnonzero(is_word).tolist()]
    is_numeric = _are_typos(word_rows=rows[is_word], number_rows=rows[~np.isnan(numbers)])

    def fault(cell: str, problem: str) -> UserError:
        row = int(np.argmax(codes == spellings.index(cell)))
        return UserError(f"{table.where(column, row)}: {quoted(cell)} {problem}.")

    other_marks = [word for word in words if is_number(word)]
    if other_marks and (is_numeric or len(other_marks) == len(words)):
        other = evident_mark(other_marks)
        raise fault(other_marks[0], f"has a decimal {other}, but the table is read with a decimal {mark}")
    if is_numeric or _have_units(words):
        raise fault(words[0], "is not a number")

    # Categories are numbered alphabetically. Red, RED and red are one category, and all missing values are another.
    names = ["" if is_missing(spelling) else spelling for spelling in spellings]
    if not are_symbols(names):
        names = [name if has_deliberate_case(name) else loose_form(name) for name in names]
    category_of_spelling, categories = pd.factorize(np.array(names, object), sort=True)
    return Feature(category_of_spelling[codes], len(categories))


def _finite_numbers(table: Table, column: int, values: NDArray[np.float64]) -> Feature:
    """Accept a column's values unless one is infinite."""
    row = int(np.isinf(values).argmax())
    if np.isinf(values[row]):
        raise UserError(f"{table.where(column, row)}: {quoted(values[row])} is not a finite number.")
    return Feature(values)


def _are_typos(word_rows: NDArray[np.intp], number_rows: NDArray[np.intp]) -> bool:
    """Say whether a column's words are typos among numbers, given the rows of each distinct word and number.

    Beside at most 10 distinct numbers, a word that recurs is a category, as in 2, 3, 4 and "more". Beside more numbers,
    the words are typos if there are at most 3 of them, or if they have at most a tenth as many rows as the numbers.
    """
    if len(number_rows) <= 10:
        return bool(word_rows.max() == 1 and number_rows.sum() > word_rows.sum())
    return bool(len(word_rows) <= 3 or 10 * word_rows.sum() <= number_rows.sum())


def _have_units(words: Sequence[str]) -> bool:
    """Say whether the words are more than 10 numbers with at most 3 units, such as 5 kg, 7 kg and 300 g."""
    units = [match["unit"] for word in words if (match := _NUMBER_WITH_UNIT.fullmatch(word))]
    return len(units) == len(words) > 10 and len(set(units)) <= 3


def _check_is_index(table: Table, column: int, mark: str) -> None:
    """Refuse an unnamed column, unless it can be the index that pandas and R write first: whole numbers or text."""
    is_index = all(_UNNAMED.fullmatch(fold(name)) for name in table.header.names[:column])
    with suppress(UserError):  # An index may mix numbers and words.
        is_index &= bool((_read_column(table, column, mark).values % 1 == 0).all())

    if not is_index:
        row = int(table.cells[column].notna().argmax())
        raise UserError(
            f"{table.where(column, row)}: a value in a column without a name. Name the column, or put quotes around "
            f"values that hold {table.separator!r}."
        )


def _reason_to_leave_out(table: Table, column: int, feature: Feature, labels: RawLabels) -> str | None:
    """Say why a column is not an input, if it is an id or free text. Refuse a column that may leak the label.

    Free text has over 100 distinct values, or more than one for every two rows. `detect_id` gives the rules for ids.
    """
    name = table.header.names[column]
    place = f"{table.header.file}, {table.name(column)}"

    if not feature.categories or has_id_name(name):
        kind = detect_id(name, feature.values, labels.codes)
        if kind == "id":
            return "row ids"
        if kind == "possible id":
            raise UserError(f"{place}: this may be an id, which can give the label away.")
    elif feature.categories > min(100, max(3, len(table.cells) // 2)):
        return "text with too many different values"

    if _repeats_label(feature.values, labels):
        raise UserError(f"{place}: this column repeats the label, value for value.")
    return None


def _repeats_label(values: NDArray[Any], labels: RawLabels) -> bool:
    """Say whether a column is the label under another name, as a species' number is beside its name."""
    if len(values) < 20:  # So few rows may match by chance.
        return False

    # Both are numbered in order of first appearance. The first 1000 rows rule out most columns quickly.
    for rows in (slice(1000), slice(None)):
        if not np.array_equal(pd.factorize(values[rows])[0], labels.codes[rows]):
            return False

    # Any two columns without ties are numbered alike, so such columns must also agree in value.
    if 2 * len(labels.spellings) > len(values):
        numbers = np.array([to_number(spelling, labels.mark) for spelling in labels.spellings])
        return np.allclose(values, numbers[labels.codes], atol=0)
    return True


def _as_typed(name: str) -> str:
    """Write a column's name as an item of a list that stands in single quotes on the command line."""
    if name.isascii() and name.replace("_", "").isalnum():
        return name
    return '"' + name.replace('"', '\\"').replace("'", "'\\''") + '"'
