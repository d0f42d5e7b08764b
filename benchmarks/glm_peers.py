"""The peers of `fit_glm`, each timed at the loosest tolerance that reaches the benchmark's accuracy."""

import time
import warnings
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.special import logsumexp, xlogy
from sklearn import linear_model

from benchmarks.timing import PAUSE_SECONDS, measure, time_once

ACCURACY = 1e-8

Fit = Callable[[float, int], tuple[Any, Any]]
"""From a tolerance and an iteration limit to the coefficients and the intercept."""


class Task(NamedTuple):
    X: Any
    y: np.ndarray
    family: str = "binomial"
    l2: float = 1.0
    l1: float = 0.0
    intercept: bool = True

    def objective(self, coef: Any, intercept: Any) -> float:
        """Half the deviance plus the penalties, computed without jaxopt_hw."""
        coef, y = np.squeeze(np.asarray(coef, float)), self.y
        z = np.asarray(self.X, float) @ coef.T + np.asarray(intercept, float)
        loss = {
            "binomial": lambda: np.logaddexp(0, z) - y * z,
            "multinomial": lambda: logsumexp(z, 1) - z[np.arange(len(y)), y],
            "poisson": lambda: np.exp(z) - y - y * z + xlogy(y, y),
            "gamma": lambda: y * np.exp(-z) - 1 + z - np.log(y),
            "gaussian": lambda: (z - y) ** 2 / 2,
        }[self.family]()
        return loss.sum() + self.l2 / 2 * (coef**2).sum() + self.l1 * abs(coef).sum()


def _estimator(task: Task, make: Callable[..., Any], **settings: Any) -> Fit:
    def fit(tol: float, max_iter: int) -> tuple[Any, Any]:
        model = make(tol=tol, max_iter=max_iter, fit_intercept=task.intercept, **settings).fit(task.X, task.y)
        return model.coef_, model.intercept_

    return fit


def _scikit_learn(task: Task, solver: str) -> Fit:
    if task.family in ("poisson", "gamma"):
        make = linear_model.PoissonRegressor if task.family == "poisson" else linear_model.GammaRegressor
        return _estimator(task, make, solver=solver, alpha=task.l2 / len(task.y))
    strength = task.l1 + task.l2
    settings = {"C": 1 / strength, "l1_ratio": task.l1 / strength} if strength else {"C": np.inf}
    return _estimator(task, linear_model.LogisticRegression, solver=solver, **settings)


def _glum(task: Task) -> Fit:
    from glum import GeneralizedLinearRegressor

    strength = task.l1 + task.l2

    def make(tol: float, **settings: Any) -> Any:
        return GeneralizedLinearRegressor(gradient_tol=tol, **settings)

    link = {"binomial": "logit", "gaussian": "identity"}.get(task.family, "log")
    ratio = task.l1 / strength if strength else 0
    return _estimator(task, make, family=task.family, link=link, alpha=strength / len(task.y), l1_ratio=ratio)


def _skglm(task: Task) -> Fit:
    from skglm import SparseLogisticRegression

    return _estimator(task, SparseLogisticRegression, alpha=task.l1 / len(task.y))


def _intelex(task: Task) -> Fit:
    from sklearnex.linear_model import LogisticRegression

    return _estimator(task, LogisticRegression, solver="lbfgs", C=1 / task.l2)


@cache
def optax_lbfgs(intercept: bool) -> Callable[..., jax.Array]:
    """Logistic regression by optax's L-BFGS in one compiled loop. The last variable is the intercept."""

    @jax.jit
    def solve(X: jax.Array, y: jax.Array, l2: float, tol: float, max_iter: int) -> jax.Array:
        def loss(w: jax.Array) -> jax.Array:
            z = jnp.matmul(X, w[:-1], precision="highest") + intercept * w[-1]
            return (jnp.sum(jnp.logaddexp(0, z) - y * z) + l2 / 2 * jnp.sum(w[:-1] ** 2)) / len(y)

        def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            w, state = carry
            value, gradient = optax.value_and_grad_from_state(loss)(w, state=state)
            update, state = solver.update(gradient, state, w, value=value, grad=gradient, value_fn=loss)
            return w + update, state

        def unfinished(carry: tuple[Any, ...]) -> jax.Array:
            count, gradient = (optax.tree.get(carry[1], name) for name in ("count", "grad"))
            return (count == 0) | ((count < max_iter) & (jnp.abs(gradient).max() > tol))

        solver, start = optax.lbfgs(), jnp.zeros(X.shape[1] + 1, X.dtype)
        return jax.lax.while_loop(unfinished, step, (start, solver.init(start)))[0]

    return solve


def _optax(task: Task) -> Fit:
    def fit(tol: float, max_iter: int) -> tuple[Any, Any]:
        with jax.enable_x64(True):
            w = np.asarray(
                optax_lbfgs(task.intercept)(np.asarray(task.X, float), task.y, task.l2, tol, max_iter)
            )
        return w[:-1], w[-1]

    return fit


def peers(task: Task) -> dict[str, Fit]:
    """Those that solve this task and are installed, with the usual winner first."""
    binomial, classes = task.family == "binomial", task.family in ("binomial", "multinomial")
    smooth, small_hessian = task.l1 == 0, task.X.shape[1] <= 4000
    iterative = smooth and task.family != "gaussian"
    candidates = {
        "Ridge": (smooth and not iterative, partial(_estimator, make=linear_model.Ridge, alpha=task.l2)),
        "newton-cholesky": (iterative and small_hessian, partial(_scikit_learn, solver="newton-cholesky")),
        "lbfgs": (iterative, partial(_scikit_learn, solver="lbfgs")),
        "newton-cg": (smooth and classes, partial(_scikit_learn, solver="newton-cg")),
        # It penalises the intercept, so it solves another problem if there is one.
        "liblinear": (
            binomial and not task.intercept and task.l1 + task.l2,
            partial(_scikit_learn, solver="liblinear"),
        ),
        "glum": (task.family != "multinomial" and (small_hessian or not smooth) and find_spec("glum"), _glum),
        "skglm": (binomial and not smooth and task.l2 == 0 and find_spec("skglm"), _skglm),
        "intelex": (classes and smooth and task.l2 and find_spec("sklearnex"), _intelex),
        "optax": (binomial and smooth, _optax),
    }
    return {name: make(task) for name, (applies, make) in candidates.items() if applies}


def accurate_call(
    fit: Fit, gap: Callable[..., float], limit: float, accuracy: float = ACCURACY
) -> tuple[float, Callable[[], Any]] | None:
    """The call with the loosest power of ten that is accurate, and its warm seconds; `None` past `limit`."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        time.sleep(PAUSE_SECONDS)
        fit(1e-12, 1)
        # Tolerance and iteration limit rise together, so that a slow peer is cut short.
        for exponent in range(2, 14):
            max_iter = 2 ** (exponent + 2)
            seconds, answer = time_once(call := partial(fit, 10.0**-exponent, max_iter))
            if gap(*answer) <= accuracy:
                break
            if seconds > limit or exponent == 13:
                return None
        # If the iteration limit was what held it back, a looser tolerance does too.
        for looser in range(exponent - 1, 1, -1):
            trial, answer = time_once(loose := partial(fit, 10.0**-looser, max_iter))
            if gap(*answer) > accuracy:
                break
            seconds, call = trial, loose
        return seconds if seconds > 1 else measure(call, budget=0.3).warm, call
