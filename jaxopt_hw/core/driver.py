"""The one solver loop: iteration limit, rollback from a non-finite step, history and progress.

On concrete input the loop runs in short chunks, and Python drains a fixed history buffer between them.
That gives a complete history, a progress bar and Ctrl-C with no host callback, which would keep the program
out of the compilation cache. Under a JAX transformation the loop runs once, with a bounded history.
"""

import time
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxopt_hw.core.precision import is_tracing
from jaxopt_hw.core.progress import progress_bar
from jaxopt_hw.core.result import History
from jaxopt_hw.core.status import RUNNING, Status

TRACED_HISTORY = 100
_CHUNK_HISTORY = 1024
_CHUNK_SECONDS = 0.25
_INT32_MAX = 2**31 - 1


class Report(NamedTuple):
    """What a solver shows of an iterate."""

    solution: Any
    """A pytree of what the caller needs if this iterate is the last. NaN or infinity rejects the iterate."""
    metrics: dict[str, Array]
    """Scalars for the history. These may be NaN."""


class Solver(Protocol):
    """An algorithm, as a pytree: tolerances are leaves, and choices that shape the program are static."""

    def init(self, problem: Any, start: Any) -> Any: ...

    def step(self, problem: Any, state: Any) -> Any: ...

    def status(self, problem: Any, state: Any) -> Array:
        """`RUNNING`, or the `Status` that the state has earned."""
        ...

    def report(self, problem: Any, state: Any) -> Report: ...


class Outcome(NamedTuple):
    """The last finite solution. On concrete input `status` is a `Status` and `nit` an `int`."""

    solution: Any
    status: Any
    nit: Any
    history: History


class _Carry(NamedTuple):
    state: Any
    solution: Any
    status: Array
    nit: Array
    metrics: History


def first_status(*rules: tuple[Any, int]) -> Array:
    """The status of the first `(condition, status)` rule that holds, or else `RUNNING`."""
    status: Any = np.int32(RUNNING)
    for condition, verdict in reversed(rules):
        status = jnp.where(condition, np.int32(verdict), status)
    return status


def run(
    solver: Solver, problem: Any, start: Any, max_iter: Any, *, step_seconds: float | None = None
) -> Outcome:
    """Iterate `solver` on `problem` from `start` until it has a verdict or has taken `max_iter` steps.

    `step_seconds` is a rough cost of one step, which sizes the first chunk. By default a step is taken to
    cost a few times what `init` did.
    """
    if is_tracing():
        return _run_traced(solver, problem, start, max_iter)
    began = time.perf_counter()
    carry = _begin(solver, problem, start)
    if step_seconds is None:
        carry.status.block_until_ready()
        step_seconds = 4 * (time.perf_counter() - began)
    limit, nit, status = min(int(max_iter), _INT32_MAX), 0, RUNNING
    chunks: list[np.ndarray] = []
    names = list(carry.metrics)
    with progress_bar(type(solver).__name__) as add_progress:
        while not chunks or (status == RUNNING and nit < limit):
            steps = min(max(int(_CHUNK_SECONDS / step_seconds), 1), _CHUNK_HISTORY - 1, limit - nit)
            began = time.perf_counter()
            carry, buffer = _advance(solver, problem, carry, np.int32(nit + steps), _CHUNK_HISTORY)
            status, taken = int(carry.status), int(carry.nit) - nit
            step_seconds = max((time.perf_counter() - began) / max(taken, 1), 1e-9)
            chunks.append(np.asarray(buffer)[bool(chunks) : taken + 1])
            nit += taken
            add_progress(taken)
    history = History(zip(names, np.concatenate(chunks).T, strict=True))
    return Outcome(carry.solution, Status.MAX_ITER if status == RUNNING else Status(status), nit, history)


def _run_traced(solver: Solver, problem: Any, start: Any, max_iter: Any) -> Outcome:
    carry = _begin(solver, problem, start)
    carry, buffer = _advance(solver, problem, carry, max_iter, TRACED_HISTORY)
    status = jnp.where(carry.status == RUNNING, np.int32(Status.MAX_ITER), carry.status)
    return Outcome(carry.solution, status, carry.nit, History(zip(carry.metrics, buffer.T, strict=True)))


def _all_finite(tree: Any) -> Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


@jax.jit
def _begin(solver: Solver, problem: Any, start: Any) -> _Carry:
    state = solver.init(problem, start)
    solution, metrics = solver.report(problem, state)
    status = solver.status(problem, state)
    broken = ~_all_finite(solution) & (status != Status.INVALID_INPUT.value)
    status = jnp.where(broken, np.int32(Status.NONFINITE), status)
    return _Carry(state, solution, status, jnp.zeros((), jnp.int32), History(metrics))


@partial(jax.jit, static_argnames="capacity")
def _advance(solver: Solver, problem: Any, carry: _Carry, limit: Any, capacity: int) -> tuple[_Carry, Array]:
    """Step until a verdict or iteration `limit`. Row k of the buffer records the k-th step from `carry`."""

    def record(buffer: Array, now: _Carry) -> Array:
        return buffer.at[now.nit - carry.nit].set(jnp.stack(list(now.metrics.values())), mode="drop")

    def unfinished(loop: tuple[_Carry, Array]) -> Array:
        return (loop[0].status == RUNNING) & (loop[0].nit < limit)

    def iterate(loop: tuple[_Carry, Array]) -> tuple[_Carry, Array]:
        last, buffer = loop
        state = solver.step(problem, last.state)
        solution, metrics = solver.report(problem, state)
        # A non-finite step ends the loop, so only what the caller sees needs rolling back.
        solution, status, nit, metrics = jax.tree.map(
            partial(jnp.where, _all_finite(solution)),
            (solution, solver.status(problem, state), last.nit + 1, History(metrics)),
            (last.solution, np.int32(Status.NONFINITE), last.nit, last.metrics),
        )
        now = _Carry(state, solution, status, nit, metrics)
        return now, record(buffer, now)

    dtype = jnp.result_type(*carry.metrics.values())
    buffer = jnp.full((capacity, len(carry.metrics)), jnp.nan, dtype)
    return lax.while_loop(unfinished, iterate, (carry, record(buffer, carry)))
