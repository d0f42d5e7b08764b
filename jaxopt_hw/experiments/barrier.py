"""The damped Newton method on a random log barrier with 100 rows and 50 variables, from x = 0."""

import warnings

import numpy as np

from jaxopt_hw import datasets, plots
from jaxopt_hw.core.status import ConvergenceWarning, Status
from jaxopt_hw.experiments.section import Experiment, Section, outcome
from jaxopt_hw.solvers.barrier import BarrierResult, minimize_barrier

_TIGHT = 1e-10
_LOOSE = 1e-4


def convergence(seed: int = 0) -> Section:
    """Find f* with the tight tolerance, then follow a run with the loose one."""
    runs = {eps: _solve(seed, eps) for eps in (_TIGHT, _LOOSE)}
    f_star = runs[_TIGHT].fun
    rows = [
        {"eps": eps} | outcome(run) | {"decrement": run.history.decrement[-1]} for eps, run in runs.items()
    ]
    figures = {
        "barrier-gap": plots.gap(runs[_LOOSE], f_star, title=f"Damped Newton, f* = {f_star:.10f}"),
        "barrier-decrement": plots.decrement(runs[_LOOSE], title=f"Damped Newton, until λ ≤ {_LOOSE:g}"),
    }
    return Section("convergence", f"Damped Newton on the barrier of seed {seed}.", rows, figures)


def unbounded(seed: int) -> Section:
    """The evidence that a barrier has no minimum: a ray r with Ar ≤ 0 and c'r ≤ 0."""
    A, _, c = datasets.random_barrier(seed)
    result = _solve(seed, _TIGHT)
    if result.ray is None:
        raise ValueError(f"The barrier of seed {seed} is not unbounded: it is {result.status.name}.")
    row = outcome(result) | {"max(A @ ray)": np.max(A @ result.ray), "c @ ray": c @ result.ray}
    figure = plots.convergence(result, title="Damped Newton, until it finds a ray")
    caption = f"The barrier of seed {seed} has no minimum."
    return Section("unbounded", caption, [row], {"barrier-unbounded": figure})


def run(seed: int = 0) -> Experiment:
    result = _solve(seed, _TIGHT)
    section = unbounded(seed) if result.status is Status.UNBOUNDED else convergence(seed)
    return Experiment([section], result.success, result)


def _solve(seed: int, eps: float) -> BarrierResult:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return minimize_barrier(*datasets.random_barrier(seed), tol=eps)
