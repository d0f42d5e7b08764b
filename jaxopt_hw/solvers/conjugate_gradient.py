"""The Newton step from Hessian-vector products alone, for many variables."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxopt_hw.objectives.base import Objective, Point
from jaxopt_hw.solvers.newton_step import NewtonStep, scrambled, singular_shift

_REDUCTION = 1e-4
_LEAST_SADDLE_STEPS = 6


class Iteration(NamedTuple):
    solution: Array
    residual: Array
    direction: Array
    squared_residual: Array
    steps: Array
    bent: Array
    """Whether `direction` has too little curvature, which ends the iteration."""
    converged: Array


class _Turn(NamedTuple):
    stage: Array
    budget: Array
    direction: Array
    shift: Array
    downhill: Array
    solved: Array


def hessian_operator(objective: Objective, point: Point) -> Callable[[Array], Array]:
    if hasattr(objective, "hessian_operator"):
        return objective.hessian_operator(point)
    return partial(objective.hvp, point)


def conjugate_gradient(
    product: Callable[[Array], Array], rhs: Array, reduction: Any, budget: Any, least_curvature: Any = 0
) -> Iteration:
    """Solve `product(solution) = rhs` to a relative residual of `reduction`, within `budget` steps."""
    # A unit right-hand side keeps its square from underflowing.
    size = jnp.maximum(jnp.abs(rhs).max(), jnp.finfo(rhs.dtype).tiny)
    unit = rhs / size
    first = jnp.sum(unit * unit)

    def iterate(last: Iteration) -> Iteration:
        image = product(last.direction)
        curvature = jnp.sum(last.direction * image)
        bent = ~(curvature > least_curvature * jnp.sum(last.direction**2))
        step = last.squared_residual / curvature
        residual = last.residual - step * image
        squared = jnp.sum(residual * residual)
        solution = jnp.where(bent, last.solution, last.solution + step * last.direction)
        direction = jnp.where(
            bent, last.direction, residual + squared / last.squared_residual * last.direction
        )
        converged = ~bent & (squared <= reduction**2 * first)
        return Iteration(solution, residual, direction, squared, last.steps + 1, bent, converged)

    start = Iteration(jnp.zeros_like(rhs), unit, unit, first, jnp.int32(0), jnp.bool_(False), first == 0)
    last = lax.while_loop(lambda last: ~(last.converged | last.bent) & (last.steps < budget), iterate, start)
    return last._replace(solution=size * last.solution)


def iterative_newton_step(
    product: Callable[[Array], Array], gradient: Array, least_shift: Any, budget: Array
) -> NewtonStep:
    """Solve for the step, with a shift if H proves singular, then search for negative curvature."""
    dtype, noise = gradient.dtype, scrambled(gradient)
    image = product(noise)
    stiffness = jnp.maximum(jnp.abs(image).mean(), jnp.finfo(dtype).tiny / jnp.finfo(dtype).eps)
    singular = singular_shift(dtype)
    rounding = 16 * jnp.finfo(dtype).eps * stiffness
    unshifted, shifted, searching, finished = map(np.int32, range(4))

    # The stages are turns of one loop, so that the product is compiled once.
    def turn(last: _Turn) -> _Turn:
        is_search = last.stage == searching
        shift = jnp.where(last.stage == unshifted, 0, singular).astype(dtype)
        rhs = jnp.where(is_search, noise, -gradient)
        run = conjugate_gradient(
            lambda v: product(v) + shift * stiffness * v, rhs, _REDUCTION, last.budget, rounding
        )
        retry = run.bent & (last.stage == unshifted)
        indefinite = run.bent & ~retry
        direction = jnp.where(run.bent & (run.steps == 1), -gradient / stiffness, run.solution)
        return _Turn(
            stage=jnp.where(retry, shifted, jnp.where(is_search | ~run.converged, finished, searching)),
            budget=jnp.where(retry, budget, jnp.maximum(run.steps // 2, _LEAST_SADDLE_STEPS)),
            direction=jnp.where(is_search, last.direction, direction),
            shift=jnp.where(indefinite, 1, jnp.where(is_search, last.shift, shift)),
            downhill=run.direction,
            solved=is_search | indefinite,
        )

    stage = jnp.where(least_shift > 0, shifted, unshifted)
    start = _Turn(stage, budget, gradient, jnp.zeros((), dtype), noise, jnp.bool_(False))
    last = lax.while_loop(lambda last: last.stage != finished, turn, start)
    flat = (image == 0) & (gradient == 0)
    diagonal = jnp.minimum(jnp.abs(image), stiffness)
    softest = jnp.where(last.shift > singular, last.downhill, last.direction)
    return NewtonStep(last.direction, last.shift, lambda _: softest, diagonal, flat, last.solved)
