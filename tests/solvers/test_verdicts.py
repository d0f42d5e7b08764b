"""`OPTIMAL` must be earned. Each function takes a scale and a shift, so one program serves many cases."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxopt_hw as jh
from jaxopt_hw import Status

pytestmark = pytest.mark.filterwarnings("ignore::jaxopt_hw.ConvergenceWarning")

UNITS = [(1.0, 0.0), (1e-8, 0.0), (1e-30, 0.0), (1e10, 0.0), (1.0, 1e10)]
MANY = 80


def rosenbrock(x, scale, shift, unit, origin):
    a, b = (x - origin) / unit
    return shift + scale * (100 * (b - a**2) ** 2 + (1 - a) ** 2)


SHAPES = {
    "saddle": lambda a, b: a**2 - b**2 + b**4 / 2,
    "flat saddle": lambda a, b: a**2 - b**4 + b**6,
    "product": lambda a, b: a * b,
    "inflection": lambda a, b: a**3 + b**2,
    "slope": lambda a, b: a + b**2,
    "faint slope": lambda a, b: 1e-12 * a + b**2,
    "valley": lambda a, b: (a - b) ** 2 + 1e-3 * (a + b),
    "dome": lambda a, b: -(a**2) - b**2,
    "decay": lambda a, b: jnp.exp(-a) + b**2,
    "logarithm": lambda a, b: b**2 - jnp.log1p(a**2),
    "well": lambda a, b: -jnp.exp(-(a**2) - b**2),
    "kink": lambda a, b: jnp.abs(a - 0.3) + 2 * jnp.abs(b - a**2),
    "quartic": lambda a, b: a**4 + b**4,
    "line": lambda a, b: (a + 3 * b - 1) ** 2,
    "circle": lambda a, b: (a**2 + b**2 - 2) ** 2,
    "unused": lambda a, b: (a - 2) ** 2,
    "hinge": lambda a, b: jnp.maximum(3 - a, 0) ** 2 + jnp.maximum(3 - b, 0) ** 2,
    "wall": lambda a, b: 1e10 * a - jnp.log(a) + b**2,
}


def shaped(x, index, scale, shift):
    branches = [lambda x, shape=shape: shape(x[0], x[1]) for shape in SHAPES.values()]
    return shift + scale * lax.switch(index, branches, x)


def solve(name, start, method, scale=1.0, shift=0.0):
    index = np.array(list(SHAPES).index(name))
    return jh.minimize(shaped, start, (index, scale, shift), method, max_iter=3000)


@pytest.mark.parametrize("method", ["lbfgs", "newton", "nesterov"])
@pytest.mark.parametrize(("scale", "shift"), UNITS)
def test_the_units_of_f_do_not_matter(method, scale, shift):
    result = jh.minimize(rosenbrock, [-1.2, 1], (scale, shift, np.ones(2), 0.0), method)
    assert result.success
    np.testing.assert_allclose(result.x, 1, atol=2e-6)


@pytest.mark.parametrize("method", ["lbfgs", "newton"])
@pytest.mark.parametrize(
    ("unit", "origin"),
    [([1e-9, 1e-9], 0.0), ([1e9, 1e9], 0.0), ([1e-8, 1], 0.0), ([1e5, 1e-5], 0.0), ([1, 1], 1e6)],
)
def test_the_units_of_x_do_not_matter(method, unit, origin):
    unit = np.array(unit, float)
    result = jh.minimize(rosenbrock, origin + unit * [-1.2, 1], (1.0, 0.0, unit, origin), method)
    assert result.success
    np.testing.assert_allclose((result.x - origin) / unit, 1, atol=1e-5)


@pytest.mark.parametrize("method", ["lbfgs", "newton", "gd"])
@pytest.mark.parametrize(("scale", "shift"), UNITS)
@pytest.mark.parametrize(
    "name", ["product", "inflection", "slope", "faint slope", "valley", "dome", "decay", "logarithm"]
)
def test_a_function_with_no_minimiser_is_never_optimal(name, scale, shift, method):
    for start in ([1.0, 0.7], [0.0, 0.0], [1.0, 0.0]):
        assert not solve(name, start, method, scale, shift).success


@pytest.mark.parametrize("method", ["lbfgs", "newton"])
@pytest.mark.parametrize("name", ["slope", "dome", "product"])
def test_a_steady_fall_is_unbounded(name, method):
    result = solve(name, [1.0, 0.0], method)
    assert result.status is Status.UNBOUNDED
    assert np.isfinite(result.x).all()


@pytest.mark.parametrize(("name", "least"), [("saddle", 1), ("flat saddle", (2 / 3) ** 0.5)])
@pytest.mark.parametrize(("scale", "shift"), UNITS)
@pytest.mark.parametrize("start", [[0.0, 0.0], [1.3, 0.0]])
def test_saddles_are_left_or_reported(name, least, scale, shift, start):
    for method in ("lbfgs", "newton"):
        result = solve(name, start, method, scale, shift)
        assert result.success
        np.testing.assert_allclose(np.abs(result.x), [0, least], atol=1e-6)
    assert solve(name, start, "gd", scale, shift).status is Status.NONCONVEX


@pytest.mark.parametrize("method", ["lbfgs", "newton", "gd"])
def test_a_plateau_is_not_a_minimum(method):
    result = solve("well", [40.0, 40.0], method)
    assert result.status is Status.STALLED
    assert "flat" in result.message


@pytest.mark.parametrize("method", ["lbfgs", "newton"])
def test_a_faint_slope_is_followed(method):
    result = solve("well", [5.0, 4.0], method, shift=1.0)
    assert result.success
    np.testing.assert_allclose(result.x, 0, atol=1e-6)


@pytest.mark.parametrize("method", ["lbfgs", "newton", "gd"])
def test_a_kink_is_not_mistaken_for_a_minimum(method):
    result = solve("kink", [2.0, -1.0], method)
    assert not result.success or result.fun < 1e-6


@pytest.mark.parametrize("method", ["lbfgs", "newton", "gd"])
@pytest.mark.parametrize("name", ["quartic", "line", "circle", "unused", "hinge"])
@pytest.mark.parametrize("scale", [1.0, 1e-8, 1e10])
def test_degenerate_minimisers_are_optimal(name, method, scale):
    result = solve(name, [1.3, -0.4], method, scale)
    assert result.success
    assert result.fun <= 1e-10 * scale
    assert name not in ("line", "quartic") or ("singular" in result.message) == (name == "line")
    assert name == "hinge" or solve(name, result.x, method, scale).success


@pytest.mark.parametrize("method", ["lbfgs", "newton", "gd"])
def test_a_start_at_the_minimiser_takes_no_step(method):
    for name, start in [("quartic", [0.0, 0.0]), ("saddle", [0.0, 1.0])]:
        result = solve(name, start, method)
        assert (result.status, result.nit) == (Status.OPTIMAL, 0)


@pytest.mark.parametrize("method", ["lbfgs", "newton"])
def test_a_minimiser_beside_the_edge_of_the_domain(method):
    result = solve("wall", [1.0, 1.0], method)
    assert result.success
    np.testing.assert_allclose(result.fun, 1 + np.log(1e10), rtol=1e-6)


def diagonal(x, quadratic, linear, quartic):
    return jnp.sum(quadratic * x**2 / 2 - linear * x + quartic * x**4 / 4)


@pytest.mark.parametrize("scale", [1.0, 1e-8, 1e10])
class TestWithoutADenseHessian:
    def solve(self, scale, start, **last):
        terms = {"quadratic": np.linspace(1, 9, MANY), "linear": np.ones(MANY), "quartic": np.zeros(MANY)}
        for name, value in last.items():
            terms[name][-1] = value
        return jh.minimize(diagonal, start, tuple(scale * term for term in terms.values()), max_iter=3000)

    def test_a_variable_in_other_units_is_not_overlooked(self, scale):
        result = self.solve(scale, np.zeros(MANY), quadratic=1e-14, linear=1e-7)
        assert result.success
        np.testing.assert_allclose(result.x[-1], 1e7, rtol=1e-6)

    def test_a_saddle_is_left(self, scale):
        result = self.solve(scale, np.zeros(MANY), quadratic=-1, linear=0, quartic=1)
        assert result.success
        np.testing.assert_allclose(abs(result.x[-1]), 1, rtol=1e-6)

    def test_an_unused_variable_does_no_harm(self, scale):
        assert self.solve(scale, np.ones(MANY), quadratic=0, linear=0).success

    def test_a_faint_slope_is_not_optimal(self, scale):
        assert not self.solve(scale, np.ones(MANY), quadratic=0, linear=1e-7).success


@pytest.mark.parametrize("columns", [12, MANY])
def test_rank_deficient_least_squares(columns):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        A = rng.normal(size=(200, columns // 2)) @ rng.normal(size=(columns // 2, columns))
        b = rng.normal(size=200)
        least = np.sum((A @ np.linalg.lstsq(A, b)[0] - b) ** 2)
        x = np.zeros(columns)
        for _ in ("cold start", "warm start"):
            result = jh.minimize(lambda x, A, b: jnp.sum((A @ x - b) ** 2), x, (A, b))
            assert result.success
            np.testing.assert_allclose(result.fun, least, rtol=1e-10)
            x = result.x


def test_a_tolerance_beyond_rounding_stalls_promptly():
    result = jh.minimize(lambda x: jnp.sum(jnp.exp(x) - 3.7 * x), [0.3, 2.0], tol=1e-30)
    assert result.status is Status.STALLED or not result.jac.any()
    assert result.nit < 50
    np.testing.assert_allclose(result.x, np.log(3.7), rtol=1e-14)
