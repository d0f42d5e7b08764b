import pickle
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logit

import jaxopt_hw as jh
from jaxopt_hw import Status, plots
from jaxopt_hw.glm.batch.resamples import Resamples

CELLS = np.array([22, 10, 2, 6])
"""No event and event in the first group, then in the second."""
GROUP, EVENT = np.array([[0.0], [0], [1], [1]]), np.array([0, 1, 0, 1])


@pytest.mark.parametrize("as_counts", [False, True])
def test_exactly_the_replicates_with_one_outcome_in_a_group_are_separated(as_counts):
    rows = np.arange(4) if as_counts else np.arange(4).repeat(CELLS)
    with pytest.warns(jh.ConvergenceWarning, match=r"\d+ of 1,000 replicates have no estimate"):
        boot = jh.bootstrap_glm(GROUP[rows], EVENT[rows], weights=CELLS if as_counts else None)
    cells = boot.weights @ np.eye(4)[rows]
    one_outcome = ((cells[:, ::2] == 0) != (cells[:, 1::2] == 0)).any(1)
    assert (cells.sum(1) == 40).all() and 90 < one_outcome.sum() < 170
    assert (boot.status == np.where(one_outcome, Status.SEPARATED, Status.OPTIMAL)).all()
    assert boot.failures["SEPARATED"] == one_outcome.sum() and (boot.usable == cells.all(1)).all()

    kept = cells[cells.all(1)]
    base, other = (logit(kept[:, k + 1] / kept[:, k : k + 2].sum(1)) for k in (0, 2))
    assert_allclose(boot.replicates.coef[boot.usable, 0], other - base, atol=1e-7)
    assert_allclose(boot.conf_int(0.9), [np.quantile(other - base, [0.05, 0.95])], atol=1e-7)
    assert_allclose(boot.intercept_conf_int(), np.quantile(base, [0.025, 0.975]), atol=1e-7)
    assert_allclose([*boot.stderr, boot.intercept_stderr], np.std([other - base, base], 1, ddof=1), rtol=1e-7)
    assert f"{one_outcome.sum()} SEPARATED" in pickle.loads(pickle.dumps(boot)).summary().replace("\n", " ")
    assert f"{boot.n_failed} of 1,000" in plots.bootstrap(boot).axes[0].get_xlabel()


def test_a_replicate_that_loses_a_column_has_no_estimate(data):
    X = data[0].copy()
    X[:, 3] = np.arange(120) == 0
    with pytest.warns(jh.ConvergenceWarning, match="ALIASED"):
        boot = jh.bootstrap_glm(X, data[1], "gaussian", n_resamples=8)
    assert boot.failures == {"ALIASED": (boot.weights[:, 0] == 0).sum()}


def test_separated_data_get_no_interval(data):
    with pytest.warns(jh.ConvergenceWarning):
        boot = jh.bootstrap_glm(data[0], data[0][:, 0] > np.median(data[0][:, 0]), n_resamples=8)
    assert boot.failures == {"SEPARATED": 8} and np.isnan(boot.conf_int()).all()
    assert "the fit to the data is not optimal" in boot.message
    assert not boot.success and (boot.fun, boot.nit) == (boot.fit.fun, len(boot.history.fun) - 1)


@pytest.mark.parametrize(
    "make_seed", [np.int64, np.random.default_rng, np.random.RandomState, jax.random.key, jax.random.PRNGKey]
)
def test_every_kind_of_seed_fixes_the_resamples(make_seed):
    first, again, other = (Resamples(3, 50, None, make_seed(seed))[:] for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).any()


def test_threads_may_bootstrap_at_once_and_a_seed_fixes_the_answer():
    def intervals(seed):
        return jh.bootstrap_glm(GROUP, EVENT, weights=30 * CELLS, seed=seed).conf_int()

    with ThreadPoolExecutor(4) as pool:
        first, again, other, _ = pool.map(intervals, [1, 1, 2, 3])
    assert (first == again).all() and (first != other).all()
    assert_allclose(first, jh.fit_glm(GROUP, EVENT, weights=30 * CELLS).conf_int(), atol=0.05)


@pytest.mark.parametrize("weights", [None, np.arange(3000.0) % 3, np.arange(3000) % 3 / 2])
def test_resamples_are_unbiased_and_do_not_depend_on_the_chunks(weights):
    resamples = Resamples(100, 3000, weights, seed=5)
    whole, expected = resamples[:], np.ones(3000) if weights is None else weights
    assert (np.concatenate([resamples[first : first + 7] for first in range(0, 100, 7)]) == whole).all()
    assert len(np.unique(whole, axis=0)) == 100 and not whole[:, expected == 0].any()
    assert_allclose(whole.reshape(-1, 3).mean(0), expected[:3], rtol=0.02)


def test_bad_input_is_named(data):
    with pytest.raises(ValueError, match="n_resamples must be a whole number of at least 2"):
        jh.bootstrap_glm(*data, n_resamples=1)
    with pytest.raises(ValueError, match="seed must be"):
        jh.bootstrap_glm(*data, seed=-1)
    with pytest.raises(jh.ProblemTooLargeError):
        jh.bootstrap_glm(*data, n_resamples=10**11)
    with pytest.raises(ValueError, match="use fit_glm_batch"):
        jax.jit(jh.bootstrap_glm)(*data)
