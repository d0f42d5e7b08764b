"""An objective along one direction: all that a step rule sees."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxopt_hw.objectives.base import Evaluation, Objective, Point


class Trial(NamedTuple):
    """φ(step) and φ'(step), with whatever the evaluation produced that the caller can reuse."""

    step: Array
    value: Array
    slope: Array
    partials: Any


Line = Callable[[Array], Trial]


def along(objective: Objective, point: Point, direction: Point) -> Line:
    return lambda step: trial_at(step, objective.evaluate(point.moved(step, direction)), direction)


def trial_at(step: Any, evaluation: Evaluation, direction: Point) -> Trial:
    value, partials = evaluation
    return Trial(jnp.asarray(step, value.dtype), value, partials.dot(direction), partials)


def decreases_enough(origin: Trial, trial: Trial, fraction: float = 1e-4) -> Array:
    """The Armijo condition. NaN fails it, which keeps a barrier inside its domain.

    Where the change in φ is lost in rounding, the slope decides: for a quadratic φ, the Armijo condition is
    φ'(t) ≤ (2c − 1) φ'(0) (Hager and Zhang's approximate Wolfe condition).
    """
    change = trial.value - origin.value
    lost = jnp.abs(change) <= 16 * jnp.finfo(change.dtype).eps * jnp.abs(origin.value)
    by_slope = trial.slope <= (2 * fraction - 1) * origin.slope
    by_value = change <= fraction * trial.step * origin.slope
    return jnp.where(lost, by_slope, by_value) & jnp.isfinite(trial.slope)
