"""Moré-Garbow-Hillstrom functions, against their published minima. The benchmark runs all of them."""

import pytest

import jaxopt_hw as jh
from benchmarks.minimize_problems import PROBLEMS

HARDEST = """freudenstein_roth powell_badly_scaled brown_badly_scaled jennrich_sampson meyer gulf box_3d wood
osborne_1 biggs_exp6 watson extended_powell penalty_2 broyden_tridiagonal linear_rank_1"""


@pytest.mark.parametrize("method", ["lbfgs", "newton"])
@pytest.mark.parametrize("name", HARDEST.split())
def test_a_published_minimum_is_reached(name, method):
    problem = PROBLEMS[name]
    result = jh.minimize(problem.fun, problem.start, method=method)
    assert result.success and problem.is_minimum(result.fun)
