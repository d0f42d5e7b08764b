"""What the text of one cell means: nothing, a number, a number in disguise, or a label."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

# "None" and "-" are absent: people type both for zero, and "None" is a common category.
MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?", "."})


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands} '’]\d{{3}})+)"
    return re.compile(rf"[-+]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+)?", re.IGNORECASE)


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_AS_PYTHON = {".": str.maketrans("", "", ", '’"), ",": str.maketrans(",", ".", ". '’")}
_INFINITY = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE)
# Such as "$12", "EUR 12", "<0.5", "12%", "12 kg", "(12)" and "12-", but not "A12", "2nd" or "18-25".
_DRESSED_NUMBER = re.compile(r"([^\w\s]{1,3} ?|[A-Z]{3} )?\d[\d.,' ]*(?!(st|nd|rd|th)\b)\D{0,12}")
_DATE = re.compile(r"\d{1,4}[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{2,4}([T ]\d.*)?|\d\d?:\d\d(:\d\d)?")


def tidy(cell: str) -> str:
    """The cell without its padding, and with accents in one Unicode form."""
    return unicodedata.normalize("NFC", cell.rstrip("\0").strip())


def fold(name: str) -> str:
    """What two spellings of a name share when they differ only in case, spacing or character width."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def is_spreadsheet_error(cell: str) -> bool:
    return bool(re.fullmatch(r"#[A-Z/0]{3,}[!?]|#{4,}", cell))


def to_number(cell: str, decimal: str) -> float | None:
    """The value of a cell whose decimal mark is "." or ",", or None if it is not a number."""
    if decimal == "." and _PLAIN_NUMBER.fullmatch(cell):
        return float(cell)
    if not cell.isascii():
        # Full-width digits and no-break spaces; the folding would also turn 10² into 102.
        if re.search("[²³¹⁰-₉]", cell):
            return None
        cell = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
    if _NUMBER[decimal].fullmatch(cell):
        return float(cell.translate(_AS_PYTHON[decimal]))
    return float(cell) if _INFINITY.fullmatch(cell) else None


def is_number(cell: str) -> bool:
    return to_number(cell, ".") is not None or to_number(cell, ",") is not None


def resembles_number(cell: str) -> bool:
    return is_number(cell) or bool(_DRESSED_NUMBER.fullmatch(cell))


def resembles_date(cell: str) -> bool:
    return bool(_DATE.fullmatch(cell))


def decimal_marks(cells: Iterable[str]) -> list[str]:
    """The decimal marks that the cells prove, as 0,5 does and 1,500 does not. The commonest is first."""
    readings = ([mark for mark in ".," if to_number(cell, mark) is not None] for cell in cells)
    return [mark for mark, _ in Counter(marks[0] for marks in readings if len(marks) == 1).most_common()]


def twins(labels: Iterable[str], decimal: str = ".") -> tuple[str, str] | None:
    """Two labels that are one number, such as 010 and 10."""
    first: dict[float, str] = {}
    for label in labels:
        value = to_number(label, decimal)
        if value is not None and fold(first.setdefault(value, label)) != fold(label):
            return first[value], label
    return None


def number_label(value: float) -> str:
    """A number as a category's name, the same whether the file said 2 or 2.0."""
    return str(int(value)) if value.is_integer() else repr(value)
