"""`jaxopt-hw fit` beside a script with pandas and statsmodels: python -m benchmarks.command BANK_CSV

BANK_CSV is bank.csv of the UCI Bank Marketing data. Each figure is the wall time of a whole process.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import describe_machine, milliseconds, table, time_once

PEER = """
import sys, pandas, statsmodels.formula.api as smf
frame = pandas.read_csv(sys.argv[1], sep=sys.argv[2])
frame["y"] = (frame["y"] == "yes").astype(int)
fit = smf.logit(sys.argv[3], frame).fit(disp=0)
print(fit.summary())
print(-2 * fit.llf)
"""


def write_large(path: Path, rows: int = 100_000, columns: int = 40) -> None:
    rng = np.random.default_rng()
    X = rng.normal(size=(rows, columns)).round(5)
    event = X @ rng.normal(size=columns) / np.sqrt(columns) + rng.logistic(size=rows) > 0
    frame = pd.DataFrame(X).add_prefix("v").assign(g=rng.choice(list("abcdefgh"), rows))
    frame.assign(y=np.where(event, "yes", "no")).to_csv(path, index=False)


def compare(path: Path, separator: str, extra_terms: str, repeats: int) -> list[str]:
    columns = pd.read_csv(path, sep=separator, nrows=0).columns.drop("y")
    formula = "y ~ " + " + ".join(columns) + extra_terms
    with tempfile.TemporaryDirectory() as cache:
        # Bytecode is written, as it is for an installed package.
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": ""}

        def python(*arguments: str) -> str:
            return subprocess.check_output([sys.executable, *arguments], env=environment, text=True)

        ours = partial(python, "-m", "jaxopt_hw", "fit", str(path), "--formula", formula)
        peer = partial(python, "-c", PEER, str(path), separator, formula)
        first, _ = time_once(ours)
        deviances = json.loads(ours("--json"))["deviance"], float(peer().split()[-1])
        np.testing.assert_allclose(*deviances, rtol=1e-8)
        times = [(time_once(ours)[0], time_once(peer)[0]) for _ in range(repeats)]
    mine, theirs = (statistics.median(column) for column in zip(*times, strict=True))
    return [*map(milliseconds, (first, mine, theirs)), f"{theirs / mine:.2f}x"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bank", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_large(large := Path(folder) / "large.csv")
        rows = [
            ["bank.csv", *compare(arguments.bank, ";", "", arguments.repeats)],
            [
                "bank.csv, with an interaction",
                *compare(arguments.bank, ";", " + age:marital", arguments.repeats),
            ],
            ["100,000×42", *compare(large, ",", "", arguments.repeats)],
        ]
    print(describe_machine("duckdb", "pandas", "statsmodels"))
    print(table(["file", "first run, ms", "repeated, ms", "statsmodels, ms", "speed-up"], rows))


if __name__ == "__main__":
    main()
