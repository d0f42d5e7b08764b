"""A quick subset of the public problems. `python -m benchmarks.qp_sets` runs them all."""

import pytest

from benchmarks.qp_public import FORMS, catalogue
from benchmarks.qp_sets import judge, solve


@pytest.mark.parametrize(
    "name", ["edge", "afiro", "brandy", "itest6", "galenet", "ex72a", "HS53", "S268", "QSCAGR7"]
)
def test_problem_in_each_equivalent_form(shared_data, name):
    cases = [load() for *names, load in catalogue(shared_data) if name in names]
    assert cases
    for case in cases:
        for form in ("given", "rescaled", "permuted", "shifted"):
            posed = FORMS[form](case, 0)
            assert judge(posed, solve(posed)) == "right", form


def test_the_judge_notices_a_wrong_value_verdict_or_point(shared_data):
    case = next(load() for _, name, load in catalogue(shared_data) if name == "HS53")
    result = solve(case)
    assert judge(case._replace(value=case.value + 1e-4), result) == "FALSE"
    assert judge(case._replace(verdicts=("infeasible",)), result) == "FALSE"
    result.x[0] += 1e-3
    assert judge(case, result) == "FALSE"
