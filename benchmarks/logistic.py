"""Ridge logistic regression on six problems, beside scikit-learn, glum and optax.

Usage: python -m benchmarks.logistic [--spam spamData.mat] [--only NAME ...] [--peers NAME ...] [--plot FILE]
"""

import argparse
import json
import statistics
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import jaxopt_hw as jh
from benchmarks.glm_peers import ACCURACY, Task, accurate_call, peers
from benchmarks.problems import dataset
from benchmarks.timing import describe_machine, in_rounds, measure, milliseconds, table
from jaxopt_hw import datasets


def six_problems(spam_path: str | None, seed: int) -> dict[str, Callable[[], Any]]:
    def spam() -> tuple[np.ndarray, np.ndarray]:
        X, y, _, _ = datasets.load_spam(spam_path)
        return np.log(X + 0.1), y

    return {
        "WDBC 569×30": datasets.load_wdbc,
        "spam 3065×57": spam,
        "independent 200,000×100": partial(dataset, 200_000, 100, correlated=False, seed=seed),
        "correlated 200,000×100": partial(dataset, 200_000, 100, seed=seed),
        "correlated 50,000×500": partial(dataset, 50_000, 500, seed=seed),
        "correlated 10,000×2,000": partial(dataset, 10_000, 2_000, seed=seed),
    }


def contest(
    name: str, task: Task, chosen: Collection[str] | None = None, timed: Any = None
) -> dict[str, Any]:
    """Our first and warm time, each peer's warm time, and the ratio to the fastest peer.

    `timed` is another way to run our fit, which gives the coefficients and the intercept.
    """
    fit = partial(jh.fit_glm, task.X, task.y, task.family, task.l2, task.l1, task.intercept)
    first, warm, ours = measure(timed or fit, budget=0.3)
    reference = fit(tol=1e-14)
    best = task.objective(reference.coef, reference.intercept)

    def gap(coef: Any, intercept: Any) -> float:
        relative = task.objective(coef, intercept) / best - 1
        assert not relative < -1e-11, "a peer beat our optimum"
        return relative

    assert gap(*ours) <= ACCURACY if timed else ours.success and gap(ours.coef, ours.intercept) <= ACCURACY
    times: dict[str, float | None] = {}
    fastest, winner = np.inf, None
    for peer, solve in peers(task).items():
        if not chosen or peer in chosen:
            found = accurate_call(solve, gap, limit=1.5 * fastest if winner else 20 * warm + 1)
            times[peer] = found and found[0]
            if found and found[0] < fastest:
                fastest, winner = found[0], (peer, found[1])
    if winner:
        warm, times[winner[0]] = in_rounds([timed or fit, winner[1]], 5 if fastest < 1 else 1)
    fastest = min(filter(None, times.values()), default=np.inf)
    row = {"problem": name, "first": first, "warm": warm, "peers": times, "ratio": fastest / warm}
    print(
        f"{name}: {milliseconds(warm)} ms, {row['ratio']:.1f}x",
        {peer: _cell(seconds) for peer, seconds in times.items()},
    )
    return row


def _cell(seconds: float | None) -> str:
    return "slower" if seconds is None else milliseconds(seconds)


def plot(rows: list[dict[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.1 + 0.3 * len(rows)), layout="constrained")
    axes, labels = figure.subplots(), []
    for row in rows:
        seconds, peer = min((seconds or np.inf, peer) for peer, seconds in row["peers"].items())
        labels.append(
            f"{row['ratio']:.1f}x  ({milliseconds(row['warm'])} ms; {peer} {milliseconds(seconds)})"
        )
    bars = axes.barh([row["problem"] for row in rows], [row["ratio"] for row in rows], color="#2b6ca3")
    axes.bar_label(bars, labels, padding=4, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(
        xlabel="Speed-up over the fastest peer, warm, at equal accuracy", xlim=(0, 1.9 * axes.get_xlim()[1])
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    figure.savefig(path, dpi=110)


def report(rows: list[dict[str, Any]]) -> str:
    names = list(dict.fromkeys(peer for row in rows for peer in row["peers"]))
    cells = [
        [row["problem"], milliseconds(row["first"]), milliseconds(row["warm"])]
        + [_cell(row["peers"][peer]) if peer in row["peers"] else "" for peer in names]
        + [f"{row['ratio']:.1f}"]
        for row in rows
    ]
    mean = statistics.geometric_mean(row["ratio"] for row in rows if row["ratio"] < np.inf)
    header = ["milliseconds", "first call", "warm", *names, "ratio"]
    return f"{table(header, cells)}\n\nGeometric mean of the ratios: {mean:.1f}"


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--only", nargs="+", default=[""], help="problems whose names hold one of these")
    arguments.add_argument("--peers", nargs="+", help="default: all that are installed")
    arguments.add_argument("--seed", type=int, default=0)
    arguments.add_argument("--json", type=Path, help="also write the rows here")
    arguments.add_argument("--plot", type=Path, help="also draw the ratios here")
    return arguments


def finish(rows: list[dict[str, Any]], arguments: argparse.Namespace) -> None:
    print(f"\n{describe_machine('scikit-learn', 'optax')}\n\n{report(rows)}")
    if arguments.json:
        arguments.json.write_text(json.dumps(rows, indent=1))
    if arguments.plot:
        plot(rows, arguments.plot)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--spam", help="path of spamData.mat (default: download it)")
    arguments, rows = options.parse_args(), []
    for name, load in six_problems(arguments.spam, arguments.seed).items():
        if any(part in name for part in arguments.only):
            X, y = load()
            for intercept, suffix in ((False, ""), (True, " + intercept")):
                rows.append(
                    contest(name + suffix, Task(X, y.astype(float), intercept=intercept), arguments.peers)
                )
    finish(rows, arguments)


if __name__ == "__main__":
    main()
