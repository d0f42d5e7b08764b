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
    """Whether `direction` has no positive curvature, which ends the iteration."""
    converged: Array


def hessian_operator(objective: Objective, point: Point) -> Callable[[Array], Array]:
    if hasattr(objective, "hessian_operator"):
        return objective.hessian_operator(point)
    return partial(objective.hvp, point)


def conjugate_gradient(
    product: Callable[[Array], Array], rhs: Array, reduction: Any, budget: Any
) -> Iteration:
    """Solve `product(solution) = rhs` to a relative residual of `reduction`, within `budget` steps."""
    # A unit right-hand side keeps its square from underflowing.
    size = jnp.maximum(jnp.abs(rhs).max(), jnp.finfo(rhs.dtype).tiny)
    unit = rhs / size
    first = jnp.sum(unit * unit)

    def iterate(last: Iteration) -> Iteration:
        image = product(last.direction)
        curvature = jnp.sum(last.direction * image)
        bent = ~(curvature > 0)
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
    unshifted, shifted, searching, finished = map(np.int32, range(4))

    # The stages are turns of one loop, so that the product is compiled once.
    def turn(last: tuple[Array, Array, NewtonStep]) -> tuple[Array, Array, NewtonStep]:
        stage, allowed, step = last
        shift = jnp.where(stage == unshifted, 0, singular).astype(dtype)
        rhs = jnp.where(stage == searching, noise, -gradient)
        run = conjugate_gradient(lambda v: product(v) + shift * stiffness * v, rhs, _REDUCTION, allowed)
        indefinite = run.bent & (stage != unshifted)
        direction = jnp.where(run.bent & (run.steps == 1), -gradient / stiffness, run.solution)
        step = step._replace(
            direction=jnp.where(stage == searching, step.direction, direction),
            shift=jnp.where(indefinite, 1, jnp.where(stage == searching, step.shift, shift)),
            downhill=run.direction,
            solved=jnp.where(stage == searching, step.solved, run.converged | indefinite),
        )
        retry = run.bent & (stage == unshifted)
        done = (stage == searching) | ~run.converged
        allowed = jnp.where(retry, budget, jnp.maximum(run.steps // 2, _LEAST_SADDLE_STEPS))
        return jnp.where(retry, shifted, jnp.where(done, finished, searching)), allowed, step

    flat = (image == 0) & (gradient == 0)
    diagonal = jnp.where(flat, 0, jnp.minimum(jnp.abs(image), stiffness))
    blank = NewtonStep(gradient, jnp.zeros((), dtype), noise, diagonal, flat, jnp.bool_(False))
    start = jnp.where(least_shift > 0, shifted, unshifted), budget, blank
    return lax.while_loop(lambda last: last[0] != finished, turn, start)[2]
