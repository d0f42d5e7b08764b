"""The one solver loop: iteration limit, rollback from a non-finite step, history and progress.

On concrete input the loop runs in short chunks, and Python drains a fixed history buffer between them.
That gives a complete history, a progress bar and Ctrl-C with no host callback, which would keep the program
out of the compilation cache. Under a JAX transformation the loop runs once, with a bounded history.
"""

import time
from functools import lru_cache, partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxopt_hw.core.kernel import jit_quickly, jit_small
from jaxopt_hw.core.packing import Packing
from jaxopt_hw.core.precision import is_tracing
from jaxopt_hw.core.progress import progress_bar
from jaxopt_hw.core.result import History
from jaxopt_hw.core.status import RUNNING, Status

TRACED_HISTORY = 100
_CHUNK_HISTORY = 512
_CHUNK_SECONDS = 0.5
_SMALL_STATE = 1 << 16
_INT32_MAX = 2**31 - 1


class Report(NamedTuple):
    """What a solver shows of an iterate."""

    solution: Any
    """A pytree of what the caller needs if this iterate is the last. NaN or infinity rejects the iterate."""
    metrics: dict[str, Array]
    """Scalars for the history. These may be NaN."""


class Solver(Protocol):
    """An algorithm, as a pytree: tolerances are leaves, and choices that shape the program are static.

    A solver may set `primed_by_step = True`, and leave the evaluation of the start to a first step that is
    not counted. The evaluation is then compiled once, not twice.
    """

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
    status: Array
    nit: Array
    """-1 before a priming step."""
    state: Any
    solution: Any
    metrics: History


def first_status(*rules: tuple[Any, int]) -> Array:
    """The status of the first `(condition, status)` rule that holds, or else `RUNNING`."""
    status: Any = np.int32(RUNNING)
    for condition, verdict in reversed(rules):
        status = jnp.where(condition, np.int32(verdict), status)
    return status


def run(
    solver: Solver,
    problem: Any,
    start: Any,
    max_iter: Any,
    *,
    step_seconds: float | None = None,
    host: bool = False,
) -> Outcome:
    """Iterate `solver` on `problem` from `start` until it has a verdict or has taken `max_iter` steps.

    `step_seconds` is a rough cost of one step, which sizes the first chunk of a program's first run.
    `host` returns the solution as NumPy arrays, which is quicker than fetching it afterwards.
    """
    if is_tracing():
        return _run_traced(solver, problem, start, max_iter)
    leaves, structure = jax.tree.flatten((solver, problem, start))
    types = tuple(map(jax.typeof, leaves))
    loop = _loop_for(structure, types, all(map(_is_on_one_cpu, leaves)), host, jax.enable_x64.value)
    limit = min(int(max_iter), _INT32_MAX)

    def advance(saved: Any, nit: int) -> "_Chunk":
        seconds = loop.step_seconds or step_seconds or _CHUNK_SECONDS
        steps = min(max(int(_CHUNK_SECONDS / seconds), 1), _CHUNK_HISTORY - 1, limit - nit)
        began = time.perf_counter()
        chunk = loop.advance(leaves, saved, np.int32(nit + steps))
        if len(chunk.history) > 1:
            loop.step_seconds = (time.perf_counter() - began) / (len(chunk.history) - 1)
        return chunk

    chunk = advance(None, 0)
    parts, nit = [chunk.history], len(chunk.history) - 1
    if chunk.status == RUNNING and nit < limit:
        with progress_bar(getattr(solver, "label", type(solver).__name__)) as add_progress:
            add_progress(nit)
            while chunk.status == RUNNING and nit < limit:
                chunk = advance(chunk.saved, nit)
                parts.append(chunk.history[1:])
                nit += len(parts[-1])
                add_progress(len(parts[-1]))
    history = History(zip(loop.metric_names, np.concatenate(parts).T, strict=True))
    status = Status.MAX_ITER if chunk.status == RUNNING else Status(chunk.status)
    return Outcome(loop.solution(chunk), status, nit, history)


def _is_on_one_cpu(leaf: Any) -> bool:
    if not isinstance(leaf, jax.Array):
        return True
    devices = leaf.sharding.device_set
    return len(devices) == 1 and next(iter(devices)).platform == "cpu"


class _Chunk(NamedTuple):
    status: int
    history: np.ndarray
    """A row for the chunk's start, and one for each step."""
    saved: Any
    """What the next chunk starts from."""
    solution: Any


@lru_cache(maxsize=128)
def _loop_for(structure: Any, types: tuple[Any, ...], on_one_cpu: bool, host: bool, x64: bool) -> "_Loop":
    def begin(leaves: list[Any]) -> _Carry:
        return _begin(*structure.unflatten(leaves))

    def resume(leaves: list[Any], carry: _Carry, limit: Array) -> tuple[_Carry, Array]:
        """The new carry, and a log: the status, the number of steps, and the rows of the history."""
        solver, problem, _ = structure.unflatten(leaves)
        last, buffer = _advance(solver, problem, carry, limit, _CHUNK_HISTORY)
        counts = jnp.stack([last.status, _steps(last) - _steps(carry)])
        return last, jnp.concatenate([counts.astype(buffer.dtype), buffer.ravel()])

    shapes = [jax.ShapeDtypeStruct(t.shape, t.dtype, weak_type=t.weak_type) for t in types]
    layout = jax.jit(begin).eval_shape(shapes)
    is_small = sum(part.size for part in jax.tree.leaves(layout)) <= _SMALL_STATE
    if is_small and on_one_cpu and jax.default_backend() == "cpu":
        return _PackedLoop(begin, resume, layout, host, shapes)
    return _Loop(begin, resume, layout, host)


class _Loop:
    """The compiled programs for one structure of solver, problem and start, and their last known speed."""

    def __init__(self, begin: Any, resume: Any, layout: _Carry, host: bool) -> None:
        self._begin, self._resume = jit_quickly(begin), jit_quickly(resume, donate_argnums=1)
        self._host = host
        self.metric_names = list(layout.metrics)
        self.step_seconds: float | None = None

    def advance(self, leaves: list[Any], saved: Any, limit: Any) -> _Chunk:
        """Run from `saved`, or from the start if it is `None`."""
        carry, log = self._resume(leaves, self._begin(leaves) if saved is None else saved, limit)
        return self._read(np.asarray(log), carry, carry.solution)

    def solution(self, chunk: _Chunk) -> Any:
        return jax.tree.map(lambda leaf: np.array(leaf)[()], chunk.solution) if self._host else chunk.solution

    def _read(self, log: np.ndarray, saved: Any, solution: Any) -> _Chunk:
        width = len(self.metric_names)
        history = log[2 : 2 + (int(log[1]) + 1) * width].reshape(-1, width).copy()
        return _Chunk(int(log[0]), history, saved, solution)


class _PackedLoop(_Loop):
    """For small problems, where launching a program or passing an array costs more than a step.

    One program both starts and resumes, and its log and state share as few arrays as their dtypes allow.
    """

    def __init__(self, begin: Any, resume: Any, layout: _Carry, host: bool, shapes: list[Any]) -> None:
        super().__init__(begin, resume, layout, host)
        dtype = jnp.result_type(*layout.metrics.values())
        log = jax.ShapeDtypeStruct((2 + _CHUNK_HISTORY * len(layout.metrics),), dtype)
        packing = Packing((log, layout), dtype)

        def chunk(leaves: list[Any], packed: list[Array], limit: Array) -> tuple[list[Array], Any]:
            saved = packing.unpack(packed)[1]
            # Only the blank state has another status: a solve with a verdict does not come back.
            carry = lax.cond(saved.status == RUNNING, lambda: saved, lambda: jax.jit(begin)(leaves))
            last, log = resume(leaves, carry, limit)
            return packing.pack((log, last)), None if host else last.solution

        self._solution_places = jax.tree.flatten(packing.places[1].solution)
        self._blank = jax.device_put(packing.zeros())
        self._chunk = jit_small(chunk, shapes, self._blank, np.int32(0))

    def advance(self, leaves: list[Any], saved: Any, limit: Any) -> _Chunk:
        packed, solution = self._chunk(leaves, saved or self._blank, limit)
        return self._read(np.asarray(packed[0]), packed, solution)

    def solution(self, chunk: _Chunk) -> Any:
        if not self._host:
            return chunk.solution
        places, structure = self._solution_places
        arrays = [np.asarray(array) for array in chunk.saved]
        return structure.unflatten([place.read(arrays)[()] for place in places])


@jax.jit
def _run_traced(solver: Solver, problem: Any, start: Any, max_iter: Any) -> Outcome:
    carry, buffer = _advance(solver, problem, _begin(solver, problem, start), max_iter, TRACED_HISTORY)
    status = jnp.where(carry.status == RUNNING, np.int32(Status.MAX_ITER), carry.status)
    return Outcome(carry.solution, status, _steps(carry), History(zip(carry.metrics, buffer.T, strict=True)))


def _steps(carry: _Carry) -> Array:
    return lax.max(carry.nit, np.int32(0))


def _all_finite(tree: Any) -> Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


def _begin(solver: Solver, problem: Any, start: Any) -> _Carry:
    state = solver.init(problem, start)
    solution, metrics = solver.report(problem, state)
    status = solver.status(problem, state)
    if getattr(solver, "primed_by_step", False):
        return _Carry(status, jnp.int32(-1), state, solution, History(metrics))
    broken = ~_all_finite(solution) & (status != Status.INVALID_INPUT.value)
    status = jnp.where(broken, np.int32(Status.NONFINITE), status)
    return _Carry(status, jnp.int32(0), state, solution, History(metrics))


def _advance(solver: Solver, problem: Any, carry: _Carry, limit: Any, capacity: int) -> tuple[_Carry, Array]:
    """Step until a verdict or iteration `limit`. Row k of the buffer records the k-th step from `carry`."""
    first = _steps(carry)

    def record(buffer: Array, now: _Carry) -> Array:
        # The index is clamped, so steps past the capacity land in a spare last row.
        row = jnp.stack(list(now.metrics.values()))
        return lax.dynamic_update_index_in_dim(buffer, row, now.nit - first, 0, allow_negative_indices=False)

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
        now = _Carry(status, nit, state, solution, metrics)
        return now, record(buffer, now)

    dtype = jnp.result_type(*carry.metrics.values())
    buffer = jnp.full((capacity + 1, len(carry.metrics)), jnp.nan, dtype)
    last, buffer = lax.while_loop(unfinished, iterate, (carry, record(buffer, carry)))
    return last, buffer[:capacity]
