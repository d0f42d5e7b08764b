"""Nesterov's accelerated gradient method, with the gradient restart of O'Donoghue and Candès.

The iterate is the extrapolated point y, where the gradient is known:

    x⁺ = y − t·∇f(y),    y⁺ = x⁺ + k/(k + 3)·(x⁺ − x),

where k counts the steps since the momentum last pointed uphill.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxopt_hw.core.pytree import pytree
from jaxopt_hw.objectives.base import Objective
from jaxopt_hw.solvers.armijo import armijo_search
from jaxopt_hw.solvers.iterate import Iterate, Move, bold_step
from jaxopt_hw.solvers.line import Line, Trial, along

_STEP_GROWTH = 1.1


class Momentum(NamedTuple):
    x: Array
    age: Array
    step_size: Array


@pytree
class Nesterov:
    step_size: Any
    """`None` estimates 1/L by backtracking."""

    label = "Nesterov"
    max_iter = 100_000
    patience = 200
    second_order = False
    takes_advice = False

    def init(self, x: Array) -> Momentum:
        zero = jnp.zeros((), x.dtype)
        return Momentum(x, zero, zero)

    def propose(
        self, objective: Objective, memory: Momentum, last: Iterate, here: Iterate, taken: Array, newton: Move
    ) -> tuple[Momentum, Move]:
        if self.step_size is None:
            step_size = _backtrack(objective, here, memory.step_size)
        else:
            step_size = jnp.asarray(self.step_size, taken.dtype)
        descent = -step_size * here.gradient
        velocity = here.x - memory.x + descent
        restart = (jnp.sum(here.gradient * velocity) > 0) | (taken < 1)
        age = jnp.where(restart, 0, memory.age + 1)
        move = Move(descent + age / (age + 3) * velocity, jnp.ones_like(taken))
        return Momentum(here.x + descent, age, step_size), move

    def search(self, line: Line, origin: Trial, first_step: Array, resolution: Array) -> Trial:
        """The whole step, unless momentum carries it out of the function's domain."""

        def attempt(last: tuple[Array, Trial, Array]) -> tuple[Array, Trial, Array]:
            trial = line(last[0])
            return trial.step / 2, trial, ~jnp.isfinite(trial.value + trial.slope) & (trial.step > 1e-9)

        if self.step_size is not None:
            return line(first_step)
        return lax.while_loop(lambda last: last[2], attempt, (first_step, origin, jnp.bool_(True)))[1]


def _backtrack(objective: Objective, here: Iterate, last_step: Array) -> Array:
    """A step t with f(y − t·g) ≤ f(y) − t‖g‖²/2, which t = 1/L always meets."""
    line = along(objective, here.point, objective.lift(-here.gradient))

    def values_and_slopes(step: Array) -> Trial:
        return line(step)._replace(partials=None)

    origin = Trial(jnp.zeros_like(last_step), here.value, -jnp.sum(here.gradient**2), None)
    first = jnp.where(last_step > 0, _STEP_GROWTH * last_step, bold_step(here))
    first = jnp.minimum(first, jnp.finfo(first.dtype).max)
    return armijo_search(values_and_slopes, origin, first, 0, fraction=0.5, shrink=0.5).step
