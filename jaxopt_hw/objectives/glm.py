"""The smooth part of a penalised GLM: Σ weightᵢ·loss(zᵢ + offsetᵢ, yᵢ) + ½ Σ ridgeⱼ·xⱼ²."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxopt_hw.core.linalg import costly_sum
from jaxopt_hw.core.pytree import pytree, static
from jaxopt_hw.objectives.base import Evaluation, Point
from jaxopt_hw.objectives.curvature import Curvature
from jaxopt_hw.objectives.design import Design
from jaxopt_hw.objectives.families import Binomial, Family


@pytree
class GLMObjective:
    design: Design
    y: Any
    weights: Any
    offset: Any
    """Shaped like the margins, or a scalar."""
    ridge: Any
    lasso: Any = None
    """The L1 weight of each variable. That term is not smooth, so the methods here leave it out."""
    family: Family = static()

    exact_curvature: ClassVar[bool] = True

    def lift(self, x: Array) -> Point:
        return Point(x, self.design.margins(x))

    def evaluate(self, point: Point) -> Evaluation:
        z = self._offset_margins(point)
        shrinkage = self.ridge * point.x
        total = costly_sum if self.design.threaded else jnp.sum
        value = total(self.losses(point)) + jnp.sum(shrinkage * point.x) / 2
        return Evaluation(value, Point(shrinkage, self.weights * self.family.derivative(z, self.y)))

    def losses(self, point: Point) -> Array:
        return self.weights * self.family.loss(self._offset_margins(point), self.y)

    def pull_back(self, partials: Point) -> Array:
        return partials.x + self.design.transposed(partials.z)

    def curvature(self, point: Point) -> Curvature:
        return self.family.curvature(self._offset_margins(point), self.y).scaled(self.weights)

    def information(self, point: Point) -> Curvature:
        return self.family.information(self._offset_margins(point), self.y).scaled(self.weights)

    def hessian(self, point: Point) -> Array:
        return self.design.gram(self.curvature(point)) + jnp.diag(self.ridge)

    def hvp(self, point: Point, vector: Array) -> Array:
        # Weights go on last: the square root in `Curvature.scaled` has no derivative at zero.
        curvature = self.family.curvature(self._offset_margins(point), self.y)
        change = self.weights * curvature.times(self.design.margins(vector))
        return self.pull_back(Point(self.ridge * vector, change))

    def _offset_margins(self, point: Point) -> Array:
        z = point.z + self.offset
        if self.family.quadratic:
            return z
        # A row of weight zero must not overflow, since 0·∞ would spoil the sum.
        return jnp.where((self.weights == 0) & (jnp.abs(z) > 50), 0, z)

    @jax.jit
    def lipschitz(self) -> Array:
        """The gradient's Lipschitz constant, ¼λmax(X'X) + λ for logistic regression."""
        if not (self.family.quadratic or isinstance(self.family, Binomial)):
            raise ValueError(f"No Lipschitz constant is derived for the {self.family.name} family.")
        steepest = self.family.curvature(jnp.zeros_like(self.weights), self.y).scaled(self.weights)
        return jnp.linalg.eigvalsh(self.design.gram(steepest) + jnp.diag(self.ridge))[-1]


def logistic_objective(X: Any, y: Any, l2: Any = 0.0) -> GLMObjective:
    """Σ log(1 + exp(zᵢ)) − yᵢzᵢ + (l2/2)‖w‖² with z = Xw and y in {0, 1}, in the user's own units."""
    xp = X.__array_namespace__()
    ones = xp.ones(X.shape[1], dtype=X.dtype)
    return GLMObjective(
        design=Design(X=X, shift=0 * ones, centre=0 * ones, inverse_scale=ones),
        y=y,
        weights=xp.ones(len(X), dtype=X.dtype),
        offset=xp.zeros((), dtype=X.dtype),
        ridge=l2 * ones,
        family=Binomial(),
    )
