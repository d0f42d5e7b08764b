"""GLM families: each is a loss and its hand-derived derivatives in the margin z.

Every loss is half the unit deviance, so it is never negative and is zero at a perfect fit. Rows are on the
last axis. `start` and `mean` take NumPy or JAX arrays.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln, xlogy

from jaxopt_hw.core.linalg import sum_first
from jaxopt_hw.objectives.curvature import Curvature


@dataclass(frozen=True)
class Family:
    name: ClassVar[str]
    quadratic: ClassVar[bool] = False
    """If not, a change of t in z changes the curvature by a factor of about exp(t) at most."""
    has_dispersion: ClassVar[bool] = False

    def loss(self, z: Array, y: Array) -> Array:
        raise NotImplementedError

    def derivative(self, z: Array, y: Array) -> Array:
        raise NotImplementedError

    def curvature(self, z: Array, y: Array) -> Curvature:
        raise NotImplementedError

    def information(self, z: Array, y: Array) -> Curvature:
        """The expected curvature. A canonical link's does not depend on y."""
        return self.curvature(z, y)

    def mean(self, z: Any) -> Any:
        raise NotImplementedError

    def start(self, y: Any, weights: Any, offset: Any) -> Any:
        """An intercept that fits without any column. It is infinite if y is all at one edge of its range."""
        raise NotImplementedError

    def short_of(self, level: Any) -> Any:
        """Where a solver does best to set out from, given the intercept of `start`."""
        return level

    def gains(self, change: Array, y: Array) -> Array:
        """Entries that are all non-negative if, and only if, endless moves along `change` never hurt."""
        return -jnp.abs(change)

    def log_likelihood(self, y: Array, weights: Array, deviance: Array) -> Array:
        return -deviance / 2


def _average(values: Any, weights: Any) -> Any:
    return (values * weights).sum(-1) / weights.sum()


def _exponential_remainder(t: Array) -> Array:
    return jnp.expm1(t) - t


@jax.jit
def _softplus(t: Array) -> Array:
    """log(1 + exp(t)) to rounding, by the series of log(1 + e) = 2 artanh(s) with s = e / (2 + e) ≤ 1/3.

    XLA's CPU `log1p` is a scalar library call, which made this three times slower.
    """
    odds = jnp.exp(jnp.where(t < 0, t, -t))
    s = odds / (2 + odds)
    terms, square = 18 if t.dtype == jnp.float64 else 9, s * s
    series: Any = 0.0
    for power in range(2 * terms - 1, 0, -2):
        series = series * square + 2 / power
    return jnp.where(t < 0, 0, t) + s * series


class Binomial(Family):
    """Logit link, y in {0, 1}."""

    name = "binomial"

    def loss(self, z: Array, y: Array) -> Array:
        return _softplus((1 - 2 * y) * z)

    def derivative(self, z: Array, y: Array) -> Array:
        # Not σ(z) − y, which rounds to zero for a well-fitted event.
        return (1 - 2 * y) * jax.lax.logistic((1 - 2 * y) * z)

    def curvature(self, z: Array, y: Array) -> Curvature:
        # Not abs(z): its derivative at 0 must be a sign, for higher derivatives to be right there.
        odds = jnp.exp(jnp.where(z < 0, z, -z))
        return Curvature(odds / (1 + odds) ** 2)

    def mean(self, z: Any) -> Any:
        if isinstance(z, Array):
            return jax.lax.logistic(z)
        from scipy.special import expit

        return expit(z)

    def start(self, y: Any, weights: Any, offset: Any) -> Any:
        odds = (weights * y).sum() / (weights * (1 - y)).sum()
        return y.__array_namespace__().log(odds) - _average(offset, weights)

    def short_of(self, level: Any) -> Any:
        # Slopes push the intercept outward. From nearer zero, the first line search stretches both together.
        return level - level.__array_namespace__().tanh(2 * level) / 2

    def gains(self, change: Array, y: Array) -> Array:
        return (2 * y - 1) * change


class Multinomial(Family):
    """Softmax. z is (classes, rows), and y is one-hot in the same shape."""

    name = "multinomial"

    def loss(self, z: Array, y: Array) -> Array:
        # Apart from the own class's term, so that log1p keeps a tiny loss exact.
        lead = z - sum_first(y * z)
        top = jax.lax.stop_gradient(lead.max(0))
        return top + jnp.log1p(sum_first((1 - y) * jnp.exp(lead - top)) + jnp.expm1(-top))

    def derivative(self, z: Array, y: Array) -> Array:
        others = (1 - y) * self.mean(z)
        return others - y * sum_first(others)

    def curvature(self, z: Array, y: Array) -> Curvature:
        shares = self.mean(z)
        rest = jnp.where(shares > 0.6, sum_first(jnp.where(shares > 0.6, 0, shares)), 1 - shares)
        return Curvature(shares * rest, shares)

    def mean(self, z: Any) -> Any:
        odds = z.__array_namespace__().exp(z - z.max(0))
        return odds / sum_first(odds)

    def start(self, y: Any, weights: Any, offset: Any) -> Any:
        return y.__array_namespace__().log(_average(y, weights)) - _average(offset, weights)

    def gains(self, change: Array, y: Array) -> Array:
        return jnp.sum(y * change, 0) - change


class Poisson(Family):
    """Log link, y ≥ 0."""

    name = "poisson"

    def loss(self, z: Array, y: Array) -> Array:
        # exp(z) − y − y(z − log y), in a form that does not cancel for large counts.
        excess = jnp.where(y > 0, z - jnp.log(jnp.where(y > 0, y, 1)), 0)
        return jnp.where(y > 0, y * _exponential_remainder(excess), jnp.exp(z))

    def derivative(self, z: Array, y: Array) -> Array:
        return jnp.exp(z) - y

    def curvature(self, z: Array, y: Array) -> Curvature:
        return Curvature(jnp.exp(z))

    def mean(self, z: Any) -> Any:
        return z.__array_namespace__().exp(z)

    def start(self, y: Any, weights: Any, offset: Any) -> Any:
        xp, top = y.__array_namespace__(), offset.max()
        return xp.log((weights * y).sum() / (weights * xp.exp(offset - top)).sum()) - top

    def gains(self, change: Array, y: Array) -> Array:
        return -jnp.where(y > 0, jnp.abs(change), change)

    def log_likelihood(self, y: Array, weights: Array, deviance: Array) -> Array:
        return jnp.sum(weights * (xlogy(y, y) - y - gammaln(y + 1))) - deviance / 2


class Gamma(Family):
    """Log link, y > 0."""

    name = "gamma"
    has_dispersion = True
    mean = Poisson.mean
    start = Poisson.start

    def loss(self, z: Array, y: Array) -> Array:
        return _exponential_remainder(jnp.log(y) - z)

    def derivative(self, z: Array, y: Array) -> Array:
        return 1 - y * jnp.exp(-z)

    def curvature(self, z: Array, y: Array) -> Curvature:
        return Curvature(y * jnp.exp(-z))

    def information(self, z: Array, y: Array) -> Curvature:
        return Curvature(jnp.ones_like(z))

    def log_likelihood(self, y: Array, weights: Array, deviance: Array) -> Array:
        count = weights.sum()
        shape = count / deviance
        return count * (xlogy(shape, shape) - shape - gammaln(shape) - 0.5) - xlogy(weights, y).sum()


class Gaussian(Family):
    """Identity link."""

    name = "gaussian"
    quadratic = True
    has_dispersion = True

    def loss(self, z: Array, y: Array) -> Array:
        return (z - y) ** 2 / 2

    def derivative(self, z: Array, y: Array) -> Array:
        return z - y

    def curvature(self, z: Array, y: Array) -> Curvature:
        return Curvature(jnp.ones_like(z))

    def mean(self, z: Any) -> Any:
        return z

    def start(self, y: Any, weights: Any, offset: Any) -> Any:
        return _average(y - offset, weights)

    def log_likelihood(self, y: Array, weights: Array, deviance: Array) -> Array:
        count = weights.sum()
        return -count / 2 * (jnp.log(2 * jnp.pi * deviance / count) + 1)


FAMILIES = {family.name: family for family in (Binomial(), Multinomial(), Poisson(), Gamma(), Gaussian())}


def family_named(name: str) -> Family:
    if not isinstance(name, str) or name.lower() not in FAMILIES:
        raise ValueError(f"family must be one of {', '.join(map(repr, FAMILIES))}, but it is {name!r}.")
    return FAMILIES[name.lower()]
