"""The penalties of a path: those that the user lists, or a grid that suits the data."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxopt_hw.core.precision import working_precision
from jaxopt_hw.core.validation import as_real_array, require
from jaxopt_hw.core.validation import count as whole_number
from jaxopt_hw.glm.batch.inputs import Batch, require_result_room, typical_value
from jaxopt_hw.glm.batch.variation import Variation, own_problem
from jaxopt_hw.glm.fit import require_room
from jaxopt_hw.glm.ingest import build_problem
from jaxopt_hw.glm.inputs import Data, Names, require_finite_matrix
from jaxopt_hw.glm.solve import DEFAULT_MAX_ITER, solve_tuned
from jaxopt_hw.objectives.families import Family
from jaxopt_hw.objectives.glm import GLMObjective


def penalty_batch(
    data: Data, names: Names, family: Family, intercept: bool, given: dict[str, Any], default: str, count: int
) -> Batch:
    """One fit for each penalty. `given` holds `l2` and `l1`; `default` names the one to search by default."""
    automatic, values = _read_penalties(given, default)
    if automatic is not None:
        count = whole_number("n_penalties", count, 50, least=2)
        require_result_room(count, data.X.shape[1])
        values[automatic] = np.geomspace(*_range(automatic, data, names, family, bool(intercept)), count)
    lengths = {len(value) for value in values.values() if value.ndim}
    if len(lengths) > 1:
        raise ValueError(
            f"l2 and l1 are paired, but have {len(values['l2'])} and {len(values['l1'])} values."
        )
    if not (fits := lengths.pop()):
        raise ValueError("The list of penalties is empty.")
    require_result_room(fits, data.X.shape[1])
    if not values["l1"].any():
        values = {"l2": np.broadcast_to(values["l2"], fits)}
    varied = {name: value for name, value in values.items() if value.ndim}
    shared = values | {name: typical_value(value) for name, value in varied.items()}
    return Batch(family, data._replace(**shared), names, Variation(**varied), fits, density=0.8)


def _read_penalties(given: dict[str, Any], default: str) -> tuple[str | None, dict[str, np.ndarray]]:
    """Which penalty needs a grid, if any; and both as arrays, with 0 for that one."""
    values = {}
    for name, value in given.items():
        is_open = value is None or (isinstance(value, str) and value == "auto")
        values[name] = array = np.asarray(as_real_array(name, 0 if is_open else value), float)
        if array.ndim > 1:
            raise ValueError(
                f"{name} must be a number, a sequence or 'auto', but its shape is {array.shape}."
            )
        require(name, array, (array >= 0) & (array < np.inf), "finite and non-negative")
    listed = [name for name, value in values.items() if value.ndim]
    automatic = [name for name, value in given.items() if isinstance(value, str) and value == "auto"]
    if automatic and len(automatic + listed) > 1:
        raise ValueError("If one penalty is 'auto', the other must be a single number.")
    if listed:
        return None, values
    candidates = automatic or [name for name, value in given.items() if value is None]
    if not candidates:
        raise ValueError("l2 and l1 are both single numbers. Make one a sequence or 'auto', or use fit_glm.")
    return default if default in candidates else candidates[0], values


def _range(penalty: str, data: Data, names: Names, family: Family, intercept: bool) -> tuple[float, float]:
    """From a penalty that leaves nothing of any coefficient to one that hardly touches them."""
    require_room(data, firth=False, wide=True)
    with working_precision(data.X) as precision:
        problem = build_problem(data._replace(l1=np.ones(())), family, intercept, names, precision)
        problem = own_problem(problem, Variation())
        pulls, bends = precision.fetch(_column_sizes(problem.objective, problem.start.x))
        if not np.isfinite(bends).all():
            require_finite_matrix(data.X, names)
        if penalty == "l1" and data.offset is not None and pulls.any():
            # With an offset, the start is only near the best intercept. A huge penalty finds it.
            objective = dataclasses.replace(
                problem.objective, lasso=problem.objective.lasso * 1e3 * pulls.max()
            )
            null = solve_tuned(problem._replace(objective=objective), None, DEFAULT_MAX_ITER, lambda: None)
            pulls, _ = precision.fetch(_column_sizes(problem.objective, null.outcome.solution.x))
        total = float(problem.objective.weights.sum())
    sizes = np.asarray(pulls if penalty == "l1" else bends, float)
    if not (sizes := sizes[(sizes > 0) & (sizes < np.inf)]).size:
        raise ValueError(
            f"No column of X bears on y, so there is no natural range for {penalty}. List its values."
        )
    if penalty == "l2":
        return 10 * sizes.sum(), 0.01 * sizes.min() / total
    # A little above the first column's entry, so that rounding cannot let it in.
    top = sizes.max() * (1 + np.finfo(precision.dtype).eps ** 0.5)
    return top, 1e-3 * float(np.median(sizes)) if len(data.X) > data.X.shape[1] else 0.01 * top


@jax.jit
def _column_sizes(objective: GLMObjective, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each column's largest gradient and its curvature at `x`, in the user's units."""
    design, point = objective.design, objective.lift(x)
    gradient = objective.pull_back(objective.evaluate(point).partials).reshape(design.runs, -1)
    pulls = abs(gradient).max(0)[design.intercept :] / design.inverse_scale
    mass = objective.curvature(point).trace / design.runs
    return pulls, jnp.sum(mass[:, None] * (design.X - design.shift) ** 2, 0)
