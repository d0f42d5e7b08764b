"""The duality gap that a Newton step implies, which is what earns a GLM its `OPTIMAL`.

Let d solve M d = −g for the metric M = Σ aᵢ Cᵢ aᵢ' + ridge, where Cᵢ is any curvature: sampled, stale or
exact. Adding δᵢ = Cᵢ·aᵢ'd to the residuals balances them exactly, so they are a point of the dual problem.
If each δᵢ uses at most half of its row's room, that point is feasible: a finite estimate exists, and
f − f* ≤ Σ δᵢ'Sᵢ⁺δᵢ + d'·ridge·d, with Sᵢ the true curvature. A poor metric can only loosen this bound.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxopt_hw.objectives.base import Point
from jaxopt_hw.objectives.curvature import Curvature
from jaxopt_hw.objectives.glm import GLMObjective


class Certificate(NamedTuple):
    gap: Array
    strain: Array
    """The largest share of a row's room that is used. For an exact metric, the largest change of a margin."""

    @property
    def feasible(self) -> Array:
        return self.strain <= 0.5


def certify(
    objective: GLMObjective, x: Array, step: Point, metric: Curvature, true: Curvature
) -> Certificate:
    shifts = metric.times(step.z)
    shares = jnp.where(shifts == 0, 0, shifts / true.capacity)
    gap = jnp.sum(shifts * shares) + jnp.sum(objective.ridge * step.x**2)
    if objective.lasso is not None:
        # The dual point agrees with the signs of x + d. Where those of x differ, the L1 term leaves a gap.
        turned = jnp.sign(x + step.x) != jnp.sign(x)
        gap += 2 * jnp.sum(jnp.where(turned, objective.lasso * jnp.abs(x), 0))
    return Certificate(gap, jnp.zeros_like(gap) if objective.family.quadratic else jnp.abs(shares).max())
