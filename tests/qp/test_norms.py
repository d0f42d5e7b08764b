"""The norm problems against HiGHS on their textbook LP forms."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import linprog

import jaxopt_hw as jh


def data(seed, rows, columns):
    rng = np.random.default_rng(seed)
    A = rng.standard_normal((rows, columns)) * 10 ** rng.uniform(-2, 2, columns)
    if seed % 2:
        A[:, 0] = A[:, 1]
    return A, rng.standard_t(2, rows) * 3


def by_highs(A, b, slacks):
    cost = np.r_[np.zeros(A.shape[1]), np.ones(slacks.shape[1])]
    return linprog(cost, np.block([[A, -slacks], [-A, -slacks]]), np.r_[b, -b], bounds=(None, None)).fun


@pytest.mark.parametrize("seed", range(10))
def test_values_agree_with_highs(seed):
    A, b = data(seed, 32, 12)
    fit = jh.l1_fit(A, b)
    assert [fit.fun, abs(A @ fit.x - b).sum()] == pytest.approx([by_highs(A, b, np.eye(32))] * 2, rel=1e-8)
    np.testing.assert_allclose(fit.residual, A @ fit.x - b)

    A, b = data(seed, 12, 9)
    fit = jh.chebyshev_fit(A, b)
    assert [fit.fun, abs(A @ fit.x - b).max()] == pytest.approx(
        [by_highs(A, b, np.ones((12, 1)))] * 2, rel=1e-8
    )

    A, b = data(seed, 10, 16)
    fit, split = jh.min_l1_norm(A, b), np.hstack([A, -A])
    best = linprog(np.ones(32), np.vstack([split, -split]), np.r_[b + 1, 1 - b]).fun
    assert [fit.fun, abs(fit.x).sum()] == pytest.approx([best] * 2, rel=1e-8) and abs(
        fit.residual
    ).max() < 1 + 1e-8


def test_an_exact_fit_survives_outliers():
    A, x = data(0, 32, 12)[0], np.arange(12.0)
    np.testing.assert_allclose(jh.l1_fit(A, A @ x + 1e6 * (np.arange(32) == 3)).x, x, atol=1e-7)


def test_an_unreachable_radius_comes_with_its_proof():
    A, b = np.ones((2, 1)), np.array([0, 3])
    with pytest.warns(jh.ConvergenceWarning, match="INFEASIBLE"):
        w = jh.min_l1_norm(A, b).farkas
    assert abs(w @ A) < 1e-12 and w @ b + abs(w).sum() < 0


def test_the_l1_fit_holds_no_rows_by_rows_array():
    text = jax.jit(jh.l1_fit).lower(jnp.ones((1000, 3)), jnp.ones(1000)).as_text()
    sizes = [int(a) * int(b) for a, b in re.findall(r"tensor<(\d+)x(\d+)x", text)]
    assert 3000 <= max(sizes) < 20_000


def test_an_unfinished_fit_reports_the_norm_of_its_own_residual():
    A, b = data(0, 32, 12)
    with pytest.warns(jh.ConvergenceWarning, match="MAX_ITER"):
        fit = jh.l1_fit(A, b, max_iter=2)
    assert fit.fun == pytest.approx(abs(A @ fit.x - b).sum())


def test_a_median_moves_with_its_middle_point_and_the_norm_with_the_others():
    def outputs(b):
        fit = jh.l1_fit(jnp.ones((5, 1)), b)
        return jnp.r_[fit.x, fit.fun], fit.fun

    slopes, norm = jax.jit(jax.jacobian(outputs, has_aux=True))(jnp.array([9.0, 1, 4, -2, 7]))
    np.testing.assert_allclose(slopes, [[0, 0, 1, 0, 0], [1, -1, 0, -1, 1]], atol=1e-5)
    assert norm == pytest.approx(17, rel=1e-6)
