import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxopt_hw as jh
from benchmarks import qp_constructed as build
from benchmarks.lp_problems import tall_lp, tall_qp
from jaxopt_hw import Status


def stacked(problems):
    return jax.tree.map(lambda *parts: jnp.asarray(np.stack(parts)), *problems)


def test_each_problem_of_a_batch_gets_its_own_verdict_and_derivative():
    def one(problem):
        result = jh.solve_qp(**problem)
        return result.x.sum() + result.fun, result

    good = {"P": np.eye(2), "q": [-2.0, -0.5], "A": [[1.0, 0]], "upper": [1.0], "lb": [0.0, 0]}
    changes = [{}, {"upper": [-1.0]}, {"P": np.diag([1.0, 0])}, {"P": -np.eye(2)}, {"q": [np.nan, 0]}, {}]
    batch = stacked([{name: np.array(part) for name, part in (good | change).items()} for change in changes])
    slopes, result = jax.jit(jax.vmap(jax.grad(one, has_aux=True)))(batch)
    failures = [Status.INFEASIBLE, Status.UNBOUNDED, Status.NONCONVEX, Status.INVALID_INPUT]
    assert (
        result.status.tolist() == [Status.OPTIMAL, *failures, Status.OPTIMAL] and result.x.dtype == np.float32
    )
    np.testing.assert_allclose(result.x[::5], [[1, 0.5]] * 2, rtol=1e-6)
    np.testing.assert_allclose(slopes["q"][::5], [[1, -0.5]] * 2, rtol=1e-5)
    assert np.isnan(slopes["q"][1:5]).all() and np.isnan(slopes["upper"][1:5]).all()
    np.testing.assert_allclose(result.farkas[1], [1, -1, 0], atol=1e-6)
    np.testing.assert_allclose(result.ray[2], [0, 1], atol=1e-6)


def test_a_closed_over_matrix():
    A = np.random.default_rng(0).standard_normal((8, 40)).astype(np.float32)
    x, slopes = jax.jit(
        lambda b: jax.jvp(lambda b: jh.solve_qp(np.ones(40), np.zeros(40), A, b, b).x, (b,), (b,))
    )(jnp.ones(8))
    np.testing.assert_allclose([x, slopes], [np.linalg.pinv(A).sum(1)] * 2, atol=1e-5)


def test_a_scan_of_linear_programs():
    def spend(budget, prices):
        result = jh.linprog(-jnp.ones(2), prices[None], budget[None] / 2)
        return budget - prices @ result.x, result.x

    left, bought = jax.lax.scan(spend, jnp.array(8.0), jnp.array([[1.0, 2], [4, 1], [0.5, 3]]))
    np.testing.assert_allclose(bought, [[4, 0], [0, 2], [2, 0]], atol=1e-5)
    assert left == pytest.approx(1, rel=1e-5)


@pytest.mark.parametrize("solve, make", [(jh.solve_qp, tall_qp), (jh.linprog, tall_lp)])
def test_derivatives_to_second_order_match_differences(x64, solve, make):
    """Along a line that moves every array. The second order is forward over reverse."""
    start, way, rng = make(8, 4), make(8, 4, seed=1), np.random.default_rng(0)
    weights = rng.standard_normal(4)

    def along(t):
        result = solve(
            **{key: part if key == "bounds" else part + t * way[key] for key, part in start.items()}
        )
        multipliers = result.y if solve is jh.solve_qp else result.ineqlin.marginals
        return result.x @ weights + result.fun + (multipliers**2).sum()

    (value, reverse), (forward, second) = jax.jit(lambda t: jax.jvp(jax.value_and_grad(along), (t,), (1.0,)))(
        0.0
    )
    below, here, above = map(along, (-1e-5, 0.0, 1e-5))
    assert value == pytest.approx(here, rel=1e-12)
    assert [forward, reverse] == pytest.approx([(above - below) / 2e-5] * 2, rel=1e-6)
    assert second == pytest.approx((above - 2 * here + below) / 1e-10, rel=1e-3)


@pytest.mark.parametrize("form", [(24, 16, "dense"), (16, 32, "none")], ids=str)
def test_float32_is_right_or_says_that_it_stalled(form):
    pairs = [build.optimal(seed, *form, degenerate=seed % 2) for seed in range(100)]
    problems = [problem | ({"P": None} if form[2] == "none" else {}) for problem, _ in pairs]
    # Rounding the data can make a degenerate problem slightly infeasible or unbounded, but no more.
    result = jax.vmap(lambda problem: jh.solve_qp(**problem))(stacked(problems))
    solved, values = np.asarray(result.success), np.array([value for _, value in pairs])
    assert result.fun.dtype == np.float32 and solved.mean() >= 0.95
    assert set(result.status.tolist()) <= {Status.OPTIMAL, Status.STALLED}
    np.testing.assert_allclose(result.fun[solved], values[solved], rtol=1e-3, atol=1e-3)


def test_lowering_for_cuda(assert_lowers_for_cuda, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    P, q, A, b = map(jnp.asarray, tall_qp(7, 3).values())
    batch = jax.vmap(jax.grad(lambda q: jh.solve_qp(P, q, A, upper=b).x.sum()))
    assert_lowers_for_cuda(batch, jnp.stack([q, q]))
    assert_lowers_for_cuda(jax.grad(lambda b: jh.linprog(b, A_eq=A.T, b_eq=q).fun), b)
