"""Derivatives of a fit in its data and penalties, by the implicit function theorem."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxopt_hw.core.implicit import differentiable_root
from jaxopt_hw.core.linalg import cholesky, matmul
from jaxopt_hw.glm.metric import Basis, penalised_gram, rounding_level, solve_in_basis
from jaxopt_hw.objectives.glm import GLMObjective


def differentiable_estimate(objective: GLMObjective, basis: Basis, x: Array, solved: Array) -> Array:
    """`x` itself, with its derivatives. Aliased variables, and those that an L1 term zeroes, stay at zero."""
    return differentiable_root(_stationarity, _solve_hessian, (objective, basis), x, solved)


def _free(objective: GLMObjective, basis: Basis, x: Array) -> Array:
    if objective.lasso is None:
        return jnp.tile(~basis.aliased, objective.design.runs)
    return (x != 0) | (objective.lasso == 0)


def _stationarity(problem: tuple[GLMObjective, Basis], x: Array) -> Array:
    objective, basis = problem
    gradient = objective.pull_back(objective.evaluate(objective.lift(x)).partials)
    if objective.lasso is not None:
        gradient += objective.lasso * jnp.sign(x)
    return jnp.where(_free(objective, basis, x), gradient, 0)


def _solve_hessian(problem: tuple[GLMObjective, Basis], x: Array, rhs: Array) -> Array:
    objective, basis = problem
    free, point = _free(objective, basis, x), objective.lift(x)

    def product(vector: Array) -> Array:
        return jnp.where(free, objective.hvp(point, jnp.where(free, vector, 0)), 0)

    # Higher derivatives flow through `product` alone, so the factor is a constant.
    fixed, at = lax.stop_gradient((objective, point))
    used_basis = basis if objective.lasso is None else None
    if objective.exact_curvature:
        matrix = penalised_gram(fixed, fixed.curvature(at), used_basis)
    else:
        images = jax.vmap(lambda column: fixed.hvp(at, column))(basis.transform.T)
        matrix = matmul(images, basis.transform)
    matrix = jnp.where(free & free[:, None], matrix, jnp.eye(len(x), dtype=x.dtype))
    factor = cholesky(matrix, rounding_level(matrix))

    def solve(_: object, vector: Array) -> Array:
        return jnp.where(free, solve_in_basis(factor, used_basis, vector), 0)

    return lax.custom_linear_solve(product, rhs, solve, symmetric=True)
