"""The rules that turn measured slopes into a verdict at one point."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxopt_hw.check.probes import Prober, Probes
from jaxopt_hw.check.report import Verdict

PROVED = 5
"""A derivative is correct once its error is known to be below this many times `rtol`."""
SINGLE_ROUNDING = 3e-6
DOUBLE_ROUNDING = 1e-12
_LONG_SUM_ROUNDING = 4
"""How many times `SINGLE_ROUNDING` a float32 product over hundreds of rows may be off."""

_OBSTACLES: dict[str, Callable[[Probes], np.ndarray]] = {
    "the function is not finite on both sides of x0, which may be on the edge of its domain. "
    "Check at an interior point.": lambda probes: np.isinf(probes.slopes.bar),
    "the function has a kink at x0. Check at a point where it is smooth.": lambda probes: (
        probes.slopes.kinked
    ),
    "it matches the slope over long steps but not over short ones. The function is rounded inside, or has "
    "a fine ripple or a kink near x0.": lambda probes: probes.slopes.disputed,
}


def norm(array: np.ndarray) -> float:
    """The 2-norm of all entries, without overflow or underflow."""
    largest = float(abs(array).max())
    return largest * float(np.linalg.norm(array / largest)) if 0 < largest < np.inf else largest


class Ruling(NamedTuple):
    verdict: Verdict
    reason: str
    blame: np.ndarray | None = None
    """How much each entry that was tested singly has to do with the verdict."""
    unresolved: bool = False
    """Whether the only obstacle is an error bar that is large beside the derivative."""


class Evidence:
    """What the probes show of one derivative. `error`, `bar` and `size` are absolute, in the 2-norm."""

    def __init__(self, prober: Prober, random: Probes | None, single: Probes | None, order: int) -> None:
        self.prober, self.random, self.single, self._order = prober, random, single, order
        probes = random or single
        assert probes is not None
        self.spanning = probes
        # Along each random line, the mean square of a slope is the squared norm of the derivative.
        self._share = 1 if random is None else len(random.lines) ** -0.5
        self.error, self.bar = self._share * norm(probes.errors), self._share * norm(probes.slopes.bar)
        least = self._share * norm(np.maximum(abs(probes.slopes.value) - probes.slopes.bar, 0))
        if prober.gradient is not None:
            self.size = max(norm(prober.gradient), least)
        elif probes.claims.any() or probes.slopes.value.any():
            self.size = max(self._share * norm(probes.claims), least)
        else:  # A Hessian of zero can still be judged against the gradient.
            self.size = norm(prober.differences.centre) / prober.scales.max()

    def relative(self, amount: float) -> float:
        return float(np.divide(amount, self.size)) if amount else 0.0

    def rule(self, float32_in_use: Callable[[], bool]) -> Ruling:
        single, random, rtol = self.single, self.random, self.prober.rtol
        error, bar = self.relative(self.error), self.relative(self.bar)
        if self.bar == 0 < self.error and not self.prober.differences.centre.any():
            reason = (
                "cannot be judged: it is not zero, but the function is exactly zero wherever it was tried."
            )
            return Ruling(Verdict.INCONCLUSIVE, reason)
        doubtful = np.zeros((), bool)
        if single is not None:
            excess = single.errors - single.slopes.bar - rtol * abs(single.slopes.value)
            typical = self.prober.typical_claims(single.lines)
            doubtful = excess > 100 * DOUBLE_ROUNDING * typical
            slack = SINGLE_ROUNDING * self._term_sizes(single, typical) + DOUBLE_ROUNDING * typical
            wrong = (excess > slack) & ~single.slopes.disputed
            if wrong.any() and float32_in_use():
                wrong &= excess > _LONG_SUM_ROUNDING * slack
            if wrong.any():
                return Ruling(
                    Verdict.WRONG, f"is wrong. Its relative error is {error:.1e}.", wrong * single.errors
                )
        if random is not None:
            excess = np.where(random.slopes.disputed, 0, np.maximum(random.errors - random.slopes.bar, 0))
            if self._share * norm(excess) > 3 * rtol * self.size:
                reason = f"is wrong. Its relative error along random directions is {error:.1e}."
                return Ruling(Verdict.WRONG, reason, None if single is None else single.errors)
        reach = None if single is None else single.errors + single.slopes.bar
        for reason, test in _OBSTACLES.items():
            if any(test(probes).any() for probes in (single, random) if probes is not None):
                blame = None if single is None or reach is None else np.where(test(single), reach, 0)
                return Ruling(Verdict.INCONCLUSIVE, f"cannot be judged: {reason}", blame)
        if doubtful.any() and not float32_in_use():
            reason = "is off in some small components, though by no more than float32 data could explain."
            return Ruling(Verdict.INCONCLUSIVE, reason, doubtful * reach)
        # A few random lines can understate an error, so they must pass by a margin.
        if (error + bar) * (1 if random is None else 4) <= PROVED * rtol:
            return Ruling(Verdict.CORRECT, f"is correct: its relative error is at most {error + bar:.1e}.")
        reason = (
            f"cannot be judged: it is {self.error:.1e} from the measured one and of size {self.size:.1e}, "
            f"but rounding, noise or a jump blurs the measurement by {self.bar:.1e}. "
            "Use float64, remove any large constant term, try another point, or raise rtol."
        )
        return Ruling(Verdict.INCONCLUSIVE, reason, reach, unresolved=True)

    def _term_sizes(self, single: Probes, row: np.ndarray) -> np.ndarray:
        """Roughly how large the terms are that cancel in each entry, and so how much it may be rounded."""
        entries, units = abs(single.claims), self.prober.scales if self._order == 2 else 1
        column = np.minimum(entries.max(1, keepdims=True), (entries * units).max(1, keepdims=True) / units)
        lengths = np.array([line.length for line in single.lines])[:, None]
        moved = np.minimum(row, 10 * single.slopes.curvature * lengths)
        return np.maximum(np.sqrt(row) * np.sqrt(column), moved)
