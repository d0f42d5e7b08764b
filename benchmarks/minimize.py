"""`minimize` against SciPy, optimistix and optax on the Moré-Garbow-Hillstrom functions.

Ours runs at its defaults. Each peer gets the loosest tolerance that reaches a published minimum. SciPy gets
compiled derivatives, and optax, which has no solve function, gets a compiled loop.
"""

import argparse
import statistics
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import optimistix
import scipy.optimize

import jaxopt_hw as jh
from benchmarks.minimize_problems import PROBLEMS, Problem
from benchmarks.timing import Timing, describe_machine, measure, milliseconds, table

Solve = Callable[[np.ndarray, float], np.ndarray]

METHODS = ("lbfgs", "newton")
TOLERANCES = 10.0 ** -np.arange(1, 15)
MOST_STEPS = 5000
SECONDS_PER_TIMING = 0.05


def scipy_peers(fun: Any) -> dict[str, Solve]:
    both, hessian = jax.jit(jax.value_and_grad(fun)), jax.jit(jax.hessian(fun))

    def value_and_gradient(x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = both(x)
        return float(value), np.asarray(gradient)

    def solve(method: str, start: np.ndarray, tol: float, hess: Any = None, **options: Any) -> np.ndarray:
        options |= {"maxiter": MOST_STEPS, "gtol": tol}
        return scipy.optimize.minimize(value_and_gradient, start, (), method, True, hess, options=options).x

    return {
        "SciPy L-BFGS-B": partial(solve, "L-BFGS-B", ftol=0),
        "SciPy BFGS": partial(solve, "BFGS"),
        "SciPy trust-exact": partial(solve, "trust-exact", hess=lambda x: np.asarray(hessian(x))),
    }


def optimistix_peer(fun: Any, kind: Any, jit: bool) -> Solve:
    def with_args(x: Any, _: None) -> Any:
        return fun(x)

    def solve(start: Any, solver: Any) -> Any:
        # Its steps are line-search trials.
        return optimistix.minimise(with_args, solver, start, max_steps=10 * MOST_STEPS, throw=False).value

    if jit:
        compiled = jax.jit(lambda start, tol: solve(start, kind(tol, tol)))
        return lambda start, tol: np.asarray(compiled(start, tol))
    solver_for = cache(lambda tol: kind(jnp.asarray(tol), jnp.asarray(tol)))
    return lambda start, tol: np.asarray(solve(start, solver_for(tol)))


def optax_peer(fun: Any) -> Solve:
    optimiser, value_and_grad = optax.lbfgs(), optax.value_and_grad_from_state(fun)

    def step(carry: Any) -> Any:
        x, state = carry
        value, grad = value_and_grad(x, state=state)
        updates, state = optimiser.update(grad, state, x, value=value, grad=grad, value_fn=fun)
        return x + updates, state

    @jax.jit
    def solve(start: Any, tol: Any) -> Any:
        def unfinished(carry: Any) -> Any:
            count, grad = (optax.tree.get(carry[1], name) for name in ("count", "grad"))
            return (count == 0) | ((count < MOST_STEPS) & (abs(grad).max() > tol))

        return jax.lax.while_loop(unfinished, step, (start, optimiser.init(start)))[0]

    return lambda start, tol: np.asarray(solve(start, tol))


def peers(fun: Any, jit: bool) -> dict[str, Solve]:
    return ({} if jit else scipy_peers(fun)) | {
        "optimistix LBFGS": optimistix_peer(fun, optimistix.LBFGS, jit),
        "optimistix BFGS": optimistix_peer(fun, optimistix.BFGS, jit),
        "optax lbfgs": optax_peer(fun),
    }


def time_peer(problem: Problem, solve: Solve) -> float | None:
    """Warm seconds, or `None` if no tolerance reaches a minimum."""
    for tol in TOLERANCES.tolist():
        call = partial(solve, problem.start, tol)
        try:
            if problem.is_minimum(problem.fun(call(), np)):
                return measure(call, SECONDS_PER_TIMING).warm
        except ValueError:  # trust-exact refuses a Hessian that has overflowed.
            return None
    return None


class Row(NamedTuple):
    problem: Problem
    first: float
    ours: dict[str, float | None]
    theirs: dict[str, float | None]
    false_optima: int

    def fastest_peer(self) -> tuple[float, str]:
        return min((seconds or np.inf, name) for name, seconds in self.theirs.items())


def contest(problem: Problem, jit: bool) -> Row:
    residuals = problem.residuals

    def fun(x: Any) -> Any:
        return sum(jnp.sum(part**2) for part in residuals(x, jnp))

    def solve(start: Any, method: str) -> tuple[Any, Any]:
        result = jh.minimize(fun, start, method=method)
        return result.x, result.status

    def time_ours(method: str) -> Timing:
        call = jax.jit(partial(solve, method=method)) if jit else partial(solve, method=method)
        return measure(lambda: tuple(map(np.asarray, call(problem.start))), SECONDS_PER_TIMING)

    timings = {method: time_ours(method) for method in METHODS}
    ours, false_optima = {}, 0
    for method, (_, warm, (x, status)) in timings.items():
        reached, claimed = problem.is_minimum(problem.fun(x, np)), status == jh.Status.OPTIMAL
        ours[method] = warm if reached and claimed else None
        false_optima += claimed and not reached
    theirs = {name: time_peer(problem, solve) for name, solve in peers(fun, jit).items()}
    return Row(problem, timings["lbfgs"].first, ours, theirs, false_optima)


def speedup(pairs: list[tuple[float | None, float | None]]) -> str:
    """The geometric mean of theirs over ours, where both reach a minimum."""
    return f"{statistics.geometric_mean(theirs / ours for ours, theirs in pairs if ours and theirs):.1f}"


def report(rows: list[Row]) -> str:
    times = [
        [row.problem.name, len(row.problem.start), *map(milliseconds, (row.first, *row.ours.values()))]
        + [milliseconds(row.fastest_peer()[0]), row.fastest_peer()[1]]
        for row in rows
    ]
    columns = {name: [(row.ours | row.theirs)[name] for row in rows] for name in (*METHODS, *rows[0].theirs)}
    columns["fastest peer on each function"] = [
        min(filter(None, row.theirs.values()), default=None) for row in rows
    ]
    summary = [
        [name, sum(map(bool, seconds))]
        + [speedup(list(zip(columns[m], seconds, strict=True))) if any(seconds) else "" for m in METHODS]
        for name, seconds in columns.items()
    ]
    return "\n\n".join(
        [
            table(["milliseconds", "n", "first call", *METHODS, "fastest peer", ""], times),
            table(["", f"solved, of {len(rows)}", *(f"speed-up of {method}" for method in METHODS)], summary),
            f"False OPTIMAL verdicts: {sum(row.false_optima for row in rows)}",
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PROBLEMS, default=PROBLEMS, metavar="FUNCTION")
    parser.add_argument("--jit", action="store_true", help="put each JAX solver's whole call inside jax.jit")
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore")
    rows = [contest(PROBLEMS[name], arguments.jit) for name in arguments.only]
    print(f"{describe_machine('scipy', 'optimistix', 'optax')}\n\n{report(rows)}")


if __name__ == "__main__":
    main()
