"""The public test problems of a data folder, and equivalent forms of them."""

import csv
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import highspy
import numpy as np
import scipy.io
import scipy.sparse

from benchmarks.qp_constructed import in_other_units

# It misses feasibility by about 1e-9, which is within the tolerance.
_NEARLY_FEASIBLE = "cplex2"


class Case(NamedTuple):
    problem: dict
    """The keyword arguments of `solve_qp`."""
    verdicts: tuple[str, ...]
    """The right statuses, in lower case."""
    value: float | None = None
    offset: float = 0.0
    """A constant that `value` includes and the problem does not."""
    x: list[float] | None = None


def _netlib(path: Path, row: dict) -> Case:
    highs = highspy.Highs()
    highs.silent()
    highs.readModel(str(path))
    lp = highs.getLp()
    entries = lp.a_matrix_.value_, lp.a_matrix_.index_, lp.a_matrix_.start_
    A = scipy.sparse.csc_array(entries, (lp.num_row_, lp.num_col_)).toarray()
    limits = {"lower": lp.row_lower_, "upper": lp.row_upper_, "lb": lp.col_lower_, "ub": lp.col_upper_}
    problem = {"P": np.zeros((lp.num_col_,) * 2), "q": np.array(lp.col_cost_), "A": A}
    verdicts = ("optimal", "infeasible") if row["name"] == _NEARLY_FEASIBLE else (row["status"],)
    value = float(row["objective"]) if row["objective"] else None
    return Case(
        problem | {key: np.array(limit) for key, limit in limits.items()}, verdicts, value, lp.offset_
    )


def _maros(path: Path, row: dict) -> Case:
    data = scipy.io.loadmat(path)
    P, A = (data[key].astype(float).toarray() for key in "PA")
    q, lower, upper, offset = (data[key].astype(float).ravel() for key in "qlur")
    lower, upper = (
        np.where(abs(limit) >= 1e20, np.copysign(np.inf, limit), limit) for limit in (lower, upper)
    )
    rows = len(A) - len(q)
    limits = {"lower": lower[:rows], "upper": upper[:rows], "lb": lower[rows:], "ub": upper[rows:]}
    return Case({"P": P, "q": q, "A": A[:rows]} | limits, ("optimal",), float(row["objective"]), offset[0])


def _edge(entry: dict) -> Case:
    names = {"P": "P", "q": "q", "A": "C", "lower": "l", "upper": "u", "lb": "lb", "ub": "ub"}
    problem = {name: np.array(entry[key], float) for name, key in names.items()}
    problem["A"] = problem["A"].reshape(-1, len(problem["q"]))
    return Case(problem, (entry["status"],), entry["objective"], x=entry["x"])


def catalogue(folder: Path) -> Iterator[tuple[str, str, Callable[[], Case]]]:
    """The set, the name and a loader of each problem."""
    for row in csv.DictReader((folder / "netlib/expected.csv").read_text().splitlines()):
        group = "netlib" if row["status"] == "optimal" else "infeasible"
        yield group, row["name"], partial(_netlib, folder / f"netlib/{row['name']}.mps.gz", row)
    for row in csv.DictReader((folder / "maros/expected.csv").read_text().splitlines()):
        yield "maros", row["name"], partial(_maros, folder / f"maros/{row['name']}.mat", row)
    for index, entry in enumerate(json.loads((folder / "qp_edge_cases.json").read_text())):
        yield "edge", f"edge{index}", partial(_edge, entry)


def rescaled(case: Case, seed: int) -> Case:
    """Each row, each variable and the objective in units up to 100 times larger or smaller."""
    problem, factor = in_other_units(case.problem, seed, decades=2)
    return Case(problem, case.verdicts, case.value and factor * case.value, factor * case.offset)


def permuted(case: Case, seed: int) -> Case:
    """Rows and variables in another order, and half of each negated."""
    rng, (P, q, A, lower, upper, lb, ub) = np.random.default_rng(seed), case.problem.values()
    (rows, row_signs), (order, signs) = ((rng.permutation(n), rng.choice([-1, 1], n)) for n in A.shape)
    lower, upper = np.sort([lower[rows] * row_signs, upper[rows] * row_signs], axis=0)
    lb, ub = np.sort([lb[order] * signs, ub[order] * signs], axis=0)
    P, A = P[order][:, order] * signs * signs[:, None], A[rows][:, order] * signs * row_signs[:, None]
    problem = {"P": P, "q": q[order] * signs, "A": A, "lower": lower, "upper": upper, "lb": lb, "ub": ub}
    return case._replace(problem=problem, x=None)


def shifted(case: Case, seed: int) -> Case:
    """The origin moved to a random point, which perturbs every limit and takes the zeros out of them."""
    P, q, A, lower, upper, lb, ub = case.problem.values()
    origin = np.random.default_rng(seed).integers(-8, 9, len(q)) / 8
    limits = {"lower": lower - A @ origin, "upper": upper - A @ origin, "lb": lb - origin, "ub": ub - origin}
    offset = case.offset + origin @ (P @ origin / 2 + q)
    return Case({"P": P, "q": q + P @ origin, "A": A} | limits, case.verdicts, case.value, offset)


def dualised(case: Case, seed: int) -> Case | None:
    """The dual of a linear program: a variable for each finite limit, and a row for each variable."""
    P, q, A, lower, upper, lb, ub = case.problem.values()
    if P.any() or len(case.verdicts) > 1:
        return None
    # A lower bound of zero costs nothing in the dual, so its variable is only the slack of a row.
    G, lower, upper = (
        np.vstack([A, np.eye(len(q))]),
        np.r_[lower, np.where(lb == 0, -np.inf, lb)],
        np.r_[upper, ub],
    )
    above, below = np.isfinite(upper), np.isfinite(lower) & (lower != upper)
    cost, matrix = np.r_[upper[above], -lower[below]], np.vstack([G[above], -G[below]]).T
    least = np.r_[np.where(lower == upper, -np.inf, 0)[above], np.zeros(below.sum())]
    limits = {
        "lower": -q,
        "upper": np.where(lb == 0, np.inf, -q),
        "lb": least,
        "ub": np.full(len(cost), np.inf),
    }
    problem = {"P": np.zeros((len(cost),) * 2), "q": cost, "A": matrix} | limits
    if case.value is None:
        return Case(problem, ("unbounded", "infeasible"))
    return Case(problem, case.verdicts, -case.value, -case.offset)


FORMS = {
    "given": lambda case, seed: case,
    "rescaled": rescaled,
    "permuted": permuted,
    "shifted": shifted,
    "dualised": dualised,
}
