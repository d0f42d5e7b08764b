"""Float32 quasi-Newton steps that bring a chunk's fits near their optima. They prove nothing."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxopt_hw.core.linalg import Cholesky, matmul
from jaxopt_hw.glm.batch.chunk import RECORDED_STEPS, Chunk, Shared, in_float32, proximal_step, recorded
from jaxopt_hw.glm.batch.metrics import Metrics, build_metrics
from jaxopt_hw.glm.metric import solve_in_basis
from jaxopt_hw.objectives.base import Point
from jaxopt_hw.objectives.curvature import Curvature
from jaxopt_hw.objectives.glm import GLMObjective
from jaxopt_hw.solvers.curvature_pairs import CurvaturePairs

_MOST_STEPS = 23
_PAIRS = 2


class Approach(NamedTuple):
    passes: Array
    x: Array
    move: Array
    gradient: Array
    pairs: CurvaturePairs
    metrics: Metrics
    value: Array
    mass: Array
    """Each fit's total curvature."""
    due: Array
    """Whether to rebuild the metrics."""
    age: Array
    drift: Array
    decrease: Array
    near: Array
    active: Array
    nit: Array
    decrements: Array


def approach(shared: Shared, chunk: Chunk, start: Array, grams_at_once: int) -> Approach:
    """`chunk` and `start` are in float32."""
    whitening, fits = shared.whitening, len(start)
    basis = whitening.basis._replace(transform=in_float32(whitening.basis.transform))
    l2 = jnp.broadcast_to(shared.l2 if chunk.variation.l2 is None else chunk.variation.l2, fits)

    def rebuilt(state: Approach, point: Point) -> Approach:
        curvature = chunk.each(GLMObjective.curvature, point)
        return state._replace(
            metrics=build_metrics(whitening, chunk.pooled, curvature, l2, grams_at_once),
            value=chunk.value(point, roughly=True),
            mass=curvature.diagonal.reshape(fits, -1).sum(1),
            pairs=state.pairs._replace(stored=jnp.zeros_like(state.pairs.stored)),
            age=jnp.zeros_like(state.age),
            drift=jnp.zeros_like(state.drift),
        )

    def by_pooled_metric(factor: Cholesky, vector: Array) -> Array:
        """In the basis that metric is a multiple of the identity, and needs no triangular solve."""
        whitened = matmul(vector.reshape(-1, len(basis.transform)), basis.transform)
        return factor.scale[0] ** 2 * matmul(whitened, basis.transform.T).ravel()

    def descent(
        built: Array, pairs: CurvaturePairs, factor: Cholesky, gradient: Array
    ) -> tuple[Array, Array]:
        solvers = partial(solve_in_basis, factor, basis), partial(by_pooled_metric, factor)
        move = -pairs.solve(gradient, partial(lax.cond, built, *solvers))
        return move, -jnp.sum(move * gradient)

    def step(state: Approach) -> Approach:
        point = chunk.lift(state.x)
        gradient = chunk.gradient(point)
        pairs = jax.vmap(CurvaturePairs.added)(state.pairs, state.move, gradient - state.gradient)
        state = lax.cond(state.due, rebuilt, lambda same, _: same, state._replace(pairs=pairs), point)
        built = state.passes >= shared.pooled_steps
        if chunk.pooled.lasso is None:
            move, decrease = jax.vmap(partial(descent, built))(state.pairs, state.metrics.operator, gradient)
        else:
            # A NaN gradient ends a fit's search at once, so that no other waits for it.
            wanted = jnp.where(
                ((state.active | state.near) & state.metrics.trusted)[:, None], gradient, jnp.nan
            )
            move, decrease, _ = chunk.each(proximal_step, state.metrics.operator, wanted, state.x)
        # In place of a line search, a step may change the margins by 1 in root mean square.
        bend = decrease - chunk.each(lambda own, move: jnp.sum(own.ridge * move**2), move)
        reach = 0 * bend if chunk.pooled.family.quadratic else jnp.sqrt(jnp.maximum(bend, 0) / state.mass)
        # A fit that is near goes on while it gains, since the others' passes cost the same without it.
        gaining = state.near & (decrease < state.decrease / 2)
        moving = (state.active | gaining) & state.metrics.trusted & jnp.isfinite(decrease)
        move = jnp.where(moving[:, None], move / jnp.maximum(reach, 1)[:, None], 0)
        drift, age = state.drift + jnp.minimum(reach, 1), state.age + 1
        rate = jnp.where(age > 1, decrease / state.decrease, 1)
        rounded_off = (age > 1) & (rate > 0.5) & (decrease < 1e-6 * state.value)
        near = built & moving & ((decrease * rate <= shared.tol * state.value / 16) | rounded_off)
        active = state.active & moving & ~near
        worn = (drift > 0.5) | ((age > 1) & ((rate > 0.2) | (drift > 0.25)))
        return state._replace(
            passes=state.passes + 1,
            x=state.x + move,
            move=move,
            gradient=gradient,
            due=jnp.where(built, (active & worn).any(), state.passes + 1 == shared.pooled_steps),
            age=age,
            drift=drift,
            decrease=decrease,
            near=state.near | near,
            active=active,
            nit=state.nit + moving,
            decrements=recorded(state.decrements, state.nit, moving, decrease),
        )

    def unfinished(state: Approach) -> Array:
        # A few stragglers are cheaper to solve alone, and are often separated.
        waiting = state.active.sum() > jnp.where(state.passes >= 12, fits // 16, 0)
        return waiting & (state.passes < jnp.minimum(_MOST_STEPS, shared.max_iter - 1))

    return lax.while_loop(unfinished, step, _first(shared, chunk, start))


def _first(shared: Shared, chunk: Chunk, start: Array) -> Approach:
    """Every fit has the pooled metric, scaled to its own total weight."""
    fits, unknowns = start.shape
    share = chunk.each(lambda own, _: own.weights.sum() / chunk.pooled.weights.sum(), start)
    blank, zeros = jnp.zeros((fits, *chunk.pooled.y.shape), jnp.float32), jnp.zeros(fits, jnp.float32)
    operator: Any = jnp.zeros((fits, unknowns, unknowns), shared.objective.ridge.dtype)
    if chunk.pooled.lasso is None:
        identity = jnp.broadcast_to(np.eye(unknowns, dtype=np.float32), operator.shape)
        operator = Cholesky(identity, jnp.broadcast_to(lax.rsqrt(share)[:, None], start.shape))
    return Approach(
        passes=jnp.int32(0),
        x=start,
        move=jnp.zeros_like(start),
        gradient=jnp.zeros_like(start),
        pairs=jax.vmap(lambda x: CurvaturePairs.empty(x, _PAIRS))(start),
        metrics=Metrics(operator, Curvature(blank, None if blank.ndim == 2 else blank), zeros == 0),
        value=zeros,
        mass=share * in_float32(shared.whitening.mass),
        due=shared.pooled_steps == 0,
        age=jnp.int32(0),
        drift=zeros,
        decrease=zeros,
        near=zeros != 0,
        active=jnp.broadcast_to(shared.whitening.trusted, fits),
        nit=jnp.zeros(fits, jnp.int32),
        decrements=jnp.full((fits, RECORDED_STEPS), jnp.nan, jnp.float32),
    )
