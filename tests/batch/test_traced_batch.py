import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

import jaxopt_hw as jh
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
