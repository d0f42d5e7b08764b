"""The public test problems of a data folder, and other problems derived from them."""

import csv
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.io

from benchmarks.qp_constructed import in_other_units
from jaxopt_hw.lp_file import read_program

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
    file = read_program(path)
    limits = {name: getattr(file, name) for name in ("lower", "upper", "lb", "ub")}
    problem = {"P": np.zeros((len(file.q),) * 2), "q": file.q, "A": file.A.toarray()} | limits
    verdicts = ("optimal", "infeasible") if row["name"] == _NEARLY_FEASIBLE else (row["status"],)
    value = float(row["objective"]) if row["objective"] else None
    return Case(problem, verdicts, value, file.objective(0.0))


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


def recurved(case: Case, seed: int) -> Case | None:
    """A QP without its P, or an LP with a singular one. Only its evidence can prove the answer."""
    if "nonconvex" in case.verdicts:
        return None
    rng, P = np.random.default_rng(seed), np.zeros_like(case.problem["P"])
    if not case.problem["P"].any():
        size = min(len(P) // 4 + 1, 80)
        root = rng.integers(1, 4, (size, size)) * (rng.uniform(size=(size, size)) < 2 / size)
        P[:size, :size] = root.T @ root
    return Case(case.problem | {"P": P}, (*case.verdicts, "unbounded"))


def negated(case: Case, seed: int) -> Case | None:
    """An LP with its objective reversed, which often makes it unbounded."""
    if case.problem["P"].any() or case.value is None:
        return None
    return Case(case.problem | {"q": -case.problem["q"]}, ("optimal", "unbounded"))


def cut(case: Case, seed: int) -> Case | None:
    """An LP with a row that demands a value 0.1% better than the optimum."""
    P, q, A, lower, upper, *_ = case.problem.values()
    if P.any() or case.value is None:
        return None
    demand = case.value - case.offset - 1e-3 * max(abs(case.value), 1)
    rows = {"A": np.vstack([A, q]), "lower": np.r_[lower, -np.inf], "upper": np.r_[upper, demand]}
    return Case(case.problem | rows, ("infeasible",))


FORMS = {
    "given": lambda case, seed: case,
    "rescaled": rescaled,
    "permuted": permuted,
    "shifted": shifted,
    "dualised": dualised,
    "recurved": recurved,
    "negated": negated,
    "cut": cut,
}
