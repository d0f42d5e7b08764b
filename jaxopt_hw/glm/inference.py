"""Covariances and likelihood of a fitted GLM. Weights count as repeats of their rows."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxopt_hw.core.linalg import cholesky, matmul
from jaxopt_hw.glm.basis import find_basis
from jaxopt_hw.glm.metric import penalised_gram
from jaxopt_hw.objectives.glm import GLMObjective


class Statistics(NamedTuple):
    """Covariances are over each class's intercept (if there is one) and coefficients, in that order."""

    covariance: Any
    robust_covariance: Any
    dispersion: Any
    parameters: Any
    """The effective number of coefficients."""
    residual_df: Any
    log_likelihood: Any


@partial(jax.jit, static_argnames="careful")
def statistics(objective: GLMObjective, x: Array, deviance: Array, careful: bool = True) -> Statistics:
    """Unless `careful` this skips the basis, and gives NaN `parameters` for nearly dependent columns."""
    family, weights, design = objective.family, objective.weights, objective.design
    point = objective.lift(x)
    residuals = GLMObjective.evaluate(objective, point).partials.z
    # Over the root of the weight, so that a row's square counts as often as the row does.
    scores = residuals / jnp.sqrt(jnp.where(weights > 0, weights, 1))
    if objective.lasso is None:
        covariance, robust, parameters = _covariances(
            objective, objective.information(point), scores, careful
        )
    else:
        # Wald theory does not hold for coefficients that the data selected.
        covariance = robust = None
        parameters = jnp.count_nonzero(x) - (design.intercept and design.runs > 1)
    residual_df = weights.sum() - parameters
    dispersion = jnp.ones_like(deviance)
    if family.has_dispersion:
        dispersion = jnp.where(residual_df > 0, jnp.sum(scores**2) / residual_df, jnp.nan)
    return Statistics(
        None if covariance is None else dispersion * covariance,
        robust,
        dispersion,
        parameters,
        residual_df,
        family.log_likelihood(objective.y, weights, deviance),
    )


def _covariances(
    objective: GLMObjective, information: Any, scores: Array, careful: bool
) -> tuple[Array, Array, Array]:
    """The inverse of the information plus the ridge, its sandwich (HC0), and the effective parameters."""
    design, basis = objective.design, find_basis(objective) if careful else None
    to_variables = jnp.eye(len(objective.ridge), dtype=scores.dtype)
    if basis is not None:
        to_variables = jnp.kron(to_variables[: design.runs, : design.runs], basis.transform)
    to_user = jax.vmap(lambda x: design.stacked(*design.coefficients(x)).ravel(), 1, 1)(to_variables)
    factor = cholesky(penalised_gram(objective, information, basis))
    bread, inverse = factor.solve(to_user.T), factor.solve(to_variables.T)
    meat = design.outer_gram(scores, transform=None if basis is None else basis.transform)
    parameters = len(to_variables) - jnp.sum(objective.ridge * to_variables.T * inverse)
    if basis is None:
        # The inverse loses as many digits as the largest variance inflation factor has.
        sound = jnp.diagonal(inverse) / factor.scale**2 < float(jnp.finfo(scores.dtype).eps) ** -0.35
        blank = jnp.where(sound.all(), 0, jnp.nan).astype(scores.dtype)
        parameters += blank
    else:
        parameters -= design.runs * jnp.count_nonzero(basis.aliased)
        aliased = jnp.tile(basis.aliased, len(to_user) // design.width)
        blank = jnp.where(aliased | aliased[:, None], jnp.nan, 0).astype(scores.dtype)
    return matmul(to_user, bread) + blank, matmul(bread.T, matmul(meat, bread)) + blank, parameters
