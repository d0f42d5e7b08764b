"""Solves the Netlib, Maros-Meszaros and edge-case problems at default settings, and judges each answer.

python -m benchmarks.qp_sets [--form FORM ...] [--data FOLDER] [SET_OR_NAME ...]
"""

import argparse
import sys
import warnings
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

import jaxopt_hw as jh
from benchmarks.qp_certificates import evidence_error
from benchmarks.qp_public import FORMS, Case, catalogue
from benchmarks.timing import table, time_once

ACCURACY = 1e-6
OUTCOMES = ("right", "no verdict", "FALSE")


def solve(case: Case) -> Any:
    with warnings.catch_warnings(action="ignore", category=jh.ConvergenceWarning):
        return jh.solve_qp(**case.problem)


def value_error(case: Case, result: Any) -> float:
    if case.value is None or not result.success:
        return 0.0
    return abs(result.fun + case.offset - case.value) / max(abs(case.value), 1)


def judge(case: Case, result: Any) -> str:
    if result.status.name in ("MAX_ITER", "STALLED", "NONFINITE"):
        return "no verdict"
    errors = [value_error(case, result), evidence_error(case.problem, result)]
    errors += [] if case.x is None else list(abs(result.x - case.x))
    is_right = result.status.name.lower() in case.verdicts and np.max(errors) <= ACCURACY
    return "right" if is_right else "FALSE"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="netlib, infeasible, maros, edge, or single problems")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--form", nargs="+", choices=FORMS, default=["given"])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chosen = [
        entry for entry in catalogue(options.data) if not options.names or {*entry[:2]} & {*options.names}
    ]
    rows, counts = [], defaultdict(Counter)
    for group, name, load in tqdm(chosen, disable=None):
        for form in options.form:
            if (case := FORMS[form](load(), options.seed)) is None:
                continue
            seconds, result = time_once(lambda case=case: solve(case))
            outcome, shape = judge(case, result), "×".join(map(str, case.problem["A"].shape))
            counts[group, form][outcome] += 1
            errors = (
                f"{error:.0e}" for error in (value_error(case, result), evidence_error(case.problem, result))
            )
            rows.append(
                [name, form, shape, result.status.name, result.nit, *errors, f"{seconds:.2f}", outcome]
            )
    header = [
        "problem",
        "form",
        "size",
        "status",
        "iterations",
        "value error",
        "evidence error",
        "first call, s",
        "",
    ]
    summary = [[*key, *(count[outcome] for outcome in OUTCOMES)] for key, count in counts.items()]
    print(table(header, rows), table(["set", "form", *OUTCOMES], summary), sep="\n\n")
    return any(count["FALSE"] for count in counts.values())


if __name__ == "__main__":
    sys.exit(main())
