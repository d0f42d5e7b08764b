"""Equilibration, kept as a unit for each quantity.

Newton's direction does not depend on units, so the data are never rescaled, and every residual is the user's
own. Units matter only for the starting point, the regularisation and the norms.
"""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxopt_hw.qp.program import Program

_SWEEPS = 3
# A limit this small beside the others is a zero that has been through some arithmetic, and suggests no size.
_ROUNDED_ZERO = 1e-12


class Units(NamedTuple):
    primal: Array
    """The typical size of each entry of Gx."""
    objective: Array

    @property
    def dual(self) -> Array:
        """The typical size of each multiplier."""
        return self.objective / self.primal


def equilibrate(program: Program) -> Units:
    """Units in which the rows and columns of A, the limits and the gradient all have a size near 1."""
    squares = replace(program, matrix=program.matrix * program.matrix)

    def sweep(_: int, scales: tuple[Array, Array]) -> tuple[Array, Array]:
        rows = _or_one(squares.times(scales[1]))
        return rows, 1 / _or_one(squares.transposed_times(1 / rows))

    start = program.split(jnp.ones_like(program.lower))
    primal = jnp.sqrt(jnp.concatenate(lax.fori_loop(0, _SWEEPS, sweep, start)))
    variables = program.split(primal)[1]
    slopes, curvatures = jnp.abs(program.q) * variables, jnp.abs(program.curvatures()) * variables**2

    # x must go as far as the limits that shut out the origin. The others suggest a size, but may be idle.
    room = jnp.stack([program.upper, -program.lower]) / primal
    needed = jnp.sqrt(_mean(jnp.minimum(room, 0) ** 2, 0))
    step = jnp.where(slopes.any(), slopes.sum() / curvatures.sum(), jnp.inf)
    limits = jnp.abs(jnp.stack([program.upper, program.lower]))
    noise = _ROUNDED_ZERO * jnp.minimum(jnp.where(limits < jnp.inf, limits, 0).max(), 1)
    suggested = jnp.exp(_mean(jnp.log(jnp.abs(room)), jnp.inf, (limits > noise) & (limits < jnp.inf)))
    size = _or_one(jnp.maximum(needed, jnp.minimum(suggested, step)))
    gradient = jnp.sqrt(_mean((slopes + size * curvatures) ** 2, 0))
    return Units(size * primal, _or_one(size * gradient))


def _is_usable(sizes: Array) -> Array:
    return (sizes > 0) & (sizes < jnp.inf)


def _or_one(sizes: Array) -> Array:
    return jnp.where(_is_usable(sizes), sizes, 1)


def _mean(values: Array, default: float, counted: Array | None = None) -> Array:
    """The mean of the entries that are `counted`, by default the positive and finite ones."""
    counted = _is_usable(values) if counted is None else counted
    count = counted.sum(dtype=values.dtype)
    return jnp.where(count > 0, jnp.where(counted, values, 0).sum() / count, default)
