"""`fit_glm` under jit, vmap, scan and autodiff, and in float32."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

import jaxopt_hw as jh
from benchmarks.problems import dataset
from jaxopt_hw import Status
from jaxopt_hw.datasets import load_wdbc
from jaxopt_hw.glm.fit import fit_quietly


def test_derivative_of_a_validation_loss(x64):
    X, y = map(jnp.asarray, load_wdbc())

    def validation_loss(log_l2):
        fit = jh.fit_glm(X[:400], y[:400], l2=jnp.exp(log_l2))
        z = X[400:] @ fit.coef + fit.intercept
        return jnp.sum(jnp.logaddexp(0, z) - y[400:] * z)

    assert jax.grad(validation_loss)(0.0) == pytest.approx(2.367489, abs=1e-6)
    assert jax.jacfwd(validation_loss)(0.0) == pytest.approx(2.367489, abs=1e-6)


@pytest.mark.parametrize(
    ("family", "penalty"),
    [("binomial", "l2"), ("multinomial", "l2"), ("poisson", "l1"), ("binomial", "firth")],
)
def test_derivatives_in_data_weights_and_penalties_pass_the_checker(x64, family, penalty):
    X, y = dataset(60, 3, correlated=False, family=family)
    y = y % 3 if family == "multinomial" else y
    rng = np.random.default_rng(0)
    tilt, lean = rng.normal(size=X.shape), rng.random(60)

    def summary(t):
        options = {"firth": True} if penalty == "firth" else {penalty: 12 * t[0]}
        fit = jh.fit_glm(X + t[1] * tilt, y, family, weights=(lean > 0.1) * (1 + t[2] * lean), **options)
        return fit.fun + jnp.sum(jnp.sin(fit.coef)) + jnp.sum(fit.intercept**2)

    report = jh.check_derivatives(
        jax.jit(summary), jnp.array([1.0, 0.1, 0.2]), hess=jax.jit(jax.hessian(summary))
    )
    assert report.verdict == "correct", report


def test_each_problem_of_a_batch_gets_a_true_status(x64):
    X, y = dataset(60, 3, correlated=False)
    Xs, ys, weights = np.stack([X] * 6), np.stack([y] * 6), np.ones((6, 60))
    ys[1], Xs[2, 4, 1], weights[3, 0], ys[4, 0], Xs[5, :, 2] = X[:, 0] > 0, np.nan, -1, 2, X[:, 0]
    fits = jax.jit(jax.vmap(lambda X, y, weights: jh.fit_glm(X, y, weights=weights)))(Xs, ys, weights)
    assert fits.status.tolist() == [
        Status.OPTIMAL,
        Status.SEPARATED,
        *[Status.INVALID_INPUT] * 3,
        Status.OPTIMAL,
    ]
    np.testing.assert_allclose(fits.coef[0], jh.fit_glm(X, y).coef, rtol=1e-9)
    np.testing.assert_allclose(fits.coef[5, :2], jh.fit_glm(X[:, :2], y).coef, rtol=1e-9)
    assert np.isnan(fits.coef[2:5]).all() and fits.aliased[5].tolist() == [False, False, True]


def test_a_failed_fit_has_nan_derivatives(x64):
    def outputs(scale, y):
        fit = jh.fit_glm(scale * jnp.arange(4.0)[:, None], y)
        return jnp.stack([fit.coef[0], fit.fun])

    derivatives = jax.jit(jax.jacrev(outputs))
    assert np.isnan(derivatives(1.0, jnp.array([0, 0, 1, 1]))).all()
    slope = jh.fit_glm(np.c_[:4.0], [0, 1, 0, 1]).coef[0]
    np.testing.assert_allclose(derivatives(1.0, jnp.array([0, 1, 0, 1])), [-slope, 0], atol=1e-10)


def test_scan_with_inference_inside():
    X, y = dataset(60, 3, correlated=False)
    _, errors = jax.lax.scan(
        lambda _, l2: (None, jh.fit_glm(X, y, l2=l2).stderr), None, jnp.array([0.0, 2.0])
    )
    assert errors.dtype == np.float32
    np.testing.assert_allclose(errors, [jh.fit_glm(X, y, l2=l2).stderr for l2 in (0, 2)], rtol=1e-4)


@pytest.mark.parametrize(("intercept", "expected"), [(True, 53.794611), (False, 59.162433)])
def test_raw_wdbc_in_float32(intercept, expected):
    fit = jh.fit_glm(*map(jnp.asarray, load_wdbc()), l2=1, intercept=intercept)
    assert isinstance(fit.coef, jax.Array) and fit.coef.dtype == np.float32
    assert fit.fun == pytest.approx(expected, rel=1e-5)


def test_float32_arrays_keep_their_dtype_with_x64_on(x64):
    X, y = dataset(60, 3, correlated=False)
    fit = jh.fit_glm(jnp.asarray(X, jnp.float32), y, l2=np.float64(1))
    assert fit.coef.dtype == fit.stderr.dtype == np.float32


def test_float32_is_never_optimal_far_from_the_optimum():
    solved = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        mixing = (
            np.linalg.qr(rng.normal(size=(6, 6)))[0] * np.geomspace(1, 10 ** -rng.uniform(0, 4.5), 6)[:, None]
        )
        hidden = rng.normal(size=(500, 6))
        X = np.float32((hidden @ mixing + 10 * rng.normal(size=6)) * 10 ** rng.uniform(-3, 3, 6))
        y = rng.random(500) < expit(hidden.sum(1))
        fit = fit_quietly(jnp.asarray(X), y)
        assert fit.status in (Status.OPTIMAL, Status.STALLED)
        if fit.success:
            z = X.astype(float) @ np.asarray(fit.coef, float) + float(fit.intercept)
            assert np.sum(np.logaddexp(0, z) - y * z) <= jh.fit_glm(X, y).fun * (1 + 1e-4), seed
            solved += 1
    assert solved >= 45


def test_bad_jax_input_is_an_error_outside_a_transformation():
    X, y = map(jnp.asarray, dataset(60, 3, correlated=False))
    with pytest.raises(ValueError, match="row 4, column 1"):
        jh.fit_glm(X.at[4, 1].set(jnp.nan), y)
    with pytest.raises(ValueError, match="weights must be"):
        jh.fit_glm(X, y, weights=-jnp.ones(60))
    with pytest.raises(ValueError, match="one class"):
        jh.fit_glm(X, 0 * y)


@pytest.mark.parametrize(
    "options", [{}, {"l1": 1.0}, {"firth": True}, {"family": "multinomial", "n_classes": 3}]
)
def test_lowers_for_cuda(assert_lowers_for_cuda, options):
    def total(X, y):
        return jh.fit_glm(X, y, **options).coef.sum()

    assert_lowers_for_cuda(
        jax.grad(total), *(jax.ShapeDtypeStruct(s, jnp.float32) for s in [(200_000, 50), (200_000,)])
    )
