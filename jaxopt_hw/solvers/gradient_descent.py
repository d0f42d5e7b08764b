"""Gradient descent: x ← x − t·∇f(x), with a fixed t or Armijo backtracking."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxopt_hw.core.pytree import pytree
from jaxopt_hw.objectives.base import Objective
from jaxopt_hw.solvers.armijo import armijo_search
from jaxopt_hw.solvers.iterate import Iterate, Move, bold_step
from jaxopt_hw.solvers.line import Line, Trial


@pytree
class GradientDescent:
    step_size: Any
    """`None` backtracks from twice the last step."""

    label = "gradient descent"
    max_iter = 100_000
    patience = 200
    second_order = False
    takes_advice = False

    def init(self, x: Array) -> None:
        return None

    def propose(
        self, objective: Objective, memory: None, last: Iterate, here: Iterate, taken: Array, newton: Move
    ) -> tuple[None, Move]:
        if self.step_size is not None:
            return None, Move(-here.gradient, jnp.asarray(self.step_size, taken.dtype))
        doubled = jnp.minimum(2 * taken, jnp.finfo(taken.dtype).max)
        return None, Move(-here.gradient, jnp.where(taken > 0, doubled, bold_step(here)))

    def search(self, line: Line, origin: Trial, first_step: Array, resolution: Array) -> Trial:
        if self.step_size is not None:
            return line(first_step)
        return armijo_search(line, origin, first_step, resolution)
