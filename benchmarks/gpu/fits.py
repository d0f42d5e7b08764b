"""Whole logistic fits on data that is already on the device, beside optax's L-BFGS and plain Newton."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

import jaxopt_hw as jh
from benchmarks.glm_peers import accurate_call, optax_lbfgs
from benchmarks.timing import measure

ACCURACY = {"float64": 1e-8, "float32": 1e-6}

matmul = partial(jnp.matmul, precision="highest")


@partial(jax.jit, static_argnums=(0, 1, 2, 3))
def device_dataset(rows: int, columns: int, correlated: bool, dtype: str) -> tuple[jax.Array, jax.Array]:
    """The distribution of `benchmarks.problems.dataset`, drawn on the device."""
    keys = iter(jax.random.split(jax.random.key(0), 7))

    def normal(*shape: int) -> jax.Array:
        return jax.random.normal(next(keys), shape, jnp.float32)

    X = normal(rows, columns)
    if correlated:
        factors = max(columns // 10, 1)
        X = 0.3 * X + normal(rows, factors) @ normal(factors, columns) / factors**0.5
    z = X @ normal(columns)
    y = jax.random.logistic(next(keys), (rows,)) < 2.5 * z / z.std() - 1
    if correlated:
        X = (X + normal(columns)) * jnp.exp(normal(columns))
    return X.astype(dtype), y.astype(dtype)


@jax.jit
def objective(X: jax.Array, y: jax.Array, coef: jax.Array, intercept: jax.Array) -> jax.Array:
    """In float64, whatever the data's dtype."""
    coef = coef.astype(float)
    z = jnp.sum(X * coef, 1) + intercept
    return jnp.sum(jnp.logaddexp(0, z) - y * z) + coef @ coef / 2


@jax.jit
def plain_newton(X: jax.Array, y: jax.Array, weights: Any, tol: float, max_iter: int) -> jax.Array:
    """The obvious code, with l2 = 1. The last variable is the intercept."""
    A = jnp.pad(X, ((0, 0), (0, 1)), constant_values=1)
    ridge = jnp.ones(A.shape[1], A.dtype).at[-1].set(0)

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        w, _, count = carry
        mean = jax.nn.sigmoid(matmul(A, w))
        gradient = matmul(weights * (mean - y), A) + ridge * w
        hessian = matmul(A.T * (weights * mean * (1 - mean)), A) + jnp.diag(ridge)
        change = jax.scipy.linalg.solve(hessian, gradient, assume_a="pos")
        return w - change, matmul(gradient, change) / len(y), count + 1

    start = jnp.zeros_like(ridge), jnp.array(jnp.inf, A.dtype), 0
    return jax.lax.while_loop(lambda carry: (carry[1] > tol) & (carry[2] < max_iter), step, start)[0]


def fit_row(rows: int, columns: int, correlated: bool, dtype: str) -> dict[str, Any]:
    X, y = device_dataset(rows, columns, correlated, dtype)
    first, warm, fit = measure(lambda: jh.fit_glm(X, y, l2=1.0), budget=0.3)
    tight = jh.fit_glm(X, y, l2=1.0, tol=1e-14 if dtype == "float64" else 1e-9)
    best = objective(X, y, tight.coef, tight.intercept)

    def gap(coef: jax.Array, intercept: jax.Array) -> float:
        return float(objective(X, y, coef, intercept) / best - 1)

    def baseline(solve: Any, limit: float) -> float | None:
        split = jax.jit(lambda w: (w[:-1], w[-1]))
        found = accurate_call(lambda *stop: split(solve(X, y, 1.0, *stop)), gap, limit, ACCURACY[dtype])
        return found and found[0]

    assert fit.success and gap(fit.coef, fit.intercept) <= ACCURACY[dtype]
    newton = baseline(plain_newton, 30 * warm)
    lbfgs = baseline(optax_lbfgs(intercept=True), 2 * (newton or 15 * warm))
    return {
        "problem": f"{'correlated' if correlated else 'independent'} {rows:,}×{columns:,}",
        "dtype": dtype,
        "first seconds": first,
        "seconds": warm,
        "iterations": fit.nit,
        "Newton seconds": newton,
        "L-BFGS seconds": lbfgs,
        "ratio": min(filter(None, (newton, lbfgs)), default=float("nan")) / warm,
    }


def fit_rows(problems: list[tuple[int, int, bool]]) -> Iterator[dict[str, Any]]:
    return (fit_row(*problem, dtype) for problem in problems for dtype in ACCURACY)
