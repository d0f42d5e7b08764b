"""Seeded programs that are built around a known verdict, as keyword arguments of `solve_qp`.

They mix equalities, ranges, absent limits, fixed and free variables, and repeated and empty rows.
"""

import numpy as np


def _matrices(rng: np.random.Generator, rows: int, columns: int, curvature: str) -> tuple:
    """A, and a root of P = root'root, which is singular."""
    A = rng.standard_normal((rows, columns)) * (rng.uniform(size=(rows, columns)) < rng.uniform(0.3, 1.3))
    A[0], A[1] = 2 * A[2], 0
    root = rng.standard_normal((rng.integers(1, columns), columns))
    if curvature == "diagonal":
        root = np.diag(rng.uniform(0.5, 2, columns) * rng.integers(2, size=columns))
    return A, root * (curvature != "none")


def _limits_around(rng: np.random.Generator, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    room = np.where(rng.uniform(size=(2, len(values))) < 0.5, np.inf, rng.uniform(0.1, 2, (2, len(values))))
    return values - room[0], values + room[1]


def _arguments(root, q, A, lower, upper) -> dict:
    rows = len(A)
    limits = {"lower": lower[:rows], "upper": upper[:rows], "lb": lower[rows:], "ub": upper[rows:]}
    return {"P": root.T @ root, "q": q, "A": A} | limits


def optimal(
    seed: int, rows: int, columns: int, curvature: str, degenerate: bool = False
) -> tuple[dict, float]:
    """A problem and its optimal value. A degenerate one has surplus active limits and zero multipliers."""
    rng = np.random.default_rng(seed)
    A, root = _matrices(rng, rows, columns, curvature)
    G, x = np.vstack([A, np.eye(columns)]), rng.standard_normal(columns)
    values, y = G @ x, np.zeros(len(G))
    lower, upper = _limits_around(rng, values)
    for index in rng.permutation(len(G))[: min(columns + 6, len(G)) if degenerate else columns]:
        y[index] = rng.standard_normal()
        is_equality = rng.uniform() < 0.25
        if y[index] > 0 or is_equality:
            upper[index] = values[index]
        if y[index] < 0 or is_equality:
            lower[index] = values[index]
        y[index] *= not degenerate or rng.uniform() < 0.6
    q = -root.T @ root @ x - y @ G
    return _arguments(root, q, A, lower, upper), np.sum((root @ x) ** 2) / 2 + q @ x


def infeasible(seed: int, rows: int, columns: int, curvature: str, margin: float = 1.0) -> dict:
    """The limits on a few rows and variables contradict each other by `margin`. There may be a ray too."""
    rng = np.random.default_rng(seed)
    A, root = _matrices(rng, rows, columns, curvature)
    weights = rng.standard_normal(rows) * (rng.uniform(size=rows) < 0.5)
    weights[-1] = 1
    free = rng.uniform(size=columns) < 0.5
    A[-1, free] = -(weights[:-1] @ A[:-1])[free]
    G, y = np.vstack([A, np.eye(columns)]), np.r_[weights, np.where(free, 0, -weights @ A)]
    values = G @ rng.standard_normal(columns)
    lower, upper = _limits_around(rng, values)
    upper[y > 0], lower[y < 0] = values[y > 0], values[y < 0]
    lower[rows - 1], upper[rows - 1] = -np.inf, values[rows - 1] - margin
    return _arguments(root, rng.standard_normal(columns), A, lower, upper)


def unbounded(seed: int, rows: int, columns: int, curvature: str) -> dict:
    """A feasible problem with a ray, along which some rows stay constant."""
    rng = np.random.default_rng(seed)
    A, root = _matrices(rng, rows, columns, curvature)
    ray = rng.standard_normal(columns) * (rng.uniform(size=columns) < 0.5)
    ray[0] = 1
    if curvature == "diagonal":
        root[:, ray != 0] = 0
    root[:, 0] -= root @ ray
    level = rng.uniform(size=rows) < 0.4
    A[level, 0] = -A[level, 1:] @ ray[1:]
    G = np.vstack([A, np.eye(columns)])
    change = np.where(np.r_[level, np.zeros(columns, bool)], 0, G @ ray)
    lower, upper = _limits_around(rng, G @ rng.standard_normal(columns))
    upper[change > 0], lower[change < 0] = np.inf, -np.inf
    q = rng.standard_normal(columns)
    q[0] -= q @ ray + 1
    return _arguments(root, q, A, lower, upper)


def in_other_units(problem: dict, seed: int, decades: float) -> tuple[dict, float]:
    """The problem with each row, each variable and the objective rescaled, and the last factor."""
    rng = np.random.default_rng(seed)
    rows, columns, cost = (10 ** rng.uniform(-decades, decades, size) for size in (*problem["A"].shape, None))
    return {
        "P": cost * problem["P"] * columns * columns[:, None],
        "q": cost * problem["q"] * columns,
        "A": rows[:, None] * problem["A"] * columns,
        "lower": rows * problem["lower"],
        "upper": rows * problem["upper"],
        "lb": problem["lb"] / columns,
        "ub": problem["ub"] / columns,
    }, cost
