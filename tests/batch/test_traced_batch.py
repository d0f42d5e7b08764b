import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxopt_hw as jh
from benchmarks.problems import response
from jaxopt_hw import Status


def fit(X, y, weights, l2):
    return jh.fit_glm_batch(X, y, weights=weights, l2=l2, chunk_size=8)


def test_under_jit_in_float32_bad_fits_harm_no_other_and_derivatives_are_implicit(data, resamples):
    (X, y), weights, l2 = data, resamples.copy(), np.r_[0, 0, 0, np.geomspace(0.1, 10, 12)]
    weights[0, 5], weights[1], weights[2] = np.nan, 0, (X[:, 0] > np.median(X[:, 0])) == y
    arguments = jax.tree.map(jnp.asarray, (X, y, weights))

    @jax.jit
    def with_slopes(X, y, weights, l2):
        batch, slopes = jax.jvp(lambda l2: fit(X, y, weights, l2), (l2,), (jnp.ones_like(l2),))
        return batch, slopes.coef, slopes.fun

    batch, coef_slopes, fun_slopes = with_slopes(*arguments, jnp.asarray(l2))
    assert batch.status.tolist() == [Status.INVALID_INPUT] * 2 + [Status.SEPARATED] + [0] * 12
    assert batch.coef.dtype == jnp.float32 and np.isnan(batch.coef[:2]).all()
    assert np.isnan(coef_slopes[:3]).all() and np.isnan(fun_slopes[:3]).all()
    for index in range(3, 15):
        low, mid, high = (
            jh.fit_glm(X, y, weights=weights[index], l2=l2[index] + h) for h in (-1e-4, 0, 1e-4)
        )
        assert_allclose(batch.fun[index], mid.fun, rtol=1e-5)
        assert_allclose(batch.coef[index], mid.coef, atol=1e-4)
        assert_allclose(coef_slopes[index], (high.coef - low.coef) / 2e-4, atol=1e-3, rtol=1e-3)
        assert_allclose(fun_slopes[index], mid.coef @ mid.coef / 2, rtol=1e-3)


def test_a_batch_lowers_for_cuda(data, resamples, assert_lowers_for_cuda):
    assert_lowers_for_cuda(fit, *data, resamples, np.ones(15))


def test_device_arrays_keep_their_dtype(data, resamples):
    batch = fit(*jax.tree.map(jnp.asarray, (*data, resamples)), 0.0)
    assert isinstance(batch.coef, jax.Array) and batch.coef.dtype == jnp.float32
    assert_allclose(batch.coef, fit(*data, resamples, 0.0).coef, atol=1e-4)


@pytest.mark.parametrize("seed", [36, 92, 140, 708])
def test_float32_rounding_does_not_pass_a_separated_fit_as_optimal(seed):
    # A rare reference level is separated along a difference of columns, where the gradient cancels.
    rng = np.random.default_rng(seed)
    X, levels = rng.normal(size=(120, 4)), np.eye(4)[rng.choice(4, 120, p=[0.04, 0.4, 0.3, 0.26])]
    X[:, :3] = levels[:, 1:]
    y, weights = response(X, "binomial", rng), rng.poisson(1, (16, 120))
    one_outcome = ((weights * y @ levels == 0) != (weights * (1 - y) @ levels == 0)).any(1)
    with pytest.warns(jh.ConvergenceWarning):
        batch = fit(jnp.asarray(X), y, weights, 0.0)
    assert one_outcome.any() and not batch.success[one_outcome].any()
