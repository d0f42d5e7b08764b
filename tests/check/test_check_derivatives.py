from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

from benchmarks.check_pairs import seeded_pairs
from jaxopt_hw import assert_derivatives, check_derivatives

X0 = np.array([0.3, -1.2, 2.0])


def waves(x):
    return np.sum(np.sin(x))


def test_seeded_pairs_get_true_verdicts():
    pairs = seeded_pairs(seed=2024, numpy_points=144, jax_points=18)
    counts = Counter(
        (pair.right, check_derivatives(pair.fun, pair.x0, jac=pair.jac).verdict) for pair in pairs
    )
    assert counts.total() >= 300
    assert counts[True, "wrong"] == counts[False, "correct"] == 0
    assert counts[True, "inconclusive"] + counts[False, "inconclusive"] <= 0.05 * counts.total()


def test_the_table_of_a_cubic_is_its_closed_form():
    table = check_derivatives(lambda x: x**3, 2.0, jac=lambda x: 3 * x**2).table
    h = table["h"][:3]
    np.testing.assert_allclose(table["forward"][:3], h + h**2 / 3, rtol=1e-6)
    np.testing.assert_allclose(table["central"][:3], h**2 / 3, rtol=1e-6)
    # Along a step t, the remainders are 12t + 6t² + t³, 6t² + t³ and t³.
    steps = np.cbrt(table["taylor3"][:3]) * np.array([[1], [-1]])
    assert any(
        np.allclose([table["taylor1"][:3], table["taylor2"][:3]], [abs((2 + t) ** 3 - 8), 6 * t**2 + t**3])
        for t in steps
    )


@pytest.mark.parametrize("size", [3, 300])
@pytest.mark.parametrize(("factor", "orders"), [(1, [1, 2, 1, 2, 3]), (1.01, [0, 0, 1, 1, 1])])
def test_observed_orders(size, factor, orders):
    report = check_derivatives(waves, np.resize(X0, size), jac=lambda x: factor * np.cos(x))
    np.testing.assert_allclose(list(report.orders.values()), orders, atol=0.2)


def test_a_linear_function_shows_no_higher_orders():
    orders = check_derivatives(lambda x: X0 @ x, [1.1, 2.3, 3.7], jac=lambda x: X0).orders
    assert {name for name, order in orders.items() if not np.isnan(order)} == {"taylor1"}


def test_the_report_names_the_components_in_order_and_measures_them():
    report = check_derivatives(waves, X0, jac=lambda x: np.cos(x) + [0.01, 0, 0.1])
    assert not report
    assert [component.name for component in report.worst] == ["x[2]", "x[0]"]
    assert abs(report.worst[0].measured - np.cos(2)) <= report.worst[0].uncertainty < 1e-10
    assert report.gradient.error == pytest.approx(np.hypot(0.01, 0.1) / np.linalg.norm(np.cos(X0)))
    assert "Verdict: wrong" in str(report)
    assert "x[2]: given -0.316146837, measured -0.416146837" in str(report)


def test_the_plot_holds_the_table():
    report = check_derivatives(waves, X0, jac=np.cos)
    (ax,) = report.plot().axes
    assert (ax.get_xscale(), ax.get_yscale(), len(ax.lines)) == ("log", "log", 5)
    np.testing.assert_array_equal(ax.lines[1].get_xydata().T, [report.table["h"], report.table["central"]])


def test_rtol_sets_what_is_accepted():
    verdicts = [
        check_derivatives(waves, X0, jac=lambda x: 1.002 * np.cos(x), rtol=r).verdict for r in (1e-3, 3e-3)
    ]
    assert verdicts == ["wrong", "correct"]


def test_assert_derivatives_passes_only_what_is_correct():
    assert assert_derivatives(waves, X0, jac=np.cos).success
    with pytest.raises(AssertionError, match="is wrong"):
        assert_derivatives(waves, X0, jac=np.sin)
    with pytest.raises(AssertionError, match="kink"):
        assert_derivatives(abs, 0.0, jac=np.sign)


def test_scipys_calling_conventions():
    def both(x, scale):
        return scale * waves(x), scale * np.cos(x)

    def sparse_hessian(x, scale):
        return scipy.sparse.diags(-scale * np.sin(x))

    assert check_derivatives(both, [1, 2, 3], args=2.0, jac=True, hess=sparse_hessian)


def test_functions_may_change_their_input_and_reuse_their_output():
    x0, buffer = X0.copy(), np.empty(3)
    hess = lambda x: np.diag(-np.sin(x))  # noqa: E731
    assert check_derivatives(
        lambda x: np.sin(x, out=x).sum(), x0, jac=lambda x: np.cos(x, out=buffer), hess=hess
    )
    np.testing.assert_array_equal(x0, X0)


def test_pytrees_with_float32_leaves():
    x0 = {"w": jnp.array([[0.5, 1.0], [2.0, -1.0]]), "b": jnp.array(0.3)}

    def fun(x):
        return jnp.sum(jnp.tanh(x["w"] * x["b"]))

    report = check_derivatives(fun, x0, jac=jax.grad(fun), hess=jax.hessian(fun))
    assert report.verdict == "correct"
    assert max(report.gradient.autodiff_error, report.hessian.autodiff_error) < 1e-14

    def faulty(x):
        gradient = jax.grad(fun)(x)
        return gradient | {"w": gradient["w"].at[1, 0].mul(1.0001)}

    report = check_derivatives(fun, x0, jac=faulty)
    assert (report.verdict, [component.name for component in report.worst]) == ("wrong", ["x['w'][1, 0]"])
    assert report.gradient.autodiff_error == pytest.approx(report.gradient.error, rel=1e-3)
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize(("factor", "verdict"), [(1.0, "correct"), (1.0001, "wrong")])
def test_custom_rules_are_checked_without_jac(factor, verdict):
    reverse = jax.custom_vjp(jnp.sin)
    reverse.defvjp(lambda x: (reverse(x), x), lambda x, cotangent: (factor * jnp.cos(x) * cotangent,))
    forward = jax.custom_jvp(jnp.sin)
    forward.defjvp(lambda x, t: (forward(*x), factor * jnp.cos(*x) * t[0]))
    for rule in (reverse, forward):
        assert check_derivatives(lambda x, rule=rule: rule(x).sum(), jnp.asarray(X0)).verdict == verdict


def test_nan_from_autodiff_is_wrong_only_where_there_is_a_slope():
    report = check_derivatives(lambda x: jnp.where(x > 0, jnp.sqrt(x), x).sum(), X0)
    assert (report.verdict, report.worst[0].name) == ("wrong", "x[1]")
    assert check_derivatives(lambda x: jnp.sqrt(x @ x), np.zeros(3)).verdict == "inconclusive"
    assert check_derivatives(waves, X0, jac=np.cos, hess=lambda x: np.diag(np.sqrt(x))).verdict == "wrong"


def test_float32_data_do_not_spoil_a_right_gradient():
    rng = np.random.default_rng(0)
    A, b = jnp.asarray(rng.normal(size=(300, 60))), jnp.asarray(rng.normal(size=300))
    functions = {
        "fun": lambda x: jnp.sum((A @ x - b) ** 2) / 2,
        "jac": lambda x: A.T @ A @ x - A.T @ b,
        "hess": lambda x: A.T @ A,
    }
    for x0 in rng.normal(size=(3, 60)):
        assert check_derivatives(x0=x0, **functions).verdict == "correct"
    assert check_derivatives(x0=np.linalg.lstsq(np.array(A), np.array(b))[0], **functions).verdict != "wrong"


def test_code_that_only_runs_in_float32():
    def fun(x):
        return jax.lax.scan(lambda total, entry: (total + jnp.sin(entry), None), jnp.float32(0), x)[0]

    x0 = jnp.asarray(X0)
    assert check_derivatives(fun, x0, rtol=1e-3).verdict == "correct"
    assert check_derivatives(fun, x0, jac=lambda x: 1.0001 * jnp.cos(x)).verdict != "correct"
    assert check_derivatives(fun, x0, jac=lambda x: 1.01 * jnp.cos(x)).verdict == "wrong"


def test_jax_code_that_jit_cannot_trace():
    assert check_derivatives(lambda x: jnp.sin(x) if x > 0 else x, 1.0)
    assert check_derivatives(lambda x: float(x.at[0].set(0).sum()), X0, jac=lambda x: [0, 1, 1])


def test_a_changed_closure_is_seen():
    def fun(x):
        return jnp.sum(scale * x**2)

    for scale, verdict in ((np.full(3, 2.0), "correct"), (np.full(3, 3.0), "wrong")):  # noqa: B007
        assert check_derivatives(fun, X0, jac=lambda x: 4 * x).verdict == verdict


def test_float32_programs_work_before_and_after_a_check():
    data = np.random.default_rng(0).normal(size=(3, 3))
    fun = jax.jit(lambda x: jnp.sum(jnp.sin(jnp.dot(data, x))))
    before = fun(jnp.asarray(X0))
    assert check_derivatives(fun, jnp.asarray(X0), jac=lambda x: jnp.dot(jnp.cos(jnp.dot(data, x)), data))
    after = jax.jit(lambda x: jnp.sum(jnp.sin(jnp.dot(data, x))))(jnp.asarray(X0))
    assert (after.dtype, after) == (jnp.float32, before)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"x0": []}, "at least one number"),
        ({"x0": [1.0, np.nan]}, "x0 must be finite"),
        ({"x0": [1j]}, "must be real"),
        ({"fun": np.sin}, "one real number"),
        ({"fun": lambda x: None}, "one number"),
        ({"fun": lambda x: (1.0, x)}, "jac=True"),
        ({"fun": lambda x: np.log(x).sum()}, "finite at x0"),
        ({"fun": None}, "fun must be a function"),
        ({"jac": X0}, "jac must be a function"),
        ({"jac": True}, "must return a pair"),
        ({"jac": None}, "Pass the gradient as jac"),
        ({"jac": lambda x: x[:2]}, "jac must return the shape"),
        ({"hess": np.cos}, "3×3 matrix"),
        ({"hessp": lambda x, p: p[:2]}, "hessp must return the shape"),
        ({"hess": np.diag, "hessp": np.multiply}, "not both"),
        ({"rtol": 0}, "rtol"),
    ],
)
def test_bad_input_names_the_cause(changes, cause):
    with pytest.raises(ValueError, match=cause):
        check_derivatives(**{"fun": waves, "x0": X0, "jac": np.cos} | changes)


def test_a_fault_in_the_users_function_is_not_hidden():
    with pytest.raises(TypeError, match="missing 1 required"):
        check_derivatives(lambda x, data: x @ data, X0, jac=np.cos)


def test_tracing_is_refused():
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(lambda x: check_derivatives(jnp.sum, x))(X0)
