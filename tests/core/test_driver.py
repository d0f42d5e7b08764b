import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxopt_hw import Status
from jaxopt_hw.core.driver import TRACED_HISTORY, Report, first_status, run
from jaxopt_hw.core.pytree import pytree


@pytree
class Countdown:
    """Subtracts 1 until it reaches 0. The problem is the value at which a step gives NaN."""

    def init(self, problem, start):
        return start

    def step(self, problem, state):
        return jnp.where(state - 1 == problem, jnp.nan, state - 1)

    def status(self, problem, state):
        return first_status((state <= 0, Status.OPTIMAL))

    def report(self, problem, state):
        return Report(state, {"fun": state})


@pytest.mark.parametrize("start", [0, 3, 5000])
def test_history_is_complete_across_chunks(start):
    outcome = run(Countdown(), -1.0, np.float32(start), 10_000)
    assert (outcome.status, outcome.nit) == (Status.OPTIMAL, start)
    np.testing.assert_array_equal(outcome.history.fun, np.arange(start, -1, -1))


@pytest.mark.parametrize("limit", [0, 4])
def test_iteration_limit(limit):
    outcome = run(Countdown(), -1.0, np.float32(9), limit)
    assert (outcome.status, outcome.nit, outcome.solution) == (Status.MAX_ITER, limit, 9 - limit)


def test_non_finite_step_is_rolled_back():
    outcome = run(Countdown(), 6.0, np.float32(9), 100)
    assert (outcome.status, outcome.solution) == (Status.NONFINITE, 7)
    np.testing.assert_array_equal(outcome.history.fun, [9, 8, 7])


def test_each_problem_of_a_batch_gets_its_own_status():
    solve = jax.jit(jax.vmap(lambda trap, start: run(Countdown(), trap, start, 200)))
    outcome = solve(jnp.array([-1.0, 6.0, -1.0]), jnp.array([2.0, 9.0, 500.0]))
    assert outcome.status.tolist() == [Status.OPTIMAL, Status.NONFINITE, Status.MAX_ITER]
    assert outcome.solution.tolist() == [0, 7, 300]
    np.testing.assert_array_equal(outcome.history.fun[0, :4], [2, 1, 0, np.nan])
    np.testing.assert_array_equal(outcome.history.fun[2], 500 - np.arange(TRACED_HISTORY))
