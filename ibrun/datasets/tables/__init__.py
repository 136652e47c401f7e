"""Reading a table of examples from a text, Excel or Parquet file. The rest of ibrun calls only `read_table`.

`reading` splits the file into cells, `header` finds the names of the columns, and `columns` turns them into inputs.
Where a table is ambiguous, the error names the row and the key that settles the question. Rows are counted as a
spreadsheet counts them, from 1 at the top of the file.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from ibrun.datasets.arrays import assemble
from ibrun.datasets.dataset import Dataset
from ibrun.datasets.labels import RawLabels, Targets, encode_labels
from ibrun.datasets.tables.columns import encode_inputs, find_decimal_mark, select_inputs
from ibrun.datasets.tables.header import choose_columns
from ibrun.datasets.tables.reading import Table, read_cells
from ibrun.datasets.text import counted, evident_mark, fold, listed, quoted
from ibrun.errors import UserError

_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")


def read_table(
    path: Path,
    label: str | None,
    inputs: Sequence[str] | None,
    ignore: Sequence[str] | None,
    classes: int | None,
    header: bool | None,
    decimal: str | None,
) -> Dataset:
    """Read a table with one row for each example. The arguments are the keys of `dataset=file`.

    Args:
        path: The file.
        label: The label column, by its name in any letter case or by its number from 1. None looks for a usual name.
        inputs: The columns to use. None takes all but the label, those of `ignore`, ids and free text.
        ignore: The columns to leave out.
        classes: Cut a numeric label into so many equally filled classes.
        header: Whether the table has a header. None judges from the rows.
        decimal: The decimal mark, "point" or "comma". None judges from the numbers.
    """
    choose = partial(choose_columns, inputs=inputs, ignore=ignore or ())
    table = read_cells(path, label, header, decimal, choose)
    columns = choose(table.header)
    _refuse_totals(table, [*columns, table.header.label])
    mark = table.mark or find_decimal_mark(table, columns)

    codes, distinct = pd.factorize(table.cells[table.header.label].astype(object).fillna(""))
    spellings = [str(cell) for cell in distinct]
    labels = RawLabels(spellings, codes, partial(table.where, table.header.label), evident_mark(spellings) or mark)
    targets = encode_labels(labels, classes)
    if header is None and table.header.rows_above:
        _refuse_more_header_rows(table, targets)

    selected, left_out = select_inputs(table, columns, mark, labels, inputs is not None, ignore or ())
    scaled = encode_inputs(table, selected)

    no_header = "" if table.header.is_present else ", with no header"
    class_names = listed([quoted(name) for name in targets.classes])
    scaled.notes[:0] = [
        f"{table.header.file}: {counted(len(codes), 'example')}, from row {table.cells.index[0]}{no_header}. "
        f"Label: {table.name(table.header.label)}, with the classes {class_names}.",
        f"Inputs from {counted(len(selected), 'column')}: {listed([table.name(column) for column in selected])}.",
        *left_out,
    ]
    return assemble(scaled, targets)


def _refuse_totals(table: Table, columns: Sequence[int]) -> None:
    """Refuse a last row that summarises the others, as shown by a word such as "Total" in one of these columns."""
    last_row = table.cells.iloc[-1]
    for column in columns:
        cell = last_row[column]
        if isinstance(cell, str) and fold(cell) in _TOTALS and (table.cells[column] == cell).sum() == 1:
            raise UserError(
                f"{table.where(column, -1)}: {quoted(cell)} looks like a summary, not an example. "
                "Delete the row, or move it up if it is an example."
            )


def _refuse_more_header_rows(table: Table, targets: Targets) -> None:
    """Ask about rows right under the header that would each be a class of their own, as rows of types or roles would.

    In a table of fewer than 20 rows, a class with a single row is not unusual, and is accepted.
    """
    classes = targets.probabilities.argmax(axis=1)
    is_alone = np.bincount(classes)[classes] == 1
    suspects = table.cells[table.header.label].iloc[: is_alone.argmin()]
    if len(suspects) and len(classes) >= 20:
        rows = listed([f"row {row} ({quoted(label)})" for row, label in suspects.items()])
        raise UserError(
            f"{table.header.file}: no other row has the label of {rows}. Delete rows that describe the columns, such "
            "as their types or roles. If all rows under the header are examples, add dataset.header=true."
        )
