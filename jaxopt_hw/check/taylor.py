"""The table of errors against the step, and the orders that it shows."""

import numpy as np

from jaxopt_hw.check.differences import TABLE_STEPS
from jaxopt_hw.check.problem import Problem
from jaxopt_hw.check.verdict import Evidence


def error_table(problem: Problem, evidence: Evidence) -> tuple[dict[str, np.ndarray], dict[str, float]]:
    """The five errors at each of `TABLE_STEPS`, and their observed orders."""
    x, centre, gradient = problem.x, problem.value(problem.x), problem.gradient(problem.x)
    steps, ahead, behind = (np.hstack(arrays) for arrays in zip(*evidence.spanning.ladders, strict=True))
    claims = evidence.spanning.claims[:, 0]
    size = np.hypot.reduce(claims, initial=0) or 1.0
    forward, central, slope_rounding = (
        np.hypot.reduce(errors, axis=1, initial=0) / size
        for errors in (
            (ahead - centre) / steps - claims,
            (ahead - behind) / (2 * steps) - claims,
            problem.value.eps * np.maximum(abs(ahead), abs(behind)) / steps,
        )
    )

    remainders = []
    for step in TABLE_STEPS:
        point = x + step * evidence.prober.random_lines[-1].direction
        change = point - x
        rise, linear = problem.value(point) - centre, gradient @ change
        remainders.append([rise, rise - linear, linear + problem.gradient(point) @ change - 2 * rise])
    first, second, third = np.abs(remainders).T
    rounding = problem.value.eps * (abs(centre) + first)

    columns = {"forward": forward, "central": central, "taylor1": first, "taylor2": second, "taylor3": third}
    floors = (slope_rounding, slope_rounding, rounding, rounding, rounding)
    orders = {
        name: _order(errors, floor) for (name, errors), floor in zip(columns.items(), floors, strict=True)
    }
    return {"h": TABLE_STEPS.copy(), **columns}, orders


def _order(errors: np.ndarray, rounding: np.ndarray) -> float:
    """The slope of log error against log h, over the finest decade that is clear of rounding."""
    clear = np.isfinite(errors) & (errors > 100 * rounding)
    slopes = np.log10(errors[:-1] / errors[1:])[clear[:-1] & clear[1:]]
    # An error that grows as h falls is noise that the function's own size did not foretell.
    slopes = slopes[slopes > -0.3]
    return float(slopes[-1]) if len(slopes) else np.nan
