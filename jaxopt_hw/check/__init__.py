"""A derivative checker whose verdict rests on measured error bars, so that it does not depend on scale."""

from jaxopt_hw.check.api import assert_derivatives, check_derivatives
from jaxopt_hw.check.report import Comparison, Component, DerivativeReport, Verdict

__all__ = [
    "Comparison",
    "Component",
    "DerivativeReport",
    "Verdict",
    "assert_derivatives",
    "check_derivatives",
]
