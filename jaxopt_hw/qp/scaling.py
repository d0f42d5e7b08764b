"""Equilibration, kept as a unit for each quantity.

Newton's direction does not depend on units, so the data are never rescaled, and every residual is the user's
own. Units matter only for the starting point, the regularisation and the norms.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxopt_hw.core.linalg import matmul
from jaxopt_hw.qp.program import Program

_SWEEPS = 3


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
    squares = program.A**2

    def sweep(_: int, scales: tuple[Array, Array]) -> tuple[Array, Array]:
        columns = 1 / _or_one(matmul(1 / scales[0], squares))
        return _or_one(matmul(squares, columns)), columns

    rows, columns = program.A.shape
    start = _or_one(squares.sum(1)), jnp.ones(columns, squares.dtype)
    primal = jnp.sqrt(jnp.concatenate(lax.fori_loop(0, _SWEEPS, sweep, start)))
    variables = primal[rows:]
    slopes, curvatures = jnp.abs(program.q) * variables, jnp.abs(program.curvatures()) * variables**2
    # With no limit to go by, the length of an unconstrained step sets the size of x.
    step = _or_one(slopes.sum() / curvatures.sum())
    size = _geometric_mean(jnp.abs(jnp.stack([program.lower, program.upper])) / primal, step)
    gradient = jnp.sqrt(jnp.mean((slopes + size * curvatures) ** 2))
    return Units(size * primal, _or_one(size * gradient))


def _is_usable(sizes: Array) -> Array:
    return (sizes > 0) & (sizes < jnp.inf)


def _or_one(sizes: Array) -> Array:
    return jnp.where(_is_usable(sizes), sizes, 1)


def _geometric_mean(sizes: Array, default: Array) -> Array:
    count = _is_usable(sizes).sum(dtype=sizes.dtype)
    return jnp.where(count > 0, jnp.exp(jnp.log(_or_one(sizes)).sum() / count), default)
