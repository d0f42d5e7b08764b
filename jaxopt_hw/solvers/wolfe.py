"""A line search for the strong Wolfe conditions (Nocedal and Wright, section 3.5)."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxopt_hw.solvers.line import Line, Trial, decreases_enough

_MOST_TRIALS = 40


class _Search(NamedTuple):
    """The bracket's ends are arrays of (step, value, slope). `short` descends and has decreased enough."""

    short: Array
    long: Array
    next_step: Array
    last: Trial
    trials: Array
    done: Array


def wolfe_search(
    line: Line, origin: Trial, first_step: Any, curvature: Any = 0.9, resolution: Any = 0
) -> Trial:
    """A step with sufficient decrease and |φ'(t)| ≤ `curvature`·|φ'(0)|.

    If there is none to be found, the best step that decreased φ is returned, which may be 0.
    Steps that differ by less than `resolution` are not told apart.
    """

    def attempt(search: _Search) -> _Search:
        trial = line(search.next_step)
        end = jnp.stack(trial[:3])
        decreased = decreases_enough(origin, trial)
        too_short = decreased & (trial.slope < 0)
        short = jnp.where(too_short, end, search.short)
        long = jnp.where(too_short, search.long, end)
        next_step = jnp.where(
            jnp.isinf(long[0]), _extrapolate(search.short, short), _interpolate(short, long)
        )
        # Giving up takes one more trial, at the short end: that is cheaper than carrying its partials.
        settled = search.next_step == search.short[0]
        inside = (short[0] < next_step) & (next_step < long[0]) & (long[0] - short[0] > resolution)
        exhausted = (search.trials >= _MOST_TRIALS) | ~inside
        done = settled | (decreased & (jnp.abs(trial.slope) <= -curvature * origin.slope))
        return _Search(short, long, jnp.where(exhausted, short[0], next_step), trial, search.trials + 1, done)

    short = jnp.stack(origin[:3])
    first_step = jnp.where(origin.slope < 0, first_step, 0).astype(short.dtype)
    start = _Search(short, jnp.full_like(short, jnp.inf), first_step, origin, jnp.int32(0), jnp.bool_(False))
    return lax.while_loop(lambda search: ~search.done, attempt, start).last


def _extrapolate(before: Array, last: Array) -> Array:
    """Where the secant of the slope crosses zero, within a bounded multiple of the last step."""
    flattening = last[2] - before[2]
    crossing = last[0] - last[2] * (last[0] - before[0]) / flattening
    return jnp.clip(jnp.where(flattening > 0, crossing, jnp.inf), 1.2 * last[0], 8 * last[0])


def _interpolate(short: Array, long: Array) -> Array:
    """The minimiser of the cubic through both ends, kept away from them."""
    width = long[0] - short[0]
    bend = short[2] + long[2] - 3 * (long[1] - short[1]) / width
    root = jnp.sqrt(bend**2 - short[2] * long[2])
    share = 1 - (long[2] + root - bend) / (long[2] - short[2] + 2 * root)
    return short[0] + width * jnp.where(jnp.isfinite(share), jnp.clip(share, 0.1, 0.9), 0.2)
