"""Proof that a GLM has no finite estimate: a direction that helps some rows and hurts none."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxopt_hw.core.linalg import cholesky, matmul
from jaxopt_hw.glm.metric import Basis, rounding_level, solve_in_basis
from jaxopt_hw.objectives.base import Point
from jaxopt_hw.objectives.curvature import Curvature
from jaxopt_hw.objectives.glm import GLMObjective

_ROUNDS = 4


class _Search(NamedTuple):
    round: Array
    tied: Array
    direction: Array
    proven: Array


def find_separation(
    objective: GLMObjective, basis: Basis, point: Point, newton: Array, decrease: Array, suspected: Array
) -> tuple[Array, Array]:
    """A separating direction and whether it is proven, at an iterate that can only fall by `decrease`.

    Rows that still matter at that level cannot be separated, so the direction must leave their margins
    alone. The iterate, and then its Newton step, is projected onto such directions; rows that the result
    hurts are tied too, and the projection is repeated. Nothing runs unless `suspected`.
    """
    residuals = objective.evaluate(point).partials.z
    active = jnp.abs(residuals) + objective.curvature(point).capacity > 100 * decrease
    # A class's margin counts only against that of the row's own class.
    own_class = objective.y * objective.weights > 0 if residuals.ndim == 2 else False
    first_tied = active | own_class

    def attempt(search: _Search) -> _Search:
        candidate = jnp.where(search.round < _ROUNDS, point.x, newton)
        direction = _project(objective, basis, Curvature.tying(search.tied.astype(newton.dtype)), candidate)
        helped, hurt = _effects(objective, direction)
        retry = (hurt & ~search.tied).any() & (search.round % _ROUNDS < _ROUNDS - 1)
        return _Search(
            jnp.where(retry, search.round + 1, (search.round // _ROUNDS + 1) * _ROUNDS),
            jnp.where(retry, search.tied | hurt, first_tied),
            direction,
            helped.any() & ~hurt.any(),
        )

    search = lax.while_loop(
        lambda search: suspected & ~search.proven & (search.round < 2 * _ROUNDS),
        attempt,
        _Search(jnp.int32(0), first_tied, jnp.zeros_like(newton), jnp.bool_(False)),
    )
    return jnp.where(search.proven, search.direction, 0), search.proven


def _project(objective: GLMObjective, basis: Basis, tying: Curvature, candidate: Array) -> Array:
    """The part of `candidate` that moves no tied margin and no penalised variable."""
    design = objective.design
    # In the basis the whole design has unit columns, so the shift separates null directions from the rest.
    gram = design.gram(tying.scaled(objective.weights), transform=basis.transform)
    shift = 64 * rounding_level(gram)
    factor = cholesky(gram + shift * jnp.eye(len(gram), dtype=gram.dtype))

    def refine(_: Array, direction: Array) -> Array:
        moved = objective.weights * tying.times(design.margins(direction))
        return direction - solve_in_basis(factor, basis, design.transposed(moved))

    direction = lax.fori_loop(0, 4, refine, candidate)
    norms = jnp.tile(basis.norms, design.runs)
    negligible = jnp.finfo(gram.dtype).eps ** 0.6 * jnp.max(jnp.abs(candidate) * norms)
    free = objective.ridge == 0 if objective.lasso is None else objective.ridge + objective.lasso == 0
    return jnp.where(free & (jnp.abs(direction) * norms > negligible), direction, 0)


def _effects(objective: GLMObjective, direction: Array) -> tuple[Array, Array]:
    """The margins that `direction` helps and hurts by more than the rounding of their own row."""
    design = objective.design
    sizes = jnp.abs(direction).reshape(design.runs, -1).sum(0)
    slopes = sizes[design.intercept :] * design.inverse_scale
    terms = jnp.sum(jnp.abs(design.X - design.shift) * slopes, 1) + design.intercept * sizes[0]
    rounding = jnp.finfo(direction.dtype).eps * (64 * terms + 2 * matmul(jnp.abs(design.centre), slopes))
    gains = objective.family.gains(design.margins(direction), objective.y)
    counted = objective.weights > 0
    return counted & (gains > 64 * rounding), counted & ~(gains >= -rounding)
