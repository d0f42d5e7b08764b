"""The wrappers against the handouts' iterations, written out in NumPy."""

import inspect

import numpy as np
import pytest
from scipy.special import expit

from jaxopt_hw import ConvergenceWarning, datasets
from jaxopt_hw.textbook import Newton, damped_Newton, gradient_descent, gradientCheck

RAW, LABELS = datasets.load_wdbc()
STANDARD = (RAW - RAW.mean(axis=0)) / RAW.std(axis=0)
SIGNS = 2 * LABELS - 1
ZERO = np.zeros(30)
STEP = 1 / (np.linalg.norm(STANDARD, 2) ** 2 / 4 + 1)


def plain_iteration(X, move):
    w, values = ZERO, []
    while True:
        margins = SIGNS * (X @ w)
        values.append(np.logaddexp(0, -margins).sum() + w @ w / 2)
        gradient = w - X.T @ (SIGNS * expit(-margins))
        if np.linalg.norm(gradient) <= 1e-3:
            return w, values
        w = w - move(gradient, expit(margins) * expit(-margins))


def test_the_signatures():
    names = {
        function: " ".join(inspect.signature(function).parameters)
        for function in (gradient_descent, Newton, damped_Newton, gradientCheck)
    }
    assert list(names.values()) == ["X y lam w0 gamma eps", "X y lam w0 eps", "A b c x0 eps", "f grad x0"]


def test_newton_takes_nine_plain_steps_on_raw_wdbc():
    w, values = Newton(RAW, SIGNS, 1, ZERO, 1e-3)
    expected = plain_iteration(RAW, lambda g, s: np.linalg.solve(RAW.T * s @ RAW + np.eye(30), g))
    np.testing.assert_allclose(w, expected[0], atol=1e-8)
    np.testing.assert_allclose(values, expected[1], rtol=1e-9)
    assert (len(values) - 1, round(values[-1], 8)) == (9, 59.16243276)


def test_gradient_descent_keeps_its_whole_history():
    w, values = gradient_descent(STANDARD, SIGNS, 1, ZERO, STEP, 1e-3)
    expected = plain_iteration(STANDARD, lambda gradient, _: STEP * gradient)
    np.testing.assert_allclose(w, expected[0], atol=1e-10)
    np.testing.assert_allclose(values, expected[1], rtol=1e-12)
    assert round(gradient_descent(STANDARD, SIGNS, 1, ZERO, STEP, 1e-5)[1][-1], 7) == 37.8777656


@pytest.mark.parametrize("y", [LABELS.astype(np.uint8), SIGNS[:, None], np.where(LABELS, "M", "B")])
def test_labels_in_any_convention_and_a_start_as_a_column(y):
    w = Newton(RAW, y, 1, ZERO[:, None], 1e-3)[0]
    np.testing.assert_array_equal(w, Newton(RAW, SIGNS, 1, ZERO, 1e-3)[0][:, None])


def test_divergence_warns_with_its_reason():
    with pytest.warns(ConvergenceWarning, match="diverge"):
        values = Newton(RAW, SIGNS, 1, np.random.default_rng(0).normal(size=30), 1e-3)[1]
    assert values[-1] > values[0]
    for step in (0.5, 10.0):
        with pytest.warns(ConvergenceWarning, match="diverge"):
            assert np.isfinite(gradient_descent(STANDARD, SIGNS, 1, ZERO, step, 1e-3)[0]).all()


def test_a_tolerance_beyond_rounding_warns():
    with pytest.warns(ConvergenceWarning, match="Raise eps"):
        Newton(RAW, SIGNS, 1, ZERO, 1e-30)


def test_damped_newton_takes_the_plain_steps():
    A, b, c = datasets.random_barrier(0)
    x, values = np.zeros(50), []
    while True:
        slacks = b - A @ x
        values.append(c @ x - np.log(slacks).sum())
        gradient = c + A.T @ (1 / slacks)
        step = np.linalg.solve(A.T / slacks**2 @ A, gradient)
        if (decrement := np.sqrt(gradient @ step)) <= 1e-4:
            break
        x = x - step / (1 + decrement)
    ours = damped_Newton(A, b, c, np.zeros(50), 1e-4)
    np.testing.assert_allclose(ours[0], x, atol=1e-9)
    np.testing.assert_allclose(ours[1], values, atol=1e-9)
    assert round(damped_Newton(A, b, c, np.zeros(50), 1e-10)[1][-1], 10) == -12.8275693024
    with pytest.warns(ConvergenceWarning, match="unbounded"):
        damped_Newton(*datasets.random_barrier(2), np.zeros(50), 1e-10)


def test_gradient_check_prints_its_table(capsys):
    assert gradientCheck(lambda x: x @ x, lambda x: x, np.ones(3)).verdict == "wrong"
    assert "Taylor 3" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"y": SIGNS[1:]}, "y must have one entry per row of X"),
        ({"w0": ZERO[1:]}, "w0 must have one entry per column of X"),
        ({"X": np.where(RAW[3, 1] == RAW, np.nan, RAW)}, "X must be finite"),
        ({"lam": -1}, "lam must be a non-negative"),
        ({"lam": None}, "lam must be a non-negative"),
        ({"gamma": 0}, "gamma must be a positive"),
        ({"gamma": None}, "gamma must be a positive"),
        ({"eps": np.nan}, "eps must be"),
    ],
)
def test_bad_input_names_its_cause(change, cause):
    with pytest.raises(ValueError, match=cause):
        gradient_descent(**{"X": RAW, "y": SIGNS, "lam": 1, "w0": ZERO, "gamma": STEP, "eps": 1} | change)
