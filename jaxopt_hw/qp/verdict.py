"""The evidence for each verdict, recomputed on the user's own data and judged entry by entry."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxopt_hw.core.driver import first_status
from jaxopt_hw.core.linalg import cholesky, matmul
from jaxopt_hw.core.status import Status
from jaxopt_hw.qp.program import Program, largest
from jaxopt_hw.qp.scaling import Units
from jaxopt_hw.qp.step import K

# A semidefinite matrix whose entries were rounded to six digits can have an eigenvalue this far below zero.
_DATA_ROUNDING = 3e-5


class Errors(NamedTuple):
    """Each is a multiple of what the tolerance allows."""

    primal: Array
    overall: Array


def initial_status(program: Program) -> Array:
    """`RUNNING`, or the verdict that the data earn before any step."""
    lower, upper = program.lower, program.upper
    data = [part for part in (program.P, program.A, program.q) if part is not None]
    valid = jnp.stack([jnp.isfinite(part).all() for part in data]).all() & ~jnp.isnan(program.vectors).any()
    crossed = (lower > upper) | (lower == jnp.inf) | (upper == -jnp.inf)
    return first_status(
        (~valid, Status.INVALID_INPUT),
        (~_is_convex(program), Status.NONCONVEX),
        (crossed.any(), Status.INFEASIBLE),
    )


def _is_convex(program: Program) -> Array:
    if program.P is None:
        return jnp.array(True)
    diagonal = program.curvatures()
    finfo = jnp.finfo(diagonal.dtype)
    rounding = 4 * len(diagonal) * finfo.eps
    noise = 4 * finfo.eps * largest(diagonal) + finfo.tiny**0.5
    if program.P.ndim == 1:
        return (diagonal > -noise).all()
    # Where nothing holds a variable, the least negative curvature makes the problem unbounded.
    rows, bounds = program.split(jnp.isfinite(program.lower) | jnp.isfinite(program.upper))
    held = bounds | ((program.A != 0) & rows[:, None]).any(0)
    allowed = (rounding + _DATA_ROUNDING * held.astype(diagonal.dtype)) * diagonal + noise
    return (cholesky(program.P + jnp.diag(allowed)).pivots > 0).all()


def within_bounds(program: Program, x: Array) -> Array:
    return jnp.clip(x, program.split(program.lower)[1], program.split(program.upper)[1])


def optimality_errors(program: Program, units: Units, x: Array, y: Array, tol: Array) -> Errors:
    """How far x and y are from feasibility, stationarity and a zero gap.

    Each residual is held to `tol` times its own limit or cost, plus `tol` in the user's units or the
    equilibrated ones, whichever is less, plus a far smaller share of the terms that cancel in it.
    """
    eps = jnp.finfo(x.dtype).eps
    cancelling = jnp.maximum(1e-3 * tol, 16 * eps)
    sizes = program.magnitudes()
    Gx, Px = program.constrained(x), program.curved(x)
    Gx_terms, Px_terms = sizes.constrained(jnp.abs(x)), sizes.curved(jnp.abs(x))

    nearest = jnp.clip(Gx, program.lower, program.upper)
    allowed = tol * (jnp.abs(nearest) + jnp.minimum(units.primal, 1)) + cancelling * Gx_terms
    primal = largest((Gx - nearest) / allowed)

    dual = Px + program.q + program.combined(y)
    allowed = tol * (jnp.abs(program.q) + jnp.minimum(program.split(units.dual)[1], 1))
    stationarity = largest(dual / (allowed + cancelling * (Px_terms + sizes.combined(jnp.abs(y)))))

    # The duality gap is x'dual + y'(limit − Gx). Its two parts must not hide each other.
    slack = y * (program.limit(y) - Gx)
    gap = jnp.abs(jnp.sum(x * dual)) + jnp.abs(slack).sum()
    value = jnp.sum(x * (Px / 2 + program.q))
    terms = jnp.sum(jnp.abs(x) * Px_terms) + jnp.sum(jnp.abs(y) * Gx_terms)
    allowed = tol * (jnp.abs(value) + jnp.minimum(units.objective, 1))
    # Rounding may excuse a gap, but not one so large that the value means nothing.
    allowed = allowed + jnp.minimum(4 * eps * terms, 100 * allowed)
    return Errors(primal, jnp.maximum(jnp.maximum(primal, stationarity), gap / allowed))


def _certificate_tolerance(vector: Array) -> float:
    return float(jnp.finfo(vector.dtype).eps) ** K("CT", 0.75)


def _leading_part(vector: Array, unit: Array) -> Array:
    """A diverging vector at length 1, without the entries that are not diverging with it."""
    size = largest(vector / unit)
    kept = jnp.where(jnp.abs(vector / unit) > size ** K("CUT", 0.25), vector, 0)
    return kept / largest(kept)


def farkas_certificate(program: Program, units: Units, y: Array) -> tuple[Array, Array]:
    """Multipliers with G'y = 0 and y'limit(y) < 0, made from the diverging `y`, and whether they are that.

    Each entry of G'y must vanish beside its own terms. A test by norms would also pass a feasible problem
    whose solution is merely large.
    """
    tolerance = _certificate_tolerance(y)
    rows = program.split(_leading_part(y, units.dual))[0]
    y = jnp.concatenate([rows, -matmul(rows, program.A)])
    terms = jnp.concatenate([jnp.abs(rows), matmul(jnp.abs(rows), jnp.abs(program.A))])
    y = jnp.where(jnp.abs(y) > tolerance * terms, y, 0)
    limits = program.limit(y)
    return y / largest(y), jnp.sum(y * limits) < -tolerance * jnp.sum(terms * jnp.abs(limits))


def improving_ray(program: Program, units: Units, x: Array) -> tuple[Array, Array]:
    """From the diverging `x`, a direction with Pd = 0 and q'd < 0 that no limit stops, and if it is one."""
    tolerance, sizes = _certificate_tolerance(x), program.magnitudes()
    ray = _leading_part(x, program.split(units.primal)[1])
    ray = jnp.where(jnp.isfinite(program.limit(jnp.pad(ray, (len(program.A), 0))))[len(program.A) :], 0, ray)
    change = program.constrained(ray)
    stopped = jnp.isfinite(program.limit(change)) & (
        jnp.abs(change) > tolerance * sizes.constrained(jnp.abs(ray))
    )
    rounding = 2 * jnp.finfo(x.dtype).eps * jnp.sum(jnp.abs(ray) * sizes.curved(jnp.abs(ray)))
    flat = jnp.sum(ray * program.curved(ray)) <= rounding
    falls = jnp.sum(program.q * ray) < -(tolerance ** (2 / 3)) * jnp.abs(program.q * ray).sum()
    return ray / largest(ray), falls & flat & ~stopped.any()
