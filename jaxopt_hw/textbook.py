"""The classroom algorithms, with their plain iterations and no safeguards.

Each solver returns `(solution, f_hist)`, where `f_hist[k]` is the value after k steps, and warns with the
reason if it does not converge. The logistic objective is Σ log(1 + exp(−yᵢ·w'xᵢ)) + (lam/2)‖w‖², and its
labels may be ±1, 0/1 or any other two values.
"""

from typing import Any

import numpy as np

from jaxopt_hw.core.precision import is_tracing, working_precision
from jaxopt_hw.core.pytree import pytree
from jaxopt_hw.core.result import Result, warn_unless_optimal
from jaxopt_hw.core.status import Status
from jaxopt_hw.core.validation import as_real_array, number, require_finite
from jaxopt_hw.glm.labels import encode_binary
from jaxopt_hw.objectives.glm import logistic_objective
from jaxopt_hw.solvers.barrier import as_vector, minimize_barrier
from jaxopt_hw.solvers.methods import solve

__all__ = ["Newton", "damped_Newton", "gradientCheck", "gradient_descent"]

_MOST_GRADIENT_STEPS = 1_000_000


def gradient_descent(X: Any, y: Any, lam: float, w0: Any, gamma: float, eps: float) -> tuple[Any, Any]:
    """Logistic regression by w ← w − gamma·∇f(w), from `w0` until ‖∇f(w)‖ ≤ `eps`.

    It converges if `gamma` ≤ 1/L, where L = ¼λmax(X'X) + `lam`, and gives up after a million steps.

    Example:
        >>> w, f_hist = gradient_descent([[1.0], [-1.0]], [1, -1], 1.0, [0.0], 0.5, 1e-8)
        >>> w.round(4).tolist()
        [0.6748]
    """
    step_size = number("gamma", gamma, zero_allowed=False, required=True)
    return _fit_logistic(X, y, lam, w0, eps, "gd", step_size=step_size, max_iter=_MOST_GRADIENT_STEPS)


def Newton(X: Any, y: Any, lam: float, w0: Any, eps: float) -> tuple[Any, Any]:
    """Logistic regression by w ← w − ∇²f(w)⁻¹∇f(w), from `w0` until ‖∇f(w)‖ ≤ `eps`.

    Full steps can diverge from a poor start. `minimize(method="newton")` adds a line search.

    Example:
        >>> w, f_hist = Newton([[1.0], [-1.0]], [1, -1], 1.0, [0.0], 1e-8)
        >>> w.round(4).tolist()
        [0.6748]
    """
    return _fit_logistic(X, y, lam, w0, eps, "newton", line_search=False)


def damped_Newton(A: Any, b: Any, c: Any, x0: Any, eps: float) -> tuple[Any, Any]:
    """Minimise c'x − Σ log(bᵢ − aᵢ'x) by Newton steps of length 1/(1 + λ), from `x0` until λ ≤ `eps`.

    `minimize_barrier` also returns the decrements λ, and the ray of an unbounded problem.

    Example:
        >>> x, f_hist = damped_Newton([[1.0], [-1.0]], [3.0, 1.0], [0.0], [0.0], 1e-10)
        >>> x.round(6).tolist()
        [1.0]
    """
    result = minimize_barrier(A, b, c, x0, tol=number("eps", eps, required=True))
    return result.x.reshape(np.shape(x0)), result.history.fun


def gradientCheck(f: Any, grad: Any, x0: Any) -> Any:
    """Check that `grad` is the gradient of `f` at `x0`. Print the table of errors, and return the report.

    Example:
        >>> report = gradientCheck(lambda x: x @ x, lambda x: 2 * x, np.ones(3))  # doctest: +SKIP
    """
    from jaxopt_hw.check import check_derivatives

    report = check_derivatives(f, x0, jac=grad)
    print(report)
    return report


def _fit_logistic(
    X: Any, y: Any, lam: Any, w0: Any, eps: Any, method: str, **options: Any
) -> tuple[Any, Any]:
    X = as_real_array("X", X, ndim=2)
    if X.size == 0:
        raise ValueError(f"X must have at least one row and one column, but its shape is {X.shape}.")
    labels = as_vector(
        "y", encode_binary(np.ravel(y) if np.shape(y)[1:] == (1,) else y)[0], len(X), "row of X"
    )
    start = as_vector("w0", w0, X.shape[1], "column of X")
    lam, eps = number("lam", lam, required=True), number("eps", eps, required=True)
    with working_precision(X, start) as precision:
        if not is_tracing():
            require_finite("X", X)
            require_finite("w0", start)
        objective = logistic_objective(precision.put(X), precision.put(labels), lam)
        outcome = solve(objective, precision.put(start), method, gtol=eps, **options)
        w = precision.fetch(outcome.solution.x)
    warn_unless_optimal(
        _Run(fun=outcome.solution.fun, status=outcome.status, nit=outcome.nit, history=outcome.history)
    )
    return w.reshape(np.shape(w0)), outcome.history.fun


@pytree
class _Run(Result):
    def _explain(self, status: Status) -> str:
        values, norms = self.history.fun, self.history.grad_norm
        if status == Status.NONFINITE or np.diff(values[-20:]).max(initial=0) > 1e-5 * abs(values[-1]):
            reason = (
                "The iterates diverge, because the steps are too long. Shorten them, or use a line search."
            )
        elif status == Status.MAX_ITER:
            reason = "That is the iteration limit. Standardise the features, or take longer steps."
        else:
            reason = "Rounding error stops further progress. Raise eps."
        return f"It did not converge: the gradient norm is {norms[-1]:.3g} after {self.nit:,} steps. {reason}"
