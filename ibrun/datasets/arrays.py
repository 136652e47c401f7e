"""From an array of inputs and an array of labels to a dataset."""

import re
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ibrun.datasets.dataset import Dataset, are_distributions, without_torch
from ibrun.datasets.features import Scaled, channels_first, is_exhaustive, scale_features, scale_pixels
from ibrun.datasets.labels import Labels, Targets, encode_labels
from ibrun.datasets.split import split_notes
from ibrun.datasets.wording import counted, listed
from ibrun.errors import UserError

# Columns that identify rows instead of describing them.
#
# Files are often sorted by class, and a row number then gives the label away.

# Names that are also those of features, such as key (in music) and NO (nitric oxide), do not belong here.
_ID_NAME = re.compile(r"(.* )?(id|idx|uuid|guid|identifier)|id .*|#|index|level 0|row ?(names?|id|index|no|num|number)")
_QUANTITY_NAME = re.compile(r"(.* )?(years?|yr|age)( .*)?")  # quantities that often do take each whole value once
_FEW_GROUPS = 10  # an id with no more values than this, such as that of a shop, is an ordinary feature
_ROWS_TO_SEE_COUNTING = 10
_ROWS_TO_DOUBT = 20


class Verdict(Enum):
    """What a column is taken for."""

    feature = auto()
    row_id = auto()
    doubtful = auto()


def has_id_name(name: str) -> bool:
    """Say whether a column is named like an id, as PassengerId, sample_id and rownames are."""
    return bool(_ID_NAME.fullmatch(_words(name)))


def judge_id_name(distinct: int, rows: int) -> Verdict:
    """Judge a column that is named like an id, and has `distinct` different values in `rows` rows."""
    if 2 * distinct > rows:
        return Verdict.row_id
    if distinct > _FEW_GROUPS:
        return Verdict.doubtful  # such as the id of a patient with several rows
    return Verdict.feature


def judge_numbers(name: str, column: NDArray[np.number], labels: NDArray[np.integer]) -> Verdict:
    """Judge a numeric column by its name, its values and the rows' labels (as class numbers). NaN is a gap."""
    is_known = ~np.isnan(column)
    values = column[is_known].astype(np.float64)
    if not len(values) or (values != np.round(values)).any():
        return Verdict.feature

    rows = len(values)
    distinct = len(np.unique(values))
    if has_id_name(name):
        return judge_id_name(distinct, rows)

    # Measurements in whole numbers have ties. Ids have none, but for a slip or two.
    allowed_repeats = 1 + rows // 100
    if rows < _ROWS_TO_SEE_COUNTING or distinct < rows - allowed_repeats or _QUANTITY_NAME.fullmatch(_words(name)):
        return Verdict.feature

    # The numbers 1, 2, 3 ... are row numbers in any order, because files are often shuffled after numbering.
    span = values.max() - values.min() + 1
    if values.min() in (0, 1) and span <= rows + allowed_repeats:
        return Verdict.row_id
    if rows < _ROWS_TO_DOUBT:
        return Verdict.feature

    # These may be row numbers that start elsewhere or have gaps, or the steps of an experiment.
    if span <= 2 * rows or _orders_the_classes(values, labels[is_known]):
        return Verdict.doubtful
    return Verdict.feature


def _orders_the_classes(values: NDArray[np.float64], labels: NDArray[np.integer]) -> bool:
    """Say whether the values rise or fall down a file that holds one class after another, and so tell the class."""
    steps = np.diff(values)
    is_sorted = bool((steps >= 0).all() or (steps <= 0).all())
    label_changes = np.count_nonzero(np.diff(labels))
    return is_sorted and int(label_changes) < len(np.unique(labels))


def _words(name: str) -> str:
    """Split a name such as PassengerId or row.names into lower-case words."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[_.\-]", " ", name)
    return " ".join(spaced.casefold().split())


_REAL_KINDS = "biuf"  # NumPy's letters for booleans, integers and floats
_LARGEST_PIXEL = 1e37  # differences between pixels must fit in float32


@dataclass(frozen=True)
class Examples:
    """Inputs and labels as they were given. The last `n_test` rows are a fixed test split."""

    inputs: NDArray[Any]
    labels: NDArray[Any]
    n_test: int = 0


def dataset_from_arrays(
    inputs: ArrayLike,
    labels: ArrayLike,
    source: str,
    *,
    n_test: int = 0,
    classes: int | None = None,
    keep_ids: bool = False,
) -> Dataset:
    """Check and scale the inputs, and encode the labels. The given arrays are not changed.

    Args:
        inputs: Features (row, feature), where NaN is a gap, or images with three or four axes.
        labels: Whole numbers or text (row,), p(y=1|x) (row,), or p(y|x) (row, class).
        source: What messages call the data, such as the name of a file or a function.
        n_test: The number of last rows that are a fixed test split.
        classes: Cut numeric labels into so many equally filled classes.
        keep_ids: Use every feature, even one that looks like a row number or an id.

    Example:
        data = dataset_from_arrays([[5.1, 3.5], [6.3, 2.9]], ["setosa", "virginica"], source="two flowers")
    """
    x, y = _paired_arrays(inputs, labels, source)
    _check_inputs(x, source)
    targets = _encode_targets(y, source, classes, n_test)
    training_rows = len(x) - n_test

    image_shape = None
    if x.ndim > 2:
        images = channels_first(x, source)
        image_shape = images.shape[1:]
        scaled = scale_pixels(images, training_rows)
    else:
        training_labels = targets.probabilities[:training_rows].argmax(axis=1)
        scaled = _scale_columns(x.reshape(len(x), -1), training_labels, source, keep_ids)
    return assemble(scaled, targets, n_test, image_shape)


def with_test_split(x: ArrayLike, y: ArrayLike, x_test: ArrayLike, y_test: ArrayLike, source: str) -> Examples:
    """Append a fixed test split to the training inputs `x` and their labels `y`."""
    x, y = _paired_arrays(x, y, source)
    x_test, y_test = _paired_arrays(x_test, y_test, f"{source}, test split")
    if x.shape[1:] != x_test.shape[1:] or y.shape[1:] != y_test.shape[1:]:
        raise UserError(
            f"{source}: the training arrays have shapes {x.shape} and {y.shape}, the test arrays {x_test.shape} and "
            f"{y_test.shape}. Make them agree in all but the first axis."
        )
    return Examples(np.concatenate([x, x_test]), np.concatenate([y, y_test]), n_test=len(x_test))


def assemble(
    scaled: Scaled, targets: Targets, n_test: int = 0, image_shape: tuple[int, int, int] | None = None
) -> Dataset:
    """Put scaled inputs and encoded labels together, with the notes on both and on the split."""
    exhaustive = not n_test and is_exhaustive(scaled.inputs)
    data = Dataset(scaled.inputs, targets.probabilities, targets.classes, n_test, image_shape, exhaustive)
    notes = (*scaled.notes, *targets.notes, *split_notes(data))
    return replace(data, notes=notes, unscaled=scaled.unscaled, label_cuts=targets.cuts)


def _paired_arrays(inputs: ArrayLike, labels: ArrayLike, source: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the inputs and labels as NumPy arrays that have one row for each example."""
    try:
        x = np.atleast_1d(np.asarray(without_torch(inputs)))
        y = np.atleast_1d(np.asarray(without_torch(labels)))
    except (ValueError, TypeError, RuntimeError) as error:
        raise UserError(f"{source}: the inputs and labels must be NumPy arrays or tensors: {error}") from error

    is_vector = y.ndim == 2 and 1 in y.shape
    if is_vector and y.size == len(x):
        y = y.ravel()

    if len(x) != len(y) or not x.size or not y.size or x.ndim > 4 or y.ndim > 2:
        raise UserError(
            f"{source}: the inputs have shape {x.shape} and the labels have shape {y.shape}. Give each one row for "
            "every example: features or an image, and a label or class probabilities."
        )
    return x, y


def _check_inputs(x: NDArray[Any], source: str) -> None:
    """Refuse inputs that are not real numbers. Features may have gaps, but images may not."""
    if x.dtype.kind not in _REAL_KINDS:
        raise UserError(f"{source}: the inputs have type {x.dtype}. Give them as real numbers.")
    if x.dtype.kind != "f":
        return

    flat = x.reshape(len(x), -1)
    is_bad = ~(np.abs(flat) < np.float32(_LARGEST_PIXEL)) if x.ndim > 2 else np.isinf(flat)
    if is_bad.any():
        row, column = np.unravel_index(is_bad.argmax(), is_bad.shape)
        raise UserError(
            f"{source}, row {row}, column {column} (counted from 0): the input is {flat[row, column]}. "
            "Correct it or delete the row."
        )


def _scale_columns(x: NDArray[Any], training_labels: NDArray[np.integer], source: str, keep_ids: bool) -> Scaled:
    """Scale the features. Unless `keep_ids` is set, leave out any column that only counts the rows."""
    training_rows = len(training_labels)
    names = np.array([f"column {column}" for column in range(x.shape[1])])
    verdicts = np.array([judge_numbers("", column, training_labels) for column in x[:training_rows].T])
    is_feature = verdicts == Verdict.feature

    # If there is nothing else, the numbers themselves must be the task.
    if keep_ids or is_feature.all() or not is_feature.any():
        return scale_features(x, names.tolist(), training_rows)

    suspects = f"{listed(names[~is_feature].tolist())} (counted from 0)"
    if Verdict.doubtful in verdicts:
        raise UserError(
            f"{source}: {suspects} of the inputs may be an id, which can give the label away. "
            "Delete it, or keep it as a feature with dataset.keep_ids=true."
        )
    scaled = scale_features(x[:, is_feature], names[is_feature].tolist(), training_rows)
    note = f"Left out as row numbers: {suspects}. To keep such a column, add dataset.keep_ids=true."
    return replace(scaled, notes=[note, *scaled.notes])


def _encode_targets(y: NDArray[Any], source: str, classes: int | None, n_test: int) -> Targets:
    """Turn labels (row,), p(y=1|x) (row,) or p(y|x) (row, class) into targets."""
    if y.ndim == 2:
        if classes is not None:
            raise UserError(f"dataset.classes cuts one number a row, but the labels of {source} have shape {y.shape}.")
        return _probability_targets(y, source)

    is_probability = y.dtype.kind == "f" and ((y >= 0) & (y <= 1)).all() and (y % 1).any()
    if is_probability and classes is None:
        targets = _probability_targets(np.stack([1 - y, y], axis=1), source)
        return replace(targets, notes=["Read the labels as p(y=1|x). If they are a quantity, set dataset.classes."])

    if y.dtype.kind == "S":
        y = np.char.decode(y, "utf-8", "backslashreplace")
    if y.dtype.kind == "O":
        y = np.where(np.equal(y, np.array(None)), "", y).astype(str)
    values, codes = np.unique(y, return_inverse=True)
    labels = Labels([str(value) for value in values], codes, where=lambda row: _name_row(source, row))
    return encode_labels(labels, classes, n_test)


def _probability_targets(y: NDArray[Any], source: str) -> Targets:
    """Check that each row of y (row, class) is a distribution, and make its sum exactly 1."""
    if y.dtype.kind not in _REAL_KINDS:
        raise UserError(
            f"{source}: labels of shape {y.shape} must be probabilities, not {y.dtype}. Give one label a row."
        )

    is_valid = are_distributions(y)
    if not is_valid.all():
        row = int(is_valid.argmin())
        raise UserError(
            f"{_name_row(source, row)}: the labels {y[row]} are not probabilities. "
            "Make each row non-negative with sum 1."
        )
    if np.count_nonzero(y.any(axis=0)) < 2:
        raise UserError(f"{source}: all {counted(len(y), 'row')} have one label. Give data with at least two classes.")

    totals = y.sum(axis=1, dtype=np.float64)
    probabilities = (y / totals[:, None]).astype(np.float32, order="C")
    return Targets(probabilities, tuple(str(k) for k in range(y.shape[1])), notes=[])


def _name_row(source: str, row: int) -> str:
    """Name a row of the arrays in a message."""
    return f"{source}, row {row} (counted from 0)"
