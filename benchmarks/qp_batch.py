"""1000 QPs of 150×50 against a PIQP loop and qpax: python -m benchmarks.qp_batch [solve] [gradients]

All run in float64, from NumPy input. Each peer gets the loosest tolerance at which all values are right to
1e-8 (relative). The gradients are those of the sum of ‖x‖² in P, q, A and b.
"""

import sys
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import qpax

import jaxopt_hw as jh
from benchmarks.lp_problems import tall_qp
from benchmarks.qp_peers import Problem, from_arguments, piqp_dense
from benchmarks.qp_speed import ACCURACY, TOLERANCES, show
from benchmarks.timing import describe_machine, measure

COUNT, ROWS, COLUMNS = 1000, 150, 50


def ours(P, q, A, b):
    return jh.solve_qp(P, q, A, upper=b).x


def with_qpax(tol: float, P, q, A, b):
    return qpax.solve_qp_primal(P, q, jnp.zeros((0, len(q))), jnp.zeros(0), A, b, solver_tol=tol)


def mapped(solve: Callable) -> Callable:
    return lambda *arrays: jax.lax.map(lambda problem: solve(*problem), arrays)


def gradients(solve_all: Callable) -> Callable:
    return jax.grad(lambda *arrays: jnp.sum(solve_all(*arrays) ** 2), range(4))


def main(names: list[str]) -> None:
    jax.config.update("jax_enable_x64", True)
    print(describe_machine("piqp", "qpax"), "\n")
    problems = [from_arguments(tall_qp(ROWS, COLUMNS, seed)) for seed in range(COUNT)]
    arrays = [np.stack(part) for part in list(zip(*problems, strict=True))[:4]]
    first, warm, solutions = measure(partial(jax.jit(jax.vmap(ours)), *arrays))
    values = np.array(list(map(Problem.value, problems, np.asarray(solutions))))

    def loosest(solve_all: Callable) -> float:
        for tol in TOLERANCES:
            found = list(map(Problem.value, problems, np.asarray(solve_all(tol))))
            if abs(found / values - 1).max() <= ACCURACY:
                return tol
        raise RuntimeError("A peer disagrees with our values at every tolerance.")

    def piqp_loop(tol: float) -> list:
        return [piqp_dense(problem, tol, np.inf) for problem in problems]

    trial = jax.jit(lambda tol, *arrays: mapped(partial(with_qpax, tol))(*arrays))
    theirs = partial(with_qpax, loosest(lambda tol: trial(tol, *arrays)))
    batchings = {"qpax, vmap": jax.vmap(theirs), "qpax, lax.map": mapped(theirs)}
    if "solve" in names:
        peers = {name: measure(partial(jax.jit(solve), *arrays)).warm for name, solve in batchings.items()}
        peers["PIQP loop"] = measure(partial(piqp_loop, loosest(piqp_loop))).warm
        show([{"problem": "solve", "first": first, "warm": warm, "peers": peers}])
    if "gradients" in names:
        first, warm, _ = measure(partial(jax.jit(gradients(jax.vmap(ours))), *arrays))
        peers = {
            name: measure(partial(jax.jit(gradients(solve)), *arrays)).warm
            for name, solve in batchings.items()
        }
        show([{"problem": "with gradients", "first": first, "warm": warm, "peers": peers}])


if __name__ == "__main__":
    main(sys.argv[1:] or ["solve", "gradients"])
