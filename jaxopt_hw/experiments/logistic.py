"""Logistic regression with labels ±1 and no intercept, in the data's own units, as `minimize` sees it."""

import warnings
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxopt_hw.core.status import ConvergenceWarning
from jaxopt_hw.solvers.minimize import MinimizeResult, minimize


class Logistic(NamedTuple):
    X: np.ndarray
    signs: np.ndarray
    lam: float

    @classmethod
    def of(cls, X: np.ndarray, y: np.ndarray, lam: float) -> "Logistic":
        """From labels 0 and 1."""
        return cls(X, 2.0 * y - 1, lam)

    @property
    def lipschitz(self) -> float:
        return float(np.linalg.norm(self.X, 2) ** 2 / 4 + self.lam)

    def error_rate(self, w: np.ndarray) -> float:
        return float(np.mean((self.X @ w > 0) != (self.signs > 0)))

    def solve(self, method: str, start: np.ndarray | None = None, **options: Any) -> MinimizeResult:
        """`minimize`, from zero by default. It does not warn, since some runs are meant to fail."""
        start = np.zeros(self.X.shape[1]) if start is None else start
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            return minimize(_loss, start, tuple(self), method, **options)


def _loss(w: Array, X: Array, signs: Array, lam: Array) -> Array:
    return jnp.logaddexp(0, -signs * (X @ w)).sum() + lam / 2 * w @ w
