"""Numbers, names and gaps as people and spreadsheets write them."""

import math
import re
import unicodedata
from collections.abc import Iterable
from enum import StrEnum


class DecimalMark(StrEnum):
    """The sign between a number's whole part and its fraction."""

    point = "point"
    comma = "comma"


# The usual spellings of a gap. They are also recognised in any other letter case.
GAPS = (
    *("", "NA", "N/A", "n/a", "n.a.", "<NA>", "NaN", "nan", "NULL", "null", "None", "?", "-", "--", "–", "."),
    *("#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!"),  # a spreadsheet's failed formulas
)

_FOLDED_GAPS = {gap.casefold() for gap in GAPS}
_TRUTH_VALUES = {"true": 1.0, "false": 0.0}
_ZERO_WIDTH_SPACE = "\u200b"


def _number_pattern(decimal: str, group: str) -> re.Pattern[str]:
    """Build the pattern of a number that has the given decimal mark and the given mark between groups of digits."""
    grouped_digits = rf"[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+"
    return re.compile(
        r"(?P<sign>[-+]?)[$€£]? ?"
        rf"(?P<whole>{grouped_digits}|\d*)"
        rf"(?:[{decimal}](?P<fraction>\d*))?"
        r"(?P<exponent>e[-+]?\d+)?"
        r" ?(?P<unit>[%$€£]?)"
    )


_NUMBER_PATTERNS = {
    DecimalMark.point: _number_pattern(decimal=".", group=","),
    DecimalMark.comma: _number_pattern(decimal=",", group="."),
}


def tidy(cell: str) -> str:
    """Return the cell with ordinary single spaces, none at its ends, and one spelling of each accent."""
    text = unicodedata.normalize("NFC", cell).replace(_ZERO_WIDTH_SPACE, "")
    return " ".join(text.split())


def fold(cell: str) -> str:
    """Return the form in which names are compared: tidy, and without letter case."""
    return tidy(cell).casefold()


def loose_form(name: str) -> str:
    """Return a tidy name without letter case, typographic variants or a final full stop."""
    return unicodedata.normalize("NFKC", name).casefold().removesuffix(".")


def has_deliberate_case(name: str) -> bool:
    """Say whether the capitals are placed as nobody writes an ordinary word, as in baT."""
    return name not in (name.lower(), name.upper(), name.capitalize(), name.title())


def are_symbols(names: Iterable[str]) -> bool:
    """Say whether all names are so short that letter case may be the very distinction, as in aa, Aa and AA."""
    return all(len(name) <= 2 for name in names)


def is_gap(cell: str) -> bool:
    """Say whether the cell is empty, or marks a missing value as NA and ? do."""
    return fold(cell) in _FOLDED_GAPS


def to_number(cell: str, mark: DecimalMark) -> float:
    """Return the cell's value, or NaN if it is not a number.

    Groups of digits, exponents, per cent and currency signs, TRUE and FALSE are understood. For example, "1.200,5" is
    1200.5 under a decimal comma.
    """
    text = fold(cell).replace("−", "-")
    match = _NUMBER_PATTERNS[mark].fullmatch(text)
    if not match:
        return _TRUTH_VALUES.get(text, math.nan)

    parts = match.groupdict(default="")
    if not parts["whole"] and not parts["fraction"]:
        return math.nan

    digits = "".join(filter(str.isdigit, parts["whole"]))
    value = float(f"{parts['sign']}{digits}.{parts['fraction']}{parts['exponent']}")
    if parts["unit"] == "%":
        return value / 100
    return value


def readings(cell: str) -> dict[DecimalMark, float]:
    """Return the cell's value under each decimal mark that makes it a number."""
    values = {mark: to_number(cell, mark) for mark in DecimalMark}
    return {mark: value for mark, value in values.items() if not math.isnan(value)}


def is_number(cell: str) -> bool:
    """Say whether the cell is a number under either decimal mark."""
    return any(not math.isnan(to_number(cell, mark)) for mark in DecimalMark)


def evident_mark(cells: Iterable[str]) -> DecimalMark | None:
    """Return the decimal mark of the first cell that is a number under only one mark: 0,5 is, and 1,234 is not."""
    for cell in cells:
        if "." in cell or "," in cell:
            marks = list(readings(cell))
            if len(marks) == 1:
                return marks[0]
    return None
