"""Tables as text for people, and as CSV files."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from ibrun.errors import UserError
from ibrun.plotting.intervals import ENDS, Interval

_TEXT_COLUMNS = ("run", "trained", "note", "label")  # These are read as text, even if they look like numbers.
_FORMULA = r"[=+\-@\t\r]"  # A spreadsheet takes text that starts with one of these characters for a formula.


def readable(table: pd.DataFrame, *, intervals: bool = True, digits: int = 3) -> pd.DataFrame:
    """Turn every cell into text, for ``to_string`` or ``to_html``.

    An interval's ends go into the cell of its value, or are left out unless ``intervals``. Missing cells become "-".
    """
    columns = {}
    for name in table.columns:
        if name.endswith(ENDS) and name.rpartition("_")[0] in table:
            continue
        if intervals and f"{name}_low" in table:
            columns[name] = [Interval.of(row, name).text(digits) for _, row in table.iterrows()]
        else:
            columns[name] = [_cell(value) for value in table[name]]
    return pd.DataFrame(columns)


def text_table(table: pd.DataFrame, *, intervals: bool = True, digits: int = 3) -> str:
    """Lay a table out for the terminal. Cells that are text already stay as they are."""
    text = readable(table, intervals=intervals, digits=digits).to_string(index=False)
    return "\n".join(line.rstrip() for line in text.splitlines())


def text_width(table: pd.DataFrame) -> int:
    """Count the characters in the longest line of ``text_table``, with the intervals."""
    return max(map(len, text_table(table).splitlines()))


def filled_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Leave out the columns that are empty throughout."""
    filled = (table.notna() & (table != "")).any()
    return table.loc[:, filled]


def csv_bytes(table: pd.DataFrame) -> bytes:
    """Write a table as CSV, with no text that a spreadsheet would run as a formula."""
    text = table.select_dtypes(exclude=["number", "bool"])
    safe = table.assign(**{name: text[name].map(_escaped) for name in text})
    return safe.rename(columns=_escaped).to_csv(index=False, float_format="%.7g", lineterminator="\n").encode()


def read_csv(path: Path) -> pd.DataFrame:
    """Read a table that ``csv_bytes`` wrote."""
    try:
        table = pd.read_csv(path, keep_default_na=False, na_values=[""], dtype=dict.fromkeys(_TEXT_COLUMNS, str))
    except (OSError, ValueError) as error:
        raise UserError(f"{path} is missing or damaged. Run the command that made it again.") from error

    for name in _TEXT_COLUMNS:
        if name in table:
            table[name] = table[name].fillna("").str.replace(f"^'(?={_FORMULA})", "", regex=True)
    return table


def _cell(value: Any) -> str:
    """Write one value, with four significant digits if it is a fraction."""
    if pd.isna(value):
        return "-"
    if isinstance(value, float):
        value = round(value, 12) + 0.0  # Anything smaller is rounding error.
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
    return str(value)


def _escaped(cell: Any) -> Any:
    """Put an apostrophe before text that looks like a formula."""
    return f"'{cell}" if isinstance(cell, str) and re.match(_FORMULA, cell) else cell
