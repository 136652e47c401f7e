"""Encoding users' labels as classes.

Labels are whole numbers or text, in 2 to 1000 classes. Numbers that measure a quantity, such as an age or a price, are
refused unless `dataset.classes` asks to cut them into equally filled classes (quantile binning).
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibrun.datasets.dataset import one_hot
from ibrun.datasets.text import (
    are_symbols,
    counted,
    has_deliberate_case,
    is_missing,
    listed,
    loose_form,
    quoted,
    tidy,
    to_number,
)
from ibrun.errors import UserError

MAX_CLASSES = 1000
USUAL_NAMES = ("label", "labels", "class", "target", "targets", "y")


@dataclass(frozen=True)
class RawLabels:
    """The labels as the user wrote them. The label of a row is `spellings[codes[row]]`."""

    spellings: Sequence[str]
    codes: NDArray[np.integer]
    where: Callable[[int], str]  # This function names a row in messages.
    mark: str = "point"  # The decimal mark is "point" or "comma".

    def place_of(self, spelling: int) -> str:
        """Name the first row that has this spelling."""
        return self.where(int(np.argmax(self.codes == spelling)))


class Targets(NamedTuple):
    """The labels as training needs them, with notes for the user."""

    probabilities: NDArray[np.float32]  # (row, class)
    classes: tuple[str, ...]
    notes: list[str]
    cuts: int = 0  # A quantity that was cut into classes has this many boundaries between them.


class QuantileBins(NamedTuple):
    """Classes that are ranges of a quantity."""

    upper_edges: NDArray[np.float64]  # Each class but the last has its greatest value here.
    names: tuple[str, ...]


def encode_labels(labels: RawLabels, classes: int | None = None, n_test: int = 0) -> Targets:
    """Turn labels into one-hot targets. Classes are in numerical order if all are numbers, and otherwise alphabetical.

    More than 10 classes, with more than one class for every two rows, are refused as ids.

    Args:
        labels: Whole numbers or text, or any numbers if `classes` is given.
        classes: Cut numeric labels into so many equally filled classes.
        n_test: The number of last rows that are a fixed test split. They do not affect where the cuts fall.
    """
    rows = len(labels.codes)
    numbers = np.array([to_number(spelling, labels.mark) for spelling in labels.spellings])
    notes = _check_missing(labels, numbers)

    if classes is not None:
        _check_numeric(labels, numbers)
        upper_edges, names = cut_into_classes(numbers[labels.codes[: rows - n_test]], classes)
        class_of_spelling = np.searchsorted(upper_edges, numbers)
        sizes = np.bincount(class_of_spelling[labels.codes[: rows - n_test]])
        notes.append(f"The label was cut into {classes} classes of {sizes.min():,} to {sizes.max():,} rows.")
    elif _are_plain_numbers(labels.spellings, numbers):
        names, class_of_spelling = _numbered_classes(labels, numbers)
    else:
        names, class_of_spelling = _named_classes(labels, notes)

    if len(names) < 2:
        raise UserError(
            f"{labels.where(0)}: every row has this label, {quoted(names[0])}. Give data with at least two classes."
        )
    if classes is None and len(names) > min(MAX_CLASSES, max(10, rows // 2)):
        raise UserError(
            f"{labels.where(0)} and below: {len(names)} different labels in {rows} rows look like ids or "
            f"measurements (the limit is {MAX_CLASSES} classes, and one for every two rows).\n"
            "Set dataset.label to the class labels, or cut numbers into classes with dataset.classes=4, say."
        )

    row_classes = class_of_spelling[labels.codes]
    singletons = [quoted(names[k]) for k in np.flatnonzero(np.bincount(row_classes) == 1)]
    if singletons:
        notes.append(f"These classes have only one row each, so check their spelling: {listed(singletons)}.")
    return Targets(one_hot(row_classes, len(names)), names, notes, cuts=0 if classes is None else classes - 1)


def looks_like_quantity(values: NDArray[np.float64], rows: NDArray[np.intp]) -> bool:
    """Say whether sorted whole-number labels, with `rows` rows each, measure something instead of naming classes.

    Up to 20 values are always classes. More are classes only if each has 5 rows or more, and they are either equally
    filled, or numbered consecutively from 0 or 1 with 20 rows each on average.
    """
    if len(values) <= 20:
        return False

    equally_filled = rows.max() - rows.min() <= 1
    numbered = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    return bool(rows.min() < 5) or not (equally_filled or (numbered and rows.mean() >= 20))


def cut_into_classes(quantity: NDArray[np.float64], classes: int) -> QuantileBins:
    """Cut a quantity (row,) into classes that are as equally filled as they can be while equal values stay together.

    For example, the values 1 to 6 in three classes give "1 to 2", "3 to 4" and "5 to 6".
    """
    values, counts = np.unique(quantity, return_counts=True)
    if len(values) < classes:
        raise UserError(f"dataset.classes is {classes}, but the label has only {len(values)} values. Ask for fewer.")
    rows_below = np.concatenate([[0], np.cumsum(counts)])  # Exactly rows_below[i] rows lie below values[i].

    # Each class in turn takes its fair share of the rows that remain, and leaves a value for every later class.
    starts = [0]
    for later_classes in range(classes - 1, 0, -1):
        taken = rows_below[starts[-1]]
        goal = taken + (len(quantity) - taken) / (later_classes + 1)
        start = int(np.searchsorted(rows_below, np.ceil(goal).astype(np.intp)))
        if goal - rows_below[start - 1] < rows_below[start] - goal:
            start -= 1
        starts.append(int(np.clip(start, starts[-1] + 1, len(values) - later_classes)))

    lowest = values[starts]
    highest = values[np.array([*starts[1:], len(values)]) - 1]
    ranges = zip(lowest, highest, strict=True)
    names = tuple(f"{low:.12g}" if low == high else f"{low:.12g} to {high:.12g}" for low, high in ranges)
    return QuantileBins(highest[:-1], names)


def _check_missing(labels: RawLabels, numbers: NDArray[np.float64]) -> list[str]:
    """Refuse missing labels, and return a note on each spelling of a missing value that is read as a class.

    Among text labels, "none" and "-" are classes. "NA" (North America, or sodium) and "null" are classes too, if they
    have at least half the rows of an average class.
    """
    counts = np.bincount(labels.codes)
    missing = np.array([is_missing(spelling) for spelling in labels.spellings])
    has_text = np.isnan(numbers[~missing]).any()

    notes = []
    for index in np.flatnonzero(missing).tolist():
        word = tidy(labels.spellings[index])
        is_common = counts[index] >= max(2, counts.mean() / 2)
        can_be_class = word.casefold() in ("none", "-", "--", "–") or (word.casefold() in ("na", "null") and is_common)
        if not (has_text and can_be_class):
            hint = f" If {quoted(word)} is a class, give it another name." if has_text and word else ""
            raise UserError(
                f"{labels.place_of(index)}: the label is missing ({counted(counts[index], 'such row')}). "
                f"Fill it in or delete the row.{hint}"
            )
        notes.append(f"The label {quoted(word)} has {counted(counts[index], 'row')}, and is read as a class.")
    return notes


def _check_numeric(labels: RawLabels, numbers: NDArray[np.float64]) -> None:
    """Refuse a label that cannot be cut into classes because it is not a finite number."""
    first = int(np.isfinite(numbers).argmin())
    if not np.isfinite(numbers[first]):
        raise UserError(
            f"{labels.place_of(first)}: dataset.classes cuts numbers into classes, but this label is "
            f"{quoted(labels.spellings[first])}. Correct it, or remove dataset.classes."
        )


def _are_plain_numbers(spellings: Sequence[str], numbers: NDArray[np.float64]) -> bool:
    """Say whether the labels can be told apart by their float64 values. Codes such as 1, 01 and 001 count as text."""
    if not (np.abs(numbers) < 2**53).all():
        return False
    words = dict(zip(map(tidy, spellings), numbers.tolist(), strict=True))
    spellings_of_value = Counter(words.values())
    return not any(re.match(r"0\d", word) and spellings_of_value[value] > 1 for word, value in words.items())


def _numbered_classes(labels: RawLabels, numbers: NDArray[np.float64]) -> tuple[tuple[str, ...], NDArray[np.intp]]:
    """Make a class of each whole number, or refuse a quantity. Return the class names, and each spelling's class."""
    remedy = "Cut it into classes with dataset.classes=4, say, or set dataset.label to the class labels."
    first = int((numbers % 1 != 0).argmax())
    if numbers[first] % 1:
        raise UserError(
            f"{labels.place_of(first)}: the label {quoted(labels.spellings[first])} is a measurement, not a class. "
            + remedy
        )

    values, class_of_spelling = np.unique(numbers, return_inverse=True)
    if looks_like_quantity(values, np.bincount(class_of_spelling[labels.codes])):
        if len(values) <= MAX_CLASSES:
            remedy += f" If each value is a class, add dataset.classes={len(values)}."
        raise UserError(
            f"{labels.where(0)} and below: {len(values)} different labels in {len(labels.codes)} rows look like a "
            f"quantity, not classes.\n{remedy}"
        )
    return tuple(str(int(value)) for value in values), class_of_spelling


def _named_classes(labels: RawLabels, notes: list[str]) -> tuple[tuple[str, ...], NDArray[np.intp]]:
    """Make a class of each name. Return the class names, and each spelling's class.

    "Cat", "CAT" or "cat." is a typo for "cat" if it has one row, or at most a tenth as many as "cat". Typos are
    corrected, and reported in `notes`. A commoner variant is refused as ambiguous, as is "a" beside "A" where no label
    is longer than two characters. "bat" and "baT" are separate classes.
    """
    names = [tidy(spelling) for spelling in labels.spellings]
    rows_of_name: Counter[str] = Counter()
    for name, count in zip(names, np.bincount(labels.codes).tolist(), strict=True):
        rows_of_name[name] += count

    case_may_matter = are_symbols(names)
    usual_spelling: dict[str, str] = {}
    corrections = {}
    for name, rows in rows_of_name.most_common():
        usual = usual_spelling.setdefault(loose_form(name), name)
        if name == usual:
            continue
        if (rows == 1 or 10 * rows <= rows_of_name[usual]) and not case_may_matter:
            corrections[name] = usual
        elif not (has_deliberate_case(name) or has_deliberate_case(usual)):
            raise UserError(
                f"{labels.place_of(names.index(name))}: the labels {quoted(name)} and {quoted(usual)} are almost the "
                "same. Spell them alike if they are one class, or rename one if they are two."
            )

    typos = [f"{quoted(a)} as {quoted(b)} ({counted(rows_of_name[a], 'row')})" for a, b in corrections.items()]
    if typos:
        notes.append(f"Read the label {listed(typos)}.")

    names = [corrections.get(name, name) for name in names]
    classes = sorted(set(names), key=lambda name: (loose_form(name), name))
    position = {name: index for index, name in enumerate(classes)}
    return tuple(classes), np.array([position[name] for name in names])
