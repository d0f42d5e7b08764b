"""The tuned GLM solver: conjugate Newton steps under a sampled metric that is refreshed when that pays.

An iteration costs two passes over X, for the gradient and for the step's margins. The rest is O(rows).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxopt_hw.core.driver import Report, first_status
from jaxopt_hw.core.linalg import Cholesky
from jaxopt_hw.core.pytree import pytree, static
from jaxopt_hw.core.status import RUNNING, Status
from jaxopt_hw.glm.certificate import certify
from jaxopt_hw.glm.lasso import lasso_step
from jaxopt_hw.glm.metric import Basis, draw_sample, factor_gram, penalised_gram, solve_in_basis
from jaxopt_hw.glm.separation import find_separation
from jaxopt_hw.glm.strategy import Strategy
from jaxopt_hw.objectives.base import Evaluation, Point
from jaxopt_hw.objectives.curvature import Curvature
from jaxopt_hw.objectives.glm import GLMObjective
from jaxopt_hw.solvers.line import Trial, trial_at
from jaxopt_hw.solvers.wolfe import wolfe_search


class Estimate(NamedTuple):
    x: Array
    fun: Array
    direction: Array | None = None
    """The separating direction, or zeros, from a solver that looks for one."""


class Metric(NamedTuple):
    operator: Any
    """A Cholesky factor or, with an L1 term, the matrix itself."""
    curvature: Curvature
    """Of each row in the metric: zero outside the sample."""
    trusted: Array
    size: Array
    """Rows to sample next."""
    due: Array
    exact: Array


class Progress(NamedTuple):
    """Scalars of the last step."""

    step: Array
    decrease: Array
    """The squared Newton decrement under the metric."""
    age: Array
    """Steps under this metric."""
    drift: Array
    """How far the margins have moved under this metric, in root mean square."""
    idle: Array
    """Steps in a row that gained nothing."""


class State(NamedTuple):
    point: Point
    evaluation: Evaluation
    last_move: Point
    metric: Metric
    progress: Progress
    direction: Array | None
    status: Array


@pytree
class SampledNewton:
    """Without a `basis` it stops as `STALLED` on anything unusual, to be run again with one."""

    tol: Any
    """The relative duality gap that earns `OPTIMAL`."""
    aim: Any
    """The relative gap to go on to, while progress lasts."""
    may_separate: Any
    basis: Basis | None = None
    strategy: Strategy = static()

    def init(self, objective: GLMObjective, start: Point) -> State:
        point = objective.lift(start.x) if start.z is None else start
        point = Point(point.x, jnp.broadcast_to(point.z, objective.y.shape))
        evaluation = _evaluate(objective, point)
        zero, size = jnp.zeros_like(evaluation.value), len(point.x)
        matrix = jnp.zeros((size, size), self.strategy.metric_dtype)
        # The first metric is soon stale, so it gets a smaller sample.
        first_rows = min(self.strategy.sample_rows, max(self.strategy.sample_rows // 4, 4 * size))
        metric = Metric(
            Cholesky(matrix, matrix[0]) if objective.lasso is None else matrix,
            jax.tree.map(jnp.zeros_like, objective.curvature(point)),
            trusted=jnp.bool_(False),
            size=zero + first_rows,
            due=jnp.bool_(True),
            exact=jnp.bool_(False),
        )
        direction = None if self.basis is None else jnp.zeros_like(point.x)
        progress = Progress(zero + jnp.nan, zero + jnp.inf, zero, zero, zero)
        no_move = jax.tree.map(jnp.zeros_like, point)
        return State(point, evaluation, no_move, metric, progress, direction, jnp.int32(RUNNING))

    def step(self, objective: GLMObjective, state: State) -> State:
        point, value, last = state.point, state.evaluation.value, state.progress
        eps = float(jnp.finfo(value.dtype).eps)
        gradient = objective.pull_back(state.evaluation.partials)
        curvature = objective.curvature(point)
        refreshed = state.metric.due
        metric = self._refresh(objective, curvature, state.metric)
        exact = refreshed & metric.exact & objective.exact_curvature
        step, decrease, trusted = self._model_step(objective, metric, point.x, gradient)

        mass = jnp.sum(curvature.diagonal)
        # A perfect fit has no relative gap, so the rounding of its margins sets a floor.
        rounding = eps**1.5 * jnp.sum(curvature.diagonal * (point.z**2 + (not objective.family.quadratic)))
        allowed = self.tol * value + rounding
        close = decrease <= allowed
        # Near the end, lift x + d in place of d. That renews the margins, and the verdict sees their drift.
        newton = Point(step, objective.design.margins(step + close * point.x) - close * point.z)
        certificate = certify(objective, point.x, newton, metric.curvature, curvature)

        bent = Point(objective.ridge * step, curvature.times(newton.z))
        bend = bent.dot(newton)
        move, slope = self._conjugate(objective, state, gradient, curvature, newton, bent, decrease, exact)
        trial = self._search(objective, state, move, slope, close)
        move = jax.tree.map(lambda part: trial.step * part, move)

        certified = trusted & close & certificate.feasible & (jnp.maximum(certificate.gap, bend) <= allowed)
        rate = decrease / last.decrease
        # An exact Newton step converges quadratically, and it has just been taken.
        gap_left = certificate.gap * jnp.where(exact, certificate.strain**2 + eps, 1)
        optimal = certified & ((gap_left <= self.aim * value) | ~(rate < 0.8))
        idle = jnp.where((trial.value < value * (1 - 16 * eps)) | (rate < 0.8), 0, last.idle + 1)
        vanishing = value < 0.1 * objective.weights.max()
        suspected = self.may_separate & ~certificate.feasible & (close | vanishing)
        if self.basis is None:
            direction, separated = None, False
            stalled = suspected | ~trusted | (idle >= 4)
        else:
            direction, separated = find_separation(objective, self.basis, point, step, decrease, suspected)
            stalled = idle >= 12

        drift = 0 if objective.family.quadratic else jnp.sqrt(-slope / mass) * trial.step
        age, drift = jnp.where(refreshed, 0, last.age) + 1, jnp.where(refreshed, 0, last.drift) + drift
        progress = Progress(trial.step, decrease, age, drift, idle)
        distance = jnp.log(certificate.gap / (self.aim * value))
        troubled = suspected | (idle > 0) | (close & ~certificate.feasible)
        metric = self._schedule(objective, metric, progress, rate, distance, bend / decrease, troubled)
        status = first_status(
            (optimal, Status.OPTIMAL), (separated, Status.SEPARATED), (stalled, Status.STALLED)
        )
        evaluation = Evaluation(trial.value, trial.partials)
        return State(point.moved(1, move), evaluation, move, metric, progress, direction, status)

    def status(self, objective: GLMObjective, state: State) -> Array:
        return state.status

    def report(self, objective: GLMObjective, state: State) -> Report:
        value, progress = state.evaluation.value, state.progress
        metrics = {"fun": value, "step": progress.step, "decrement": jnp.sqrt(progress.decrease)}
        return Report(Estimate(state.point.x, value, state.direction), metrics)

    def _refresh(self, objective: GLMObjective, curvature: Curvature, metric: Metric) -> Metric:
        """Rebuild the metric if it is due, from ever more rows until it can be trusted."""
        strategy, rows = self.strategy, len(objective.weights)

        def rebuild(metric: Metric) -> Metric:
            sample, weighted, exact = None, curvature, jnp.bool_(True)
            if strategy.sample_rows:
                sample, weighted = draw_sample(curvature, metric.size, strategy.block_rows)
                exact = metric.size >= rows
            if objective.lasso is None:
                matrix = penalised_gram(objective, weighted, self.basis, sample, strategy.metric_dtype)
                operator, trusted = factor_gram(matrix)
            else:
                operator = penalised_gram(objective, weighted, None, sample)
                trusted = exact | (jnp.diagonal(operator) > 0).all()
            again = ~trusted & ~exact
            size = jnp.maximum(jnp.where(again, 8, 1) * metric.size, strategy.sample_rows)
            return Metric(operator, weighted, trusted, size, again, exact)

        # The `cond` keeps XLA from hoisting parts of a rebuild out of the loop, into every step.
        return lax.while_loop(lambda m: m.due, lambda m: lax.cond(m.due, rebuild, lambda m: m, m), metric)

    def _model_step(
        self, objective: GLMObjective, metric: Metric, x: Array, gradient: Array
    ) -> tuple[Array, Array, Array]:
        """The minimiser of the metric's model, minus its slope, and whether it can carry a certificate."""
        if objective.lasso is None:
            step = -solve_in_basis(metric.operator, self.basis, gradient)
            return step, jnp.abs(jnp.sum(gradient * step)), metric.trusted
        step, solved = lasso_step(metric.operator, gradient, objective.lasso, x)
        growth = jnp.where(jnp.sign(x + step) == jnp.sign(x), jnp.sign(x) * step, abs(x + step) - abs(x))
        return step, jnp.abs(jnp.sum(gradient * step + objective.lasso * growth)), solved

    def _conjugate(
        self,
        objective: GLMObjective,
        state: State,
        gradient: Array,
        curvature: Curvature,
        newton: Point,
        bent: Point,
        decrease: Array,
        exact: Array,
    ) -> tuple[Point, Array]:
        """The true Newton step within the plane of the model's step and the last move, and its slope."""
        x, last = state.point.x, state.last_move
        if objective.lasso is not None:
            gradient = gradient + objective.lasso * jnp.sign(x)
        last_decrease = -jnp.sum(gradient * last.x)
        bend, cross = bent.dot(newton), bent.dot(last)
        last_bend = Point(objective.ridge * last.x, curvature.times(last.z)).dot(last)
        share = cross / last_bend
        planar = ~exact & (bend - share * cross > 1e-3 * bend)
        ahead = jnp.where(
            planar, (decrease - share * last_decrease) / (bend - share * cross), decrease / bend
        )
        again = jnp.where(planar, last_decrease / last_bend - share * ahead, 0)
        usable = jnp.isfinite(ahead) & ~exact
        if objective.lasso is not None:
            # The model's step alone keeps exact zeros, so it is used whenever a sign changes.
            for reached in (x + newton.x, x + ahead * newton.x + again * last.x):
                usable &= jnp.all((jnp.sign(reached) == jnp.sign(x)) | (objective.lasso == 0))
        ahead, again = jnp.where(usable, ahead, 1), jnp.where(usable, again, 0)
        move = jax.tree.map(lambda new, old: ahead * new + again * old, newton, last)
        return move, -(ahead * decrease + again * last_decrease)

    def _search(
        self, objective: GLMObjective, state: State, move: Point, slope: Array, close: Array
    ) -> Trial:
        value = state.evaluation.value
        # Near the end a step is taken unless it clearly does harm: its gain can be lost in rounding.
        leeway = jnp.where(close, self.tol * value, 0)
        origin = Trial(jnp.zeros_like(value), value + leeway, slope, state.evaluation.partials)

        def line(step: Array) -> Trial:
            point = state.point.moved(step, move)
            trial = trial_at(step, _evaluate(objective, point), move)
            if objective.lasso is None:
                return trial
            return trial._replace(slope=trial.slope + jnp.sum(objective.lasso * jnp.sign(point.x) * move.x))

        backtrack = close | (objective.lasso is not None)
        return wolfe_search(line, origin, 1.0, jnp.where(backtrack, jnp.inf, 0.1))

    def _schedule(
        self,
        objective: GLMObjective,
        metric: Metric,
        progress: Progress,
        rate: Array,
        distance: Array,
        mismatch: Array,
        troubled: Array,
    ) -> Metric:
        """Decide whether the next step gets a new metric, and from how many rows."""
        rows, unknowns = len(objective.weights), len(objective.ridge)
        usual = self.strategy.sample_rows or rows
        size = jnp.minimum(metric.size, rows) if self.strategy.sample_rows else rows
        price = self.strategy.refresh_price * size / usual
        measured = progress.age > 1
        slow = measured & (rate > jnp.clip(8 * unknowns / size, 0.03, 0.7))
        stale = progress.drift > 0.3
        # Renting against buying: wait until the steps under this metric have cost a fair share of a new one.
        steps_left = jnp.where(measured & (rate < 1), distance / -jnp.log(rate), jnp.inf)
        pays = (progress.age >= price / 3) & (steps_left > price)
        due = (price <= 1) | troubled | (pays & (stale | slow))
        poor_sample = due & ((slow & ~stale) | troubled | (mismatch > 8))
        return metric._replace(due=due, size=jnp.where(poor_sample, 4, 1) * metric.size)


def _evaluate(objective: GLMObjective, point: Point) -> Evaluation:
    """The whole objective's value, with the partials of its smooth part."""
    smooth = objective.evaluate(point)
    if objective.lasso is None:
        return smooth
    return smooth._replace(value=smooth.value + jnp.sum(objective.lasso * jnp.abs(point.x)))
