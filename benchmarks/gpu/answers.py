"""Every solver's answer on the default device, against its answer on the CPU."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxopt_hw as jh
from benchmarks.lp_problems import tall_lp, tall_qp
from benchmarks.problems import dataset

TOLERANCE = 1e-6

Case = Callable[[], tuple[Any, Any]]
"""Gives a status and an array."""


def glm(field: str, X: np.ndarray, y: np.ndarray, solve: Any = None, **settings: Any) -> Case:
    def case() -> tuple[Any, Any]:
        fit = (solve or jh.fit_glm)(X, y, **settings)
        return fit.status, getattr(fit, field)

    return case


def solution(solve: Callable[..., Any], **problem: Any) -> Case:
    def case() -> tuple[Any, Any]:
        result = solve(**problem)
        return result.status, result.x

    return case


def rosenbrock(x: jax.Array) -> jax.Array:
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def cases() -> dict[str, Case]:
    X, y = dataset(2000, 20)
    rare = np.c_[X[:, 1:], y * (np.arange(len(y)) < 30)]
    resamples = np.random.default_rng(0).poisson(size=(16, len(y)))
    return {
        "logistic": glm("coef", X, y, l2=1.0),
        "linprog": solution(jh.linprog, **tall_lp(150, 50)),
        "standard errors": glm("stderr", X, y),
        "separated": glm("direction", rare, y),
        "L1": glm("coef", X, y, l1=20.0),
        "multinomial": glm("coef", *dataset(2000, 20, family="multinomial"), family="multinomial", l2=1.0),
        "batch": glm("coef", X, y, jh.fit_glm_batch, weights=resamples, l2=1.0),
        "minimize": solution(jh.minimize, fun=rosenbrock, x0=np.zeros(10)),
        "solve_qp": solution(jh.solve_qp, **tall_qp(150, 50)),
    }


def answer_rows(count: int | None) -> Iterator[dict[str, Any]]:
    for name, case in list(cases().items())[:count]:
        with warnings.catch_warnings(action="ignore", category=jh.ConvergenceWarning):
            status, answer = case()
            with jax.default_device(jax.devices("cpu")[0]):
                expected_status, expected = case()
        difference = float(abs(answer - expected).max() / abs(expected).max())
        agrees = bool(np.array_equal(status, expected_status) and difference <= TOLERANCE)
        verdict = jh.Status(int(np.max(status))).name
        yield {"case": name, "status": verdict, "relative difference": difference, "agrees": agrees}
