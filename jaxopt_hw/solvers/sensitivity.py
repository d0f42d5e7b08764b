"""Derivatives of a minimiser and of the minimum, with respect to the objective's leaves."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxopt_hw.core.driver import Outcome, Solver, run
from jaxopt_hw.core.implicit import differentiable_if, differentiable_root
from jaxopt_hw.core.linalg import cholesky
from jaxopt_hw.core.precision import is_tracing
from jaxopt_hw.core.status import Status
from jaxopt_hw.core.threads import single_blas_thread
from jaxopt_hw.objectives.base import Objective
from jaxopt_hw.solvers.conjugate_gradient import conjugate_gradient, hessian_operator
from jaxopt_hw.solvers.descent import Descent
from jaxopt_hw.solvers.iterate import evaluated

_LARGEST_DENSE_SOLVE = 500
_LARGEST_UNTHREADED_FACTOR = 100


def run_differentiably(
    solver: Solver, objective: Objective, start: Any, max_iter: Any, host: bool
) -> Outcome:
    """`run`, with the derivatives of the solution's `x` and `fun` that ∇f(x) = 0 implies."""
    if not host and is_tracing():
        return _run_traced(solver, objective, start, max_iter)
    if not has_large_factor(solver, start):
        return run(solver, objective, start, max_iter, host=host)
    with single_blas_thread():
        return run(solver, objective, start, max_iter, host=host)


def has_large_factor(solver: Solver, start: Any) -> bool:
    """Whether BLAS would start threads, which then compete with XLA's."""
    first_order = isinstance(solver, Descent) and not solver.method.second_order
    return start.size > _LARGEST_UNTHREADED_FACTOR and not first_order


@jax.jit
def _run_traced(solver: Solver, objective: Objective, start: Any, max_iter: Any) -> Outcome:
    outcome = run(*lax.stop_gradient((solver, objective, start, max_iter)))
    status = jnp.where(jnp.isfinite(start).all(), outcome.status, np.int32(Status.INVALID_INPUT))
    solved, solution = status == Status.OPTIMAL.value, outcome.solution
    x = differentiable_root(_gradient, _solve_hessian, objective, solution.x, solved)
    value = differentiable_if(solved, _minimum(objective, x, solution.fun))
    return outcome._replace(solution=solution._replace(x=x, fun=value), status=status)


def _gradient(objective: Objective, x: Array) -> Array:
    return evaluated(objective, x).gradient


@jax.custom_jvp
def _minimum(objective: Objective, x: Array, value: Array) -> Array:
    return value


@_minimum.defjvp
def _minimum_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """The envelope theorem. It needs no Hessian, so it also holds where the minimiser is not unique."""
    objective, x, _ = primals
    _, change = jax.jvp(lambda objective: evaluated(objective, x).value, (objective,), (tangents[0],))
    return _minimum(*primals), change


def _solve_hessian(objective: Objective, x: Array, rhs: Array) -> Array:
    """H⁻¹·`rhs`, or NaN where H is singular. Higher derivatives come from the product, not from the solve."""
    eps = jnp.finfo(x.dtype).eps

    def by_factor(_: Any, rhs: Array) -> Array:
        return jnp.where((factor.pivots > 16 * eps).all(), factor.solve(rhs), jnp.nan)

    def by_iteration(product: Any, rhs: Array) -> Array:
        run = conjugate_gradient(product, rhs, eps**0.75, 1000 + 10 * x.size)
        return jnp.where(run.converged, run.solution, jnp.nan)

    dense = x.size <= _LARGEST_DENSE_SOLVE
    if dense:
        fixed = lax.stop_gradient(objective)
        hessian = fixed.hessian(fixed.lift(lax.stop_gradient(x)))
        # A variable that the function ignores stays where it started.
        factor = cholesky(hessian + jnp.diag((hessian == 0).all(axis=0).astype(x.dtype)))
    product = hessian_operator(objective, objective.lift(x))
    return lax.custom_linear_solve(product, rhs, by_factor if dense else by_iteration, symmetric=True)
