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

from jaxopt_hw.core.kernel import jit_small
from jaxopt_hw.core.precision import is_tracing
from jaxopt_hw.core.progress import progress_bar
from jaxopt_hw.core.result import History
from jaxopt_hw.core.status import RUNNING, Status

TRACED_HISTORY = 100
_CHUNK_HISTORY = 512
_CHUNK_SECONDS = 0.1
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
    solver: Solver, problem: Any, start: Any, max_iter: Any, *, step_seconds: float | None = None
) -> Outcome:
    """Iterate `solver` on `problem` from `start` until it has a verdict or has taken `max_iter` steps.

    `step_seconds` is a rough cost of one step, which sizes the first chunk of a program's first run.
    """
    if is_tracing():
        return _run_traced(solver, problem, start, max_iter)
    leaves, structure = jax.tree.flatten((solver, problem, start))
    types = tuple(map(jax.typeof, leaves))
    loop = _loop_for(structure, types, all(map(_is_on_one_cpu, leaves)), jax.enable_x64.value)
    seconds = loop.step_seconds or step_seconds or _CHUNK_SECONDS
    limit, nit, status, saved = min(int(max_iter), _INT32_MAX), 0, RUNNING, None
    chunks: list[np.ndarray] = []
    with progress_bar(getattr(solver, "label", type(solver).__name__)) as add_progress:
        while not chunks or (status == RUNNING and nit < limit):
            steps = min(max(int(_CHUNK_SECONDS / seconds), 1), _CHUNK_HISTORY - 1, limit - nit)
            began = time.perf_counter()
            saved, solution, log = loop.advance(leaves, saved, np.int32(nit + steps))
            log = np.asarray(log)
            status, taken = int(log[-2, 0]), int(log[-1, 0])
            seconds = (time.perf_counter() - began) / max(taken, 1)
            if taken:
                loop.step_seconds = seconds
            chunks.append(log[bool(chunks) : taken + 1])
            nit += taken
            add_progress(taken)
    history = History(zip(loop.metric_names, np.concatenate(chunks).T, strict=True))
    return Outcome(solution, Status.MAX_ITER if status == RUNNING else Status(status), nit, history)


def _is_on_one_cpu(leaf: Any) -> bool:
    if not isinstance(leaf, jax.Array):
        return True
    devices = leaf.sharding.device_set
    return len(devices) == 1 and next(iter(devices)).platform == "cpu"


class _Loop:
    """The compiled programs for one structure of solver, problem and start, and their last known speed.

    Launching a program and passing an array each cost more than a step of a small problem. A small state
    therefore travels between chunks as one array per dtype, through one program that can also start it.
    """

    def __init__(self, structure: Any, types: tuple[Any, ...], on_one_cpu: bool) -> None:
        self._structure = structure
        self._begin = jax.jit(lambda leaves: _begin(*structure.unflatten(leaves)))
        shapes = [jax.ShapeDtypeStruct(t.shape, t.dtype, weak_type=t.weak_type) for t in types]
        self._layout = self._begin.eval_shape(shapes)
        self.metric_names = list(self._layout.metrics)
        self.step_seconds: float | None = None
        self._blank: list[Array] | None = None
        parts = jax.tree.leaves(self._layout)
        if on_one_cpu and jax.default_backend() == "cpu" and sum(part.size for part in parts) <= _SMALL_STATE:
            self._blank = [jax.device_put(np.zeros(a.shape, a.dtype)) for a in jax.eval_shape(_pack, parts)]
            self._program = jit_small(self._packed_chunk, shapes, self._blank, np.int32(0))
        else:
            self._program = jax.jit(self._chunk)

    def advance(self, leaves: list[Any], saved: Any, limit: Any) -> tuple[Any, Any, Array]:
        """Run from `saved`, or from the start if it is `None`. Returns what `_chunk` does."""
        if saved is None:
            saved = self._blank or self._begin(leaves)
        return self._program(leaves, saved, limit)

    def _chunk(self, leaves: list[Any], carry: _Carry, limit: Array) -> tuple[_Carry, Any, Array]:
        """The new carry, its solution, and the history above a row each for the status and the step count."""
        solver, problem, _ = self._structure.unflatten(leaves)
        last, buffer = _advance(solver, problem, carry, limit, _CHUNK_HISTORY)
        counts = jnp.stack([last.status, _steps(last) - _steps(carry)]).astype(buffer.dtype)
        return (
            last,
            last.solution,
            jnp.concatenate([buffer, jnp.broadcast_to(counts[:, None], buffer[:2].shape)]),
        )

    def _packed_chunk(self, leaves: list[Any], packed: list[Array], limit: Array) -> tuple[Any, Any, Array]:
        saved = _unpack(packed, self._layout)
        # Only the blank state has another status: a solve with a verdict does not come back.
        carry = lax.cond(saved.status == RUNNING, lambda: saved, lambda: self._begin(leaves))
        last, solution, log = self._chunk(leaves, carry, limit)
        return _pack(jax.tree.leaves(last)), solution, log


@lru_cache(maxsize=128)
def _loop_for(structure: Any, types: tuple[Any, ...], on_one_cpu: bool, x64: bool) -> _Loop:
    return _Loop(structure, types, on_one_cpu)


def _pack(parts: list[Array]) -> list[Array]:
    dtypes = dict.fromkeys(part.dtype for part in parts)
    return [jnp.concatenate([part.ravel() for part in parts if part.dtype == dtype]) for dtype in dtypes]


def _unpack(packed: list[Array], layout: _Carry) -> _Carry:
    arrays = {array.dtype: array for array in packed}
    ends = dict.fromkeys(arrays, 0)

    def take(part: Any) -> Array:
        ends[part.dtype] += part.size
        end = ends[part.dtype]
        return lax.slice(arrays[part.dtype], (end - part.size,), (end,)).reshape(part.shape)

    return jax.tree.map(take, layout)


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
