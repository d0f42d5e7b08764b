import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import exceptions, linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import jaxopt_hw as jh
from jaxopt_hw.sklearn import LogisticRegression, PoissonRegressor

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:Inconsistent values")

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 4)) * [1, 2, 0.5, 1] + [0, 1, 0, -1]
MARGIN = X @ [1.0, -0.5, 0.0, 0.3]
LABELS = np.where(MARGIN + rng.logistic(size=120) > 0, "yes", "no")
THREE = np.digitize(MARGIN + rng.logistic(size=120), [-1.5, 0.5]) * 10
COUNTS = rng.poisson(np.exp(MARGIN / 2 + 1))
WEIGHTS = rng.uniform(0.2, 3, 120)
ESTIMATORS = [(LogisticRegression, LABELS), (PoissonRegressor, COUNTS)]


def theirs(ours):
    return getattr(linear_model, ours.__name__)


def assert_same_model(estimator, y, weights, parameters):
    if unknown := parameters.keys() - estimator().get_params().keys():
        pytest.skip(f"this scikit-learn has no {unknown}")
    ours = estimator(**parameters).fit(X, y, weights)
    reference = theirs(estimator)(**{"solver": "newton-cholesky", **parameters}, tol=1e-11, max_iter=100_000)
    reference.fit(X, y, weights)
    assert ours.status_ is jh.Status.OPTIMAL
    for name in ("coef_", "intercept_"):
        assert np.shape(getattr(ours, name)) == np.shape(getattr(reference, name))
        np.testing.assert_allclose(getattr(ours, name), getattr(reference, name), atol=2e-6)
    np.testing.assert_array_equal(ours.coef_ == 0, reference.coef_ == 0)
    assert np.shape(ours.n_iter_) == np.shape(reference.n_iter_)
    assert ours.score(X, y, weights) == pytest.approx(reference.score(X, y, weights), abs=1e-6)
    return ours, reference


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    ("y", "parameters"),
    [
        (LABELS, {}),
        (LABELS, {"C": 0.05, "fit_intercept": False}),
        (LABELS, {"C": np.inf}),
        (LABELS, {"alpha": 7.0}),
        (LABELS, {"penalty": None}),
        (LABELS, {"class_weight": "balanced"}),
        (LABELS, {"class_weight": {"yes": 4}}),
        (LABELS, {"C": 0.1, "l1_ratio": 0.7, "solver": "saga"}),
        (LABELS, {"C": 0.1, "penalty": "l1", "solver": "saga"}),
        (LABELS, {"C": 0.1, "solver": "liblinear", "intercept_scaling": 2.0}),
        (THREE, {"class_weight": "balanced"}),
        (THREE, {"C": 0.3, "fit_intercept": False}),
        (THREE, {"C": 0.2, "l1_ratio": 0.5, "solver": "saga"}),
    ],
)
def test_logistic_regression_matches(y, parameters, weights):
    ours, reference = assert_same_model(LogisticRegression, y, weights, parameters)
    np.testing.assert_array_equal(ours.classes_, reference.classes_)
    np.testing.assert_array_equal(ours.predict(X), reference.predict(X))
    np.testing.assert_allclose(ours.predict_proba(X), reference.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"alpha": 0},
        {"alpha": 0.1, "fit_intercept": False},
        {"alpha": 0.3, "l1_ratio": 0.5, "solver": "auto"},
    ],
)
def test_poisson_regressor_matches(parameters, weights):
    ours, reference = assert_same_model(PoissonRegressor, COUNTS, weights, parameters)
    np.testing.assert_allclose(ours.predict(X), reference.predict(X), rtol=1e-5)


@pytest.mark.parametrize("estimator", [LogisticRegression, PoissonRegressor])
def test_scikit_learns_own_checks(estimator):
    assert inspect.signature(estimator) == inspect.signature(theirs(estimator))
    check_estimator(estimator(), on_skip=None)
    check_dataframe_column_names_consistency(estimator.__name__, estimator())


def test_grid_search_over_a_pipeline_pickles():
    ours, reference = (
        GridSearchCV(
            make_pipeline(StandardScaler(), estimator(tol=1e-10)),
            {"logisticregression__C": [0.01, 1.0]},
            scoring="neg_log_loss",
            cv=3,
        ).fit(X, LABELS)
        for estimator in (LogisticRegression, linear_model.LogisticRegression)
    )
    np.testing.assert_allclose(*(search.cv_results_["mean_test_score"] for search in (ours, reference)), 1e-6)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(ours)).predict_proba(X), ours.predict_proba(X))


@pytest.mark.parametrize("names", [list("abcd"), [0, 1, 2, 3]])
@pytest.mark.parametrize(("estimator", "y"), ESTIMATORS)
def test_reordered_columns_are_refused(estimator, y, names):
    frame = pd.DataFrame(X, columns=names)
    model = estimator().fit(frame, y)
    array = frame.to_numpy()
    np.testing.assert_array_equal(model.predict(frame), estimator().fit(array, y).predict(array))
    with pytest.raises(ValueError, match="order"):
        model.predict(frame[names[::-1]])


@pytest.mark.parametrize(("estimator", "y"), ESTIMATORS)
def test_sparse_input_is_densified_only_if_it_fits(estimator, y):
    sparse = estimator().fit(scipy.sparse.coo_array(X), y)
    np.testing.assert_allclose(sparse.coef_, estimator().fit(X, y).coef_)
    with pytest.raises(jh.ProblemTooLargeError):
        estimator().fit(scipy.sparse.csr_array((120, 2_000_000_000)), y)


@pytest.mark.parametrize("category", [jh.ConvergenceWarning, exceptions.ConvergenceWarning])
def test_separation_is_reported_by_name(category):
    frame = pd.DataFrame(X, columns=list("abcd")).assign(d=LABELS == "yes")
    with pytest.warns(category, match=r"SEPARATED.*\bd\b") as caught:
        model = LogisticRegression(C=np.inf).fit(frame, LABELS)
    assert model.status_ is jh.Status.SEPARATED
    assert [warning.filename for warning in caught] == [__file__]


def test_the_iteration_limit_is_kept():
    with pytest.warns(exceptions.ConvergenceWarning, match="MAX_ITER"):
        assert LogisticRegression(max_iter=1).fit(X, LABELS).n_iter_[0] == 1


def test_float32_stays_float32():
    single = X.astype(np.float32)
    assert LogisticRegression().fit(single, LABELS).predict_proba(single).dtype == np.float32


@pytest.mark.parametrize("absent", [0, 10, 20])
def test_a_class_without_weight_has_no_probability(absent):
    weights = WEIGHTS * (absent != THREE)
    reference = linear_model.LogisticRegression(tol=1e-11, max_iter=10_000).fit(X, THREE, weights)
    model = LogisticRegression().fit(X, THREE, weights)
    np.testing.assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=1e-5)
    np.testing.assert_array_equal(model.predict(X), reference.predict(X))


def test_bad_weights_are_named():
    with pytest.raises(ValueError, match="class no has a positive weight"):
        LogisticRegression(class_weight={"no": 0}).fit(X, LABELS)
    with pytest.raises(ValueError, match="sample_weight .* NaN at row 3"):
        PoissonRegressor().fit(X, COUNTS, np.where(np.arange(120) == 3, np.nan, 1))


def test_the_score_of_constant_counts_is_scikit_learns():
    with pytest.warns(RuntimeWarning):
        assert PoissonRegressor().fit(X, COUNTS).score(X, np.full(120, 2)) == -np.inf


def test_mixed_frames_and_text_series_give_the_fit_of_their_numbers():
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1] > 0, "c": X[:, 2].astype(np.float32), "d": THREE})
    model, numbers = LogisticRegression().fit(frame, pd.Series(LABELS)), frame.to_numpy(float)
    np.testing.assert_allclose(
        model.predict_proba(frame), LogisticRegression().fit(numbers, LABELS).predict_proba(numbers)
    )
    with pytest.raises(ValueError, match="no label .* row 5"):
        model.fit(frame, pd.Series(LABELS).mask(frame.index == 5))


def test_balanced_classes_with_one_that_has_no_weight():
    chances = LogisticRegression(class_weight="balanced").fit(X, THREE, THREE > 0).predict_proba(X)
    # With a free intercept, each class's mean probability under the weights is its share of them.
    means = np.mean([chances[label == THREE].mean(axis=0) for label in (10, 20)], axis=0)
    np.testing.assert_allclose(means, [0, 0.5, 0.5], atol=1e-7)
