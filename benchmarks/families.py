"""Poisson, gamma, multinomial and L1 logistic fits, beside scikit-learn, glum and skglm.

Usage: python -m benchmarks.families [--only NAME ...] [--peers NAME ...] [--json FILE]
"""

import numpy as np

from benchmarks.glm_peers import Task
from benchmarks.logistic import contest, finish, parser
from benchmarks.problems import dataset


def lasso_task(X: np.ndarray, y: np.ndarray, share: float = 0.01) -> Task:
    """At this share of the penalty that zeroes all, and with no intercept, which liblinear penalises."""
    return Task(X, y, l2=0, l1=share * abs((y - 0.5) @ X).max(), intercept=False)


def main() -> None:
    arguments, rows = parser(__doc__).parse_args(), []
    for shape in ((2_000, 30), (100_000, 100)):
        for model in ("poisson", "gamma", "multinomial", "L1 logistic"):
            name = f"{model} {shape[0]:,}×{shape[1]}"
            if any(part in name for part in arguments.only):
                family = "binomial" if model == "L1 logistic" else model
                X, y = dataset(*shape, family=family, seed=arguments.seed)
                task = lasso_task(X, y) if family == "binomial" else Task(X, y, family)
                rows.append(contest(name, task, arguments.peers))
    finish(rows, arguments)


if __name__ == "__main__":
    main()
