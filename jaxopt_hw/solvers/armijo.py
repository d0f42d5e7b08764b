"""Backtracking until the Armijo condition holds."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxopt_hw.solvers.line import Line, Trial, decreases_enough, is_lost_in_rounding


def armijo_search(
    line: Line, origin: Trial, first_step: Array, resolution: Any, fraction: float = 1e-4, shrink: float = 0.9
) -> Trial:
    """The first of `first_step`·`shrink`ᵏ with φ(t) ≤ φ(0) + `fraction`·t·φ'(0), or 0 if there is none."""
    shortest = jnp.maximum(resolution, first_step * jnp.finfo(first_step.dtype).eps ** 2)

    def shorter(step: Array) -> Array:
        return jnp.where(step > shortest, shrink * step, 0)

    def clearly_too_long(step: Array) -> Array:
        # Only the value is used here, so the compiler drops the gradient.
        value = line(step).value
        enough = value <= origin.value + fraction * step * origin.slope
        return (step > 0) & ~enough & ~is_lost_in_rounding(origin, value)

    def attempt(last: tuple[Array, Trial, Array]) -> tuple[Array, Trial, Array]:
        trial = line(lax.while_loop(clearly_too_long, shorter, last[0]))
        return shorter(trial.step), trial, (trial.step == 0) | decreases_enough(origin, trial, fraction)

    return lax.while_loop(lambda last: ~last[2], attempt, (first_step, origin, jnp.bool_(False)))[1]
