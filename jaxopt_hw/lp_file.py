"""Linear and quadratic programs from MPS and LP files. HiGHS parses them, and solves nothing."""

import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import highspy
import numpy as np
import scipy.sparse

from jaxopt_hw.core.text import listing
from jaxopt_hw.tables.content import decode, read_bytes

# As far as HiGHS allows, it neither drops nor refuses a number for its size.
_OPTIONS = {
    "log_to_console": False,
    "small_matrix_value": 1e-12,
    "large_matrix_value": np.inf,
    "infinite_cost": np.inf,
}
_FIXED_FORMAT = re.compile(r"(name|row|column)\b.* with spaces", re.IGNORECASE)
_TINY_ENTRIES = re.compile(r"contains (\d+) \|values?\| in .* at/below")
# What is left where a decimal comma, a typeset sign or a bracketed sum is taken for a name.
_BROKEN_NAME = re.compile(r",\d.*|.*[−–≤≥×].*|[^()]*\([^)]*|[^(]*\).*")


@dataclass(frozen=True)
class ProgramFile:
    """The objective of the file is `sign` · (½x'Px + q'x) + `offset`, so a maximum is negated in P and q."""

    P: scipy.sparse.csc_array | None
    q: np.ndarray
    A: scipy.sparse.csc_array
    lower: np.ndarray
    upper: np.ndarray
    lb: np.ndarray
    ub: np.ndarray
    sign: int
    offset: float
    row_names: list[str]
    variable_names: list[str]
    notes: list[str]

    @property
    def arguments(self) -> tuple[Any, ...]:
        """Those of `solve_qp`."""
        return self.P, self.q, self.A, self.lower, self.upper, self.lb, self.ub

    def objective(self, fun: float) -> float:
        """The file's objective, from the value that `solve_qp` reports."""
        return self.sign * fun + self.offset


def read_program(path: str | PathLike[str]) -> ProgramFile:
    """Read an MPS or LP file, which may be compressed. The format is told from the content.

    Raises `ValueError` for integer variables, and wherever the parser would skip a part of the file.
    """
    text = decode(read_bytes(Path(path)))
    is_mps = re.search(r"(?im)^[ \t]*ROWS[ \t]*$", text) is not None
    model, warnings = _parse(text, "mps" if is_mps else "lp")
    lp, notes = model.lp_, list(_notes(warnings))
    names = lp.col_names_
    if not lp.num_col_:
        raise ValueError("The file has no variables.")
    kinds = zip(names, lp.integrality_, strict=False)
    if discrete := [name for name, kind in kinds if kind != highspy.HighsVarType.kContinuous]:
        raise ValueError(
            "Integer and semi-continuous variables are not supported, and the file has "
            f"{listing(discrete, 5)}. Use a mixed-integer solver such as HiGHS."
        )
    if is_mps:
        _check_mps(text, free_format=not any(map(_FIXED_FORMAT.search, warnings)))
    elif broken := next(filter(_BROKEN_NAME.fullmatch, names), None):
        raise ValueError(
            f"{broken!r} would be read as a variable's name. An LP file takes decimal points, "
            "the signs + and - of the keyboard, and no brackets around sums."
        )
    sign = _mps_sign(text) if is_mps else int(lp.sense_)
    q, A = sign * np.array(lp.col_cost_), _matrix(lp.a_matrix_, lp.num_row_, lp.num_col_)
    used, P = (q != 0) | (A.count_nonzero(axis=0) > 0), None
    if model.hessian_.dim_:
        triangle = _matrix(model.hessian_, lp.num_col_, lp.num_col_)
        P = sign * (triangle + scipy.sparse.tril(triangle, -1).T).tocsc()
        used |= P.count_nonzero(axis=0) > 0
    if not used.all():
        unused = listing((names[index] for index in np.flatnonzero(~used)), 5)
        notes.append(f"These variables are in no constraint and not in the objective: {unused}.")
    lower, upper, lb, ub = map(np.array, (lp.row_lower_, lp.row_upper_, lp.col_lower_, lp.col_upper_))
    rows = [name.removeprefix("HiGHS_") for name in lp.row_names_]
    return ProgramFile(P, q, A, lower, upper, lb, ub, sign, lp.offset_, rows, names, notes)


def _parse(text: str, suffix: str) -> tuple[Any, list[str]]:
    """HiGHS's model and its warnings. It reads only files, and takes the format from the name."""
    highs, log = highspy.Highs(), []
    for option in _OPTIONS.items():
        highs.setOptionValue(*option)
    highs.cbLogging.subscribe(lambda event: log.append(event.message))
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / f"program.{suffix}"
        copy.write_bytes(text.encode())
        status = highs.readModel(str(copy))
    log = [entry.replace(f"{copy}:", "line ").replace(str(copy), "the file").strip() for entry in log]
    warnings, errors = (
        [entry.removeprefix(kind).strip() for entry in log if entry.startswith(kind)]
        for kind in ("WARNING:", "ERROR:")
    )
    if status == highspy.HighsStatus.kError:
        cause = "\n".join(warnings[:1] + errors[:1])
        kind = "an MPS file" if suffix == "mps" else "an LP file (and has no ROWS line, as MPS files do)"
        raise ValueError(f"The file cannot be read as {kind}: {cause}")
    return highs.getModel(), warnings


def _notes(warnings: list[str]) -> Iterator[str]:
    """Most warnings say that the parser skipped something, which would make it another problem."""
    for warning in warnings:
        if tiny := _TINY_ENTRIES.search(warning):
            yield f"Matrix entries of size 1e-12 or less are read as 0. The file has {tiny[1]}."
        elif not _FIXED_FORMAT.search(warning) and "coefficients are summed" not in warning:
            raise ValueError(f"A part of the file would be skipped or misread: {warning}")


def _check_mps(text: str, free_format: bool) -> None:
    """Refuse what HiGHS passes over without a warning."""
    chosen = re.search(r"(?im)^[ \t]*OBJNAME\s+(\S+)", text)
    first = re.search(r"(?im)^[ \t]*N[ \t]+(\S+)", text)
    if chosen and first and chosen[1] != first[1]:
        raise ValueError(f"OBJNAME is not supported. Make {chosen[1]!r} the first row of type N.")
    section = re.search(r"(?im)^[ \t]*COLUMNS[ \t]*$", text)
    if not free_format or not section:
        return
    # The first line that is not a comment, a blank, or a column with one or two pairs of a row and a value.
    other = re.compile(r"(?:[ \t]*(?:\*.*|\S+(?:[ \t]+\S+[ \t]+\S+){1,2}|)[ \t]*\n)*+(.*)")
    if (line := other.match(text, section.end())) and len(line[1].split()) == 4:
        number = text.count("\n", 0, line.start(1)) + 1
        raise ValueError(f"Line {number}, {line[1].strip()!r}, names a row but gives no value for it.")


def _mps_sign(text: str) -> int:
    """HiGHS misses OBJSENSE MAXIMIZE on one line, and the comment in which PuLP writes the sense."""
    found = re.search(r"(?im)^[ \t]*OBJSENSE\s+(?:\*.*\s+)*(\S+)", text) or re.match(r"\*SENSE:(\S+)", text)
    sense = found[1].upper() if found else "MIN"
    if not sense.startswith(("MIN", "MAX")):
        raise ValueError(f"The objective's sense must be MIN or MAX, but it is {sense!r}.")
    return -1 if sense.startswith("MAX") else 1


def _matrix(stored: Any, rows: int, columns: int) -> scipy.sparse.csc_array:
    entries = np.array(stored.value_, float), np.array(stored.index_, int), np.array(stored.start_, int)
    return scipy.sparse.csc_array(entries, shape=(rows, columns))
