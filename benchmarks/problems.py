"""Seeded data for the GLM benchmarks."""

import numpy as np


def features(rows: int, columns: int, correlated: bool, rng: np.random.Generator) -> np.ndarray:
    """Standard normal columns, or noisy mixes of a few factors that are then shifted and scaled."""
    X = rng.standard_normal((rows, columns))
    if correlated:
        factors = max(columns // 10, 1)
        X *= 0.3
        X += rng.standard_normal((rows, factors)) @ (rng.standard_normal((factors, columns)) / factors**0.5)
        X += rng.standard_normal(columns)
        X *= np.exp(rng.standard_normal(columns))
    return X


def margins(X: np.ndarray, rng: np.random.Generator, mean: float, deviation: float) -> np.ndarray:
    z = X @ (rng.standard_normal(X.shape[1]) / X[:1000].std(0).clip(0.1))
    return mean + deviation * (z - z.mean()) / z.std()


def response(X: np.ndarray, family: str, rng: np.random.Generator, mean: float = -1.0) -> np.ndarray:
    if family == "binomial":
        return (rng.logistic(size=len(X)) < margins(X, rng, mean, 2.5)).astype(float)
    if family == "multinomial":
        scores = np.stack([margins(X, rng, 0, 1.5) for _ in range(10)], 1)
        return (scores + rng.gumbel(size=scores.shape)).argmax(1)
    z = margins(X, rng, 0.5, 0.8)
    if family == "poisson":
        return rng.poisson(np.exp(z)).astype(float)
    return rng.gamma(2, np.exp(z) / 2) if family == "gamma" else z + rng.standard_normal(len(z))


def dataset(
    rows: int, columns: int, correlated: bool = True, family: str = "binomial", seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    X = features(rows, columns, correlated, rng)
    return X, response(X, family, rng)
