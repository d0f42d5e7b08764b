"""What a fresh process pays: imports, compilation and one fit of 200,000×100, beside scikit-learn."""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.problems import dataset
from benchmarks.timing import describe_machine, milliseconds, table, time_once

SCRIPT = """
import sys, time, numpy as np
X, y = np.load(sys.argv[1] + "/X.npy"), np.load(sys.argv[1] + "/y.npy")
marks = [time.perf_counter()]
{imports}
for _ in range(int(sys.argv[2])):
    marks.append(time.perf_counter())
    {fit}
print(np.diff([*marks, time.perf_counter()]).tolist())
"""
CONTESTANTS = {
    "jaxopt_hw": {"imports": "from jaxopt_hw import fit_glm", "fit": "fit_glm(X, y, l2=1)"},
    "scikit-learn": {
        "imports": "from sklearn.linear_model import LogisticRegression",
        "fit": "LogisticRegression(solver='newton-cholesky').fit(X, y)",
    },
}


def stages(folder: str, parts: dict[str, str]) -> list[float]:
    """Seconds for a whole process with one fit; then for another's imports, first fit and second fit."""
    command = [sys.executable, "-c", SCRIPT.format(**parts), folder]
    whole, _ = time_once(lambda: subprocess.check_output([*command, "1"]))
    return [whole, *json.loads(subprocess.check_output([*command, "2"]))]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, array in zip("Xy", dataset(200_000, 100), strict=True):
            np.save(Path(folder, name), array)
        rounds = [{name: stages(folder, parts) for name, parts in CONTESTANTS.items()} for _ in range(5)]
    rows = [
        [
            name,
            *(
                milliseconds(statistics.median(times))
                for times in zip(*(r[name] for r in rounds), strict=True)
            ),
        ]
        for name in CONTESTANTS
    ]
    print(describe_machine("scikit-learn"))
    print(table(["milliseconds", "whole process", "imports", "first fit", "second fit"], rows))


if __name__ == "__main__":
    main()
