"""`jaxopt-hw` beside scripts with pandas and statsmodels: python -m benchmarks.command BANK_CSV

BANK_CSV is bank.csv of the UCI Bank Marketing data. Each figure is the wall time of a whole process.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import describe_machine, milliseconds, table, time_once

PEER_FIT = """
import sys, pandas, statsmodels.formula.api as smf
frame = pandas.read_csv(sys.argv[1], sep=sys.argv[2])
frame["y"] = (frame["y"] == "yes").astype(int)
fit = smf.logit(sys.argv[3], frame).fit(disp=0)
print(fit.summary())
print(-2 * fit.llf)
if len(sys.argv) > 4:
    fit.save(sys.argv[4])
"""
PEER_PREDICT = """
import sys, pandas
chances = pandas.read_pickle(sys.argv[3]).predict(pandas.read_csv(sys.argv[1], sep=sys.argv[2]))
classes = (chances > 0.5).map({True: "yes", False: "no"})
sys.stdout.write(pandas.DataFrame({"prediction": chances, "class": classes}).to_csv(index=False))
"""


def write_large(path: Path, rows: int = 100_000, columns: int = 40, levels: int = 8) -> Path:
    """A CSV file of numeric columns, one categorical column and a response of yes or no."""
    rng = np.random.default_rng()
    X = rng.normal(size=(rows, columns)).round(5)
    event = X @ rng.normal(size=columns) / np.sqrt(columns) + rng.logistic(size=rows) > 0
    frame = pd.DataFrame(X).add_prefix("v").assign(g=rng.choice([f"g{i}" for i in range(levels)], rows))
    frame.assign(y=np.where(event, "yes", "no")).to_csv(path, index=False)
    return path


@contextmanager
def _fresh_cache() -> Iterator[tuple[Callable[..., str], Path]]:
    """A function that runs Python with an empty compilation cache, and a folder for scratch files."""
    with tempfile.TemporaryDirectory() as folder:
        # Bytecode is written, as it is for an installed package.
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": folder, "PYTHONDONTWRITEBYTECODE": ""}

        def python(*arguments: object) -> str:
            # Into a file: a pipe would time its reader too.
            with tempfile.TemporaryFile("w+") as output:
                subprocess.check_call([sys.executable, *map(str, arguments)], env=environment, stdout=output)
                output.seek(0)
                return output.read()

        yield python, Path(folder)


def _formula(path: Path, separator: str) -> str:
    return "y ~ " + " + ".join(pd.read_csv(path, sep=separator, nrows=0).columns.drop("y"))


def _row(problem: str, first: float, ours: Callable, peer: Callable, repeats: int) -> dict:
    times = [(time_once(ours)[0], time_once(peer)[0]) for _ in range(repeats)]
    mine, theirs = (statistics.median(column) for column in zip(*times, strict=True))
    return {"problem": problem, "first": first, "warm": mine, "peers": {"statsmodels": theirs}}


def compare(path: Path, separator: str = ",", extra_terms: str = "", repeats: int = 3) -> dict:
    """Seconds to fit y to all other columns and print the summary. The deviances must agree."""
    formula = _formula(path, separator) + extra_terms
    with _fresh_cache() as (python, _):
        ours = partial(python, "-m", "jaxopt_hw", "fit", path, "--formula", formula)
        peer = partial(python, "-c", PEER_FIT, path, separator, formula)
        first, printed = time_once(partial(ours, "--json"))
        np.testing.assert_allclose(json.loads(printed)["deviance"], float(peer().split()[-1]), rtol=1e-8)
        return _row(f"fit {path.name}{extra_terms}", first, ours, peer, repeats)


def compare_predictions(training: Path, path: Path, separator: str = ",", repeats: int = 3) -> dict:
    """Seconds to load a model that was fitted to `training`, and print its predictions for `path`."""
    formula = _formula(training, separator)
    with _fresh_cache() as (python, folder):
        python("-m", "jaxopt_hw", "fit", training, "--formula", formula, "--save", folder / "model.json")
        python("-c", PEER_FIT, training, separator, formula, folder / "model.pickle")
        ours = partial(python, "-m", "jaxopt_hw", "predict", folder / "model.json", path)
        peer = partial(python, "-c", PEER_PREDICT, path, separator, folder / "model.pickle")
        first, printed = time_once(ours)
        chances = (np.loadtxt(text.splitlines()[1:], delimiter=",", usecols=0) for text in (printed, peer()))
        np.testing.assert_allclose(*chances, atol=1e-6)
        return _row(f"predict {path.name}", first, ours, peer, repeats)


def _rows(bank: Path, folder: Path, repeats: int) -> Iterator[dict]:
    yield compare(bank, ";", "", repeats)
    yield compare(bank, ";", " + age:marital", repeats)
    yield compare_predictions(bank, bank, ";", repeats)
    for rows, columns, levels in ((100_000, 40, 8), (5000, 400, 8), (100_000, 4, 100), (500_000, 10, 8)):
        path = write_large(folder / f"{rows}x{columns}_{levels}_levels.csv", rows, columns, levels)
        yield compare(path, repeats=repeats)
    yield compare_predictions(write_large(folder / "training.csv", 2000, columns), path, repeats=repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bank", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        for row in _rows(arguments.bank, Path(folder), arguments.repeats):
            times = row["first"], row["warm"], row["peers"]["statsmodels"]
            lines.append([row["problem"], *map(milliseconds, times), f"{times[2] / times[1]:.2f}x"])
    print(describe_machine("duckdb", "pandas", "statsmodels"))
    print(table(["command", "first run, ms", "repeated, ms", "statsmodels, ms", "speed-up"], lines))


if __name__ == "__main__":
    main()
