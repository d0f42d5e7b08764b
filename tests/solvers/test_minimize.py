import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import jaxopt_hw as jh
from jaxopt_hw import ConvergenceWarning, Status, datasets

MATRIX = np.array([[4.0, 1.0], [1.0, 2.0]])
TARGET = np.array([1.0, -3.0])
SOLUTION = np.linalg.solve(MATRIX, TARGET)
START = np.array([2.0, 1.0])


def quadratic(x, matrix=MATRIX, target=TARGET):
    return x @ matrix @ x / 2 - target @ x


def gradient(x):
    return MATRIX @ x - TARGET


@pytest.mark.parametrize("method", ["gd", "nesterov", "lbfgs", "newton", "damped_newton"])
def test_each_method_finds_the_minimiser_and_records_its_way(method):
    result = jh.minimize(quadratic, START, method=method)
    assert result.status is Status.OPTIMAL
    assert (type(result.x), result.x.dtype) == (np.ndarray, np.float64)
    np.testing.assert_allclose(result.x, SOLUTION, atol=2e-6)
    np.testing.assert_allclose(result.jac, gradient(result.x), atol=1e-14)
    history = result.history
    assert list(history) == ["fun", "grad_norm", "step", "decrement"]
    assert {len(column) for column in history.values()} == {result.nit + 1}
    assert (history.fun[0], history.fun[-1]) == (quadratic(START), result.fun)
    np.testing.assert_allclose(history.grad_norm[0], np.linalg.norm(gradient(START)))
    if "newton" in method:
        np.testing.assert_allclose(history.decrement[0] ** 2, 2 * (quadratic(START) - quadratic(SOLUTION)))
    if method == "damped_newton":
        np.testing.assert_allclose(history.step[1:], 1 / (1 + history.decrement[:-1]))


def test_armijo_follows_the_handout():
    history = jh.minimize(quadratic, START, method="gd").history
    x = START - history.step[1] * gradient(START)
    for last, taken in itertools.pairwise(history.step[1:12]):
        step, slope = 2 * last, gradient(x)
        while quadratic(x - step * slope) > quadratic(x) - 1e-4 * step * slope @ slope:
            step *= 0.9
        np.testing.assert_allclose(taken, step)
        x = x - step * slope


def test_fixed_steps_stop_on_the_gradient_norm():
    result = jh.minimize(quadratic, START, method="gd", step_size=0.1, gtol=1e-3)
    x, values = START, [quadratic(START)]
    while np.linalg.norm(gradient(x)) > 1e-3:
        x = x - 0.1 * gradient(x)
        values.append(quadratic(x))
    np.testing.assert_allclose(result.history.fun, values)


def test_a_short_step_stops_the_solve_but_proves_nothing():
    assert jh.minimize(quadratic, START, method="gd", step_size=0.1, xtol=1e-5).success
    with pytest.warns(ConvergenceWarning, match="STALLED"):
        assert jh.minimize(quadratic, START, method="gd", step_size=1e-7, xtol=1e-5).nit == 1


def test_momentum_accelerates():
    args = np.diag([1.0, 1e-3]), np.array([1.0, 1e-3 * 5])
    plain, accelerated = (jh.minimize(quadratic, START, args, m, step_size=1.0) for m in ("gd", "nesterov"))
    assert accelerated.nit < plain.nit / 10


def test_pure_newton_overshoots_where_a_line_search_does_not():
    def fun(x):
        return jnp.sqrt(1 + x**2)

    with pytest.warns(ConvergenceWarning):
        pure = jh.minimize(fun, 2.0, method="newton", line_search=False)
    np.testing.assert_allclose(pure.history.fun[:3], np.sqrt(1 + np.array([2.0, -8, 512]) ** 2))
    assert abs(jh.minimize(fun, 2.0, method="newton").x) < 1e-9


def test_newton_converges_on_raw_wdbc_from_random_starts():
    X, y = datasets.load_wdbc()
    signed = np.asarray(X) * (2 * y - 1)[:, None]
    for start in np.random.default_rng(0).normal(size=(20, 30)):
        result = jh.minimize(
            lambda w, X: jnp.logaddexp(0, -X @ w).sum() + w @ w / 2, start, (signed,), "newton"
        )
        np.testing.assert_allclose(result.fun, 59.16243276, rtol=1e-9)


def tree_distance(p):
    return (
        jnp.sum((p["matrix"] - jnp.eye(2)) ** 2)
        + jnp.cosh(p["scalar"] - 3)
        + (p["matrix"][0, 1] * p["scalar"]) ** 2
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "newton", "jac": jax.grad(tree_distance), "hess": jax.hessian(tree_distance)},
        {
            "method": optax.multi_transform(
                {"a": optax.sgd(0.03), "b": optax.adam(0.1)}, {"matrix": "a", "scalar": "b"}
            )
        },
        {"method": optax.lbfgs()},
    ],
    ids=["given derivatives", "optax per leaf", "optax with a line search"],
)
def test_pytrees(settings):
    result = jh.minimize(tree_distance, {"matrix": [[0, 1], [1, 0]], "scalar": 0}, **settings)
    np.testing.assert_allclose(result.x["matrix"], np.eye(2), atol=2e-6)
    np.testing.assert_allclose(result.x["scalar"], 3, atol=2e-6)


def test_the_given_derivatives_are_the_ones_used():
    def opaque(x):
        return quadratic(jax.lax.stop_gradient(x))

    result = jh.minimize(opaque, START, method="newton", jac=gradient, hess=lambda x: 2 * MATRIX)
    np.testing.assert_allclose(result.history.fun[1], quadratic((START + SOLUTION) / 2))
    np.testing.assert_allclose(jh.minimize(lambda x: (opaque(x), gradient(x)), START, jac=True).x, SOLUTION)
    with pytest.warns(ConvergenceWarning, match="jac is right"):
        jh.minimize(quadratic, START, jac=lambda x: -gradient(x))


def test_numpy_code_behind_a_callback():
    def both(x):
        types = jax.ShapeDtypeStruct((), x.dtype), jax.ShapeDtypeStruct(x.shape, x.dtype)
        return jax.pure_callback(
            lambda x: (quadratic(np.array(x)).astype(x.dtype), gradient(np.array(x)).astype(x.dtype)),
            types,
            x,
            vmap_method="sequential",
        )

    np.testing.assert_allclose(jh.minimize(both, jnp.array(START), jac=True).x, SOLUTION, atol=1e-4)


def test_args_may_be_tables_sizes_and_names():
    def fun(x, matrix, target, repeats, kind):
        return sum({"square": quadratic}[kind](x, matrix, target) for _ in range(repeats))

    result = jh.minimize(fun, (2, 1), (pd.DataFrame(MATRIX), pd.Series(TARGET), 1, "square"))
    np.testing.assert_allclose(result.x, SOLUTION)


@pytest.mark.parametrize("limit", [0, 2])
def test_the_iteration_limit_warns(limit):
    with pytest.warns(ConvergenceWarning, match="MAX_ITER") as caught:
        result = jh.minimize(quadratic, START, method="gd", max_iter=limit)
    assert (result.nit, len(result.history.fun), result.success) == (limit, limit + 1, False)
    assert caught[0].filename == __file__


def test_a_start_where_the_function_is_nan():
    with pytest.warns(ConvergenceWarning, match="NONFINITE.*at x0"):
        result = jh.minimize(quadratic, START, (MATRIX, TARGET * np.nan))
    assert (result.x.tolist(), result.nit) == (START.tolist(), 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x0": [1, np.nan]}, "x0 must be finite, but it is NaN at row 1"),
        ({"x0": []}, "empty"),
        ({"x0": [1j, 2]}, "complex"),
        ({"fun": 3}, "fun must be a function"),
        ({"fun": lambda x: x}, r"one real number.*shape \(2,\)"),
        ({"fun": lambda x: None}, "one real number.*NoneType"),
        ({"fun": lambda x: np.exp(x).sum()}, "cannot trace fun. Use jax.numpy"),
        ({"fun": lambda x: x[0] if x[0] > 0 else x[1]}, "jnp.where or jax.lax.cond"),
        ({"fun": lambda x: float(x[0])}, r"in place of float\(\)"),
        ({"fun": lambda x: x[x > 0].sum()}, r"values\[mask\]"),
        ({"jac": lambda x: np.array(x)}, "cannot trace jac"),
        ({"jac": lambda x: x[:1]}, r"shape of x0, \(2,\)"),
        ({"jac": "2-point"}, "None for autodiff"),
        ({"jac": True}, "must return a pair"),
        ({"hess": lambda x: x}, "2×2 matrix"),
        ({"method": "powell"}, "must be one of"),
        ({"step_size": 0.1}, "only to method 'gd' or 'nesterov'"),
        ({"method": "gd", "step_size": 0}, "step_size must be a positive"),
        ({"tol": -1}, "tol must be"),
        ({"tol": 1e-3, "gtol": 1e-3}, "not both"),
        ({"max_iter": 2.5}, "whole number"),
        ({"x0": np.zeros(10**6), "method": "newton"}, "Hessian.*GB"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    with pytest.raises(ValueError, match=message):
        jh.minimize(**{"fun": quadratic, "x0": START} | change)
