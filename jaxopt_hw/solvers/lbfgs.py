"""Limited-memory BFGS with a strong Wolfe line search (Nocedal and Wright, algorithm 7.5)."""

import jax.numpy as jnp
from jax import Array

from jaxopt_hw.core.pytree import pytree, static
from jaxopt_hw.objectives.base import Objective
from jaxopt_hw.solvers.curvature_pairs import CurvaturePairs
from jaxopt_hw.solvers.iterate import Iterate, Move, bold_step
from jaxopt_hw.solvers.line import Line, Trial
from jaxopt_hw.solvers.wolfe import wolfe_search


@pytree
class LBFGS:
    memory: int = static()

    label = "L-BFGS"
    max_iter = 15_000
    patience = 10
    second_order = False
    takes_advice = True

    def init(self, x: Array) -> CurvaturePairs:
        return CurvaturePairs.empty(x, self.memory)

    def propose(
        self,
        objective: Objective,
        memory: CurvaturePairs,
        last: Iterate,
        here: Iterate,
        taken: Array,
        newton: Move,
    ) -> tuple[CurvaturePairs, Move]:
        step, change = here.x - last.x, here.gradient - last.gradient
        pairs = memory.added(step, change)
        scale = jnp.sum(step * change) / jnp.sum(change * change)
        scale = jnp.where((scale > 0) & jnp.isfinite(scale), scale, bold_step(here))
        return pairs, Move(pairs.solve(-here.gradient, lambda vector: scale * vector), jnp.ones_like(taken))

    def search(self, line: Line, origin: Trial, first_step: Array, resolution: Array) -> Trial:
        return wolfe_search(line, origin, first_step, resolution=resolution)
