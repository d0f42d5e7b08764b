"""The test that earns `OPTIMAL`, whatever the method.

The Newton step estimates the distance to a minimiser, and does not change when f is scaled or shifted. A
point passes if that step is small, and if the slope just beyond it turns uphill. The second part rejects
saddles, points of inflection and plateaus.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxopt_hw.objectives.base import Objective
from jaxopt_hw.solvers.iterate import Iterate
from jaxopt_hw.solvers.line import along
from jaxopt_hw.solvers.newton_step import NewtonStep, scrambled, singular_shift


class Start(NamedTuple):
    x: Array
    value: Array


class Finding(NamedTuple):
    excess: Array
    """The distance to a minimiser as a multiple of the distance allowed."""
    optimal: Array
    saddle: Array
    plateau: Array
    direction: Array
    """The way on: downhill from a saddle, and otherwise the Newton step."""
    slope: Array
    """The slope along `direction`. At a saddle it is measured a little way out."""
    unique: Array
    """Whether the Hessian is positive definite."""

    @classmethod
    def blank(cls, x: Array) -> "Finding":
        no = jnp.bool_(False)
        return cls(jnp.full((), jnp.inf, x.dtype), no, no, no, jnp.zeros_like(x), jnp.zeros((), x.dtype), no)


def unit_length(x: Array, start: Start) -> Array:
    """What tolerances on x are multiples of: 1, or the size of x where that is smaller."""
    reach = jnp.maximum(jnp.abs(x), jnp.abs(start.x)).max()
    return jnp.where(reach > 0, jnp.minimum(reach, 1), 1)


def examine(
    objective: Objective, here: Iterate, newton: NewtonStep, start: Start, tol: Array, stalled: Array
) -> Finding:
    """Judge `here`. Once the method has `stalled`, more of the error in x is put down to rounding."""
    x, direction = here.x, newton.direction
    singular = singular_shift(x.dtype)
    slope = jnp.sum(here.gradient * direction)
    excess = _excess(here, newton, slope, start, tol, stalled)
    indefinite = newton.shift > singular
    look = _look_around(objective, here, newton, unit_length(x, start), excess <= 1)
    falls = look.slope < 0
    close = (excess <= 1) & newton.solved
    # A function that is zero on a whole region, such as a squared hinge, is solved on reaching it.
    reached_zero = (here.value == 0) & (start.value > 0)
    suspect = newton.flat.all() | (newton.flat & (x != start.x)).any()
    plateau = close & ~falls & look.level & suspect & ~reached_zero
    # Beside a curved set of minimisers the Hessian is slightly indefinite, yet there is no way down.
    optimal = close & ~falls & ~plateau & (newton.shift <= singular**0.5) & ~_has_drifted(here, newton, start)
    saddle = close & falls & (indefinite | newton.flat.any() | (newton.shift == 0))
    direction, slope = jnp.where(falls, look.direction, direction), jnp.where(falls, look.slope, slope)
    return Finding(excess, optimal, saddle, plateau, direction, slope, newton.shift == 0)


def _has_drifted(here: Iterate, newton: NewtonStep, start: Start) -> Array:
    """Whether x has run so far outward that the allowance for its rounding could hide a slope."""
    size, change = jnp.abs(here.x), jnp.maximum(start.value - here.value, jnp.abs(here.value))
    sloping = jnp.sum(jnp.abs(here.gradient) * size) > 1e-2 * change
    cancelling = jnp.sum(newton.diagonal * size**2) * singular_shift(size.dtype) > change
    return (size.max() > 10 * jnp.abs(start.x).max()) & (sloping | (cancelling & (newton.shift > 0)))


def _excess(
    here: Iterate, newton: NewtonStep, slope: Array, start: Start, tol: Array, stalled: Array
) -> Array:
    eps, size = float(np.finfo(slope.dtype).eps), jnp.abs(here.x)
    gain = jnp.abs(slope)
    # A gradient this small is the rounding error of a function of this size.
    singular = newton.shift > 0
    noise = (100 * eps) ** 2 * jnp.abs(here.value) / jnp.where(singular, singular_shift(size.dtype), 1)
    length = jnp.where(gain <= noise, 1, unit_length(here.x, start))
    rounding = jnp.where(
        stalled, jnp.minimum(tol, eps**0.4) * size.max(), jnp.minimum(tol, eps ** (2 / 3)) * size
    )
    by_distance = (jnp.abs(newton.direction) / (tol * length + rounding)).max()
    # A variable in tiny units passes the test above too early, but not this one on the gain still to come.
    blur = jnp.where(stalled | singular, eps ** (2 / 3), 8 * eps).astype(slope.dtype) * size
    allowed = tol**2 * jnp.maximum(start.value - here.value, 0) + jnp.sum(newton.diagonal * blur**2) + noise
    return jnp.maximum(by_distance, jnp.where(gain == 0, 0, jnp.sqrt(gain / allowed)))


class _Look(NamedTuple):
    direction: Array
    slope: Array
    """Negative if f falls more steeply at the end of `direction` than at its start, and otherwise 0."""
    level: Array
    """Whether f is constant along the flat variables."""


def _look_around(
    objective: Objective, here: Iterate, newton: NewtonStep, length: Array, close: Array
) -> _Look:
    """Probe the slope a short way to each side, along the softest direction and along the flat variables."""
    x, eps = here.x, float(np.finfo(here.x.dtype).eps)
    reach = jnp.maximum(eps**0.25 * length + eps**0.5 * jnp.abs(x), 30 * jnp.abs(newton.direction))
    along_flat = jnp.where(newton.flat, scrambled(x) * reach, 0)
    way = newton.softest(close)
    way = way / jnp.maximum((jnp.abs(way) / reach).max(), jnp.finfo(x.dtype).tiny)

    gradient_noise = (
        16 * eps * (newton.diagonal * jnp.abs(x) + jnp.sqrt(newton.diagonal * jnp.abs(here.value)))
    )

    def probe(index: Array, look: _Look) -> _Look:
        direction = jnp.where(index < 2, way, along_flat) * (1 - 2 * (index & 1)).astype(x.dtype)
        trial = along(objective, here.point, objective.lift(direction))(jnp.ones((), x.dtype))
        noise = jnp.sum(gradient_noise * jnp.abs(direction))
        steeper = trial.slope < -10 * jnp.abs(jnp.sum(here.gradient * direction)) - noise
        falls = steeper & (trial.value <= here.value + 16 * eps * jnp.abs(here.value))
        level = look.level & ((index < 2) | (trial.slope == 0))
        return _Look(
            jnp.where(falls, direction, look.direction), jnp.where(falls, trial.slope, look.slope), level
        )

    any_flat = newton.flat.any()
    count = jnp.where(close, jnp.where(any_flat, 4, 2), 0).astype(np.int32)
    return lax.fori_loop(np.int32(0), count, probe, _Look(way, jnp.zeros((), x.dtype), any_flat))
