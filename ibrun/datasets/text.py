"""The text of users' data: parsing cells as people and spreadsheets write them, and quoting them in messages."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

# These are the usual spellings of a missing value, which are also recognised in any other letter case.
MISSING_VALUES = (
    *("", "NA", "N/A", "n/a", "n.a.", "<NA>", "NaN", "nan", "NULL", "null", "None", "?", "-", "--", "–", "."),
    *("#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!"),  # A spreadsheet writes these for failed formulas.
)

_FOLDED_MISSING_VALUES = {spelling.casefold() for spelling in MISSING_VALUES}
_TRUTH_VALUES = {"true": 1.0, "false": 0.0}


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
    "point": _number_pattern(decimal=".", group=","),
    "comma": _number_pattern(decimal=",", group="."),
}


def tidy(cell: str) -> str:
    """Return the cell with ordinary single spaces, none at its ends, and one spelling of each accent."""
    text = unicodedata.normalize("NFC", cell).replace("\N{ZERO WIDTH SPACE}", "")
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


def is_missing(cell: str) -> bool:
    """Say whether the cell is empty, or marks a missing value as NA and ? do."""
    return fold(cell) in _FOLDED_MISSING_VALUES


def to_number(cell: str, mark: str) -> float:
    """Return the cell's value under the decimal mark "point" or "comma", or NaN if the cell is not a number.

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
    return value / 100 if parts["unit"] == "%" else value


def readings(cell: str) -> dict[str, float]:
    """Return the cell's value under each decimal mark that makes it a number."""
    values = {mark: to_number(cell, mark) for mark in _NUMBER_PATTERNS}
    return {mark: value for mark, value in values.items() if not math.isnan(value)}


def is_number(cell: str) -> bool:
    """Say whether the cell is a number under either decimal mark."""
    return any(not math.isnan(to_number(cell, mark)) for mark in _NUMBER_PATTERNS)


def evident_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal mark of the first cell that is a number under only one mark: 0,5 is, and 1,234 is not."""
    for cell in cells:
        marks = list(readings(cell)) if "." in cell or "," in cell else []
        if len(marks) == 1:
            return marks[0]
    return None


def quoted(text: object) -> str:
    """Put a name or a cell in quotes, cut to 40 characters and with its control characters escaped."""
    return repr(str(text)[:40])


def listed(items: Sequence[str]) -> str:
    """Join items with commas, leaving out the middle of a long list."""
    if len(items) > 12:
        items = [*items[:6], "...", *items[-5:]]
    return ", ".join(items)


def counted(number: int, noun: str) -> str:
    """Write a number with its noun, such as "1 row" or "1,200 rows"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def data_name(path: str) -> str:
    """Name data after its file, without the folder and the endings: "data/iris.csv.gz" gives "iris"."""
    return Path(path.removesuffix(".gz")).stem
