"""Seeded dense programs that are feasible and bounded, as keyword arguments of `linprog` and `solve_qp`."""

import numpy as np


def tall_lp(rows: int, columns: int, seed: int = 0) -> dict:
    """Minimise c'x subject to Ax ≤ b, with x free. A positive mix of the rows is −c, which bounds it."""
    rng = np.random.default_rng(seed)
    A = rng.standard_normal((rows, columns))
    b = A @ rng.standard_normal(columns) + rng.uniform(size=rows)
    return {"c": -rng.uniform(size=rows) @ A, "A_ub": A, "b_ub": b, "bounds": (None, None)}


def wide_lp(rows: int, columns: int, seed: int = 0) -> dict:
    """The standard form: minimise c'x subject to Ax = b and x ≥ 0."""
    rng = np.random.default_rng(seed)
    A = rng.standard_normal((rows, columns))
    c = rng.standard_normal(rows) @ A + rng.uniform(size=columns)
    return {"c": c, "A_eq": A, "b_eq": A @ rng.uniform(size=columns)}


def tall_qp(rows: int, columns: int, seed: int = 0) -> dict:
    """The constraints and the linear term of `tall_lp`, with a dense positive definite P."""
    lp = tall_lp(rows, columns, seed)
    root = np.random.default_rng([seed, 1]).standard_normal((columns, columns))
    P = root @ root.T / columns + 0.1 * np.eye(columns)
    return {"P": P, "q": lp["c"], "A": lp["A_ub"], "upper": lp["b_ub"]}
