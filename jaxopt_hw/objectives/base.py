"""What a solver may ask of an objective.

An objective is f(x) = F(lift(x)), where the linear `lift` is the costly part (a product with the data) and
F is cheap. Directions are lifted too, so a line-search trial never touches the data.
"""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array


class Point(NamedTuple):
    """A flat vector `x` and its image `z`: Xw for a GLM, Ax for a barrier, `None` for a plain function."""

    x: Array
    z: Any

    def moved(self, step: Any, direction: "Point") -> "Point":
        return jax.tree.map(lambda here, change: here + step * change, self, direction)

    def dot(self, other: "Point") -> Array:
        product = jnp.sum(self.x * other.x)
        return product if self.z is None else product + jnp.sum(self.z * other.z)


class Evaluation(NamedTuple):
    """The value of F at a point, and its partial derivatives in `x` and `z`."""

    value: Array
    partials: Point


class Objective(Protocol):
    """A pytree with its data as leaves, so that new values never recompile."""

    def lift(self, x: Array) -> Point: ...

    def evaluate(self, point: Point) -> Evaluation:
        """The cheap part. The value is NaN outside the domain."""
        ...

    def pull_back(self, partials: Point) -> Array:
        """The transpose of `lift`, which turns an evaluation's partials into the gradient."""
        ...

    def hessian(self, point: Point) -> Array: ...

    def hvp(self, point: Point, vector: Array) -> Array: ...
