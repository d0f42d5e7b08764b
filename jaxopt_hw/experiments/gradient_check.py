"""The derivative checker on plain NumPy functions whose gradients are known to be right or wrong."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from jaxopt_hw import datasets
from jaxopt_hw.check import DerivativeReport, check_derivatives
from jaxopt_hw.check.report import COLUMNS
from jaxopt_hw.experiments.section import Experiment, Section, panels


class Pair(NamedTuple):
    fun: Callable[[Any], Any]
    gradient: Callable[[Any], Any]
    x0: Any
    truth: str = "correct"

    def check(self) -> DerivativeReport:
        return check_derivatives(self.fun, self.x0, jac=self.gradient)

    def scaled(self, factor: float) -> "Pair":
        return self._replace(fun=lambda x: factor * self.fun(x), gradient=lambda x: factor * self.gradient(x))

    def spoiled(self, factor: Any) -> "Pair":
        return self._replace(gradient=lambda x: factor * self.gradient(x), truth="wrong")


def pairs(seed: int = 0) -> dict[str, Pair]:
    rng = np.random.default_rng(seed)
    curvatures = rng.uniform(1, 10, 10_000)
    large = Pair(lambda x: curvatures @ x**2 / 2, lambda x: curvatures * x, rng.standard_normal(10_000))
    cubic = Pair(lambda x: x**3 - x, lambda x: 3 * x**2 - 1, 1.3)
    X, y = datasets.load_wdbc()
    signed = (X - X.mean(axis=0)) / X.std(axis=0) * (2 * y - 1)[:, None]
    logistic = Pair(
        lambda w: np.logaddexp(0, -signed @ w).sum(),
        lambda w: -signed.T @ expit(-signed @ w),
        rng.standard_normal(30) / 4,
    )
    return {
        "linear": Pair(lambda x: 3 * x + 1, lambda x: 3.0, 1.3),
        "quadratic": Pair(lambda x: 2 * x**2 - x, lambda x: 4 * x - 1, 1.3),
        "cubic": cubic,
        "quadratic, 10,000 variables": large,
        "cubic × 1e-8": cubic.scaled(1e-8),
        "cubic × 1e10": cubic.scaled(1e10),
        "cubic, gradient × 1.0001": cubic.spoiled(1.0001),
        "logistic": logistic,
        "logistic, one entry × 1.01": logistic.spoiled(np.where(np.arange(30) == 7, 1.01, 1)),
    }


def verdicts(cases: dict[str, Pair]) -> Section:
    figure, axes = panels(-(-len(cases) // 3), 3)
    rows = []
    for (name, pair), ax in zip(cases.items(), axes, strict=False):
        report = pair.check()
        report.plot(ax)
        ax.set_title(f"{name}: {report.verdict}", parse_math=False)
        orders = {COLUMNS[column][0]: round(order, 1) + 0.0 for column, order in report.orders.items()}
        rows.append({"pair": name, "truth": pair.truth, "verdict": str(report.verdict)} | orders)
    caption = "Verdicts, and the observed order of each error. A dash means that only rounding is left."
    return Section("verdicts", caption, rows, {"gradient-check-pairs": figure})


def errors(cases: dict[str, Pair], name: str) -> Section:
    report = cases[name].check()
    headings = ["h", *(heading for heading, _ in COLUMNS.values())]
    rows = [dict(zip(headings, row, strict=True)) for row in zip(*report.table.values(), strict=True)]
    caption = f"The errors of the {name} pair, against the step h."
    return Section("errors", caption, rows, {"gradient-check-errors": report.plot()})


def run(seed: int = 0) -> Experiment:
    cases = pairs(seed)
    judged = verdicts(cases)
    success = all(row["verdict"] == row["truth"] for row in judged.rows)
    return Experiment([judged, errors(cases, "logistic")], success)
