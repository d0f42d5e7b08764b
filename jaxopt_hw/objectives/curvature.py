"""The second derivative of a GLM's loss in its margins, row by row."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxopt_hw.core.linalg import sum_first


class Curvature(NamedTuple):
    """One small matrix S per row, with rows on the last axis.

    With one margin per row, S is the number `diagonal`. With one per class, S has that diagonal, and
    −coupling[k]·coupling[l] off it.
    """

    diagonal: Array
    coupling: Array | None = None

    @classmethod
    def tying(cls, tied: Array) -> "Curvature":
        """A curvature that is zero only along changes that leave the `tied` (0 or 1) margins alone."""
        if tied.ndim == 1:
            return cls(tied)
        shares = tied / jnp.maximum(tied.sum(0), 1)
        return cls(shares * (1 - shares), shares)

    @property
    def capacity(self) -> Array:
        """The c for which δ'S⁺δ = Σδ²/c. It also bounds how far a fitted mean is from its range's edge."""
        return self.diagonal if self.coupling is None else self.diagonal + self.coupling**2

    @property
    def trace(self) -> Array:
        return self.diagonal if self.coupling is None else sum_first(self.diagonal)

    def scaled(self, weights: Array) -> "Curvature":
        coupling = None if self.coupling is None else self.coupling * jnp.sqrt(weights)
        return Curvature(self.diagonal * weights, coupling)

    def times(self, change: Array) -> Array:
        """S·change for each row."""
        if self.coupling is None:
            return self.diagonal * change
        coupled = self.coupling * change
        return self.diagonal * change - self.coupling * (sum_first(coupled) - coupled)
