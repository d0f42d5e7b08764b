"""The derivative checker on the package's own hand-derived objectives, at random data."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxopt_hw import datasets
from jaxopt_hw.check import Comparison, check_derivatives
from jaxopt_hw.glm.basis import find_basis
from jaxopt_hw.glm.firth import FirthObjective
from jaxopt_hw.objectives.barrier import LogBarrier
from jaxopt_hw.objectives.base import Objective
from jaxopt_hw.objectives.design import Design
from jaxopt_hw.objectives.families import FAMILIES, Family
from jaxopt_hw.objectives.glm import GLMObjective
from jaxopt_hw.solvers.iterate import evaluated

_ROWS = 40
_COLUMNS = 3
_CLASSES = 3


def check_built_in(seed: int, rtol: float) -> Iterator[tuple[str, dict[str, Comparison | None]]]:
    """Each objective's name, and the findings on its `gradient`, `hessian` and `hessian_product`."""
    rng = np.random.default_rng(seed)
    with jax.enable_x64(True):
        cases = list(_objectives(rng, seed))
    for name, objective, x in cases:
        yield name, _check(objective, x, seed=seed, rtol=rtol)


def _check(objective: Objective, x: Array, **options: Any) -> dict[str, Comparison | None]:
    def value(x: Array) -> Array:
        return objective.evaluate(objective.lift(x)).value

    options["jac"] = lambda x: evaluated(objective, x).gradient
    by_product = check_derivatives(
        value, x, hessp=lambda x, v: objective.hvp(objective.lift(x), v), **options
    )
    hessian = None
    # Firth's Hessian matrix is an approximation by design. Its product is exact.
    if getattr(objective, "exact_curvature", True):
        hessian = check_derivatives(
            value, x, hess=lambda x: objective.hessian(objective.lift(x)), **options
        ).hessian
    return {"gradient": by_product.gradient, "hessian": hessian, "hessian_product": by_product.hessian}


def _objectives(rng: np.random.Generator, seed: int) -> Iterator[tuple[str, Objective, Array]]:
    models = {name: _random_model(family, rng) for name, family in FAMILIES.items()}
    models["firth"] = FirthObjective(**vars(models["binomial"]), basis=find_basis(models["binomial"]))
    for name, model in models.items():
        yield name, model, jnp.asarray(rng.normal(0, 0.5, len(model.ridge)))
    A, b, c = datasets.random_barrier(seed, _ROWS, _COLUMNS)
    inside = rng.standard_normal(_COLUMNS)
    yield "barrier", LogBarrier(A=A, b=b + A @ inside, c=c), jnp.asarray(inside)


def _random_model(family: Family, rng: np.random.Generator) -> GLMObjective:
    """A model with an intercept, weights, an offset and a ridge."""
    responses = {
        "binomial": rng.integers(0, 2, _ROWS),
        "multinomial": np.eye(_CLASSES)[rng.integers(0, _CLASSES, _ROWS)].T,
        "poisson": rng.poisson(2, _ROWS),
    }
    y = responses.get(family.name, rng.exponential(2, _ROWS)).astype(float)
    centre = rng.standard_normal(_COLUMNS)
    design = Design(
        X=centre + rng.standard_normal((_ROWS, _COLUMNS)),
        shift=centre,
        centre=centre,
        inverse_scale=rng.uniform(0.5, 2, _COLUMNS),
        contrasts=rng.standard_normal((_CLASSES, _CLASSES - 1)) if y.ndim == 2 else None,
        intercept=True,
    )
    weights, offset = rng.uniform(0.5, 2, _ROWS), rng.normal(0, 0.5, y.shape)
    ridge = rng.random(design.runs * design.width)
    return GLMObjective(design=design, y=y, weights=weights, offset=offset, ridge=ridge, family=family)
