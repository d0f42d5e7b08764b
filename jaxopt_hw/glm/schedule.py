"""When the metric is worth rebuilding, and from how many rows."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxopt_hw.glm.strategy import Strategy


class Wear(NamedTuple):
    """How the metric has fared since it was built."""

    size: Array
    """The rows that were asked for."""
    age: Array
    """Steps taken under it."""
    drift: Array
    """How far the margins have moved, in root mean square. Curvatures change by about this share."""
    rate: Array
    """The last squared decrement over the one before."""
    distance: Array
    """The logarithm of the gap over its target."""
    poor: Array
    """It has shown that it misses something."""


def plan_refresh(strategy: Strategy, rows: int, unknowns: int, wear: Wear) -> tuple[Array, Array]:
    """Whether the next step gets a new metric, and its number of rows.

    The constants affect only speed, and little of that: halving or doubling one costs a few per cent.
    """
    usual = strategy.sample_rows or rows
    size = jnp.minimum(wear.size, rows) if strategy.sample_rows else rows
    price = size * (strategy.refresh_price / usual)
    # The squared decrement shrinks by about this factor a step, under a new metric of this size.
    sampling_rate = unknowns / size - unknowns / rows
    measured = wear.age > 1
    stale = wear.drift**2 > jnp.minimum(30 * sampling_rate + (0.15 * price) ** 2, 0.25)
    slow = measured & (wear.rate > jnp.clip(8 * sampling_rate + 0.03 * price, 0, 0.7))
    far = ~measured | (wear.distance > -jnp.log(wear.rate) * (price + 1))
    # Renting against buying: wait until the steps under this metric have cost a fair share of a new one.
    due = wear.poor | ((wear.age >= price / 2) & far & (stale | slow))
    grow = wear.poor | (due & slow & ~stale & (wear.size >= usual))
    return due, jnp.maximum(jnp.where(grow, 4, 1) * wear.size, usual)
