"""LPs, QPs and L1 fits against other solvers: python -m benchmarks.qp_speed [small medium large wide l1]

Each peer gets the loosest tolerance at which its value and its constraints are right to 1e-8 (relative).
"""

import argparse
import multiprocessing
import resource
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.linear_model import QuantileRegressor
from tqdm import tqdm

import jaxopt_hw as jh
from benchmarks.lp_problems import tall_lp, tall_qp, wide_lp
from benchmarks.qp_peers import PEERS, from_arguments
from benchmarks.timing import describe_machine, in_rounds, measure, milliseconds, table, time_once

ACCURACY = 1e-8
TOLERANCES = 10.0 ** -np.arange(5, 12)
# A peer that takes this many times as long as the fastest, and over a second, is stopped.
PATIENCE = 2
SHAPES = {"small": (100, 50), "medium": (1000, 200), "large": (3000, 600)}


def finishes_within(call: Callable, seconds: float) -> bool:
    """Tried in another process, since some peers overrun their own time limit by minutes."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(int)
        job = pool.apply_async(call)
        job.wait(seconds)
        return job.ready()


def contest(name: str, arguments: dict) -> dict:
    """Seconds for our first and warm calls, and for each peer. One that misses or is stopped has `None`."""
    our_call = partial(jh.solve_qp if "P" in arguments else jh.linprog, **arguments)
    ours = measure(our_call, budget=0.2)
    problem, best = from_arguments(arguments), ours.result.fun
    assert ours.result.success and problem.violation(ours.result.x) <= ACCURACY
    peers: dict[str, float | None] = dict.fromkeys(PEERS)
    stopped, calls = {}, {}
    for peer, solve in PEERS.items():
        limit = max(PATIENCE * min(filter(None, peers.values()), default=np.inf), 1.0)
        if (
            calls
            and problem.A.size > 1e6
            and not finishes_within(partial(solve, problem, TOLERANCES[0], limit), limit)
        ):
            stopped[peer] = limit
            continue
        for tol in TOLERANCES:
            seconds, x = time_once(call := partial(solve, problem, tol, limit))
            if abs(problem.value(x) / best - 1) <= ACCURACY and problem.violation(x) <= ACCURACY:
                peers[peer], calls[peer] = seconds if seconds > 0.2 else measure(call, budget=0.2).warm, call
                break
            if seconds > limit:
                stopped[peer] = limit
                break
    fastest = min(calls, key=peers.get)
    warm, peers[fastest] = in_rounds([our_call, calls[fastest]], rounds=3)
    return {"problem": name, "first": ours.first, "warm": warm, "peers": peers, "stopped": stopped}


def l1_contest(rows: int, columns: int, seed: int = 0) -> dict:
    rng = np.random.default_rng(seed)
    A = rng.standard_normal((rows, columns))
    b = A @ rng.standard_normal(columns) + rng.standard_t(2, rows)
    ours = measure(partial(jh.l1_fit, A, b))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    model = QuantileRegressor(alpha=0, fit_intercept=False, solver="highs-ipm")
    seconds, _ = time_once(partial(model.fit, A, b))
    assert ours.result.success and abs(ours.result.residual).sum() <= abs(A @ model.coef_ - b).sum() * (
        1 + ACCURACY
    )
    name = f"L1 fit {rows:,}×{columns}"
    return {
        "problem": name,
        "first": ours.first,
        "warm": ours.warm,
        "peers": {"QuantileRegressor": seconds},
        "peak kB": peak,
    }


def show(contests: list[dict]) -> None:
    def cells(row: dict) -> list[str]:
        stopped = {peer: f"> {milliseconds(limit)}" for peer, limit in row.get("stopped", {}).items()}
        peers = [stopped.get(peer, milliseconds(seconds)) for peer, seconds in row["peers"].items()]
        ratio = min(filter(None, row["peers"].values())) / row["warm"]
        return [
            row["problem"],
            milliseconds(row["first"]),
            milliseconds(row["warm"]),
            *peers,
            f"{ratio:.2f}x",
        ]

    if contests:
        print(
            table(
                ["ms", "first call", "warm", *contests[0]["peers"], "speed-up"], list(map(cells, contests))
            ),
            "\n",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=["l1", *SHAPES, "wide"])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(describe_machine("piqp", "cvxopt", "clarabel", "highspy", "scikit-learn"), "\n")
    if "l1" in options.names:
        show([fit := l1_contest(20_000, 50, options.seed)])
        print(f"Peak memory of the process after our L1 fits: {fit['peak kB'] / 1000:.0f} MB\n")
    kinds = {"LP": tall_lp, "QP": tall_qp}
    plan = [(*kind, SHAPES[name]) for name in SHAPES if name in options.names for kind in kinds.items()]
    plan += [("Standard LP", wide_lp, (600, 3000))] * ("wide" in options.names)
    show(
        [
            contest(f"{kind} {m}×{n}", make(m, n, options.seed))
            for kind, make, (m, n) in tqdm(plan, disable=None)
        ]
    )


if __name__ == "__main__":
    main()
