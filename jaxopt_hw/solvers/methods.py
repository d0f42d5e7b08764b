"""The smooth methods by name, for any objective."""

from typing import Any

import jax

from jaxopt_hw.core.driver import Outcome, run
from jaxopt_hw.core.memory import require_memory
from jaxopt_hw.core.validation import count, number
from jaxopt_hw.objectives.base import Objective
from jaxopt_hw.objectives.layout import Layout
from jaxopt_hw.solvers.descent import Descent
from jaxopt_hw.solvers.gradient_descent import GradientDescent
from jaxopt_hw.solvers.iterate import Method
from jaxopt_hw.solvers.lbfgs import LBFGS
from jaxopt_hw.solvers.nesterov import Nesterov
from jaxopt_hw.solvers.newton import DampedNewton, Newton, PureNewton
from jaxopt_hw.solvers.optax_method import OptaxMethod, Optimiser
from jaxopt_hw.solvers.stopping import Tolerances

_OPTIONS = {
    "gd": {"step_size"},
    "nesterov": {"step_size"},
    "lbfgs": {"memory"},
    "newton": {"line_search"},
    "damped_newton": set(),
}
_HESSIAN_COPIES = 5


def solve(
    objective: Objective, x0: Any, method: Any, *, tol: Any = None, max_iter: Any = None, **options: Any
) -> Outcome:
    """Minimise `objective` from the flat `x0`. The method and options are those of `minimize`.

    The outcome's solution has `x`, `fun` and `jac`.
    """
    layout = Layout(jax.tree.structure(0), (x0.shape,))
    solver, max_iter = configure(method, layout, tol=tol, max_iter=max_iter, **options)
    return run(solver, objective, x0, max_iter)


def configure(
    method: Any,
    layout: Layout,
    *,
    tol: Any,
    max_iter: Any,
    gtol: Any = None,
    xtol: Any = None,
    **options: Any,
) -> tuple[Descent, Any]:
    """The solver and its iteration limit, from checked settings. `None` stands for a default."""
    chosen = _method(method, layout, {name: value for name, value in options.items() if value is not None})
    if tol is not None and gtol is not None:
        raise ValueError("Give tol or gtol, not both: gtol replaces the test that tol belongs to.")
    if chosen.second_order:
        size = layout.size
        require_memory(_HESSIAN_COPIES * 8 * size**2, f"A {size}×{size} Hessian (method 'lbfgs' needs none)")
    tolerances = Tolerances(tol=number("tol", tol), gtol=number("gtol", gtol), xtol=number("xtol", xtol))
    limit = count("max_iter", max_iter, chosen.max_iter, least=0)
    return Descent(method=chosen, tolerances=tolerances), limit


def _method(method: Any, layout: Layout, options: dict[str, Any]) -> Method:
    name = method.lower().replace("-", "_") if isinstance(method, str) else None
    name = "lbfgs" if name == "l_bfgs" else name
    if name not in _OPTIONS and not (hasattr(method, "init") and hasattr(method, "update")):
        names = ", ".join(map(repr, _OPTIONS))
        raise ValueError(f"method must be one of {names}, or an optax optimiser, but it is {method!r}.")
    for option in options.keys() - _OPTIONS.get(name or "", set()):
        owners = " or ".join(repr(owner) for owner, known in _OPTIONS.items() if option in known)
        raise ValueError(
            f"{option} applies only to method {owners}." if owners else f"Unknown option {option}."
        )
    match name:
        case "lbfgs":
            return LBFGS(memory=count("memory", options.get("memory"), 10, least=1))
        case "newton":
            return Newton() if options.get("line_search", True) else PureNewton()
        case "damped_newton":
            return DampedNewton()
        case "gd" | "nesterov":
            step_size = number("step_size", options.get("step_size"), zero_allowed=False)
            return GradientDescent(step_size=step_size) if name == "gd" else Nesterov(step_size=step_size)
    return OptaxMethod(optimiser=Optimiser.of(method), layout=layout)
