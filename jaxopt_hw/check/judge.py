"""Turns measured slopes into a verdict on a gradient or a Hessian."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxopt_hw.check.differences import Differences
from jaxopt_hw.check.probes import SUSPECTS, Prober, Probes
from jaxopt_hw.check.problem import Problem, norm
from jaxopt_hw.check.report import Comparison, Component, Verdict

_PROVED = 5
"""A derivative is correct once its error is known to be below this many times `rtol`."""
_SINGLE_ROUNDING = 3e-6
_DOUBLE_ROUNDING = 1e-12


class Finding(NamedTuple):
    """A comparison at one point, with the absolute sizes behind it."""

    comparison: Comparison
    prober: Prober
    probes: Probes
    """The probes that span all variables."""
    size: float
    bound: float
    unresolved: bool
    """Whether the only obstacle is an error bar that is large beside the derivative."""


class Judge(NamedTuple):
    """Judges the derivative of the given `order`: 1 for the gradient, 2 for the Hessian."""

    problem: Problem
    order: int
    rtol: float
    seed: int

    @property
    def subject(self) -> str:
        return "The gradient" if self.order == 1 else "The Hessian"

    def run(self) -> Finding:
        """Compare at x0. Where the derivative vanishes, no relative error shows, so also compare nearby."""
        here = self._compare(self.problem.x)
        wrong = here.comparison.verdict == Verdict.WRONG
        if not (wrong or here.unresolved):
            return here
        direction = here.prober.random_lines[0].direction
        rounding = 10 * (_SINGLE_ROUNDING if self.problem.single else _DOUBLE_ROUNDING)
        reaches = [here.prober.scales]
        if not wrong and here.prober.scales.max() < 0.1:
            reaches.append(np.ones_like(direction))
        for reach in reaches:
            points = (self.problem.x + share * reach * direction for share in (1e-1, 1e-2, 1e-4))
            point = next((point for point in points if np.isfinite(self.problem.value(point))), None)
            if point is None or (wrong and not here.bound <= rounding * norm(self._claim(point)(direction))):
                continue
            near = self._compare(point)
            if here.size <= 1e-2 * near.size and here.bound <= _PROVED * self.rtol * near.size:
                return here._replace(comparison=self._from_nearby(here.comparison, near.comparison))
        return here

    def _from_nearby(self, here: Comparison, near: Comparison) -> Comparison:
        if here.verdict == Verdict.WRONG and near.verdict != Verdict.WRONG:
            message = f"{self.subject} nearly vanishes at x0, where rounding could explain its error."
            return replace(here, verdict=Verdict.INCONCLUSIVE, message=f"{message} Check at another point.")
        return replace(near, message=f"{near.message} This was measured near x0, since at x0 it vanishes.")

    def _claim(self, x: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        return self.problem.gradient(x)[None].dot if self.order == 1 else self.problem.hessian_product(x)

    def _compare(self, x: np.ndarray) -> Finding:
        problem, first = self.problem, self.order == 1
        function = problem.value if first else problem.gradient
        centre = np.atleast_1d(function(x))
        gradient = problem.gradient(x) if first else None
        product = self._claim(x)
        prober = Prober(Differences(function, x, centre, function.eps), product, self.rtol, self.seed)
        exact = problem.autodiff_gradient(x) if first else None
        hints: list[int] = []
        if gradient is not None and exact is not None:
            gaps = np.nan_to_num(abs(gradient - exact) / (abs(gradient) + abs(exact)))
            hints = [int(j) for j in np.argsort(-gaps)[:SUSPECTS] if gaps[j] > self.rtol / 2]
        random, single = prober.measure(gradient, hints)
        probes = random or single
        assert probes is not None

        # Along each random line, the mean square of a slope is the squared norm of the derivative.
        share = 1 if random is None else len(random.lines) ** -0.5
        error, bar = share * norm(probes.errors), share * norm(probes.slopes.bar)
        size = share * norm(probes.claims) if gradient is None else norm(gradient)
        # Against a gradient that is not zero, a Hessian that is can still be judged.
        if not first and size == 0 and not probes.slopes.value.any():
            size = norm(centre) / prober.scales.max()
        size = max(size, share * norm(np.maximum(abs(probes.slopes.value) - probes.slopes.bar, 0)))
        bound = error + bar
        # A few random lines can understate an error, so they must pass by a margin.
        proved = bound * (1 if random is None else 4) <= _PROVED * self.rtol * size
        relative_error, uncertainty = (part / size if part else 0.0 for part in np.array([error, bar]))

        verdict, reason, blame = self._diagnose(prober, random, single, size)
        unresolved = not reason and not proved
        if unresolved:
            blame = None if single is None else single.errors + single.slopes.bar
            reason = (
                f"cannot be judged: rounding or noise leaves a relative uncertainty of {uncertainty:.1e}, "
                f"and the measured error is {relative_error:.1e}. Use float64, remove any large constant "
                "term, check at another point, or raise rtol."
            )
        elif not reason:
            verdict = Verdict.CORRECT
            reason = f"is correct: its relative error is at most {relative_error + uncertainty:.1e}."
        elif verdict == Verdict.WRONG:
            reason = f"{reason} Its relative error is {relative_error:.1e}."
        if not first and (autodiff := problem.autodiff_hessian_product(x)):
            exact = np.array([autodiff(line.direction) for line in probes.lines])
        autodiff_error = None
        if exact is not None:
            given = probes.claims if gradient is None else gradient
            autodiff_error = norm(given - exact) / (max(norm(exact), norm(given)) or 1)
        worst = () if single is None or blame is None else self._components(single, blame)
        comparison = Comparison(
            verdict,
            f"{self.subject} {reason}",
            float(relative_error),
            float(uncertainty),
            worst,
            autodiff_error,
        )
        return Finding(comparison, prober, probes, size, bound, unresolved)

    def _diagnose(
        self, prober: Prober, random: Probes | None, single: Probes | None, size: float
    ) -> tuple[Verdict, str, np.ndarray | None]:
        """The first objection to "correct", if any, and how much each single entry is to blame for it."""
        doubtful = None
        if single is not None:
            excess = single.errors - single.slopes.bar - self.rtol * abs(single.slopes.value)
            terms = self._term_sizes(prober, single)
            wrong = (excess > _SINGLE_ROUNDING * terms) & ~single.slopes.disputed
            if wrong.any():
                return Verdict.WRONG, "is wrong.", np.where(wrong, single.errors, 0)
            doubtful = excess > _DOUBLE_ROUNDING * terms
        if random is not None:
            excess = np.where(random.slopes.disputed, 0, np.maximum(random.errors - random.slopes.bar, 0))
            if norm(excess) / np.sqrt(len(excess)) > 3 * self.rtol * size:
                return (
                    Verdict.WRONG,
                    "is wrong along random directions.",
                    None if single is None else single.errors,
                )
        objections: dict[str, Callable[[Probes], np.ndarray]] = {
            "the function is not finite on both sides of x0, which may be on the edge of its domain. "
            "Check at an interior point.": lambda probes: np.isinf(probes.slopes.bar),
            "the function has a kink at x0. Check at a point where it is smooth.": (
                lambda probes: probes.slopes.kinked
            ),
            "it matches the slope over long steps but not over short ones. The function is rounded inside, "
            "or has a fine ripple or a kink near x0.": lambda probes: probes.slopes.disputed,
        }
        for reason, test in objections.items():
            if any(test(probes).any() for probes in (single, random) if probes is not None):
                blame = None if single is None else test(single) * (single.errors + single.slopes.bar)
                return Verdict.INCONCLUSIVE, f"cannot be judged: {reason}", blame
        if single is not None and doubtful is not None and doubtful.any() and not self.problem.single:
            reason = "is off in some small components, though by no more than float32 data could explain."
            return Verdict.INCONCLUSIVE, reason, doubtful * single.errors
        return Verdict.INCONCLUSIVE, "", None

    def _term_sizes(self, prober: Prober, single: Probes) -> np.ndarray:
        """Roughly how large the terms are that cancel in each entry, and so how much it may be rounded."""
        row = prober.typical_claims(single.lines)
        entries, units = abs(single.claims), prober.scales if self.order == 2 else 1
        column = np.minimum(entries.max(1, keepdims=True), (entries * units).max(1, keepdims=True) / units)
        lengths = np.array([line.length for line in single.lines])[:, None]
        moved = np.minimum(row, 10 * single.slopes.curvature * lengths)
        return np.maximum(np.sqrt(row) * np.sqrt(column), moved)

    def _components(self, single: Probes, blame: np.ndarray) -> tuple[Component, ...]:
        components = []
        for flat in np.argsort(-blame, axis=None, kind="stable")[:SUSPECTS]:
            at = np.unravel_index(flat, blame.shape)
            if blame[at] > 0:
                index = (int(at[1]), single.lines[at[0]].coordinate or 0)[-self.order :]
                values = (float(array[at]) for array in (single.claims, *single.slopes[:2]))
                components.append(Component(index, ", ".join(map(self.problem.name, index)), *values))
        return tuple(components)
