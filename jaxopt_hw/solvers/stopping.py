"""Tolerances, and the watch that tells when a method has stopped making progress."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxopt_hw.core.pytree import pytree

_IDLE_NEWTON_STEPS = 4


@pytree
class Tolerances:
    tol: Any = None
    """The distance to a minimiser. `None` suits it to the dtype, and relaxes it once progress stalls."""
    gtol: Any = None
    """If given, a gradient norm this small is the whole test."""
    xtol: Any = None
    """If given, a step this short ends the solve."""

    def distance(self, dtype: Any, stalled: Any) -> Array:
        if self.tol is not None:
            return jnp.asarray(self.tol, dtype)
        target, acceptable = (1e-6, 1e-4) if dtype == np.float64 else (1e-4, 1e-3)
        return jnp.where(stalled, acceptable, target).astype(dtype)


class Progress(NamedTuple):
    """The lowest value and gradient norm so far. Either may be what still shows progress."""

    value: Array
    gradient_norm: Array
    steps: Array
    idle_steps: Array
    strikes: Array
    """How many steps have looked stalled since the last progress."""

    @classmethod
    def blank(cls, dtype: Any) -> "Progress":
        highest, zero = jnp.full((), jnp.inf, dtype), jnp.int32(0)
        return cls(highest, highest, jnp.int32(-1), zero, zero)

    def after(
        self, value: Array, gradient_norm: Array, stuck: Array, advised: Array, patience: int
    ) -> "Progress":
        """Record a step. It is `stuck` if it could not move, and `advised` if it was a Newton step."""
        lower = value + 16 * jnp.finfo(value.dtype).eps * jnp.abs(value) < self.value
        flatter = gradient_norm < 0.99 * self.gradient_norm
        idle_steps = jnp.where(lower | flatter, 0, self.idle_steps + 1)
        stalled = stuck | (
            idle_steps >= jnp.where(advised, _IDLE_NEWTON_STEPS, patience + lax.div(self.steps, np.int32(8)))
        )
        return Progress(
            jnp.where(lower, value, self.value),
            jnp.where(flatter, gradient_norm, self.gradient_norm),
            self.steps + 1,
            idle_steps,
            jnp.where(stalled, self.strikes + 1, jnp.where(idle_steps == 0, 0, self.strikes)),
        )
