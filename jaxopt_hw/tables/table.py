"""A table in memory. A column is interpreted only when a model uses it, and says where it is at fault."""

import difflib
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from jaxopt_hw.core.text import listing
from jaxopt_hw.tables import cells

Locator = Callable[[int], str]
"""Turns a row's index into the place that the user can find, such as "line 12"."""

_MOST_UNDECLARED_CATEGORIES = 100


def count_rows(row: int) -> str:
    return f"row {row + 1}"


@dataclass
class NumberColumn:
    """A column of plain numbers, with NaN for an empty cell."""

    name: str
    values: np.ndarray
    locate: Locator = count_rows

    def is_empty(self) -> bool:
        return bool(np.isnan(self.values).all())

    def is_numeric(self) -> bool:
        return True

    def numbers(self) -> np.ndarray:
        if (infinite := np.isinf(self.values)).any():
            raise ValueError(f"Column {self.name!r} is infinite at {self.locate(int(infinite.argmax()))}.")
        return self.values

    def labels(self, known: Sequence[str] = ()) -> tuple[np.ndarray, list[str | None]]:
        """Each row's index into the column's labels, and those labels in order. None is an empty cell."""
        distinct, codes = np.unique(self.values, return_inverse=True)
        return codes, [None if np.isnan(value) else cells.number_label(value) for value in distinct.tolist()]


class TextColumn:
    """A column with at least one cell that is not a plain number, held as its distinct cells."""

    def __init__(
        self,
        name: str,
        text: np.ndarray,
        locate: Locator = count_rows,
        decimal: str | None = None,
        doubtful_marks: str = ",",
        stored_as_text: bool = False,
    ) -> None:
        """`doubtful_marks` could separate decimals or thousands. A `decimal` from the user leaves none."""
        self.name, self.locate, self._text = name, locate, text
        self._decimal, self._doubtful_marks, self._stored_as_text = decimal, doubtful_marks, stored_as_text

    @cached_property
    def _distinct(self) -> tuple[np.ndarray, list[str]]:
        text = self._text.tolist()
        seen = {cell: code for code, cell in enumerate(dict.fromkeys(text))}
        codes = np.fromiter(map(seen.__getitem__, text), np.intp, len(text))
        return codes, [cells.tidy(cell) for cell in seen]

    @cached_property
    def _filled(self) -> list[str]:
        return [cell for cell in dict.fromkeys(self._distinct[1]) if not cells.is_missing(cell)]

    def _cell_error(self, cell: str, fault: str) -> ValueError:
        codes, distinct = self._distinct
        place = self.locate(int((codes == distinct.index(cell)).argmax()))
        return ValueError(f"Column {self.name!r} has {cell!r} at {place}, {fault}")

    def is_empty(self) -> bool:
        return not self._filled

    def is_numeric(self) -> bool:
        """Whether the column holds numbers and not categories. Where that is in doubt, raise."""
        advice = (
            f"If these are categories, pass --categorical {self.name!r}; else correct or drop the column."
        )
        if 2 * sum(map(cells.resembles_date, self._filled)) > len(self._filled):
            date = next(filter(cells.resembles_date, self._filled))
            raise self._cell_error(date, f"a date or time, which must be made a number first. {advice}")
        codes, distinct = self._distinct
        numeric = np.array([cells.resembles_number(cell) for cell in distinct])
        filled = np.array([not cells.is_missing(cell) for cell in distinct])
        # By distinct cells for a column that is mostly "unknown", and by rows for one of 0s and 1s.
        if 2 * numeric.sum() >= filled.sum() or 2 * numeric[codes].sum() > filled[codes].sum():
            if stray := next((cell for cell in self._filled if not cells.is_number(cell)), None):
                raise self._cell_error(
                    stray, f"which is not a number, though the column looks numeric. {advice}"
                )
            if self._stored_as_text:
                raise ValueError(f"Column {self.name!r} stores numbers as text. {advice}")
            return True
        if error := next(filter(cells.is_spreadsheet_error, self._filled), None):
            raise self._cell_error(error, f"a spreadsheet's error value. {advice}")
        spellings: dict[str, str] = {}
        for cell in self._filled:
            if (first := spellings.setdefault(cells.fold(cell).rstrip(".,;"), cell)) != cell:
                raise self._cell_error(cell, f"and also the spelling {first!r}. {advice}")
        if len(self._filled) > min(_MOST_UNDECLARED_CATEGORIES, max(10, len(codes) // 2)):
            raise ValueError(
                f"Column {self.name!r} has {len(self._filled)} different texts in {len(codes)} rows, "
                f"such as {self._filled[0]!r}. {advice}"
            )
        return False

    def refuse_stray_code(self) -> None:
        """Raise for a word that stands once among numbered categories. A repeated word is a category."""
        codes, distinct = self._distinct
        counts = np.bincount(codes)
        words = [cell for cell in self._filled if not cells.resembles_number(cell)]
        if len(words) == 1 and len(self._filled) > 2 and counts[distinct.index(words[0])] == 1:
            advice = f"If it is a category, pass --categorical {self.name!r}; else correct it."
            raise self._cell_error(words[0], f"the only cell there that is not a number. {advice}")

    def twins(self) -> tuple[str, str] | None:
        """Two spellings that would be taken for one category, since they are the same number."""
        numeric = not self._stored_as_text and all(map(cells.is_number, self._filled))
        return cells.twins(self._filled, self._decimal or ".") if numeric else None

    def refuse_twins(self) -> None:
        if twins := self.twins():
            advice = (
                f"If they are different categories, pass --categorical {self.name!r}; else use one spelling."
            )
            raise self._cell_error(twins[1], f"and also {twins[0]!r}. {advice}")

    def spellings(self, rows: np.ndarray | slice) -> list[str]:
        codes, distinct = self._distinct
        return sorted({distinct[code] for code in np.unique(codes[rows])})

    def numbers(self) -> np.ndarray:
        return self._numbers

    @cached_property
    def _numbers(self) -> np.ndarray:
        decimal = self._decimal or next(iter(cells.decimal_marks(self._filled)), None)
        mark, other = (",", ".") if decimal == "," else (".", ",")
        # Among fractions that never separate thousands, 3,610 may be a slip for 3.610.
        fractions = [cell for cell in self._filled if mark in cell]
        slips = fractions and self._doubtful_marks and not any(other in cell for cell in fractions)
        values = {}
        for cell in self._filled:
            value = cells.to_number(cell, mark)
            # A cell with both marks, or with neither, has only one reading.
            settled = value is not None and (mark in cell) == (other in cell)
            otherwise = None if settled else cells.to_number(cell, other)
            if value is None and otherwise is not None:
                raise self._cell_error(cell, f"but the decimal mark is {mark!r} (see --decimal).")
            doubtful = (slips and other in cell) or (
                decimal is None and set(cell) & set(self._doubtful_marks)
            )
            if doubtful and otherwise not in (None, value):
                fault = "where the mark could separate decimals or thousands. Pass --decimal . or --decimal ,"
                raise self._cell_error(cell, fault)
            if value is None or math.isinf(value):
                raise self._cell_error(cell, "which is not a finite number.")
            values[cell] = value
        codes, distinct = self._distinct
        return np.array([values.get(cell, np.nan) for cell in distinct])[codes]

    def labels(self, known: Sequence[str] = ()) -> tuple[np.ndarray, list[str | None]]:
        """As for numbers. A `known` label is kept as it is, even if it reads as a number or as missing."""
        kept = set(known)
        numeric = self._filled and not self._stored_as_text and all(map(cells.is_number, self._filled))
        if numeric and not kept >= set(self._filled) and not cells.twins(known, self._decimal or "."):
            return NumberColumn(self.name, self.numbers()).labels()
        if self._filled and all(re.fullmatch("[A-Z]{2}", cell) for cell in self._filled):
            kept.add("NA")  # Among two-letter codes it is Namibia or North America.
        codes, distinct = self._distinct
        names = [None if cells.is_missing(cell) and cell not in kept else cell for cell in distinct]
        ordered: list[str | None] = [None, *sorted({name for name in names if name is not None})]
        position = {name: index for index, name in enumerate(ordered)}
        return np.array([position[name] for name in names], np.intp)[codes], ordered


Column = NumberColumn | TextColumn


def _key(name: str) -> str:
    return cells.fold(name.replace("_", " "))


@dataclass
class Table:
    columns: list[Column]
    rows: int
    locate: Locator = count_rows
    notes: list[str] = field(default_factory=list)
    """What the reader skipped or assumed, for the user to see."""
    unnamed: int = 0
    """How many leading columns have no name in the file, and are called x0, x1 and so on."""
    sparse: bool = False
    """Whether a numbered column that the file never mentions is zero, as in LIBSVM files."""
    default_target: str | None = None
    read_as_text: Callable[[list[int]], list[Column]] | None = None
    """For a text file: the columns at these positions, as they are written."""

    def restore_spelling(self, names: Iterable[str]) -> None:
        """Hold these columns as text, since codes such as 250.1 and 250.10 differ only there."""
        wanted = {self[name].name for name in names}
        places = [i for i, c in enumerate(self.columns) if c.name in wanted and isinstance(c, NumberColumn)]
        if places and self.read_as_text:
            for place, column in zip(places, self.read_as_text(places), strict=True):
                column.name, self.columns[place] = self.columns[place].name, column
            del self._by_folded_name

    @cached_property
    def _by_folded_name(self) -> dict[str, list[Column]]:
        groups: dict[str, list[Column]] = {}
        for column in self.columns:
            groups.setdefault(_key(column.name), []).append(column)
        return groups

    def __getitem__(self, name: str) -> Column:
        """The column of that name, or else the only one that differs from it just in case or underscores."""
        alike = self._by_folded_name.get(_key(name), [])
        matches = [column for column in alike if column.name == name] or alike
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise ValueError(f"{len(matches)} columns are called {name!r}. Give each its own name.")
        if self.sparse and re.fullmatch(r"x\d+", name):
            return NumberColumn(name, np.zeros(self.rows))
        names = [column.name for column in self.columns]
        close = difflib.get_close_matches(name, names, 1)
        sentences = [f"There is no column {name!r}.", *(f"Did you mean {match!r}?" for match in close)]
        raise ValueError(" ".join([*sentences, f"The columns are {listing(names)}.", *self.notes]))

    def names_of(self, given: Iterable[str]) -> set[str]:
        """As `name_of`, where an entry may also list several columns with commas."""
        lists = ([entry] if _key(entry) in self._by_folded_name else entry.split(",") for entry in given)
        return {self.name_of(entry.strip()) for entries in lists for entry in entries}

    def name_of(self, name_or_position: str) -> str:
        """A column's name, given that or its position: from 0, or from -1 at the end."""
        if not re.fullmatch(r"-?\d+", name_or_position) or _key(name_or_position) in self._by_folded_name:
            return self[name_or_position].name
        if not -len(self.columns) <= int(name_or_position) < len(self.columns):
            raise ValueError(
                f"There is no column at position {name_or_position}: "
                f"positions run from 0 to {len(self.columns) - 1}."
            )
        return self.columns[int(name_or_position)].name
