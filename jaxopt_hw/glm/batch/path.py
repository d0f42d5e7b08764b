"""`glm_path`: a fit for each of a sequence of penalties."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxopt_hw.core.progress import progress_bar
from jaxopt_hw.core.result import warn_unless_optimal
from jaxopt_hw.glm.batch.certify import Fits
from jaxopt_hw.glm.batch.fit import batch_solver, require_concrete
from jaxopt_hw.glm.batch.penalties import penalty_batch
from jaxopt_hw.glm.batch.result import GLMBatchResult, batch_result
from jaxopt_hw.glm.batch.solve import BatchSolver
from jaxopt_hw.glm.inputs import read_inputs
from jaxopt_hw.objectives.families import family_named


def glm_path(
    X: Any,
    y: Any,
    family: str = "binomial",
    l2: Any = None,
    l1: Any = None,
    intercept: bool = True,
    weights: Any = None,
    offset: Any = None,
    *,
    n_penalties: int = 50,
    tol: float | None = None,
    max_iter: int | None = None,
    feature_names: Sequence[str] | None = None,
) -> GLMBatchResult:
    """Fit a GLM for each of a sequence of penalties, with warm starts.

    `l2` and `l1` are each a number, a sequence or "auto", which is a falling grid of `n_penalties` values
    that suits the data. Two sequences are paired. If neither is a sequence or "auto", the one that is left
    out gets the grid; with both left out, that is `l1`. The other arguments are those of `fit_glm`.

    The result has one fit for each penalty, in the order given, with the values in its `l2` and `l1`.

    >>> path = glm_path([[0], [1], [2], [3]], [0, 1, 2, 3], "gaussian", l1=[5, 2.5, 0.5])
    >>> path.coef.ravel().round(4)
    array([0. , 0.5, 0.9])
    """
    require_concrete("glm_path")
    model = family_named(family)
    data, names = read_inputs(X, y, model, 0.0, 0.0, weights, offset, feature_names)
    batch = penalty_batch(data, names, model, intercept, {"l2": l2, "l1": l1}, "l1", n_penalties)
    with (
        batch_solver(batch, intercept, tol, max_iter) as (solver, precision),
        progress_bar("path", batch.fits, "fit") as add_progress,
    ):
        result = batch_result(batch, solver.pooled.objective, follow_path(solver, add_progress), precision)
    warn_unless_optimal(result)
    return result


def strongest_first(l2: Any, l1: Any) -> np.ndarray:
    """The order of falling `l1`, and then of falling `l2`. `None` is a penalty that does not vary."""
    return np.lexsort([-np.asarray(values) for values in (l2, l1) if values is not None])


def follow_path(
    solver: BatchSolver, add_progress: Callable[[int], object], weights: Any = None, starts: Any = None
) -> Fits:
    """The fits for the solver's penalties, all with these `weights`, solved from the strongest down."""
    penalties = solver.batch.variation
    order = strongest_first(penalties.l2, penalties.l1)
    variation = penalties.at(order)
    if weights is not None:
        variation = variation._replace(weights=np.broadcast_to(weights, (len(order), len(weights))))
    fits = solver.solve(variation, add_progress, None if starts is None else starts[order])
    return jax.tree.map(lambda column: column[np.argsort(order)], fits)
