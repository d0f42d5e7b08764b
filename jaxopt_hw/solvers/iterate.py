"""A point with its value and gradient, and what each method must do with one."""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

from jaxopt_hw.objectives.base import Objective, Point
from jaxopt_hw.solvers.line import Line, Trial


class Iterate(NamedTuple):
    point: Point
    value: Array
    gradient: Array

    @property
    def x(self) -> Array:
        return self.point.x


def evaluated(objective: Objective, x: Array) -> Iterate:
    point = objective.lift(x)
    value, partials = objective.evaluate(point)
    return Iterate(point, value, objective.pull_back(partials))


def bold_step(here: Iterate) -> Array:
    """The step along −g that moves x by its own size: a first trial that does not depend on units."""
    size = jnp.abs(here.x).max()
    step = jnp.where(size > 0, size, 1) / jnp.abs(here.gradient).max()
    return jnp.where(jnp.isfinite(step), step, 1)


class Move(NamedTuple):
    """A direction, and the step along it to try first."""

    direction: Array
    step: Array


class Method(Protocol):
    """How to choose a direction and a step along it. `Descent` supplies the loop and the verdict."""

    label: str
    max_iter: int
    """The default iteration limit."""
    patience: int
    """How many steps without progress show that the method has stalled."""
    second_order: bool
    """Whether every iterate needs the Newton step."""
    takes_advice: bool
    """Whether the method may leave its own course for the step that an examination suggests."""

    def init(self, x: Array) -> Any:
        """The method's memory."""
        ...

    def propose(
        self, objective: Objective, memory: Any, last: Iterate, here: Iterate, taken: Array, newton: Move
    ) -> tuple[Any, Move]:
        """The next move, after a step of length `taken` from `last`. At the start `taken` is 0."""
        ...

    def search(self, line: Line, origin: Trial, first_step: Array, resolution: Array) -> Trial:
        """The step rule. Steps that differ by less than `resolution` reach the same x."""
        ...
