"""From a table to a dataset: which columns become inputs, and how."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ibrun.datasets.arrays import Verdict, assemble, has_id_name, judge_id_name, judge_numbers
from ibrun.datasets.cells import DecimalMark, evident_mark, fold, to_number
from ibrun.datasets.dataset import Dataset, one_hot
from ibrun.datasets.features import Scaled, scale_features
from ibrun.datasets.files import DataFile
from ibrun.datasets.labels import Labels, Targets, encode_labels
from ibrun.datasets.tables.columns import Categories, Fault, Numbers, read_column, settle_mark
from ibrun.datasets.tables.reading import Table, chosen_columns, read_cells
from ibrun.datasets.wording import counted, list_override, listed, quoted
from ibrun.errors import UserError

_MOST_CATEGORIES = 100  # a column with more is left out, unless dataset.inputs asks for it
_MOST_CATEGORIES_ASKED_FOR = 1000
_MOST_FAULTS_SHOWN = 10
_ROWS_TO_SEE_A_COPY = 20  # in fewer rows, a column may match the label by chance
_ROWS_TO_EXPECT_REPEATS = 20  # in fewer rows, a class with a single row is nothing unusual
_ROWS_OF_FIRST_LOOK = 1000
_UNNAMED = re.compile(r"(unnamed: [\d.]+)?")  # how pandas writes its index, the first time and after that
_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")


@dataclass
class _Selection:
    """What becomes of each column."""

    inputs: dict[int, Numbers | Categories] = field(default_factory=dict)
    left_out: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))  # the columns for each reason
    faults: dict[int, str] = field(default_factory=dict)  # what the user has to settle


def read_table(source: DataFile) -> Dataset:
    """Read a table with one row for each example.

    The inputs are the columns of `source.inputs`. Without it they are all columns but the label, those of
    `source.ignore`, ids and free text.
    """
    table = read_cells(source)
    columns = chosen_columns(table.layout, source, table.file)
    _refuse_totals(table, [*columns, table.layout.label])
    mark = settle_mark(table, [column for column in columns if table.layout.names[column]])

    labels = _read_labels(table, mark)
    targets = encode_labels(labels, source.classes)
    if source.header is None and table.layout.rows_above:
        _refuse_more_header_rows(table, targets)

    selection = _select_inputs(table, columns, mark, labels, asked_for=source.inputs is not None)
    _refuse_faults(table, selection, source.ignore or [])

    scaled = _encode_inputs(table, selection.inputs)
    notes = [*_describe(table, selection, targets), *scaled.notes]
    return assemble(replace(scaled, notes=notes), targets)


def _refuse_totals(table: Table, columns: Sequence[int]) -> None:
    """Refuse a last row that sums up the others, and says so in one of these columns."""
    last_row = table.cells.iloc[-1]
    for column in columns:
        cell = last_row[column]
        if isinstance(cell, str) and fold(cell) in _TOTALS and (table.cells[column] == cell).sum() == 1:
            raise UserError(
                f"{table.where(column, -1)}: {quoted(cell)} looks like a summary, not an example. "
                "Delete the row, or move it up if it is an example."
            )


def _refuse_more_header_rows(table: Table, targets: Targets) -> None:
    """Ask about rows right under the header that would each be a class of their own, as rows of types or roles do."""
    classes = targets.probabilities.argmax(axis=1)
    is_alone = np.bincount(classes)[classes] == 1
    leading = int(is_alone.argmin())
    if not leading or len(classes) < _ROWS_TO_EXPECT_REPEATS:
        return

    labels = table.cells[table.layout.label].iloc[:leading]
    rows = listed([f"row {row} ({quoted(label)})" for row, label in labels.items()])
    raise UserError(
        f"{table.file}: no other row has the label of {rows}. Delete rows that describe the columns, such as their "
        "types or roles. If all rows under the header are examples, add dataset.header=true."
    )


def _read_labels(table: Table, mark: DecimalMark) -> Labels:
    """Take the labels from their column, numbered in order of first appearance."""
    column = table.layout.label
    codes, distinct = pd.factorize(table.cells[column].astype(object).fillna(""))
    spellings = [str(cell) for cell in distinct]
    return Labels(spellings, codes, partial(table.where, column), evident_mark(spellings) or mark)


def _select_inputs(
    table: Table, columns: Sequence[int], mark: DecimalMark, labels: Labels, asked_for: bool
) -> _Selection:
    """Decide for each column whether it is an input. Columns that the user `asked_for` are not questioned."""
    selection = _Selection()
    for column in columns:
        name = table.layout.names[column]
        if table.cells[column].isna().all():
            if name and table.layout.has_header:
                selection.left_out["empty"].append(column)
            continue

        content = read_column(table, column, mark)
        if not asked_for and _UNNAMED.fullmatch(fold(name)):
            _judge_unnamed(table, column, content, selection)
        elif isinstance(content, Fault):
            selection.faults[column] = content.message
        elif not asked_for:
            _judge_named(table, column, content, labels, selection)
        elif isinstance(content, Categories) and content.count > _MOST_CATEGORIES_ASKED_FOR:
            raise UserError(
                f"dataset.inputs: {table.name(column)} has {content.count:,} categories, and the limit is "
                f"{_MOST_CATEGORIES_ASKED_FOR:,}. Take it off the list."
            )
        else:
            selection.inputs[column] = content
    return selection


def _judge_unnamed(table: Table, column: int, content: Numbers | Categories | Fault, selection: _Selection) -> None:
    """Leave out the index that pandas and R write first. Any other value without a name is out of place."""
    is_leading = all(_UNNAMED.fullmatch(fold(name)) for name in table.layout.names[:column])
    is_measured = isinstance(content, Numbers) and (content.values % 1 != 0).any()
    if is_leading and not is_measured:
        selection.left_out["row ids"].append(column)
        return

    row = int(table.cells[column].notna().argmax())
    selection.faults[column] = (
        f"{table.where(column, row)}: a value in a column without a name. Name the column, or put quotes around "
        f"values that hold {table.separator!r}."
    )


def _judge_named(
    table: Table, column: int, content: Numbers | Categories, labels: Labels, selection: _Selection
) -> None:
    """Make a column an input, unless it is an id or free text, or could give the label away."""
    name = table.layout.names[column]
    rows = len(table.cells)

    if isinstance(content, Numbers):
        verdict = judge_numbers(name, content.values, labels.codes)
    elif has_id_name(name):
        verdict = judge_id_name(content.count, rows)
    elif content.count > min(_MOST_CATEGORIES, max(3, rows // 2)):
        selection.left_out["text with too many different values"].append(column)
        return
    else:
        verdict = Verdict.feature

    place = f"{table.file}, {table.name(column)}"
    if verdict is Verdict.row_id:
        selection.left_out["row ids"].append(column)
    elif verdict is Verdict.doubtful:
        selection.faults[column] = f"{place}: this may be an id, which can give the label away."
    elif _is_copy_of_label(content, labels):
        selection.faults[column] = f"{place}: this column repeats the label, value for value."
    else:
        selection.inputs[column] = content


def _is_copy_of_label(content: Numbers | Categories, labels: Labels) -> bool:
    """Say whether a column is the label under another name, as a species' number is beside its name."""
    values = content.values if isinstance(content, Numbers) else content.codes
    if len(values) < _ROWS_TO_SEE_A_COPY:
        return False

    # Numbered in order of first appearance, a copy equals the labels. The first rows rule out most columns quickly.
    for rows in (slice(_ROWS_OF_FIRST_LOOK), slice(None)):
        codes, _ = pd.factorize(values[rows])
        if not np.array_equal(codes, labels.codes[rows]):
            return False

    # Any two columns without ties are numbered alike, so those must agree in value.
    if 2 * len(labels.spellings) > len(values):
        numbers = np.array([to_number(spelling, labels.mark) for spelling in labels.spellings])
        return np.allclose(values, numbers[labels.codes], atol=0)
    return True


def _refuse_faults(table: Table, selection: _Selection, ignored: Sequence[str]) -> None:
    """Report everything that the user has to settle in one message."""
    if selection.faults:
        lines = list(selection.faults.values())[:_MOST_FAULTS_SHOWN]
        names = [table.layout.names[column] or str(column + 1) for column in selection.faults]
        lines.append(
            f"Correct the file, leave out {counted(len(names), 'column')} with "
            f"{list_override('dataset.ignore', [*ignored, *names])}, or list the columns to use in dataset.inputs."
        )
        raise UserError("\n".join(lines))

    if not selection.inputs:
        lines = [f"{table.file} has no feature columns beside the label.", *_describe_left_out(table, selection)]
        raise UserError(" ".join(lines) + " Add some, or list the columns to use in dataset.inputs.")


def _encode_inputs(table: Table, inputs: dict[int, Numbers | Categories]) -> Scaled:
    """Scale the numbers and encode the categories, keeping the columns' order."""
    numeric = {column: content.values for column, content in inputs.items() if isinstance(content, Numbers)}
    rows = len(table.cells)
    values = np.array(list(numeric.values())).reshape(len(numeric), rows).T
    scaled = scale_features(values, [table.name(column) for column in numeric], training_rows=rows)
    if len(numeric) == len(inputs):
        return scaled

    scaled_columns = dict(zip(numeric, scaled.inputs.T, strict=True))
    blocks: list[NDArray[np.float32]] = []
    encoded = []
    for column, content in inputs.items():
        if isinstance(content, Numbers):
            blocks.append(scaled_columns[column][:, None])
        else:
            blocks.append(content.encode())
            encoded.append(f"{table.name(column)} ({content.count})")

    note = f"Encoded categories as 0/1 inputs: {listed(encoded)}."
    unscaled = partial(_unscaled_inputs, list(inputs.values()))
    return Scaled(np.ascontiguousarray(np.hstack(blocks)), [note, *scaled.notes], unscaled)


def _unscaled_inputs(columns: list[Numbers | Categories]) -> NDArray[np.float64]:
    """Return the numbers as they stand in the table, and a 0/1 input for every category."""
    blocks: list[NDArray[np.floating]] = []
    for content in columns:
        if isinstance(content, Numbers):
            blocks.append(content.values[:, None])
        else:
            blocks.append(one_hot(content.codes, content.count))
    return np.hstack(blocks, dtype=np.float64)


def _describe(table: Table, selection: _Selection, targets: Targets) -> list[str]:
    """Tell the user which rows and columns were used."""
    rows = f"{table.file}: {counted(len(table.cells), 'example')}, from row {table.cells.index[0]}"
    if not table.layout.has_header:
        rows += ", with no header"
    classes = listed([quoted(name) for name in targets.classes])
    inputs = listed([table.name(column) for column in selection.inputs])
    return [
        f"{rows}. Label: {table.name(table.layout.label)}, with the classes {classes}.",
        f"Inputs from {counted(len(selection.inputs), 'column')}: {inputs}.",
        *_describe_left_out(table, selection),
    ]


def _describe_left_out(table: Table, selection: _Selection) -> list[str]:
    """Name the columns that were left out, with a line for each reason."""
    lines = []
    for reason, columns in selection.left_out.items():
        lines.append(f"Left out as {reason}: {listed([table.name(column) for column in columns])}.")
    return lines
