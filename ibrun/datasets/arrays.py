"""Making a `Dataset` from an array of inputs and an array of labels."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ibrun.datasets.dataset import Dataset, are_distributions, as_array
from ibrun.datasets.features import Scaled, channels_first, scale_features, scale_pixels
from ibrun.datasets.labels import RawLabels, Targets, encode_labels
from ibrun.datasets.split import split_notes
from ibrun.datasets.text import counted, listed
from ibrun.errors import UserError

_REAL_KINDS = "biuf"  # These are NumPy's codes for booleans, integers and floats.
_LARGEST_PIXEL = 1e37  # Differences between pixels must fit in float32.

# Names that features also have, such as key (in music) and NO (nitric oxide), do not belong among the names of ids.
_ID_NAME = re.compile(r"(.* )?(id|idx|uuid|guid|identifier)|id .*|#|index|level 0|row ?(names?|id|index|no|num|number)")
_QUANTITY_NAME = re.compile(r"(.* )?(years?|yr|age)( .*)?")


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
        inputs: Features (row, feature), where NaN is a missing value, or images with three or four axes.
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
    n_train = len(x) - n_test

    if x.ndim > 2:
        images = channels_first(x, source)
        return assemble(scale_pixels(images, n_train), targets, n_test, images.shape[1:])

    training_labels = targets.probabilities[:n_train].argmax(axis=1)
    return assemble(_scale_columns(x.reshape(len(x), -1), training_labels, source, keep_ids), targets, n_test)


def join_splits(arrays: Sequence[ArrayLike], source: str) -> tuple[NDArray[Any], NDArray[Any], int]:
    """Turn (x, y) or (x, y, x_test, y_test) into the inputs, the labels and `n_test`, with the test rows last."""
    x, y = _paired_arrays(arrays[0], arrays[1], source)
    if len(arrays) == 2:
        return x, y, 0

    x_test, y_test = _paired_arrays(arrays[2], arrays[3], f"{source}, test split")
    if x.shape[1:] != x_test.shape[1:] or y.shape[1:] != y_test.shape[1:]:
        raise UserError(
            f"{source}: the training arrays have shapes {x.shape} and {y.shape}, the test arrays {x_test.shape} and "
            f"{y_test.shape}. Make them agree in all but the first axis."
        )
    return np.concatenate([x, x_test]), np.concatenate([y, y_test]), len(x_test)


def assemble(
    scaled: Scaled, targets: Targets, n_test: int = 0, image_shape: tuple[int, int, int] | None = None
) -> Dataset:
    """Put scaled inputs and encoded labels together, with the notes on both and on the split."""
    exhaustive = not n_test and _is_exhaustive(scaled.inputs)
    data = Dataset(scaled.inputs, targets.probabilities, targets.classes, n_test, image_shape, exhaustive)
    notes = (*scaled.notes, *targets.notes, *split_notes(data))
    return replace(data, notes=notes, unscaled=scaled.unscaled, label_cuts=targets.cuts)


def has_id_name(name: str) -> bool:
    """Say whether a column is named like an id, as PassengerId, sample_id and rownames are."""
    return bool(_ID_NAME.fullmatch(_words(name)))


def detect_id(name: str, column: NDArray[Any], labels: NDArray[np.integer]) -> Literal["id", "possible id"] | None:
    """Say whether a numeric column identifies the rows, given its name, its values and the rows' class numbers.

    Files are often sorted by class, and a row number then leaks the label. Callers leave an id out, and ask the user
    about a possible id. Only whole numbers can be either.

    - A column named like an id is an id if most of its values differ. With more than 10 values that recur, as a
      patient's id does, it is a possible id.
    - A column of 10 rows or more that counts from 0 or 1, in any order, is an id.
    - A column of 20 rows or more without ties is a possible id if it fills half its range or more, or if it is sorted
      in a file that is sorted by class.

    The last two rules spare years and ages, which often do take each value once.
    """
    is_known = ~np.isnan(column)
    values = column[is_known].astype(np.float64)
    rows = len(values)
    if not rows or (values != np.round(values)).any():
        return None

    distinct = len(np.unique(values))
    if has_id_name(name):
        if 2 * distinct > rows:
            return "id"
        return "possible id" if distinct > 10 else None

    # Measurements in whole numbers have ties. Ids have none, apart from a typo or two.
    allowed_ties = 1 + rows // 100
    if rows < 10 or distinct < rows - allowed_ties or _QUANTITY_NAME.fullmatch(_words(name)):
        return None

    span = values.max() - values.min() + 1
    if values.min() in (0, 1) and span <= rows + allowed_ties:
        return "id"

    steps = np.diff(values)
    is_sorted = (steps >= 0).all() or (steps <= 0).all()
    is_sorted_by_class = np.count_nonzero(np.diff(labels[is_known])) < len(np.unique(labels[is_known]))
    return "possible id" if rows >= 20 and (span <= 2 * rows or (is_sorted and is_sorted_by_class)) else None


def _words(name: str) -> str:
    """Split a name such as PassengerId or row.names into lower-case words."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[_.\-]", " ", name)
    return " ".join(spaced.casefold().split())


def _is_exhaustive(inputs: NDArray[np.float32]) -> bool:
    """Say whether the rows are every pattern of their bits once each, whichever two values code a bit."""
    rows, bits = inputs.shape
    if rows != 2**bits:
        return False

    is_high = inputs == inputs.max(axis=0)
    is_binary = (is_high | (inputs == inputs.min(axis=0))).all()
    return bool(is_binary) and len(np.unique(is_high @ 2 ** np.arange(bits))) == rows


def _paired_arrays(inputs: ArrayLike, labels: ArrayLike, source: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the inputs and labels as NumPy arrays that have one row for each example."""
    x = as_array(inputs, f"{source}: the inputs")
    y = as_array(labels, f"{source}: the labels")
    if y.shape in ((len(x), 1), (1, len(x))):
        y = y.ravel()

    if len(x) != len(y) or not x.size or not y.size or x.ndim > 4 or y.ndim > 2:
        raise UserError(
            f"{source}: the inputs have shape {x.shape} and the labels have shape {y.shape}. Give each one row for "
            "every example: features or an image, and a label or class probabilities."
        )
    return x, y


def _check_inputs(x: NDArray[Any], source: str) -> None:
    """Refuse inputs that are not real numbers. Features may have missing values, but images may not."""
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
    n_train = len(training_labels)
    names = np.array([f"column {column}" for column in range(x.shape[1])])
    ids = [detect_id("", column, training_labels) for column in x[:n_train].T]
    is_feature = np.array([each is None for each in ids])

    # If every column looks like an id, those numbers must be the task's real inputs.
    if keep_ids or is_feature.all() or not is_feature.any():
        return scale_features(x, names.tolist(), n_train)

    suspects = f"{listed(names[~is_feature].tolist())} (counted from 0)"
    if "possible id" in ids:
        raise UserError(
            f"{source}: {suspects} of the inputs may be an id, which can give the label away. "
            "Delete it, or keep it as a feature with dataset.keep_ids=true."
        )
    scaled = scale_features(x[:, is_feature], names[is_feature].tolist(), n_train)
    scaled.notes.insert(0, f"Left out as row numbers: {suspects}. To keep such a column, add dataset.keep_ids=true.")
    return scaled


def _encode_targets(y: NDArray[Any], source: str, classes: int | None, n_test: int) -> Targets:
    """Turn labels (row,), p(y=1|x) (row,) or p(y|x) (row, class) into targets."""
    if y.ndim == 2:
        if classes is not None:
            raise UserError(f"dataset.classes cuts one number a row, but the labels of {source} have shape {y.shape}.")
        return _probability_targets(y, source)

    is_probability = y.dtype.kind == "f" and ((y >= 0) & (y <= 1)).all() and (y % 1).any()
    if is_probability and classes is None:
        targets = _probability_targets(np.stack([1 - y, y], axis=1), source)
        return targets._replace(notes=["Read the labels as p(y=1|x). If they are a quantity, set dataset.classes."])

    if y.dtype.kind == "S":
        y = np.char.decode(y, "utf-8", "backslashreplace")
    if y.dtype.kind == "O":
        y = np.where(np.equal(y, np.array(None)), "", y).astype(str)
    values, codes = np.unique(y, return_inverse=True)
    labels = RawLabels(
        [str(value) for value in values], codes, where=lambda row: f"{source}, row {row} (counted from 0)"
    )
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
            f"{source}, row {row} (counted from 0): the labels {y[row]} are not probabilities. "
            "Make each row non-negative with sum 1."
        )
    if np.count_nonzero(y.any(axis=0)) < 2:
        raise UserError(f"{source}: all {counted(len(y), 'row')} have one label. Give data with at least two classes.")

    totals = y.sum(axis=1, dtype=np.float64)
    probabilities = (y / totals[:, None]).astype(np.float32, order="C")
    return Targets(probabilities, tuple(str(k) for k in range(y.shape[1])), notes=[])
