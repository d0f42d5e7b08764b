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


def is_lost_in_rounding(origin: Trial, value: Array) -> Array:
    return jnp.abs(value - origin.value) <= 16 * jnp.finfo(value.dtype).eps * jnp.abs(origin.value)


def decreases_enough(origin: Trial, trial: Trial, fraction: float = 1e-4) -> Array:
    """The Armijo condition. NaN fails it, which keeps a barrier inside its domain.

    Where the change in φ is lost in rounding, the slope decides: for a quadratic φ, the Armijo condition is
    φ'(t) ≤ (2c − 1) φ'(0) (Hager and Zhang's approximate Wolfe condition).
    """
    by_slope = trial.slope <= (2 * fraction - 1) * origin.slope
    by_value = trial.value - origin.value <= fraction * trial.step * origin.slope
    finite = jnp.isfinite(trial.value + trial.slope)
    return jnp.where(is_lost_in_rounding(origin, trial.value), by_slope, by_value) & finite
