"""One contract for every family: the hand-derived derivatives equal autodiff's."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy.linalg import helmert

from jaxopt_hw.objectives.design import Design
from jaxopt_hw.objectives.families import FAMILIES
from jaxopt_hw.objectives.glm import GLMObjective, logistic_objective

pytestmark = pytest.mark.usefixtures("x64")


def random_objective(name, rng, rows=1100, columns=3):
    y = {
        "binomial": rng.integers(0, 2, rows),
        "multinomial": np.eye(4)[rng.integers(0, 4, rows)].T,
        "poisson": rng.poisson(1, rows),
        "gamma": rng.gamma(2, size=rows),
        "gaussian": rng.normal(size=rows),
    }[name].astype(float)
    centre = rng.normal(size=columns)
    design = Design(
        X=rng.normal(size=(rows, columns)),
        shift=centre,
        centre=centre,
        inverse_scale=rng.uniform(0.5, 1, columns),
        contrasts=helmert(4).T if name == "multinomial" else None,
        intercept=True,
    )
    return GLMObjective(
        design=design,
        y=y,
        weights=rng.integers(0, 3, rows).astype(float),
        offset=rng.normal(size=y.shape),
        ridge=rng.random(design.runs * design.width),
        family=FAMILIES[name],
    )


def value(objective, x):
    return objective.evaluate(objective.lift(x)).value


@jax.jit
def by_hand(objective, x, v):
    point = objective.lift(x)
    gradient = objective.pull_back(objective.evaluate(point).partials)
    return gradient, objective.hessian(point), objective.hvp(point, v)


@jax.jit
def by_autodiff(objective, x, v):
    hessian = jax.hessian(value, 1)(objective, x)
    return jax.grad(value, 1)(objective, x), hessian, hessian @ v


@pytest.mark.parametrize("name", FAMILIES)
def test_derivatives_match_autodiff(name):
    rng = np.random.default_rng(0)
    objective = random_objective(name, rng)
    x, v = rng.normal(size=(2, len(objective.ridge)))
    at_zero_margin = dataclasses.replace(objective, offset=0 * objective.offset), 0 * x
    for case in [(objective, x), at_zero_margin]:
        for ours, theirs in zip(by_hand(*case, v), by_autodiff(*case, v), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-9)


@pytest.mark.parametrize("margin", [-1000.0, -40.0, 0.0, 40.0, 1000.0])
def test_logistic_is_exact_at_extreme_margins(margin):
    objective, x = logistic_objective(np.ones((1, 1)), np.ones(1)), np.array([margin])
    gradient, hessian, _ = by_hand(objective, x, x)
    miss = np.exp(-np.logaddexp(0, margin))
    np.testing.assert_allclose(value(objective, x), np.logaddexp(0, -margin), rtol=1e-13)
    np.testing.assert_allclose(gradient, [-miss], rtol=1e-13)
    np.testing.assert_allclose(hessian, [[miss * np.exp(-np.logaddexp(0, -margin))]], rtol=1e-13)


def test_lipschitz_constant():
    X = np.random.default_rng(1).normal(size=(30, 4))
    expected = np.linalg.norm(X, 2) ** 2 / 4 + 0.7
    assert logistic_objective(X, np.ones(30), 0.7).lipschitz() == pytest.approx(expected, rel=1e-12)
