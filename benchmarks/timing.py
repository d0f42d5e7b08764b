"""The timing method and the table that all benchmarks share."""

import platform
import statistics
import time
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

import jax
import psutil

# BLAS threads spin after a call, and would slow the next contestant.
PAUSE_SECONDS = 0.2


class Timing(NamedTuple):
    first: float
    warm: float
    result: Any


def time_once(call: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = jax.block_until_ready(call())
    return time.perf_counter() - began, result


def measure(call: Callable[[], Any], budget: float = 1.0, most: int = 200) -> Timing:
    """Seconds for the first call, and the median of the warm calls that fit in `budget` (at least one)."""
    time.sleep(PAUSE_SECONDS)
    first, result = time_once(call)
    times: list[float] = []
    while not times or (sum(times) < budget and len(times) < most):
        times.append(time_once(call)[0])
    return Timing(first, statistics.median(times), result)


def in_rounds(calls: Sequence[Callable[[], Any]], rounds: int) -> list[float]:
    """Warm seconds of calls that take turns, so that a drift in the machine's speed affects all alike."""

    def warm(call: Callable[[], Any]) -> float:
        # A result that is kept holds its copy of the data, and sends the next call to memory that is cold.
        return measure(lambda: time_once(call)[0], budget=0.2).warm

    times = [[warm(call) for call in calls] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def milliseconds(seconds: float | None) -> str:
    """Three significant digits, or "misses" for a contestant that did not reach the accuracy."""
    if seconds is None:
        return "misses"
    return f"{seconds * 1e3:,.0f}" if seconds >= 0.1 else f"{seconds * 1e3:.3g}"


def table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """A Markdown table that is also readable on a terminal."""
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)


def describe_machine(*packages: str) -> str:
    versions = ", ".join(f"{name} {version(name)}" for name in ("jax", *packages))
    device = jax.devices()[0].device_kind
    return f"{psutil.cpu_count()} {platform.machine()} cores, device {device}; {versions}"
