"""What the scikit-learn estimators add to `fit_glm`: python -m benchmarks.estimators"""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn import linear_model

import jaxopt_hw as jh
from benchmarks.timing import describe_machine, measure, milliseconds, table, time_once
from jaxopt_hw.sklearn import LogisticRegression, PoissonRegressor

Call = Callable[[], Any]


def in_turns(first: Call, second: Call, budget: float = 2.0) -> list[float]:
    """Median warm seconds of two calls. They alternate, since their difference is smaller than the drift."""
    first(), second()
    times: list[tuple[float, float]] = []
    while len(times) < 7 or sum(map(sum, times)) < budget:
        times.append((time_once(first)[0], time_once(second)[0]))
    return [statistics.median(column) for column in zip(*times, strict=True)]


def cases(X: np.ndarray, rng: np.random.Generator) -> Iterator[tuple[str, Call, Call]]:
    rows, columns = X.shape
    margin = X @ rng.normal(size=columns) / np.sqrt(columns)
    labels, counts = (margin + rng.logistic(size=rows) > 0).astype(int), rng.poisson(np.exp(margin / 2))
    frame, words = pd.DataFrame(X).add_prefix("x"), pd.Series(np.where(labels, "yes", "no"))
    for name, data in (("logistic", (X, labels)), ("logistic, data frame and strings", (frame, words))):
        yield name, partial(jh.fit_glm, *data, l2=1.0), partial(LogisticRegression().fit, *data)
    direct = partial(jh.fit_glm, X, counts, "poisson", l2=1e-3 * rows)
    yield "Poisson", direct, partial(PoissonRegressor(alpha=1e-3).fit, X, counts)


def main() -> None:
    rng, fits, predictions = np.random.default_rng(), [], []
    for rows, columns in ((100, 5), (2000, 30), (200_000, 100)):
        X, size = rng.normal(size=(rows, columns)), f"{rows:,}×{columns}"
        for name, direct, estimator in cases(X, rng):
            base, ours = in_turns(direct, estimator)
            fits.append([name, size, milliseconds(base), milliseconds(ours), f"{ours / base - 1:+.0%}"])
        for form, data in (("array", X), ("data frame", pd.DataFrame(X).add_prefix("x"))):
            kinds = LogisticRegression, linear_model.LogisticRegression
            models = [kind().fit(data[:100], X[:100, 0] > 0) for kind in kinds]
            ours, theirs = (measure(partial(model.predict_proba, data), 0.3).warm for model in models)
            predictions.append(
                [form, size, milliseconds(ours), milliseconds(theirs), f"{theirs / ours:.1f}x"]
            )
    print(describe_machine("scikit-learn"))
    print(table(["fit", "size", "fit_glm, ms", "estimator, ms", "added"], fits), end="\n\n")
    print(table(["predict_proba", "size", "ours, ms", "scikit-learn, ms", "speed-up"], predictions))


if __name__ == "__main__":
    main()
