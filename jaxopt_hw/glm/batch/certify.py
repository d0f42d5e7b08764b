"""The fast route's verdicts: each fit must earn `OPTIMAL` from its duality gap, in working precision."""

import dataclasses
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxopt_hw.core.status import RUNNING, Status
from jaxopt_hw.glm.batch.approach import Approach, approach
from jaxopt_hw.glm.batch.chunk import Chunk, Shared, in_float32, proximal_step, recorded
from jaxopt_hw.glm.batch.metrics import Metrics, Whitening
from jaxopt_hw.glm.batch.variation import Variation, is_unpenalised, null_fit
from jaxopt_hw.glm.lasso import Shortfall
from jaxopt_hw.glm.metric import solve_in_basis
from jaxopt_hw.glm.plane import survey_plane
from jaxopt_hw.objectives.base import Point
from jaxopt_hw.objectives.curvature import Curvature
from jaxopt_hw.objectives.glm import GLMObjective

_MOST_STEPS = 8


class Fits(NamedTuple):
    """What is known of some fits, with one row for each."""

    x: Any
    fun: Any
    status: Any
    """`RUNNING` for a fit that is left to the single-fit solver."""
    nit: Any
    decrements: Any
    direction: Any
    aliased: Any
    nobs: Any


def settle(shared: Shared, variation: Variation, start: Array | None, grams_at_once: int) -> Fits:
    """Solve the fits of `variation` from `start`, which has a row for each, or from their null fits."""
    exact = Chunk(shared.objective, variation)
    start = exact.each(null_fit)[0] if start is None else start
    near = approach(shared, Chunk(shared.rough, in_float32(variation)), in_float32(start), grams_at_once)
    return _certify(shared, exact, near)


def _certify(shared: Shared, chunk: Chunk, near: Approach) -> Fits:
    """Newton steps under each fit's own metric, until its duality gap is small."""
    metrics, basis, dtype = near.metrics, shared.whitening.basis, shared.objective.ridge.dtype

    def newton(objective: GLMObjective, operator: Any, gradient: Array, x: Array) -> tuple[Any, ...]:
        if objective.lasso is not None:
            return proximal_step(objective, operator, gradient, x)
        step = -solve_in_basis(operator, basis, gradient)
        return step, abs(jnp.sum(gradient * step)), Shortfall()

    def step(loop: tuple[Array, Array, Array, Fits]) -> tuple[Array, Array, Array, Fits]:
        count, active, last_decrease, last = loop
        point = chunk.lift(last.x)
        gradient = jnp.where(active[:, None], chunk.gradient(point), jnp.nan)
        move, decrease, shortfall = chunk.each(newton, metrics.operator, gradient, last.x)
        x, fun, certified = chunk.each(
            partial(_judge, shared.tol),
            point,
            chunk.value(point),
            gradient,
            chunk.lift(move),
            decrease,
            shortfall,
            metrics.curvature,
        )
        if not chunk.pooled.family.quadratic:
            safe = ~chunk.each(is_unpenalised)
            resolved = partial(_is_resolved, shared.whitening)
            certified &= lax.cond(
                safe.all(), lambda: safe, lambda: safe | chunk.each(resolved, point, metrics)
            )
        taken = active & (certified | (last.status == RUNNING))
        now = last._replace(
            x=jnp.where(taken[:, None], x, last.x),
            fun=jnp.where(taken, fun, last.fun),
            status=jnp.where(taken & certified, np.int32(Status.OPTIMAL), last.status),
            nit=last.nit + taken,
            decrements=recorded(last.decrements, last.nit, taken, decrease),
        )
        done = certified & (decrease <= shared.aim * fun)
        return (
            count + 1,
            taken & ~done & (decrease < last_decrease / 4) & (now.nit < shared.max_iter),
            decrease,
            now,
        )

    x, unknown = near.x.astype(dtype), jnp.full(len(near.x), jnp.inf, dtype)
    first = Fits(
        x=x,
        fun=unknown,
        status=jnp.full(len(x), RUNNING, jnp.int32),
        nit=near.nit,
        decrements=near.decrements,
        direction=jnp.zeros_like(x),
        aliased=jnp.broadcast_to(basis.aliased, (len(x), len(basis.aliased))),
        nobs=chunk.each(lambda own: jnp.sum(own.weights > 0, dtype=jnp.int32)),
    )
    return lax.while_loop(
        lambda loop: loop[1].any() & (loop[0] < _MOST_STEPS),
        step,
        (jnp.int32(0), near.near & metrics.trusted, unknown, first),
    )[3]


def _judge(
    tol: Any,
    objective: GLMObjective,
    point: Point,
    value: Array,
    gradient: Array,
    step: Point,
    decrease: Array,
    shortfall: Shortfall,
    metric: Curvature,
) -> tuple[Array, Array, Array]:
    """The point after `step`, its value, and whether it is certified."""
    metric = jax.tree.map(lambda part: part.astype(value.dtype), metric)
    # A whole design takes each sum in its own vector loop. For a chunk, that beats one scalar loop for all.
    objective = dataclasses.replace(objective, design=dataclasses.replace(objective.design, whole=True))
    plane = survey_plane(objective, point, gradient, step, step, metric, objective.curvature(point))
    length = jnp.where(plane.bend > 0, jnp.minimum(decrease / plane.bend, 2), 0)
    if objective.lasso is not None:
        # Only the whole step lands on exact zeros.
        value, length = value + jnp.sum(objective.lasso * abs(point.x)), jnp.ones_like(length)
    gap = jnp.maximum(jnp.maximum(plane.gap, plane.bend), decrease) + shortfall.given(value)
    # The last step is not evaluated, so it must be short enough for the quadratic model to hold.
    short = objective.family.quadratic or jnp.max(jnp.where(objective.weights > 0, abs(step.z), 0)) <= 0.03
    certified = (gap <= tol * value + plane.rounding) & plane.feasible & short & (value < np.inf)
    fun = jnp.maximum(value - length * (decrease - length * plane.bend / 2), 0)
    return point.x + length * step.x, fun, certified


def _is_resolved(whitening: Whitening, objective: GLMObjective, point: Point, metrics: Metrics) -> Array:
    """Whether rounding in the gradient is too small to hide the pull of rows that are being separated.

    It reaches a row's dual variable through the metric's inverse and the row's curvature in the metric,
    which may be stale. It must stay well within the room that the row has now.
    """
    if objective.lasso is not None:
        return jnp.bool_(False)
    probe = jnp.asarray(np.random.default_rng(0).standard_normal(len(point.x)), point.x.dtype)
    for _ in range(2):
        probe = solve_in_basis(metrics.operator, whitening.basis, probe / jnp.linalg.norm(probe))
    true, built = objective.curvature(point), metrics.curvature.capacity
    if whitening.inverse_chances is not None:
        # The rows that alone hold up a direction are sure to be sampled.
        built /= jnp.maximum(whitening.inverse_chances, 1)
    staleness = jnp.max(jnp.where(built > 0, built / true.capacity, 1))
    rounding = jnp.finfo(probe.dtype).eps * true.diagonal.sum()
    return staleness * jnp.linalg.norm(probe) * rounding <= 1 / 16
