"""Kinds of function that defeat a plain finite difference."""

import math

import numpy as np
import pytest
import scipy.optimize

from jaxopt_hw import check_derivatives

rng = np.random.default_rng(0)
A, b = rng.normal(size=(200, 12)), rng.normal(size=200)
x12 = rng.normal(size=12)
A32 = A.astype(np.float32)
units = 10.0 ** np.linspace(-9, 9, 12)
solution = np.linalg.lstsq(A, b)[0]


def least_squares(x):
    return np.sum((A @ x - b) ** 2) / 2


def normal_equations(x):
    return A.T @ A @ x - A.T @ b


def huber(x):
    return np.sum(np.where(abs(x) < 1, x**2 / 2, abs(x) - 0.5))


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


DECIDABLE = {
    "tiny function": (lambda x: 1e-8 * x @ x, lambda x: 2e-8 * x, x12),
    "large constant": (lambda x: 1e10 + x @ x, lambda x: 2 * x, x12),
    "extreme heights": (lambda x: 1e-250 * np.sum(np.sin(x)), lambda x: 1e-250 * np.cos(x), x12),
    "extreme depths": (lambda x: 1e250 * np.sum(np.sin(x)), lambda x: 1e250 * np.cos(x), x12),
    "huge x": (lambda x: np.sum(np.log(x)), lambda x: 1 / x, [1e100, 3e100]),
    "huge x, unit features": (lambda x: np.sum(np.sin(x)), np.cos, [1.7e9, -3e8]),
    "huge x, near the minimum": (lambda x: np.sum((x - 1e9) ** 2), lambda x: 2 * (x - 1e9), 1e9 + x12),
    "tiny x": (lambda x: np.sum(np.log(x)), lambda x: 1 / x, [1e-100, 3e-100]),
    "tiny x, unit features": (lambda x: np.sum(np.exp(x)), np.exp, 1e-30 * x12),
    "tiny x, cancelling": (lambda x: np.sum(np.exp(x) - 1), np.exp, [1e-20, 1e-12]),
    "zero x, fine features": (
        lambda x: np.sum(np.sin(1e9 * x + 1)),
        lambda x: 1e9 * np.cos(1e9 * x + 1),
        [0, 0],
    ),
    "mixed units": (
        lambda x: least_squares(x / units),
        lambda x: normal_equations(x / units) / units,
        x12 * units,
    ),
    "one tiny variable": (least_squares, normal_equations, np.append(x12[1:], 1e-14)),
    "stationary": (lambda x: x @ x, lambda x: 2 * x, np.zeros(3)),
    "stationary by cancellation": (least_squares, normal_equations, solution),
    "nearly stationary": (least_squares, normal_equations, solution + 1e-9),
    "nearly stationary near zero": (lambda x: 1 + x @ x, lambda x: 2 * x, 1e-13 * x12),
    "inflection": (lambda x: x**3, lambda x: 3 * x**2, 0.0),
    "Rosenbrock's minimum": (scipy.optimize.rosen, scipy.optimize.rosen_der, np.ones(30)),
    "near an edge": (lambda x: np.sum(np.log(1 - x)), lambda x: 1 / (x - 1), [1 - 1e-9, 0.5]),
    "raises outside": (lambda x: math.sqrt(1 - x), lambda x: -0.5 / math.sqrt(1 - x), 0.999),
    "complex outside": (lambda x: (1 - float(x)) ** 0.5, lambda x: -0.5 * (1 - x) ** -0.5, 0.999),
    "near a kink": (lambda x: np.sum(abs(x - 1)), lambda x: np.sign(x - 1), [1 + 1e-7, 2.0]),
    "dead hinges": (lambda x: np.maximum(x, 0).sum(), lambda x: 1.0 * (x > 0), x12),
    "many kinks": (lambda x: abs(A @ x - b).sum(), lambda x: A.T @ np.sign(A @ x - b), x12),
    "curvature jumps": (huber, lambda x: np.clip(x, -1, 1), [1.0, -1.0, 0.3]),
    "vanishing components": (lambda x: np.log(np.exp(x).sum()), softmax, 30 * x12),
    "unused variable": (lambda x: np.sin(x[0]), lambda x: [np.cos(x[0]), 0], [1.0, 2.0]),
    "ripple": (lambda x: x + 1e-6 * np.sin(1e6 * x), lambda x: 1 + np.cos(1e6 * x), 0.3),
    "cancelling sum": (lambda x: np.sum(A @ x + 1e5 * b) - 1e5 * b.sum(), lambda x: A.sum(0), x12),
    "random noise": (lambda x: x @ x + 1e-10 * rng.normal(), lambda x: 2 * x, x12),
    "float32 gradient": (least_squares, lambda x: normal_equations(x).astype(np.float32), x12),
}


@pytest.mark.parametrize("name", DECIDABLE)
def test_right_is_correct_and_slightly_off_is_wrong(name):
    fun, jac, x0 = DECIDABLE[name]
    right = check_derivatives(fun, x0, jac=jac)
    assert right.verdict == "correct", right
    for factor in (1 + 1e-4, -1, 0):
        wrong = check_derivatives(fun, x0, jac=lambda x, factor=factor: factor * np.asarray(jac(x)))
        assert wrong.verdict == "wrong", (factor, wrong)


HIDDEN = {
    "kink atop a spike": (lambda x: x + np.log(abs(x) + 1e-9), lambda x: 1 + 1e9, 0.0),
    "saturated, less a constant": (
        lambda x: (300 + 1e-40 * np.tanh(x)) - 300,
        lambda x: 1e-40 / np.cosh(x) ** 2,
        1.0,
    ),
    "constant hides a wave": (lambda x: 1e14 + np.sum(np.sin(x)), np.cos, x12),
    "constant hides all": (lambda x: 1e30 + np.sum(np.sin(x)), np.cos, x12),
    "constant is taken off": (lambda x: 0.1 * ((1e12 + x @ x) - 1e12), lambda x: 0.2 * x, x12),
    "float32 throughout": (lambda x: np.sum(np.sin(x.astype(np.float32))), np.cos, x12),
    "float32 inside": (lambda x: float(np.sum(np.sin(x.astype(np.float32)))), np.cos, x12),
    "float32 plus float64": (
        lambda x: np.sin(x.astype(np.float32)).sum() + x @ x,
        lambda x: np.cos(x) + 2 * x,
        x12,
    ),
    "rounded plus smooth": (lambda x: np.round(x @ x, 3) + x.sum(), lambda x: 2 * x + 1, x12),
    "float32 normal matrix": (lambda x: np.sum((A32 @ x) ** 2) / 2, lambda x: A32.T @ A32 @ x, x12),
    "loud noise": (lambda x: x @ x + 1e-3 * rng.normal(), lambda x: 2 * x, x12),
    "infinite curvature": (
        lambda x: np.sum(abs(x) ** 1.2),
        lambda x: 1.2 * np.sign(x) * abs(x) ** 0.2,
        [0, 1.0],
    ),
    "iterative solve": (
        lambda x: scipy.optimize.bisect(lambda t: t**3 - x, -9, 9, xtol=1e-6),
        lambda x: x ** (-2 / 3) / 3,
        2.0,
    ),
}


@pytest.mark.parametrize("name", HIDDEN)
def test_a_hidden_answer_is_never_guessed(name):
    fun, jac, x0 = HIDDEN[name]
    right = check_derivatives(fun, x0, jac=jac)
    assert right.verdict != "wrong", right
    wrong = check_derivatives(fun, x0, jac=lambda x: (1 + 1e-4) * jac(x))
    assert wrong.verdict != "correct", wrong


@pytest.mark.parametrize("size", [3, 40, 300])
@pytest.mark.parametrize("subgradient", [-1, 0, 0.5, 1])
def test_a_kink_is_inconclusive_for_every_subgradient(size, subgradient):
    x0 = np.arange(size) - 1.0
    report = check_derivatives(lambda x: abs(x).sum(), x0, jac=lambda x: np.where(x, np.sign(x), subgradient))
    assert report.verdict == "inconclusive"
    assert "kink" in report.message
    assert [component.name for component in report.worst] == ["x[1]"]


def test_a_kink_does_not_excuse_another_component():
    report = check_derivatives(lambda x: abs(x).sum(), [0.0, 2.0], jac=lambda x: x)
    assert (report.verdict, [component.name for component in report.worst]) == ("wrong", ["x[1]"])


def test_a_jump_is_inconclusive():
    report = check_derivatives(lambda x: np.sign(x[0]) + 100 * x[1], [0.0, 1.0], jac=lambda x: [0, 100])
    assert (report.verdict, report.worst[0].name) == ("inconclusive", "x[0]")


def test_a_slope_on_the_flat_side_of_a_hinge_is_wrong():
    assert (
        check_derivatives(lambda x: np.maximum(x, 0).sum(), [-1.0, -2.0], jac=np.ones_like).verdict == "wrong"
    )


def test_the_edge_of_the_domain_is_inconclusive():
    report = check_derivatives(lambda x: np.sum(x**2.5), [0.0, 1.0], jac=lambda x: 2.5 * x**1.5)
    assert (report.verdict, report.worst[0].name) == ("inconclusive", "x[0]")
    assert "edge of its domain" in report.message


@pytest.mark.parametrize("width", [1e-8, 1, 1e8])
def test_a_forgotten_bounded_term_is_wrong(width):
    def fun(x):
        return np.sum((x / width) ** 2 + np.sin(x / width))

    assert check_derivatives(fun, width * x12, jac=lambda x: 2 * x / width**2).verdict == "wrong"


def test_a_small_component_beside_a_large_one_is_still_tested():
    report = check_derivatives(lambda x: 1e8 * x[0] ** 2 + x[1] ** 2, [1.0, 1.0], jac=lambda x: [2e8, 1] * x)
    assert (report.verdict, report.worst[0].name) == ("wrong", "x[1]")


@pytest.mark.parametrize("index", range(12))
def test_every_component_is_tested_in_its_own_units(index):
    fun, jac, x0 = DECIDABLE["mixed units"]
    report = check_derivatives(fun, x0, jac=lambda x: jac(x) * (1 + 1e-3 * (np.arange(12) == index)))
    assert (report.verdict, report.worst[0].index) == ("wrong", (index,))


@pytest.mark.parametrize("faulty", [[0], [4999], [17, 2500, 2501]])
def test_wrong_components_are_found_among_thousands(faulty):
    x0, factors, calls = np.random.default_rng(1).normal(size=5000), np.ones(5000), []
    factors[faulty] += 1e-4

    def fun(x):
        calls.append(None)
        return np.sum(np.exp(x / 3))

    report = check_derivatives(fun, x0, jac=lambda x: factors * np.exp(x / 3) / 3)
    assert report.verdict == "wrong"
    assert sorted(component.index[0] for component in report.worst) == faulty
    assert len(calls) < 1000


@pytest.mark.parametrize("size", [2, 30, 400])
def test_a_wrong_hessian_entry_is_named(size):
    x0 = np.random.default_rng(size).normal(size=size)

    def faulty(x):
        hessian = scipy.optimize.rosen_hess(x)
        hessian[size - 1, size - 2] *= 1.001
        return hessian

    pair = {"fun": scipy.optimize.rosen, "x0": x0, "jac": scipy.optimize.rosen_der}
    assert check_derivatives(**pair, hess=scipy.optimize.rosen_hess).verdict == "correct"
    assert check_derivatives(**pair, hessp=scipy.optimize.rosen_hess_prod).verdict == "correct"
    for claim in ({"hess": faulty}, {"hessp": lambda x, p: faulty(x) @ p}):
        report = check_derivatives(**pair, **claim)
        assert (report.verdict, report.gradient.verdict) == ("wrong", "correct")
        assert [component.index for component in report.worst] == [(size - 1, size - 2)]


@pytest.mark.parametrize(
    ("fun", "jac", "hess", "x0"),
    [
        (lambda x: b[:2] @ x, lambda x: b[:2], lambda x: np.zeros((2, 2)), [1.0, 2.0]),
        (lambda x: np.sum(x**4), lambda x: 4 * x**3, lambda x: np.diag(12 * x**2), [0.0, 0.0]),
        (*DECIDABLE["mixed units"][:2], lambda x: A.T @ A / np.outer(units, units), x12 * units),
    ],
    ids=["zero everywhere", "zero at x0", "mixed units"],
)
def test_degenerate_hessians(fun, jac, hess, x0):
    assert check_derivatives(fun, x0, jac=jac, hess=hess).verdict == "correct"
    assert check_derivatives(fun, x0, jac=jac, hess=lambda x: 1.001 * hess(x) + 1e-3).verdict == "wrong"
