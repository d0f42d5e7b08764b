import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import jaxopt_hw as jh
from benchmarks.problems import dataset
from jaxopt_hw import Status


def estimates(fit):
    return np.concatenate([fit.intercept[..., None], fit.coef], -1)


@pytest.mark.parametrize(
    "family, peer",
    [
        ("binomial", sm.families.Binomial()),
        ("poisson", sm.families.Poisson()),
        ("gamma", sm.families.Gamma(sm.families.links.Log())),
        ("gaussian", sm.families.Gaussian()),
    ],
)
def test_each_family_matches_statsmodels_by_the_fast_route(family, peer, resamples, solved_alone):
    X, y = dataset(120, 4, family=family, seed=3)
    batch = jh.fit_glm_batch(X, y, family, weights=resamples, chunk_size=8)
    assert batch.counts == {Status.OPTIMAL: 15} and not solved_alone
    for index, weights in enumerate(resamples):
        theirs = sm.GLM(y, sm.add_constant(X), peer, freq_weights=weights).fit(tol=1e-13)
        assert_allclose(estimates(batch)[index], theirs.params, rtol=1e-6, atol=1e-7)
        assert_allclose([batch.deviance[index], 2 * batch.fun[index]], theirs.deviance, rtol=1e-11)
        assert batch.nobs[index] == np.count_nonzero(weights)


def test_multinomial_fits_match_scikit_learn(data, resamples, solved_alone):
    X, y = data[0], np.array(["a", "b", "c"])[(data[1] + np.arange(120) % 2).astype(int)]
    batch = jh.fit_glm_batch(X, y, "multinomial", l2=0.5, weights=resamples, chunk_size=8)
    assert batch.coef.shape == (15, 3, 4) and batch.classes.tolist() == ["a", "b", "c"] and not solved_alone
    for probabilities, weights in zip(batch.predict(X), resamples, strict=True):
        theirs = LogisticRegression(C=2, solver="newton-cholesky", tol=1e-12).fit(X, y, weights)
        assert_allclose(probabilities, theirs.predict_proba(X), atol=1e-7)


def test_l1_fits_meet_their_optimality_conditions_with_exact_zeros(data, resamples, solved_alone):
    (X, y), l1 = data, np.geomspace(0.1, 30, 15)
    batch = jh.fit_glm_batch(X, y, l1=l1, l2=0.1, weights=resamples, chunk_size=8)
    residuals = resamples * (y - expit(batch.coef @ X.T + batch.intercept[:, None]))
    pull, used = (residuals @ X - 0.1 * batch.coef) / l1[:, None], batch.coef != 0
    assert used.any() and not used.all() and not solved_alone
    assert_allclose(pull[used], np.sign(batch.coef[used]), atol=1e-6)
    assert (abs(pull[~used]) <= 1).all() and abs(residuals.sum(1)).max() < 1e-6
    penalty = l1 * abs(batch.coef).sum(1) + 0.05 * (batch.coef**2).sum(1)
    losses = np.logaddexp(0, (1 - 2 * y) * (batch.coef @ X.T + batch.intercept[:, None]))
    assert_allclose(batch.fun, (resamples * losses).sum(1) + penalty, rtol=1e-11)
    assert_allclose(batch.deviance, 2 * (resamples * losses).sum(1), rtol=1e-10)


def test_responses_and_offsets_may_vary(data, solved_alone):
    X, rng = data[0], np.random.default_rng(1)
    labels, offsets = rng.choice(["no", "yes"], (8, 120)), rng.normal(size=(8, 120))
    batch = jh.fit_glm_batch(X, labels, offset=offsets)
    assert batch.classes.tolist() == ["no", "yes"] and not solved_alone
    for ours, y, offset in zip(estimates(batch), labels == "yes", offsets, strict=True):
        theirs = sm.GLM(y, sm.add_constant(X), sm.families.Binomial(), offset).fit(tol=1e-13)
        assert_allclose(ours, theirs.params, atol=1e-7)


def test_a_sampled_metric_on_ugly_data_reaches_the_single_fits_optimum(solved_alone):
    X, y = dataset(6000, 44, seed=1)
    X, y = X[np.argsort(y)], np.sort(y)
    X[:, 0] = np.arange(6000) % 100 == 0
    weights = np.random.default_rng(0).poisson(1, (4, 6000))
    batch = jh.fit_glm_batch(np.asfortranarray(X), y, l2=1, weights=weights)
    assert not solved_alone
    for fun, own in zip(batch.fun, weights, strict=True):
        theirs = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y, own)
        losses = np.logaddexp(0, (1 - 2 * y) * theirs.decision_function(X))
        assert_allclose(fun, own @ losses + (theirs.coef_**2).sum() / 2, rtol=1e-9)


def test_each_fit_has_its_own_verdict(data):
    X, y = data[0].copy(), data[1]
    X[:, 3] = np.arange(120) < 20
    weights = np.ones((8, 120))
    weights[1, :20] = y[:20]
    weights[2, :20] = 0
    weights[3] = 0
    weights[4] = y
    with pytest.warns(jh.ConvergenceWarning, match="5 OPTIMAL, 2 SEPARATED, 1 INVALID_INPUT"):
        batch = jh.fit_glm_batch(X, y, weights=weights)
    assert batch.status[:5].tolist() == [0, Status.SEPARATED, 0, Status.INVALID_INPUT, Status.SEPARATED]
    assert "separated along x3" in batch[1].message and batch.direction[1, 3] > 0
    assert np.argwhere(batch.aliased).tolist() == [[2, 3]] and np.isnan(batch.coef[3]).all()
    assert_allclose(batch.coef[[0, 5, 6, 7]], [jh.fit_glm(X, y).coef] * 4, atol=1e-8)
    assert_allclose(batch.coef[2], jh.fit_glm(X, y, weights=weights[2]).coef, atol=1e-8)


def test_a_repeated_column_is_aliased_only_without_a_penalty(data, resamples):
    X, y = data[0].copy(), data[1]
    X[:, 3] = X[:, 0]
    assert jh.fit_glm_batch(X, y, weights=resamples[:8]).aliased.tolist() == [[False] * 3 + [True]] * 8
    batch = jh.fit_glm_batch(X, y, l2=[1, 0, 0, 0, 0, 0, 2, 0])
    assert batch.aliased[:, 3].tolist() == (batch.l2 == 0).tolist()
    assert_allclose(batch.coef[:, 3], np.where(batch.l2 > 0, batch.coef[:, 0], 0), atol=1e-8)


def test_the_iteration_limit_is_reported(data, resamples):
    with pytest.warns(jh.ConvergenceWarning, match="8 MAX_ITER"):
        assert jh.fit_glm_batch(*data, weights=resamples[:8], max_iter=1).nit.tolist() == [1] * 8


def test_statistics_have_an_axis_of_fits_and_one_fit_can_be_taken_out(data, resamples):
    (X, y), before = data, resamples.copy()
    batch = jh.fit_glm_batch(X, y, weights=resamples, chunk_size=8)
    theirs = sm.GLM(y, sm.add_constant(X), sm.families.Binomial(), freq_weights=resamples[-1]).fit(tol=1e-13)
    for ours in (batch.stderr[-1], batch[-1].stderr, pickle.loads(pickle.dumps(batch)).stderr[-1]):
        assert_allclose(ours, theirs.bse[1:], rtol=1e-6)
    assert_allclose(batch.conf_int()[-1], theirs.conf_int()[1:], rtol=1e-5)
    assert_allclose(batch.aic[-1], theirs.aic)
    assert [fit.status for fit in batch] == [Status.OPTIMAL] * 15 and "stderr" in batch[0].summary()
    assert "15 OPTIMAL" in repr(batch) and (resamples == before).all()


def spoiled(value):
    weights = np.ones((3, 120))
    weights[2, 7] = value
    return weights


@pytest.mark.parametrize(
    "inputs, message",
    [
        ({}, "Nothing differs between the fits"),
        ({"weights": np.ones(120)}, "Nothing differs between the fits"),
        ({"weights": np.ones((120, 3))}, r"weights must have shape \(fits, 120\)"),
        ({"weights": np.ones((0, 120))}, "The batch is empty"),
        ({"weights": spoiled(1), "l2": [1, 2]}, "weights has 3, l2 has 2"),
        ({"weights": spoiled(-1)}, "weights of fit 2 must be finite and non-negative, but it is -1 at row 7"),
        ({"offset": spoiled(np.nan)}, "offset of fit 2 must be finite, but it is NaN at row 7"),
        ({"y": spoiled(-1), "family": "poisson"}, "y of fit 2 must be non-negative"),
        ({"l1": [1, np.inf]}, "l1 of fit 1 must be finite"),
        ({"l2": [1, 2], "chunk_size": 0}, "chunk_size must be a whole number of at least 1"),
        ({"l2": np.arange(8), "X": spoiled(np.nan)[[0, 1, 1, 2]].T}, "X must be finite.*row 7, column 3"),
        ({"l2": np.broadcast_to(1.0, 10**10)}, "GB of memory"),
    ],
)
def test_bad_input_is_named(data, inputs, message):
    with pytest.raises(ValueError, match=message):
        jh.fit_glm_batch(**{"X": data[0], "y": data[1]} | inputs)
