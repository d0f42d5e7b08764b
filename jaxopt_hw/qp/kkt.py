"""The linear system behind every step, polish and derivative.

    P dx + G'dy = f
    firm * (G dx) - soft * dy = g

A row with soft = 0 is an equality, one with firm = 0 is absent, and a barrier lies between. The system
is regularised and factored, and iterative refinement then takes the regularisation out again.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import lu_factor, lu_solve

from jaxopt_hw.core.linalg import cholesky, gram, matmul
from jaxopt_hw.qp.program import Program, largest

Form = Literal["columns", "rows", "pivoted"]
"""What is factored: a matrix with a row for each column of A, for each row of A, or for both."""

_MOST_REFINEMENTS = 12


class System(NamedTuple):
    firm: Array
    soft: Array
    primal_size: Array
    """The size of each entry of Gx, which with `dual_size` weighs the residual and the regularisation."""
    dual_size: Array
    primal_damping: Array
    """Added to the diagonal of P."""
    dual_damping: Array
    """Times `firm`, added to `soft`."""


class Solved(NamedTuple):
    dx: Array
    dy: Array
    error: Array
    """The largest residual, in units of the objective."""


# From f and the offset in dy = weight * (G dx) + offset, to dx, dy, G dx and G'dy.
_Inverse = Callable[[Array, Array], tuple[Array, Array, Array, Array]]


def smaller_form(program: Program) -> Form:
    rows, columns = program.A.shape
    return "rows" if 0 < rows < columns and (program.P is None or program.P.ndim == 1) else "columns"


def active_set_system(program: Program, active: Array, primal_size: Array, dual_size: Array) -> System:
    """The system that holds the `active` rows of G as equalities, and drops the others."""
    firm = active.astype(primal_size.dtype)
    damping = 4 * float(jnp.finfo(firm.dtype).eps) ** 0.5
    stiffness = dual_size / primal_size
    primal_damping = damping * program.split(stiffness)[1]
    return System(firm, 1 - firm, primal_size, dual_size, primal_damping, damping / stiffness)


def factor(program: Program, system: System, form: Form, shift: Any) -> Callable[[Array, Array, Any], Solved]:
    """A solver that takes f, g and the residual to aim for. It gives NaN if `shift` is too small."""
    firm, soft, primal_size, dual_size = system[:4]
    compliance = 1 / (soft + system.dual_damping * firm)
    weights = firm * compliance
    invert = {"columns": _by_columns, "rows": _by_rows, "pivoted": _pivoted}[form]
    inverse = invert(program, system, weights, shift)
    f_weight, g_weight = program.split(primal_size)[1], 1 / (firm / dual_size + soft / primal_size)

    def solve(f: Array, g: Array, target: Any) -> Solved:
        def refine(loop: tuple[Any, ...]) -> tuple[Any, ...]:
            last, f_left, g_left, count, _ = loop
            dx, dy, Gdx, Gtdy = inverse(f_left, -g_left * compliance)
            f_left, g_left = f_left - program.curved(dx) - Gtdy, g_left - firm * Gdx + soft * dy
            error = largest(jnp.concatenate([f_left * f_weight, g_left * g_weight]))
            worse = (count > 0) & ~(error < last.error)
            now = Solved(last.dx + jnp.where(worse, 0, dx), last.dy + jnp.where(worse, 0, dy), error)
            again = (error > target) & (error < 0.7 * last.error) & (count < _MOST_REFINEMENTS)
            return now, f_left, g_left, count + 1, again

        start = Solved(jnp.zeros_like(f), jnp.zeros_like(g), jnp.array(jnp.inf, f.dtype))
        return lax.while_loop(lambda loop: loop[-1], refine, (start, f, g, 0, True))[0]

    return solve


def _plus_curvature(program: Program, matrix: Array, diagonal: Array) -> Array:
    if program.P is not None and program.P.ndim == 2:
        return matrix + program.P + jnp.diag(diagonal)
    return matrix + jnp.diag(diagonal + program.curvatures())


def _by_columns(program: Program, system: System, weights: Array, shift: Any) -> _Inverse:
    row_weights, bound_weights = program.split(weights)
    matrix = _plus_curvature(program, gram(program.A, row_weights), bound_weights + system.primal_damping)
    factored = cholesky(matrix, shift)

    def inverse(f: Array, offset: Array) -> tuple[Array, Array, Array, Array]:
        dx = factored.solve(f - program.combined(offset))
        Gdx = program.constrained(dx)
        dy = weights * Gdx + offset
        return dx, dy, Gdx, program.combined(dy)

    return inverse


def _row_softness(program: Program, system: System, weights: Array) -> Array:
    """1 / weights for the rows of A, where an absent row gets a value that is finite but out of reach."""
    least = jnp.finfo(weights.dtype).eps ** 2 * system.dual_size / system.primal_size
    return program.split(1 / jnp.maximum(weights, least))[0]


def _by_rows(program: Program, system: System, weights: Array, shift: Any) -> _Inverse:
    softness, bound_weights = _row_softness(program, system, weights), program.split(weights)[1]
    spread = 1 / (jnp.maximum(program.curvatures(), 0) + bound_weights + system.primal_damping)
    factored = cholesky(gram(program.A.T, spread) + jnp.diag(softness), shift)

    def inverse(f: Array, offset: Array) -> tuple[Array, Array, Array, Array]:
        row_offset, bound_offset = program.split(offset)
        dy = factored.solve(matmul(program.A, spread * (f - bound_offset)) + softness * row_offset)
        Atdy = matmul(dy, program.A)
        dx = spread * (f - bound_offset - Atdy)
        bound_dy = bound_weights * dx + bound_offset
        return dx, jnp.concatenate([dy, bound_dy]), program.constrained(dx), Atdy + bound_dy

    return inverse


def _pivoted(program: Program, system: System, weights: Array, shift: Any) -> _Inverse:
    """LU of the unreduced system: several times the work, but the condition number is not squared."""
    A, columns = program.A, program.A.shape[1]
    softness, bound_weights = _row_softness(program, system, weights), program.split(weights)[1]
    corner = _plus_curvature(program, jnp.zeros((), A.dtype), bound_weights + system.primal_damping)
    scale = jnp.concatenate([program.split(system.primal_size)[1], program.split(system.dual_size)[0]])
    factored = lu_factor(jnp.block([[corner, A.T], [A, -jnp.diag(softness)]]) * scale * scale[:, None])

    def inverse(f: Array, offset: Array) -> tuple[Array, Array, Array, Array]:
        row_offset, bound_offset = program.split(offset)
        both = scale * lu_solve(factored, scale * jnp.concatenate([f - bound_offset, -softness * row_offset]))
        dx = both[:columns]
        dy = jnp.concatenate([both[columns:], bound_weights * dx + bound_offset])
        return dx, dy, program.constrained(dx), program.combined(dy)

    return inverse
