"""The one form that every linear and quadratic program takes, and its products."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxopt_hw.core.linalg import matmul


class Program(NamedTuple):
    """Minimise ½x'Px + q'x subject to lower ≤ Gx ≤ upper, where G stacks A on the identity.

    A multiplier y has one entry for each row of G, with Px + q + G'y = 0 at the optimum. It is positive at an
    upper limit and negative at a lower one.
    """

    P: Array | None
    """A symmetric matrix, the diagonal of one, or `None` for a linear program."""
    A: Array
    vectors: Array
    """q, lower and upper end to end, since each array that a small solve passes costs time."""

    @property
    def q(self) -> Array:
        return self.vectors[: self.A.shape[1]]

    @property
    def lower(self) -> Array:
        return self.vectors[self.A.shape[1] : -sum(self.A.shape)]

    @property
    def upper(self) -> Array:
        return self.vectors[-sum(self.A.shape) :]

    @property
    def is_equality(self) -> Array:
        return self.lower == self.upper

    def split(self, stacked: Array) -> tuple[Array, Array]:
        """The entries that belong to the rows of A, and those that belong to the variables."""
        return stacked[: len(self.A)], stacked[len(self.A) :]

    def constrained(self, x: Array) -> Array:
        """Gx."""
        return jnp.concatenate([matmul(self.A, x), x])

    def combined(self, y: Array) -> Array:
        """G'y."""
        rows, bounds = self.split(y)
        return matmul(rows, self.A) + bounds

    def curved(self, x: Array) -> Array:
        """Px."""
        if self.P is None:
            return jnp.zeros_like(x)
        return self.P * x if self.P.ndim == 1 else matmul(self.P, x)

    def curvatures(self) -> Array:
        """The diagonal of P."""
        if self.P is None:
            return jnp.zeros_like(self.q)
        return self.P if self.P.ndim == 1 else jnp.diagonal(self.P)

    def limit(self, side: Array) -> Array:
        """The upper limit where `side` is positive, the lower one where it is negative, and else 0."""
        return jnp.where(side > 0, self.upper, jnp.where(side < 0, self.lower, 0))

    def magnitudes(self) -> "Program":
        """The program with |P| and |A|, whose products bound the rounding error of this one's."""
        return Program(None if self.P is None else jnp.abs(self.P), jnp.abs(self.A), self.vectors)


def largest(values: Array) -> Array:
    return jnp.abs(values).max()
