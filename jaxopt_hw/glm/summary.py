"""A fit as readable text."""

import textwrap
from typing import TYPE_CHECKING

import numpy as np

from jaxopt_hw.core.status import Status
from jaxopt_hw.core.text import format_table, one_line
from jaxopt_hw.objectives.families import family_named

if TYPE_CHECKING:
    from jaxopt_hw.glm.result import GLMResult

Column = tuple[str, str, np.ndarray]
"""A heading, a number format, and a value for each estimate."""


def format_summary(fit: "GLMResult", robust: bool, level: float) -> str:
    status, estimated = Status(int(fit.status)), family_named(fit.family).has_dispersion
    terms = [f"{name} = {float(value):g}" for name, value in (("l2", fit.l2), ("l1", fit.l1)) if value > 0]
    if fit.firth:
        terms.append("Firth's bias reduction")
    if fit.family == "binomial" and fit.classes is not None:
        terms.append(f"event {fit.classes.tolist()[1]!r}")
    lines = [
        ", ".join([f"{fit.family.capitalize()} GLM", f"{int(fit.nobs):,} rows", *terms]),
        textwrap.fill(f"{status.name} after {int(fit.nit)} iterations. {fit.message}", 100),
        "",
    ]
    tested = status == Status.OPTIMAL and not fit.l1 > 0
    test = "t" if estimated and not robust else "z"
    lines += coefficient_table(fit, _wald_columns(fit, robust, level, test) if tested else [])
    totals = f"Deviance {float(fit.deviance):.8g}"
    if status == Status.OPTIMAL:
        totals += f", AIC {float(fit.aic):.8g}" + estimated * f", dispersion {float(fit.dispersion):.6g}"
    return "\n".join([*lines, "", totals, _note_on_errors(fit, status, robust)])


def _wald_columns(fit: "GLMResult", robust: bool, level: float, test: str) -> list[Column]:
    heads = ["stderr", test, "p", *interval_heads(level)]
    return list(zip(heads, [".6g", ".2f", ".3g", ".4g", ".4g"], fit.wald(robust, level)[1:], strict=True))


def interval_heads(level: float) -> list[str]:
    return [f"[{(1 - level) / 2:g}", f"{(1 + level) / 2:g}]"]


def coefficient_table(fit: "GLMResult", others: list[Column]) -> list[str]:
    """The lines of a table with a row for each estimate, and the `others` after its value."""
    names = ["Intercept"] * fit.has_intercept + [one_line(name) for name in fit.names]
    aliased = [False] * fit.has_intercept + np.asarray(fit.aliased).tolist()
    if fit.family == "multinomial" and fit.classes is not None:
        names = [f"{one_line(str(label))}: {name}" for label in fit.classes for name in names]
        aliased *= len(fit.classes)
    header, formats, columns = zip(("coef", ".6g", np.asarray(fit._estimates)), *others, strict=True)
    rows = [["", *header]]
    for name, dropped, *values in zip(names, aliased, *map(np.ravel, columns), strict=True):
        rows.append(
            [name, *(["aliased"] + [""] * (len(values) - 1) if dropped else map(format, values, formats))]
        )
    return format_table(rows)


def _note_on_errors(fit: "GLMResult", status: Status, robust: bool) -> str:
    if status != Status.OPTIMAL:
        return "These are the last iterate's values, not estimates, so they have no standard errors."
    if fit.l1 > 0:
        return "No standard errors: Wald theory does not hold under an L1 penalty."
    inverse = "the inverse of the information" + (" plus the ridge" if fit.l2 > 0 else "")
    return f"Covariance: {'a sandwich (HC0) around ' if robust else ''}{inverse}."
