"""Other solvers, each as a function from a problem, a tolerance and a time limit in seconds to x.

A problem is `P`, `q`, `A` and `b`. It is either in standard form (Ax = b, x ≥ 0), or has Ax ≤ b with x free.
"""

from functools import partial
from typing import NamedTuple

import clarabel
import cvxopt
import highspy
import numpy as np
import piqp
import scipy.sparse as sp


class Problem(NamedTuple):
    P: np.ndarray | None
    q: np.ndarray
    A: np.ndarray
    b: np.ndarray
    standard: bool = False

    def value(self, x: np.ndarray) -> float:
        return self.q @ x + (0 if self.P is None else x @ self.P @ x / 2)

    def violation(self, x: np.ndarray) -> float:
        excess = self.A @ x - self.b
        if self.standard:
            return max(np.max(abs(excess) / (1 + abs(self.A) @ abs(x))), -x.min())
        return np.max(excess / (1 + abs(self.b)))


def from_arguments(arguments: dict) -> Problem:
    """From the keyword arguments that `lp_problems` makes."""
    if "P" in arguments:
        return Problem(arguments["P"], arguments["q"], arguments["A"], arguments["upper"])
    kind = "eq" if "A_eq" in arguments else "ub"
    return Problem(None, arguments["c"], arguments[f"A_{kind}"], arguments[f"b_{kind}"], kind == "eq")


def piqp_dense(problem: Problem, tol: float, seconds: float) -> np.ndarray:
    (P, q, A, b, standard), solver = problem, piqp.DenseSolver()
    for name in ("eps_abs", "eps_rel", "eps_duality_gap_abs", "eps_duality_gap_rel"):
        setattr(solver.settings, name, tol)
    constraints = {"A": A, "b": b, "x_l": np.zeros(len(q))} if standard else {"G": A, "h_u": b}
    solver.setup(np.zeros((len(q),) * 2, order="F") if P is None else P.T, q, **constraints)
    solver.solve()
    return solver.result.x


def cvxopt_dense(problem: Problem, tol: float, seconds: float) -> np.ndarray:
    options = {"show_progress": False, "abstol": tol, "reltol": tol, "feastol": tol}
    q, A, b = problem[1:4]
    if problem.standard:
        # CVXOPT is far quicker on the dual, whose multipliers are x.
        solution = cvxopt.solvers.lp(*map(cvxopt.matrix, (-b, A.T, q)), kktsolver="chol", options=options)[
            "z"
        ]
    elif problem.P is None:
        solution = cvxopt.solvers.lp(*map(cvxopt.matrix, (q, A, b)), kktsolver="chol", options=options)["x"]
    else:
        solution = cvxopt.solvers.qp(*map(cvxopt.matrix, problem[:4]), options=options)["x"]
    return np.ravel(solution)


def clarabel_sparse(problem: Problem, tol: float, seconds: float) -> np.ndarray:
    (P, q, A, b, standard), settings = problem, clarabel.DefaultSettings()
    settings.verbose, settings.time_limit = False, seconds
    settings.tol_feas = settings.tol_gap_abs = settings.tol_gap_rel = tol
    A, cones = sp.csc_matrix(A), [clarabel.NonnegativeConeT(len(b))]
    if standard:
        cones = [clarabel.ZeroConeT(len(b)), clarabel.NonnegativeConeT(len(q))]
        A, b = sp.vstack([A, -sp.eye(len(q))], format="csc"), np.r_[b, np.zeros(len(q))]
    P = sp.csc_matrix((len(q),) * 2 if P is None else np.triu(P))
    return np.array(clarabel.DefaultSolver(P, q, A, b, cones, settings).solve().x)


def highs(method: str, problem: Problem, tol: float, seconds: float) -> np.ndarray:
    (P, q, A, b, standard), solver = problem, highspy.Highs()
    options = {"output_flag": False, "presolve": "off", "run_crossover": "off", "time_limit": seconds}
    for name, value in (options | {"solver": method, "ipm_optimality_tolerance": tol}).items():
        solver.setOptionValue(name, value)
    A, columns = sp.csr_array(A), len(q)
    solver.addVars(columns, np.full(columns, 0 if standard else -np.inf), np.full(columns, np.inf))
    solver.changeColsCost(columns, np.arange(columns), q)
    solver.addRows(len(b), b if standard else np.full(len(b), -np.inf), b, A.nnz, A.indptr, A.indices, A.data)
    if P is not None:
        P = sp.csc_array(np.tril(P))
        solver.passHessian(columns, P.nnz, highspy.HessianFormat.kTriangular, P.indptr, P.indices, P.data)
    solver.run()
    return np.array(solver.getSolution().col_value)


# CVXOPT is never far from the fastest, so its time is a good limit for the others.
PEERS = {
    "CVXOPT": cvxopt_dense,
    "PIQP": piqp_dense,
    "Clarabel": clarabel_sparse,
    "HiGHS default": partial(highs, "choose"),
    "HiGHS IPM": partial(highs, "ipm"),
}
