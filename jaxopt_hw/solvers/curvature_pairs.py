"""The L-BFGS memory and its two-loop recursion (Nocedal and Wright, algorithm 7.4)."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax


class CurvaturePairs(NamedTuple):
    """A ring buffer of steps s and gradient changes y. Pair k is in row `k % memory`."""

    steps: Array
    changes: Array
    stored: Array

    @classmethod
    def empty(cls, x: Array, memory: int) -> "CurvaturePairs":
        blank = jnp.zeros((memory, x.size), x.dtype)
        return cls(blank, blank, jnp.int32(0))

    def added(self, step: Array, change: Array) -> "CurvaturePairs":
        """These pairs and the new one, unless it shows no positive curvature."""
        useful = jnp.sum(step * change) > jnp.finfo(step.dtype).tiny
        row = self.stored % len(self.steps)

        def write(buffer: Array, new: Array) -> Array:
            return lax.dynamic_update_index_in_dim(buffer, jnp.where(useful, new, _row(buffer, row)), row, 0)

        return CurvaturePairs(write(self.steps, step), write(self.changes, change), self.stored + useful)

    def solve(self, gradient: Array, initial_solve: Callable[[Array], Array]) -> Array:
        """Apply the inverse Hessian estimate that the pairs build on top of `initial_solve`."""
        memory = len(self.steps)
        used = jnp.minimum(self.stored, memory)

        def pair(age: Array) -> tuple[Array, Array]:
            row = (self.stored - 1 - age) % memory
            return _row(self.steps, row), _row(self.changes, row)

        def newest_first(age: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            (vector, shares), (step, change) = carry, pair(age)
            share = jnp.sum(step * vector) / jnp.sum(step * change)
            return vector - share * change, lax.dynamic_update_index_in_dim(shares, share, age, 0)

        def oldest_first(done: Array, vector: Array) -> Array:
            age = used - 1 - done
            step, change = pair(age)
            return vector + (_row(shares, age) - jnp.sum(change * vector) / jnp.sum(step * change)) * step

        zero = jnp.int32(0)
        vector, shares = lax.fori_loop(
            zero, used, newest_first, (gradient, jnp.zeros(memory, gradient.dtype))
        )
        return lax.fori_loop(zero, used, oldest_first, initial_solve(vector))


def _row(buffer: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(buffer, index, keepdims=False, allow_negative_indices=False)
