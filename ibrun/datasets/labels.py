"""From a user's labels to classes."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ibrun.datasets.cells import DecimalMark, are_symbols, has_deliberate_case, is_gap, loose_form, tidy, to_number
from ibrun.datasets.dataset import one_hot
from ibrun.datasets.wording import counted, listed, quoted
from ibrun.errors import UserError

# Labels that measure a quantity, such as an age or a price: recognising them, and cutting them into classes.

_FEW_VALUES = 20  # up to this many whole numbers are classes, however they are filled
_ROWS_OF_SMALLEST_CLASS = 5
_ROWS_OF_AVERAGE_CLASS = 20


@dataclass(frozen=True)
class Cut:
    """Classes that are ranges of a quantity."""

    upper_edges: NDArray[np.float64]  # the greatest value of each class but the last
    names: tuple[str, ...]
    rows: NDArray[np.intp]  # the number of rows in each class


def looks_like_quantity(values: NDArray[np.float64], rows: NDArray[np.intp]) -> bool:
    """Say whether sorted whole-number labels, with `rows` rows each, measure something instead of naming classes.

    Many values are classes only if someone evidently made them so. Either they are equally filled, or they are well
    filled and numbered from 0 or 1 without a gap.
    """
    if len(values) <= _FEW_VALUES:
        return False
    if rows.min() < _ROWS_OF_SMALLEST_CLASS:
        return True

    equally_filled = rows.max() - rows.min() <= 1
    numbered = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    well_filled = rows.mean() >= _ROWS_OF_AVERAGE_CLASS
    return not (equally_filled or (numbered and well_filled))


def cut_into_classes(quantity: NDArray[np.float64], classes: int) -> Cut:
    """Cut a quantity (row,) into classes that are as equally filled as they can be while equal values stay together.

    For example, the values 1 to 6 in three classes give "1 to 2", "3 to 4" and "5 to 6".
    """
    values, counts = np.unique(quantity, return_counts=True)
    if len(values) < classes:
        raise UserError(f"dataset.classes is {classes}, but the label has only {len(values)} values. Ask for fewer.")
    rows_below = np.concatenate([[0], np.cumsum(counts)])  # rows_below[i] rows lie below values[i]

    # Each class in turn takes its fair share of the rows that remain, and leaves a value for every later class.
    starts = [0]
    for later_classes in range(classes - 1, 0, -1):
        taken = rows_below[starts[-1]]
        goal = taken + (len(quantity) - taken) / (later_classes + 1)
        start = int(np.searchsorted(rows_below, np.ceil(goal).astype(np.intp)))
        if goal - rows_below[start - 1] < rows_below[start] - goal:
            start -= 1
        starts.append(int(np.clip(start, starts[-1] + 1, len(values) - later_classes)))

    bounds = np.array([*starts, len(values)])
    lowest = values[bounds[:-1]]
    highest = values[bounds[1:] - 1]
    names = tuple(_name_range(low, high) for low, high in zip(lowest, highest, strict=True))
    return Cut(upper_edges=highest[:-1], names=names, rows=np.diff(rows_below[bounds]))


def _name_range(low: float, high: float) -> str:
    """Name the class that holds the values from `low` to `high`."""
    if low == high:
        return f"{low:.12g}"
    return f"{low:.12g} to {high:.12g}"


MAX_CLASSES = 1000
USUAL_NAMES = ("label", "labels", "class", "target", "targets", "y")

# These mark a gap among numbers, but among words they can be classes.
_ALWAYS_CLASSES = ("none", "-", "--", "–")
_CLASSES_IF_COMMON = ("na", "null")  # North America or sodium, and a null result
_SLIP_SHARE = 0.1  # a spelling with at most this share of the usual one's rows is a slip of the pen
_LARGEST_EXACT_NUMBER = 2**53
_LEADING_ZERO = re.compile(r"0\d")


@dataclass(frozen=True)
class Labels:
    """The labels as the user wrote them. That of a row is `spellings[codes[row]]`."""

    spellings: Sequence[str]
    codes: NDArray[np.integer]
    where: Callable[[int], str]  # names a row in messages
    mark: DecimalMark = DecimalMark.point

    def place_of(self, spelling: int) -> str:
        """Name the first row that has this spelling."""
        return self.where(int(np.argmax(self.codes == spelling)))


@dataclass(frozen=True)
class Targets:
    """The labels as training needs them."""

    probabilities: NDArray[np.float32]  # (row, class)
    classes: tuple[str, ...]
    notes: list[str]
    cuts: int = 0  # the number of edges between classes, if a quantity was cut into them


@dataclass(frozen=True)
class _Classes:
    names: tuple[str, ...]
    of_spelling: NDArray[np.intp]
    notes: list[str]


def encode_labels(labels: Labels, classes: int | None = None, n_test: int = 0) -> Targets:
    """Turn labels into one-hot targets. Classes are in numerical order if all are numbers, else alphabetical.

    Args:
        labels: Whole numbers or text, or any numbers if `classes` is given.
        classes: Cut numeric labels into so many equally filled classes.
        n_test: The number of last rows that are a fixed test split. They have no say in where the cuts fall.
    """
    counts = np.bincount(labels.codes)
    numbers = np.array([to_number(spelling, labels.mark) for spelling in labels.spellings])
    notes = _check_gaps(labels, counts, numbers)

    if classes is not None:
        found = _cut_classes(labels, numbers, classes, n_test)
    elif _are_plain_numbers(labels.spellings, numbers):
        found = _numbered_classes(labels, numbers)
    else:
        found = _named_classes(labels, counts)
    _check_class_count(labels, found.names, asked_for=classes is not None)

    row_classes = found.of_spelling[labels.codes]
    notes += found.notes
    lone = [quoted(found.names[k]) for k in np.flatnonzero(np.bincount(row_classes) == 1)]
    if lone:
        notes.append(f"These classes have only one row each, so check their spelling: {listed(lone)}.")

    cuts = 0 if classes is None else classes - 1
    return Targets(one_hot(row_classes, len(found.names)), found.names, notes, cuts)


def _check_gaps(labels: Labels, counts: NDArray[np.intp], numbers: NDArray[np.float64]) -> list[str]:
    """Refuse missing labels. Among labels that are text, a word such as NA is a class if it is as common as one."""
    gaps = np.array([is_gap(spelling) for spelling in labels.spellings])
    has_text = np.isnan(numbers[~gaps]).any()
    half_a_class = max(2, counts.mean() / 2)

    notes = []
    for index in np.flatnonzero(gaps).tolist():
        word = tidy(labels.spellings[index])
        is_common = counts[index] >= half_a_class
        can_be_class = word.casefold() in _ALWAYS_CLASSES or (word.casefold() in _CLASSES_IF_COMMON and is_common)
        if has_text and can_be_class:
            notes.append(f"The label {quoted(word)} has {counted(counts[index], 'row')}, and is read as a class.")
            continue
        remedy = "Fill it in or delete the row."
        if has_text and word:
            remedy += f" If {quoted(word)} is a class, give it another name."
        raise UserError(
            f"{labels.place_of(index)}: the label is missing ({counted(counts[index], 'such row')}). {remedy}"
        )
    return notes


def _are_plain_numbers(spellings: Sequence[str], numbers: NDArray[np.float64]) -> bool:
    """Say whether the labels can be told apart by value. Codes such as 1, 01 and 001 cannot, and count as text."""
    if not (np.abs(numbers) < _LARGEST_EXACT_NUMBER).all():
        return False
    words = dict(zip(map(tidy, spellings), numbers.tolist(), strict=True))
    spellings_of_value = Counter(words.values())
    return not any(_LEADING_ZERO.match(word) and spellings_of_value[value] > 1 for word, value in words.items())


def _numbered_classes(labels: Labels, numbers: NDArray[np.float64]) -> _Classes:
    """Make a class of each whole number, and refuse numbers that measure a quantity."""
    remedy = "Cut it into classes with dataset.classes=4, say, or set dataset.label to the class labels."
    fractional = np.flatnonzero(numbers % 1 != 0)
    if len(fractional):
        first = int(fractional[0])
        raise UserError(
            f"{labels.place_of(first)}: the label {quoted(labels.spellings[first])} is a measurement, not a class. "
            + remedy
        )

    values, of_spelling = np.unique(numbers, return_inverse=True)
    if looks_like_quantity(values, np.bincount(of_spelling[labels.codes])):
        if len(values) <= MAX_CLASSES:
            remedy += f" If each value is a class, add dataset.classes={len(values)}."
        raise UserError(
            f"{labels.where(0)} and below: {len(values)} different labels in {len(labels.codes)} rows look like a "
            f"quantity, not classes.\n{remedy}"
        )
    return _Classes(tuple(str(int(value)) for value in values), of_spelling, notes=[])


def _cut_classes(labels: Labels, numbers: NDArray[np.float64], classes: int, n_test: int) -> _Classes:
    """Cut numeric labels into equally filled classes."""
    not_numbers = np.flatnonzero(~np.isfinite(numbers))
    if len(not_numbers):
        first = int(not_numbers[0])
        raise UserError(
            f"{labels.place_of(first)}: dataset.classes cuts numbers into classes, but this label is "
            f"{quoted(labels.spellings[first])}. Correct it, or remove dataset.classes."
        )

    training_codes = labels.codes[: len(labels.codes) - n_test]
    cut = cut_into_classes(numbers[training_codes], classes)
    note = f"The label was cut into {classes} classes of {cut.rows.min():,} to {cut.rows.max():,} rows."
    return _Classes(cut.names, np.searchsorted(cut.upper_edges, numbers), [note])


def _named_classes(labels: Labels, counts: NDArray[np.intp]) -> _Classes:
    """Make a class of each name. A rare slip such as CAT among many cat joins the usual spelling."""
    names = [tidy(spelling) for spelling in labels.spellings]
    rows_of_name: Counter[str] = Counter()
    for name, count in zip(names, counts.tolist(), strict=True):
        rows_of_name[name] += count

    case_may_matter = are_symbols(names)
    usual_spelling: dict[str, str] = {}
    class_of_name = {}
    slips = []
    for name, rows in rows_of_name.most_common():
        usual = usual_spelling.setdefault(loose_form(name), name)
        is_rare = rows == 1 or rows <= _SLIP_SHARE * rows_of_name[usual]
        if name == usual:
            class_of_name[name] = name
        elif is_rare and not case_may_matter:
            class_of_name[name] = usual
            slips.append(f"{quoted(name)} as {quoted(usual)} ({counted(rows, 'row')})")
        elif has_deliberate_case(name) or has_deliberate_case(usual):
            class_of_name[name] = name
        else:
            raise UserError(
                f"{labels.place_of(names.index(name))}: the labels {quoted(name)} and {quoted(usual)} are almost the "
                "same. Spell them alike if they are one class, or rename one if they are two."
            )

    classes = sorted(set(class_of_name.values()), key=lambda name: (loose_form(name), name))
    position = {name: index for index, name in enumerate(classes)}
    notes = [f"Read the label {listed(slips)}."] if slips else []
    return _Classes(tuple(classes), np.array([position[class_of_name[name]] for name in names]), notes)


def _check_class_count(labels: Labels, classes: Sequence[str], asked_for: bool) -> None:
    """Refuse a single class, and so many classes that the labels must be ids."""
    rows = len(labels.codes)
    if len(classes) < 2:
        raise UserError(
            f"{labels.where(0)}: every row has this label, {quoted(classes[0])}. Give data with at least two classes."
        )
    if not asked_for and len(classes) > min(MAX_CLASSES, max(10, rows // 2)):
        raise UserError(
            f"{labels.where(0)} and below: {len(classes)} different labels in {rows} rows look like ids or "
            f"measurements (the limit is {MAX_CLASSES} classes, and one for every two rows).\n"
            "Set dataset.label to the class labels, or cut numbers into classes with dataset.classes=4, say."
        )
