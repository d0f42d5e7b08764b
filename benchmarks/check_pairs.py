"""Seeded function and gradient pairs, right and wrong, for judging derivative checkers."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np


class Pair(NamedTuple):
    name: str
    fun: Callable[[Any], Any]
    jac: Callable[[Any], Any]
    x0: np.ndarray
    right: bool


def _functions(xp: Any, A: np.ndarray, b: np.ndarray, x0: np.ndarray) -> dict[str, tuple[Any, Any]]:
    def sigmoid(z: Any) -> Any:
        return (1 + xp.tanh(z / 2)) / 2

    def softmax(z: Any) -> Any:
        return xp.exp(z) / xp.exp(z).sum()

    def chain_gradient(x: Any) -> Any:
        gaps = xp.roll(x, -1) - x**2
        return 200 * xp.roll(gaps, 1) - 400 * x * gaps - 2 * (1 - x)

    limits = A @ x0 + b**2 + 1e-3
    return {
        "linear": (lambda x: xp.sum(A[0] * x), lambda x: A[0] + 0 * x),
        "least squares": (lambda x: xp.sum((A @ x - b) ** 2) / 2, lambda x: A.T @ (A @ x - b)),
        "cubic": (lambda x: xp.sum(A[0] * x**3), lambda x: 3 * A[0] * x**2),
        "logistic": (lambda x: xp.logaddexp(0, A @ x).sum(), lambda x: A.T @ sigmoid(A @ x)),
        "log-sum-exp": (lambda x: xp.log(xp.exp(A @ x).sum()), lambda x: A.T @ softmax(A @ x)),
        "waves": (lambda x: xp.sin(30 * A @ x).sum(), lambda x: 30 * A.T @ xp.cos(30 * A @ x)),
        "Rosenbrock": (lambda x: xp.sum(100 * (xp.roll(x, -1) - x**2) ** 2 + (1 - x) ** 2), chain_gradient),
        "barrier": (lambda x: -xp.log(limits - A @ x).sum(), lambda x: A.T @ (1 / (limits - A @ x))),
        "norm": (lambda x: xp.sqrt(xp.sum(x**2)), lambda x: x / xp.sqrt(xp.sum(x**2))),
    }


def _pairs_at(rng: np.random.Generator, xp: Any, size: int, kind: int) -> Iterator[Pair]:
    A, b, x0 = rng.normal(size=(30, size)) / np.sqrt(size), rng.normal(size=30), rng.normal(size=size)
    name, (fun, jac) = list(_functions(xp, A, b, x0).items())[kind % 9]
    height = 10 ** rng.uniform(-8, 10)
    width = 10 ** rng.uniform(-8, 10) if rng.random() < 0.5 else 1.0
    gradient = _functions(np, A, b, x0)[name][1](x0)
    unit = rng.normal(size=size) if rng.random() < 0.5 else np.eye(1, size, rng.integers(size))[0]
    faults = [(1 + 1e-4, 0 * unit), (1.0, 1e-4 * np.linalg.norm(gradient) * unit / np.linalg.norm(unit))]
    for right, (factor, shift) in ((True, (1.0, 0 * unit)), (False, faults[rng.integers(2)])):
        yield Pair(
            f"{name}, {xp.__name__}, n={size}, f×{height:.0e}, x×{width:.0e}",
            lambda x: height * fun(x / width),
            lambda x, factor=factor, shift=shift: height / width * (factor * jac(x / width) + shift),
            width * x0,
            right,
        )


def seeded_pairs(seed: int, numpy_points: int, jax_points: int) -> Iterator[Pair]:
    """At each point, the right gradient and one with a relative error of 1e-4.

    The function is scaled by 1e-8 to 1e10, and so is x at half of the points.
    """
    rng = np.random.default_rng(seed)
    for kind in range(numpy_points):
        yield from _pairs_at(rng, np, int(rng.choice([1, 2, 5, 20, 80, 500])), kind)
    for kind in range(jax_points):
        yield from _pairs_at(rng, jnp, (4, 40, 300)[kind % 9 // 3], kind)
