"""`fit_glm` on ugly data and on every family."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from benchmarks.families import lasso_task
from benchmarks.glm_peers import Task
from benchmarks.problems import features, response

Shape = tuple[int, int]


def _task(shape: Shape, rng: np.random.Generator, family: str = "binomial", correlated: bool = True) -> Task:
    X = features(*shape, correlated, rng)
    return Task(X, response(X, family, rng), family)


def _stored(convert: Callable[[np.ndarray], object]) -> Callable[..., Task]:
    def make(shape: Shape, rng: np.random.Generator) -> Task:
        task = _task(shape, rng)
        return task._replace(X=convert(task.X))

    return make


def _sorted_rows(shape: Shape, rng: np.random.Generator) -> Task:
    X, y, *_ = _task(shape, rng)
    return Task(X[y.argsort()], np.sort(y))


def _rare_dummies(shape: Shape, rng: np.random.Generator) -> Task:
    X = features(*shape, True, rng)
    X[:, ::3] = rng.uniform(size=X[:, ::3].shape) < 10 / len(X)
    return Task(X, response(X, "binomial", rng))


def _all_levels(shape: Shape, rng: np.random.Generator) -> Task:
    """One dummy for every level, so that only the ridge sets them apart from the intercept."""
    X, levels = features(*shape, True, rng), shape[1] // 2
    X[:, :levels] = (levels * rng.uniform(size=(len(X), 1)) ** 3).astype(int) == np.arange(levels)
    return Task(X, response(X, "binomial", rng))


def _rare_events(shape: Shape, rng: np.random.Generator) -> Task:
    X = features(*shape, True, rng)
    return Task(X, response(X, "binomial", rng, mean=-7.0 if len(X) > 1000 else -5.0))


def _wide(shape: Shape, rng: np.random.Generator) -> Task:
    rows = int((shape[0] * shape[1] / 20) ** 0.5)
    return _task((rows, 4 * rows), rng)


TASKS: dict[str, Callable[[Shape, np.random.Generator], Task]] = {
    "correlated": _task,
    "independent": lambda shape, rng: _task(shape, rng, correlated=False),
    "float32": _stored(lambda X: X.astype(np.float32)),
    "Fortran order": _stored(np.asfortranarray),
    "data frame": _stored(lambda X: pd.DataFrame(X).add_prefix("x")),
    "sorted rows": _sorted_rows,
    "rare dummies": _rare_dummies,
    "all levels": _all_levels,
    "rare events": _rare_events,
    "no penalty": lambda shape, rng: _task(shape, rng)._replace(l2=0.0),
    "wide": _wide,
    "wide L1": lambda shape, rng: lasso_task(*_wide(shape, rng)[:2]),
    "L1": lambda shape, rng: lasso_task(*_task(shape, rng)[:2]),
    "Poisson": lambda shape, rng: _task(shape, rng, "poisson"),
    "gamma": lambda shape, rng: _task(shape, rng, "gamma"),
    "Gaussian": lambda shape, rng: _task(shape, rng, "gaussian"),
    "multinomial": lambda shape, rng: _task((shape[0] // 2, shape[1] // 2), rng, "multinomial"),
}
