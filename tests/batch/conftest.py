"""Tests share one shape of X and one chunk size, since compilation is most of their cost."""

import numpy as np
import pytest

from benchmarks.problems import dataset
from jaxopt_hw.glm.batch.solve import BatchSolver


@pytest.fixture(scope="session")
def data():
    return dataset(120, 4, seed=3)


@pytest.fixture(scope="session")
def resamples():
    return np.random.default_rng(0).multinomial(120, np.full(120, 1 / 120), 15).astype(float)


@pytest.fixture
def solved_alone(monkeypatch):
    """The fits that the fast route leaves to the single-fit solver."""
    indices, solve = [], BatchSolver._solve_alone

    def spy(solver, fits, index, *rest):
        indices.append(int(index))
        solve(solver, fits, index, *rest)

    monkeypatch.setattr(BatchSolver, "_solve_alone", spy)
    return indices
