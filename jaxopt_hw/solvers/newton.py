"""Newton's method: x ← x − t·H⁻¹∇f(x), with three rules for the step t."""

import jax.numpy as jnp
from jax import Array

from jaxopt_hw.core.pytree import pytree
from jaxopt_hw.objectives.base import Objective
from jaxopt_hw.solvers.armijo import armijo_search
from jaxopt_hw.solvers.iterate import Iterate, Move
from jaxopt_hw.solvers.line import Line, Trial
from jaxopt_hw.solvers.wolfe import wolfe_search


def decrement(gradient: Array, direction: Array) -> Array:
    """λ = √(g'H⁻¹g), from the Newton direction."""
    return jnp.sqrt(jnp.abs(jnp.sum(gradient * direction)))


@pytree
class Newton:
    """A strong Wolfe search from t = 1, and a shift where H is indefinite."""

    label = "Newton"
    max_iter = 2_000
    patience = 10
    second_order = True
    takes_advice = True

    def init(self, x: Array) -> None:
        return None

    def propose(
        self, objective: Objective, memory: None, last: Iterate, here: Iterate, taken: Array, newton: Move
    ) -> tuple[None, Move]:
        return None, newton

    def search(self, line: Line, origin: Trial, first_step: Array, resolution: Array) -> Trial:
        return wolfe_search(line, origin, first_step, resolution=resolution)


@pytree
class PureNewton(Newton):
    """t = 1, which converges only from near the minimiser."""

    patience = 50
    takes_advice = False

    def search(self, line: Line, origin: Trial, first_step: Array, resolution: Array) -> Trial:
        return line(first_step)


@pytree
class DampedNewton(Newton):
    """t = 1/(1 + λ). That decreases any self-concordant function; on others it is halved until it does."""

    label = "damped Newton"
    max_iter = 20_000
    takes_advice = False

    def propose(
        self, objective: Objective, memory: None, last: Iterate, here: Iterate, taken: Array, newton: Move
    ) -> tuple[None, Move]:
        return None, Move(newton.direction, 1 / (1 + decrement(here.gradient, newton.direction)))

    def search(self, line: Line, origin: Trial, first_step: Array, resolution: Array) -> Trial:
        return armijo_search(line, origin, first_step, resolution, shrink=0.5)
