"""A batch on concrete input: the fast route chunk by chunk, and the single-fit solver for what it leaves."""

import dataclasses
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import jax
import numpy as np

from jaxopt_hw.core.status import RUNNING, Status
from jaxopt_hw.core.threads import single_blas_thread
from jaxopt_hw.glm.batch.certify import Fits, settle
from jaxopt_hw.glm.batch.chunk import RECORDED_STEPS
from jaxopt_hw.glm.batch.inputs import Batch, own_data
from jaxopt_hw.glm.batch.plan import Plan, make_plan
from jaxopt_hw.glm.batch.variation import Variation, filled, own_problem
from jaxopt_hw.glm.ingest import Problem
from jaxopt_hw.glm.inputs import require_finite_matrix
from jaxopt_hw.glm.solve import Solution, solve_tuned
from jaxopt_hw.glm.wide import wide_route
from jaxopt_hw.objectives.base import Point

# Not `jit_quickly`: its code generator leaves the loops over a chunk's margins scalar.
_OPTIONS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512, "xla_backend_optimization_level": 2}
_settle = jax.jit(settle, static_argnames="grams_at_once", compiler_options=_OPTIONS)


@dataclasses.dataclass
class BatchSolver:
    """Solves variations of one pooled problem. Use it inside `working_precision`."""

    batch: Batch
    pooled: Problem
    chunk_size: int
    tol: float | None
    max_iter: int

    def __post_init__(self) -> None:
        self._check_matrix = cache(lambda: require_finite_matrix(self.batch.data.X, self.batch.names))

    @cached_property
    def _plan(self) -> Plan | None:
        """`None` if a metric for each fit would be too large, or singular as a multinomial L1 fit's is."""
        objective = self.pooled.objective
        if wide_route(self.batch.data) or (objective.lasso is not None and objective.design.runs > 1):
            return None
        return make_plan(
            self.batch, self.pooled, self.chunk_size, self.tol, self.max_iter, self._check_matrix
        )

    def solve(self, variation: Variation, add_progress: Callable[[int], object], starts: Any = None) -> Fits:
        """The fits of `variation`, as NumPy arrays. `starts` holds a guess for each."""
        count = self.batch.fits
        fits = blank_fits(count, self.pooled)
        # Along an L1 path few coefficients are in use, and each fit is the best start for the next.
        chained = all(field is None for field in variation[:3])
        plan = None if chained and variation.l1 is not None else self._plan

        def launch(first: int) -> tuple[Variation, Fits | None]:
            chunk = variation.chunk(first, self.chunk_size, self.pooled.objective)
            if plan is None:
                return chunk, None
            start, shape = None, (self.chunk_size, fits.x.shape[1])
            if starts is not None:
                start = filled(starts[first : first + self.chunk_size], shape, fits.x.dtype)
            elif plan.start is not None:
                start = np.broadcast_to(plan.start, shape)
            return chunk, _settle(plan.shared, chunk, start, grams_at_once=plan.grams_at_once)

        with single_blas_thread():
            upcoming = launch(0)
            for first in range(0, count, self.chunk_size):
                (chunk, settled), last = upcoming, min(first + self.chunk_size, count)
                # The device works on the next chunk while Python deals with this one.
                upcoming = launch(last) if last < count else upcoming
                for column, values in zip(fits, settled or (), strict=False):
                    column[first:last] = np.asarray(values)[: last - first]
                left = first + np.flatnonzero(fits.status[first:last] == RUNNING)
                add_progress(last - first - len(left))
                for index in left:
                    guess = None if starts is None else starts[index]
                    if chained and index and fits.status[index - 1] == Status.OPTIMAL:
                        guess = fits.x[index - 1]
                    self._solve_alone(fits, index, chunk.at(index - first), guess)
                    add_progress(1)
        return fits

    def _solve_alone(self, fits: Fits, index: Any, own: Variation, guess: Any) -> None:
        problem = own_problem(self.pooled, own)
        fits.nobs[index] = np.count_nonzero(problem.objective.weights)
        if not fits.nobs[index]:
            fits.status[index], fits.nit[index] = Status.INVALID_INPUT, 0
            fits.x[index] = fits.fun[index] = fits.decrements[index] = np.nan
            return
        solution = None
        if guess is not None and not problem.may_separate:
            solution = self._run(problem._replace(start=Point(guess, None)), own)
        # An aliased variable keeps its start, and a poor guess may overflow.
        if solution is None or _is_irregular(solution):
            solution = self._run(problem, own)
        for column, value in zip(fits, as_row(solution, fits.nobs[index]), strict=True):
            column[index] = value

    def _run(self, problem: Problem, own: Variation) -> Solution:
        data = own_data(self.batch.data, own)
        if (data.l1 is None or data.l1 > 0) and (route := wide_route(data)):
            self._check_matrix()
            return route(problem, self.tol, self.max_iter)
        return solve_tuned(problem, self.tol, self.max_iter, self._check_matrix)


def _is_irregular(solution: Solution) -> bool:
    outcome, basis = solution
    return outcome.status != Status.OPTIMAL or (basis is not None and bool(np.any(basis.aliased)))


def as_row(solution: Solution, nobs: Any) -> Fits:
    """The single-fit solver's answer, as one row of `Fits`."""
    (outcome, basis), estimate = solution, solution.outcome.solution
    decrements = outcome.history["decrement"][:RECORDED_STEPS]
    spare = (0, RECORDED_STEPS - len(decrements))
    return Fits(
        x=estimate.x,
        fun=estimate.fun,
        status=outcome.status,
        nit=outcome.nit,
        decrements=decrements.__array_namespace__().pad(decrements, spare, constant_values=np.nan),
        direction=0 if estimate.direction is None else estimate.direction,
        aliased=False if basis is None else basis.aliased,
        nobs=nobs,
    )


def blank_fits(count: int, pooled: Problem) -> Fits:
    objective = pooled.objective
    x = np.zeros((count, len(objective.ridge)), objective.ridge.dtype)
    return Fits(
        x=x,
        fun=np.zeros(count, x.dtype),
        status=np.full(count, RUNNING, np.int32),
        nit=np.zeros(count, np.int32),
        decrements=np.zeros((count, RECORDED_STEPS), np.float32),
        direction=np.zeros_like(x),
        aliased=np.zeros((count, objective.design.width), bool),
        nobs=np.zeros(count, np.int32),
    )
