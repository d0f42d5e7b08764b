"""The linear system behind every step, polish and derivative.

    P dx + G'dy = f
    firm * (G dx) - soft * dy = g

A row with soft = 0 is an equality, one with firm = 0 is absent, and a barrier lies between. The system is
regularised and factored, and iterative refinement then takes the regularisation and the rounding out again.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxopt_hw.qp.factor import Factoring, Weights, invert
from jaxopt_hw.qp.program import Program, choose, largest

_MOST_REFINEMENTS = 16
# With no limit, rounding error could seem to solve a system that has no solution.
_LONGEST_CORRECTION = 100


class System(NamedTuple):
    firm: Array
    soft: Array
    primal_size: Array
    """The size of each entry of Gx, which with `dual_size` weighs the residual and the regularisation."""
    dual_size: Array
    primal_damping: Array
    """The regularisation of each variable, and `dual_damping` of each row of G, in objective units."""
    dual_damping: Array


class Refined(NamedTuple):
    dx: Array
    dy: Array
    error: Array
    """The largest residual, in units of the objective."""
    rounds: Array
    imbalance: Array
    """The largest residual of the first equation, as a multiple of that of the second."""


class _Refining(NamedTuple):
    both: Array
    """dx and dy end to end, as `change` is the last correction of both."""
    left: Array
    """The weighted residual, from which that correction took a multiple of `effect`."""
    change: Array
    effect: Array
    effect_square: Array
    error: Array
    rounds: Array
    imbalance: Array
    again: Array


def barrier_system(
    program: Program, weight: Array, mu: Array, primal_size: Array, dual_size: Array, how: Factoring
) -> System:
    """The Newton system in which the inequalities have this `weight`, z / s, and the mean product is `mu`.

    Free variables and equalities are damped as if by a weak barrier, which fades as fast as the real ones.
    The normal equations divide by one of the two dampings, so that one has a floor.
    """
    equality, eps = program.is_equality, float(jnp.finfo(mu.dtype).eps)
    fading = mu * (1e-8 if how.pivoted else 0.001 if eps < 1e-10 else 1e-2)
    floor = (0 if how.pivoted else how.floor) * primal_size * dual_size
    rows, variables = program.split(jnp.maximum(fading, floor))
    plain = jnp.full_like(variables, fading)
    dampings = (variables, fading + 0 * floor) if program.by_rows else (plain, jnp.concatenate([rows, plain]))
    firm, soft = jnp.where(equality, 1, weight), 1 - equality.astype(mu.dtype)
    return System(firm, soft, primal_size, dual_size, *dampings)


def active_set_system(program: Program, active: Array, primal_size: Array, dual_size: Array) -> System:
    """The system that holds the `active` rows of G as equalities, and drops the others."""
    firm = active.astype(primal_size.dtype)
    share = 4 * float(jnp.finfo(firm.dtype).eps) ** 0.5
    damping = share * primal_size * dual_size
    return System(firm, 1 - firm, primal_size, dual_size, program.split(damping)[1], damping)


class Factored:
    """A factored system, for use within one traced function."""

    def __init__(self, program: Program, system: System, how: Factoring) -> None:
        firm, soft, primal_size, dual_size, primal_damping, dual_damping = system
        self._program, self._system = program, system
        self._compliance = 1 / (soft + firm * dual_damping / dual_size**2)
        weights = firm * self._compliance, primal_damping / program.split(primal_size)[1] ** 2
        self._inverse = invert(program, Weights(*weights, primal_size, dual_size), how)

    def solve(self, f: Array, g: Array) -> tuple[Array, Array]:
        return self._inverse(f, -g * self._compliance)

    def refine(self, f: Array, g: Array, dx: Array, dy: Array, target: Any) -> Refined:
        """Improve dx and dy until the residual is within `target`, or stops falling.

        Plain refinement crawls along a direction in which the regularisation outweighs the matrix. So each
        correction is made conjugate to the last, and gets the length that leaves the least residual
        (Orthomin).
        """
        program, (firm, soft, primal_size, dual_size, *_) = self._program, self._system
        # Dividing by a typical size keeps the squares within the range of float32.
        unit, columns = primal_size[0] * dual_size[0], len(f)
        weights = (
            jnp.concatenate([program.split(primal_size)[1], 1 / (firm / dual_size + soft / primal_size)])
            / unit
        )

        def product(dx: Array, dy: Array) -> Array:
            rows = firm * program.constrained(dx) - soft * dy
            return jnp.concatenate([program.curved(dx) + program.combined(dy), rows])

        def improve(last: _Refining) -> _Refining:
            parts = self.solve(*jnp.split(last.left / weights, [columns]))
            effect = product(*parts) * weights
            overlap = jnp.sum(effect * last.effect) / last.effect_square
            change, effect = jnp.concatenate(parts) - overlap * last.change, effect - overlap * last.effect
            along, square = jnp.sum(last.left * effect), jnp.sum(effect**2)
            length = jnp.clip(along / square, -_LONGEST_CORRECTION, _LONGEST_CORRECTION)
            gain = length * (2 * along - length * square) / jnp.sum(last.left**2)
            both, left = choose(
                gain > 0.01, (last.both + length * change, last.left - length * effect), last[:2]
            )
            first, second = (
                largest(part) + jnp.finfo(part.dtype).tiny for part in jnp.split(left, [columns])
            )
            error = unit * jnp.maximum(first, second)
            again = (error > target) & (gain > 0.2) & (last.rounds < _MOST_REFINEMENTS)
            return _Refining(
                both, left, change, effect, square, error, last.rounds + 1, first / second, again
            )

        both, left = jnp.concatenate([dx, dy]), (jnp.concatenate([f, g]) - product(dx, dy)) * weights
        error, none, one = unit * largest(left), jnp.zeros_like(both), jnp.ones_like(unit)
        start = _Refining(both, left, none, none, one, error, jnp.int32(0), one, error > target)
        end = lax.while_loop(lambda now: now.again, improve, start)
        return Refined(end.both[:columns], end.both[columns:], end.error, end.rounds, end.imbalance)
