"""A batch under `jit`, `vmap` or `grad`: the same two routes, as loops on the device."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxopt_hw.core.status import RUNNING, Status
from jaxopt_hw.glm.basis import find_basis
from jaxopt_hw.glm.batch.certify import Fits, settle
from jaxopt_hw.glm.batch.inputs import Batch, valid_fits
from jaxopt_hw.glm.batch.plan import make_plan
from jaxopt_hw.glm.batch.solve import as_row, blank_fits
from jaxopt_hw.glm.batch.variation import Variation, own_problem, vary
from jaxopt_hw.glm.fit import with_derivatives
from jaxopt_hw.glm.ingest import Problem
from jaxopt_hw.glm.solve import solve_tuned


def solve_traced(batch: Batch, pooled: Problem, chunk_size: int, tol: Any, max_iter: int) -> Fits:
    """The fits, with the derivatives of `x` and `fun`."""
    chunks = math.ceil(batch.fits / chunk_size)
    padded = jax.tree.map(jnp.asarray, batch.variation.chunk(0, chunks * chunk_size, pooled.objective))
    by_chunk = jax.tree.map(lambda field: field.reshape(chunks, chunk_size, *field.shape[1:]), padded)
    fixed, (fixed_fits, fixed_chunks) = lax.stop_gradient(pooled), lax.stop_gradient((padded, by_chunk))

    def joined(parts: Array) -> Array:
        return parts.reshape(chunks * chunk_size, *parts.shape[2:])

    fits = jax.tree.map(joined, _fast_route(batch, fixed, fixed_chunks, chunk_size, tol, max_iter))
    weighted = jax.vmap(lambda own: jnp.sum(vary(fixed.objective, own).weights > 0, dtype=jnp.int32))(
        fixed_fits
    )
    valid = jnp.pad(valid_fits(batch), (0, len(weighted) - batch.fits)) & (weighted > 0)
    valid &= jnp.isfinite(fixed.objective.design.X).all()
    fits = fits._replace(status=jnp.where(valid, fits.status, np.int32(Status.INVALID_INPUT)), nobs=weighted)
    fits = _solve_the_rest(fixed, fixed_fits, fits, tol, max_iter)

    def differentiable(own: Variation, x: Array, status: Array) -> tuple[Array, Array]:
        objective = vary(pooled.objective, own)
        # Only a derivative needs the basis, so `jit` drops it from any other program.
        return with_derivatives(
            objective, find_basis(lax.stop_gradient(objective)), x, status == Status.OPTIMAL
        )

    estimates = (jnp.where(valid[:, None], fits.x, jnp.nan), fits.status)
    estimates = jax.tree.map(lambda part: part.reshape(chunks, chunk_size, *part.shape[1:]), estimates)
    x, fun = map(joined, lax.map(lambda chunk: jax.vmap(differentiable)(*chunk), (by_chunk, *estimates)))
    return jax.tree.map(lambda column: column[: batch.fits], fits._replace(x=x, fun=fun))


def _fast_route(batch: Batch, pooled: Problem, chunks: Variation, size: int, tol: Any, max_iter: int) -> Fits:
    """The fits, by chunk."""
    if pooled.objective.lasso is not None and pooled.objective.design.runs > 1:
        return lax.map(lambda _: jax.tree.map(jnp.asarray, blank_fits(size, pooled)), chunks)
    fixed = batch._replace(data=batch.data._replace(l2=lax.stop_gradient(batch.data.l2)))
    plan = make_plan(fixed, pooled, size, tol, max_iter, lambda: None)
    start = None if plan.start is None else jnp.tile(plan.start, (size, 1))
    return lax.map(lambda chunk: settle(plan.shared, chunk, start, plan.grams_at_once), chunks)


def _solve_the_rest(pooled: Problem, variation: Variation, fits: Fits, tol: Any, max_iter: int) -> Fits:
    def solve_next(fits: Fits) -> Fits:
        index = jnp.argmax(fits.status == RUNNING)
        solution = solve_tuned(own_problem(pooled, variation.at(index)), tol, max_iter, lambda: None)
        row = as_row(solution, fits.nobs[index])
        return jax.tree.map(lambda column, value: column.at[index].set(value.astype(column.dtype)), fits, row)

    return lax.while_loop(lambda fits: (fits.status == RUNNING).any(), solve_next, fits)
