"""What the true curvature says of a step from the metric: its duality gap, and how to improve it.

Let d solve M d = −g for the metric M = Σ aᵢ Cᵢ aᵢ' + ridge, where Cᵢ is any curvature: sampled, stale or
exact. Adding δᵢ = Cᵢ·aᵢ'd to the residuals balances them exactly, so they are a point of the dual problem.
If each δᵢ uses at most a share ρ ≤ ½ of its row's room, that point is feasible: a finite estimate exists, and
2(f − f*) ≤ Σ δᵢ'Sᵢ⁺δᵢ / (1 − ρ) + d'·ridge·d, with Sᵢ the true curvature. A poor metric can only loosen this.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxopt_hw.core.linalg import totals
from jaxopt_hw.objectives.base import Point
from jaxopt_hw.objectives.curvature import Curvature
from jaxopt_hw.objectives.glm import GLMObjective


class Plane(NamedTuple):
    """The objective's quadratic model on the plane of the metric's step d and the last move m."""

    gap: Array
    strain: Array
    """The largest share of a row's room that δ uses. For an exact metric, the largest change of a margin."""
    bend: Array
    """d'Hd."""
    cross: Array
    """d'Hm."""
    last_bend: Array
    """m'Hm."""
    last_decrease: Array
    """−g'm."""
    mass: Array
    """The rows' total curvature."""
    rounding: Array
    """A gap that rounding of the margins could explain. A perfect fit has no relative gap, and needs this."""

    @property
    def feasible(self) -> Array:
        return self.strain <= 0.5


def survey_plane(
    objective: GLMObjective,
    point: Point,
    gradient: Array,
    step: Point,
    last: Point,
    metric: Curvature,
    true: Curvature,
) -> Plane:
    shifts, bent = metric.times(step.z), true.times(step.z)
    shares = jnp.where(shifts == 0, 0, shifts / true.capacity)
    over_rows = [shifts * shares, bent * step.z, bent * last.z, true.times(last.z) * last.z]
    fused, quadratic = not objective.design.whole, objective.family.quadratic
    gap, bend, cross, last_bend, mass, size, strain = totals(
        [*over_rows, true.diagonal, true.diagonal * point.z**2], [jnp.abs(shares)], fused
    )
    pulled, last_pulled = objective.ridge * step.x, objective.ridge * last.x
    unmatched = jnp.zeros_like(pulled)
    if objective.lasso is not None:
        signs = jnp.sign(point.x)
        gradient += objective.lasso * signs
        # The dual point agrees with the signs of x + d. Where those of x differ, the L1 term leaves a gap.
        unmatched = jnp.where(jnp.sign(point.x + step.x) != signs, 2 * objective.lasso * jnp.abs(point.x), 0)
    ridge_bend, ridge_cross, ridge_last_bend, last_slope, lasso_gap = totals(
        [pulled * step.x, pulled * last.x, last_pulled * last.x, gradient * last.x, unmatched], fused=fused
    )
    strain = jnp.zeros_like(strain) if quadratic else strain
    return Plane(
        gap=(gap / (1 - jnp.minimum(strain, 0.5)) + ridge_bend) / 2 + lasso_gap,
        strain=strain,
        bend=bend + ridge_bend,
        cross=cross + ridge_cross,
        last_bend=last_bend + ridge_last_bend,
        last_decrease=-last_slope,
        mass=mass,
        rounding=float(jnp.finfo(size.dtype).eps) ** 1.5 * (size if quadratic else size + mass),
    )


def conjugate_move(
    objective: GLMObjective, plane: Plane, x: Array, step: Point, last: Point, decrease: Array, exact: Array
) -> tuple[Point, Array]:
    """The minimiser on the plane, and the slope toward it. On a quadratic this is conjugate gradients."""
    determinant = plane.bend * plane.last_bend - plane.cross**2
    planar = determinant > 1e-3 * plane.bend * plane.last_bend
    on_plane = jnp.stack(
        [
            decrease * plane.last_bend - plane.last_decrease * plane.cross,
            plane.last_decrease * plane.bend - decrease * plane.cross,
        ]
    )
    alone = jnp.array([1, 0], x.dtype)
    shares = jnp.where(planar, on_plane, decrease * alone) / jnp.where(planar, determinant, plane.bend)
    usable = jnp.isfinite(shares[0] + shares[1]) & ~exact
    if objective.lasso is not None:
        # Only the step itself lands on exact zeros, so it is used whenever a sign changes.
        kept = [
            jnp.sign(x + move) == jnp.sign(x) for move in (step.x, shares[0] * step.x + shares[1] * last.x)
        ]
        usable &= jnp.all((kept[0] & kept[1]) | (objective.lasso == 0))
    ahead, again = jnp.where(usable, shares, alone)
    move = jax.tree.map(lambda new, old: ahead * new + again * old, step, last)
    return move, -(ahead * decrease + again * plane.last_decrease)
