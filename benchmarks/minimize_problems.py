"""Test functions of Moré, Garbow and Hillstrom (ACM TOMS 7, 1981), with their starts and least values.

Each is a sum of squared residuals. The residuals take the array module `xp`, so that one definition serves
JAX and NumPy.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np


class Problem(NamedTuple):
    name: str
    residuals: Callable[[Any, Any], list[Any]]
    start: np.ndarray
    minima: tuple[float, ...]
    """The value at the global minimiser, then at other local ones, to the six digits that are published."""

    def fun(self, x: Any, xp: Any = jnp) -> Any:
        return sum(xp.sum(part**2) for part in self.residuals(x, xp))

    def is_minimum(self, value: float) -> bool:
        return any(abs(value - least) <= 1e-5 * least + 1e-10 * (least == 0) for least in self.minima)


PROBLEMS: dict[str, Problem] = {}


def problem(start: Any, *minima: float) -> Callable[[Any], Any]:
    def register(residuals: Any) -> Any:
        name = residuals.__name__
        PROBLEMS[name] = Problem(name, residuals, np.array(start, float), minima)
        return residuals

    return register


def _counting(last: int) -> np.ndarray:
    return np.arange(1.0, last + 1)


def _table(numbers: str) -> np.ndarray:
    return np.array(numbers.split(), float)


@problem([-1.2, 1], 0)
def rosenbrock(x, xp):
    return [10 * (x[1] - x[0] ** 2), 1 - x[0]]


@problem([0.5, -2], 0, 48.9842)
def freudenstein_roth(x, xp):
    return [-13 + x[0] + ((5 - x[1]) * x[1] - 2) * x[1], -29 + x[0] + ((x[1] + 1) * x[1] - 14) * x[1]]


@problem([0, 1], 0)
def powell_badly_scaled(x, xp):
    return [1e4 * x[0] * x[1] - 1, xp.exp(-x[0]) + xp.exp(-x[1]) - 1.0001]


@problem([1, 1], 0)
def brown_badly_scaled(x, xp):
    return [x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2]


@problem([1, 1], 0)
def beale(x, xp):
    return [y - x[0] * (1 - x[1] ** i) for i, y in [(1, 1.5), (2, 2.25), (3, 2.625)]]


@problem([0.3, 0.4], 124.362)
def jennrich_sampson(x, xp):
    i = _counting(10)
    return [2 + 2 * i - xp.exp(i * x[0]) - xp.exp(i * x[1])]


@problem([-1, 0, 0], 0)
def helical_valley(x, xp):
    turns = xp.arctan(x[1] / x[0]) / (2 * np.pi) + 0.5 * (x[0] < 0)
    return [10 * (x[2] - 10 * turns), 10 * (xp.sqrt(x[0] ** 2 + x[1] ** 2) - 1), x[2]]


_BARD = _table(".14 .18 .22 .25 .29 .32 .35 .39 .37 .58 .73 .96 1.34 2.10 4.39")


@problem([1, 1, 1], 8.21487e-3)
def bard(x, xp):
    u = _counting(15)
    return [_BARD - x[0] - u / ((16 - u) * x[1] + np.minimum(u, 16 - u) * x[2])]


_BELL = _table(".0009 .0044 .0175 .054 .1295 .242 .3521 .3989 .3521 .242 .1295 .054 .0175 .0044 .0009")


@problem([0.4, 1, 0], 1.12793e-8)
def gaussian(x, xp):
    return [x[0] * xp.exp(-x[1] * ((8 - _counting(15)) / 2 - x[2]) ** 2 / 2) - _BELL]


_MEYER = _table("34780 28610 23650 19630 16370 13720 11540 9744 8261 7030 6005 5147 4427 3820 3307 2872")


@problem([0.02, 4000, 250], 87.9458)
def meyer(x, xp):
    return [x[0] * xp.exp(x[1] / (45 + 5 * _counting(16) + x[2])) - _MEYER]


@problem([5, 2.5, 0.15], 0)
def gulf(x, xp):
    t = _counting(99) / 100
    gap = 25 + (-50 * np.log(t)) ** (2 / 3) - x[1]
    return [xp.exp(-xp.exp(x[2] / 2 * xp.log(gap**2)) / x[0]) - t]


@problem([0, 10, 20], 0)
def box_3d(x, xp):
    t = _counting(10) / 10
    return [xp.exp(-t * x[0]) - xp.exp(-t * x[1]) - x[2] * (np.exp(-t) - np.exp(-10 * t))]


@problem([3, -1, 0, 1], 0)
def powell_singular(x, xp):
    a, b, c, d = x[0::4], x[1::4], x[2::4], x[3::4]
    return [a + 10 * b, 5**0.5 * (c - d), (b - 2 * c) ** 2, 10**0.5 * (a - d) ** 2]


@problem([-3, -1, -3, -1], 0)
def wood(x, xp):
    first = [10 * (x[1] - x[0] ** 2), 1 - x[0], 90**0.5 * (x[3] - x[2] ** 2), 1 - x[2]]
    return [*first, 10**0.5 * (x[1] + x[3] - 2), (x[1] - x[3]) / 10**0.5]


_RATES = _table(".1957 .1947 .1735 .16 .0844 .0627 .0456 .0342 .0323 .0235 .0246")
_DOSES = _table("4 2 1 .5 .25 .167 .125 .1 .0833 .0714 .0625")


@problem([0.25, 0.39, 0.415, 0.39], 3.07505e-4)
def kowalik_osborne(x, xp):
    return [_RATES - x[0] * _DOSES * (_DOSES + x[1]) / (_DOSES * (_DOSES + x[2]) + x[3])]


@problem([25, 5, -5, -1], 85822.2)
def brown_dennis(x, xp):
    t = _counting(20) / 5
    return [(x[0] + t * x[1] - np.exp(t)) ** 2 + (x[2] + x[3] * np.sin(t) - np.cos(t)) ** 2]


_DECAY = _table(
    ".844 .908 .932 .936 .925 .908 .881 .850 .818 .784 .751 .718 .685 .658 .628 .603 .580 .558 .538 .522 "
    ".506 .490 .478 .467 .457 .448 .438 .431 .424 .420 .414 .411 .406"
)


@problem([0.5, 1.5, -1, 0.01, 0.02], 5.46489e-5)
def osborne_1(x, xp):
    t = 10 * np.arange(33.0)
    return [_DECAY - x[0] - x[1] * xp.exp(-t * x[3]) - x[2] * xp.exp(-t * x[4])]


# The paper also lists 5.65565e-3, which is a saddle point.
@problem([1, 2, 1, 1, 1, 1], 0)
def biggs_exp6(x, xp):
    t = _counting(13) / 10
    y = np.exp(-t) - 5 * np.exp(-10 * t) + 3 * np.exp(-4 * t)
    return [x[2] * xp.exp(-t * x[0]) - x[3] * xp.exp(-t * x[1]) + x[5] * xp.exp(-t * x[4]) - y]


_POWERS = (_counting(29)[:, None] / 29) ** np.arange(9)
_POWER_SLOPES = _POWERS[:, :8] * _counting(8)


@problem(np.zeros(9), 1.39976e-6)
def watson(x, xp):
    return [_POWER_SLOPES @ x[1:] - (_POWERS @ x) ** 2 - 1, x[0], x[1] - x[0] ** 2 - 1]


@problem(np.tile([-1.2, 1], 50), 0)
def extended_rosenbrock(x, xp):
    return [10 * (x[1::2] - x[::2] ** 2), 1 - x[::2]]


@problem(np.tile([3, -1, 0, 1], 5), 0)
def extended_powell(x, xp):
    return powell_singular(x, xp)


@problem(_counting(10), 7.08765e-5)
def penalty_1(x, xp):
    return [1e-5**0.5 * (x - 1), xp.sum(x**2) - 0.25]


@problem(np.full(10, 0.5), 2.93660e-4)
def penalty_2(x, xp):
    growth, target = xp.exp(x / 10), np.exp(_counting(10) / 10)
    small = [growth[1:] + growth[:-1] - target[1:] - target[:-1], growth[1:] - np.exp(-0.1)]
    return [x[0] - 0.2, *(1e-5**0.5 * part for part in small), xp.sum(_counting(10)[::-1] * x**2) - 1]


@problem(1 - _counting(10) / 10, 0)
def variably_dimensioned(x, xp):
    total = xp.sum(_counting(len(x)) * (x - 1))
    return [x - 1, total, total**2]


@problem(np.full(10, 0.1), 0, 2.79506e-5, 4.21863e-5)
def trigonometric(x, xp):
    return [len(x) - xp.sum(xp.cos(x)) + _counting(len(x)) * (1 - xp.cos(x)) - xp.sin(x)]


def _neighbours(x, xp):
    padded = xp.concatenate([np.zeros(1), x, np.zeros(1)])
    return padded[:-2], padded[2:]


@problem(_counting(10) / 11 * (_counting(10) / 11 - 1), 0)
def boundary_value(x, xp):
    before, after = _neighbours(x, xp)
    return [2 * x - before - after + (x + _counting(10) / 11 + 1) ** 3 / (2 * 11**2)]


@problem(-np.ones(200), 0)
def broyden_tridiagonal(x, xp):
    before, after = _neighbours(x, xp)
    return [(3 - 2 * x) * x - before - 2 * after + 1]


@problem(np.ones(10), 20 * 19 / (2 * 41))
def linear_rank_1(x, xp):
    return [_counting(20) * xp.sum(_counting(10) * x) - 1]
