"""The interior-point method as a solver for the driver: when to step, polish, check and stop."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxopt_hw.core.driver import Report, first_status
from jaxopt_hw.core.pytree import pytree, static
from jaxopt_hw.core.status import Status
from jaxopt_hw.qp import kkt, verdict
from jaxopt_hw.qp.program import Program, largest
from jaxopt_hw.qp.scaling import Units, equilibrate
from jaxopt_hw.qp.step import K, Point, Residuals, choose, move, starting_point

_START, _STEP, _POLISH = map(np.int32, range(3))
_PATIENCE = 6
# A point this far inside the tolerance is not worth another step.
_AMPLE = 1e-3


class Solution(NamedTuple):
    x: Array
    y: Array
    """The multipliers, or the Farkas certificate of an infeasible problem."""
    side: Array
    """The active limit of each row of G: 1, −1, or 0 for neither."""
    Gx: Array
    value: Array
    ray: Array


class _State(NamedTuple):
    units: Units
    status: Array
    action: Array
    point: Point
    residuals: Residuals
    best: Solution
    error: Array
    """That of `best`, as a multiple of the tolerance. Infinite until a point has been checked."""
    has_ray: Array
    """Given a ray, the solve restarts with q = 0, to find a feasible point or prove there is none."""
    polish_below: Array
    shift: Array
    idle: Array
    """Steps since the last progress."""
    remaining: Array
    """The share of the embedding's first residuals that is left."""
    metrics: dict[str, Array]


@pytree
class InteriorPoint:
    tol: Any
    form: kkt.Form = static()
    correctors: int = static()

    label = "interior point"
    primed_by_step = True

    def init(self, program: Program, start: None) -> _State:
        x, y, zero = jnp.zeros_like(program.q), jnp.zeros_like(program.lower), jnp.zeros((), program.A.dtype)
        pairs = jnp.stack([y, y])
        return _State(
            units=equilibrate(program),
            status=verdict.initial_status(program),
            action=jnp.asarray(_START),
            point=Point(x, y, pairs, pairs, zero, y),
            residuals=Residuals(y, x),
            best=Solution(x, y, y, y, zero, x),
            error=zero + jnp.inf,
            has_ray=jnp.array(False),
            polish_below=zero + K("PB", 1e2),
            shift=zero + K("SHIFT", 4) * jnp.finfo(x.dtype).eps,
            idle=jnp.int32(0),
            remaining=zero + 1,
            metrics=dict.fromkeys(
                ("fun", "primal_residual", "dual_residual", "gap")
                + (("error", "left", "kappa", "act", "shift", "ny", "nx") if K("DEBUG", 0) else ()),
                zero + jnp.nan,
            ),
        )

    def step(self, program: Program, state: _State) -> _State:
        units, starting, polishing = state.units, state.action == _START, state.action == _POLISH
        eps = jnp.finfo(program.A.dtype).eps
        point, left = lax.cond(
            starting,
            lambda: (starting_point(program, units), jnp.ones_like(state.remaining)),
            lambda: move(
                program,
                units,
                state.point,
                state.residuals,
                polishing,
                self.form,
                state.shift,
                self.correctors,
            ),
        )
        x, y = point.x, point.y
        Gx, Px = program.constrained(x), program.curved(x)
        residuals = Residuals(Gx, Px + jnp.where(state.has_ray, 0, program.q) + program.combined(y))
        value = jnp.sum(x * (Px / 2 + program.q))
        gap = jnp.sum(point.s * point.z)
        broken = ~jnp.isfinite(gap + value + residuals.dual.sum() + point.kappa)

        # The full checks cost several passes over A, so they wait until they have a chance.
        near = gap <= K("NEAR", 1e3) * self.tol * (jnp.abs(value) + jnp.minimum(units.objective, 1))
        inside = verdict.within_bounds(program, x)
        errors = lax.cond(
            near | polishing | state.has_ray,
            lambda: verdict.optimality_errors(program, units, inside, y, self.tol),
            lambda: verdict.Errors(*jnp.full(2, jnp.inf, x.dtype)),
        )
        diverging = ~polishing & (jnp.maximum(largest(y / units.dual), largest(Gx / units.primal)) > 1e3)
        (farkas, infeasible), (ray, found_ray) = lax.cond(
            diverging,
            lambda: (verdict.farkas_certificate(program, units, y), verdict.improving_ray(program, units, x)),
            lambda: ((y, False), (x, False)),
        )
        found_ray &= ~state.has_ray

        error = jnp.where(state.has_ray, errors.primal, errors.overall)
        improved = ~broken & ((error <= state.error) | infeasible)
        candidate = Solution(inside, jnp.where(infeasible, farkas, y), point.side, Gx, value, state.best.ray)
        best = choose(improved, candidate, state.best)._replace(ray=jnp.where(found_ray, ray, state.best.ray))
        least = jnp.where(found_ray, jnp.inf, jnp.where(improved, error, state.error))

        accepted = ~polishing & ~broken
        remaining = jnp.where(starting, 1, state.remaining * jnp.where(accepted, left, 1))
        advancing = accepted & (left < 0.99) & (remaining > eps**2) & ~near
        idle = jnp.where(starting | advancing | (error < 0.9 * state.error), 0, state.idle + 1)
        # With the tolerance met, the first step that brings nothing is the last.
        stuck = idle >= jnp.where(least <= 1, 2, _PATIENCE)
        ample = least <= jnp.maximum(_AMPLE, 10 * eps / self.tol)
        finished = polishing & (ample | stuck | (error <= 1))
        polish = accepted & ~state.has_ray & (stuck | ample | (error <= state.polish_below))
        finished |= stuck & ~polish
        status = first_status(
            (infeasible, Status.INFEASIBLE),
            (state.has_ray & (least <= 1), Status.UNBOUNDED),
            (finished & (least <= 1), Status.OPTIMAL),
            (finished & ~found_ray, Status.STALLED),
        )
        metrics = {
            "fun": value,
            "primal_residual": largest(Gx - jnp.clip(Gx, program.lower, program.upper)),
            "dual_residual": largest(residuals.dual),
            "gap": jnp.where(polishing, jnp.abs(y * (program.limit(y) - Gx)).sum(), gap),
        }
        if K("DEBUG", 0):
            metrics |= dict(  # noqa
                error=error,
                left=left,
                kappa=point.kappa / units.objective,
                act=state.action * 1.0 + 0 * left,
                shift=state.shift,
                ny=largest(y / units.dual),
                nx=largest(Gx / units.primal),
            )
        return _State(
            units,
            status,
            jnp.where(found_ray, _START, jnp.where(polish, _POLISH, _STEP)),
            *choose(accepted, (point, residuals), (state.point, state.residuals)),
            best,
            least,
            state.has_ray | found_ray,
            jnp.where(polish, 1e-2 * error, state.polish_below),
            jnp.where(broken & ~polishing, 30 * state.shift, state.shift),
            idle,
            remaining,
            metrics,
        )

    def status(self, program: Program, state: _State) -> Array:
        return state.status

    def report(self, program: Program, state: _State) -> Report:
        return Report(state.best, state.metrics)
