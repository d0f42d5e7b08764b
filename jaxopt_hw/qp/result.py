"""What the linear and quadratic solvers return."""

from typing import Any

from jaxopt_hw.core.pytree import pytree
from jaxopt_hw.core.result import Result
from jaxopt_hw.core.status import Status


@pytree
class ProgramResult(Result):
    """`fun` is +∞ for an infeasible problem, and −∞ for an unbounded one, whose `x` is a feasible point.

    A certificate that does not apply is `None`, or NaN under a JAX transformation.
    """

    x: Any
    farkas: Any
    """If infeasible: a weight w for each row and then each variable, with A'w_rows + w_variables = 0. The
    upper limits where w > 0 and the lower limits where w < 0, so weighted, have a negative sum."""
    ray: Any
    """If unbounded: a direction d with Pd = 0 and q'd < 0, along which `x` stays feasible."""

    def _explain(self, status: Status) -> str:
        if status == Status.INFEASIBLE and self.farkas is None:
            return "A lower limit lies above its upper limit, so no point satisfies the constraints."
        details = {
            Status.INFEASIBLE: " The field farkas holds the proof.",
            Status.UNBOUNDED: " It does so from x along the field ray.",
            Status.NONCONVEX: " P has a negative eigenvalue.",
        }
        return status.description + details.get(status, "")


@pytree
class QPResult(ProgramResult):
    """At the optimum Px + q + A'y + z = 0. Multipliers are positive at upper limits, negative at lower."""

    y: Any
    z: Any


def _by_name(self: Any, key: Any) -> Any:
    """SciPy's results are dictionaries too."""
    if not hasattr(self, key):
        raise KeyError(key)
    return getattr(self, key)


@pytree
class Constraints:
    residual: Any
    marginals: Any
    """The derivative of `fun` in each limit."""

    __getitem__ = _by_name

    def __repr__(self) -> str:
        return f" residual: {self.residual}\nmarginals: {self.marginals}"


@pytree
class LinprogResult(ProgramResult):
    """The fields of SciPy's `linprog`. The rows of `farkas` are those of `A_ub` and then those of `A_eq`."""

    ineqlin: Constraints
    eqlin: Constraints
    lower: Constraints
    upper: Constraints

    __getitem__ = _by_name

    @property
    def slack(self) -> Any:
        return self.ineqlin.residual

    @property
    def con(self) -> Any:
        return self.eqlin.residual


@pytree
class NormResult(Result):
    """`fun` is the norm that was minimised."""

    x: Any
    residual: Any
    """Ax − b."""
    farkas: Any = None
    """If no x meets ‖Ax − b‖∞ ≤ radius: a w with A'w = 0 and b'w + radius·‖w‖₁ < 0."""
