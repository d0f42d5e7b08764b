"""Checks a result of `solve_qp` by plain arithmetic. Each measure is relative, and 0 if exact."""

import numpy as np


def _stacked(problem: dict) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    G = np.vstack([problem["A"], np.eye(len(problem["q"]))])
    return G, np.r_[problem["lower"], problem["lb"]], np.r_[problem["upper"], problem["ub"]]


def _share(residual: np.ndarray, terms: np.ndarray) -> float:
    return float(np.max(abs(residual) / np.maximum(terms, np.finfo(float).tiny)))


def violation(problem: dict, x: np.ndarray) -> float:
    G, lower, upper = _stacked(problem)
    return _share(G @ x - np.clip(G @ x, lower, upper), 1 + abs(G) @ abs(x))


def optimality_error(problem: dict, x: np.ndarray, multipliers: np.ndarray) -> float:
    (G, lower, upper), P, q = _stacked(problem), problem["P"], problem["q"]
    stationarity = _share(
        P @ x + q + multipliers @ G, 1 + abs(P) @ abs(x) + abs(q) + abs(multipliers) @ abs(G)
    )
    limits = np.select([multipliers > 0, multipliers < 0], [upper, lower])
    gap = x @ P @ x + q @ x + multipliers @ limits
    return max(violation(problem, x), stationarity, abs(gap) / (1 + abs(x @ P @ x / 2 + q @ x)))


def farkas_error(problem: dict, weights: np.ndarray) -> float:
    G, lower, upper = _stacked(problem)
    contradicts = weights @ np.select([weights > 0, weights < 0], [upper, lower]) < 0
    return _share(weights @ G, abs(weights) @ abs(G)) if contradicts else np.inf


def ray_error(problem: dict, x: np.ndarray, ray: np.ndarray) -> float:
    (G, lower, upper), P = _stacked(problem), problem["P"]
    change = G @ ray
    stopped = np.where(np.isfinite(np.where(change > 0, upper, lower)), change, 0)
    error = max(violation(problem, x), _share(stopped, abs(G) @ abs(ray)), _share(P @ ray, abs(P) @ abs(ray)))
    return error if problem["q"] @ ray < 0 else np.inf


def evidence_error(problem: dict, result) -> float:
    """How far the result's evidence is from proving its verdict. Other statuses claim nothing."""
    match result.status.name:
        case "OPTIMAL":
            return optimality_error(problem, result.x, np.r_[result.y, result.z])
        case "INFEASIBLE":
            return farkas_error(problem, result.farkas)
        case "UNBOUNDED":
            return ray_error(problem, result.x, result.ray)
    return 0.0
