"""The bootstrap's weights, drawn on demand so that they are never held whole."""

from typing import Any

import jax
import numpy as np

_BLOCK_ENTRIES = 1 << 14


def read_seed(seed: Any) -> Any:
    """Entropy for NumPy, from a number, a NumPy generator, a JAX key, or `None` to draw afresh."""
    if isinstance(seed, np.random.Generator | np.random.RandomState):
        return int.from_bytes(seed.bytes(16))
    if isinstance(seed, jax.Array) and (seed.ndim or not jax.numpy.issubdtype(seed.dtype, np.number)):
        return jax.random.key_data(seed).ravel().tolist()
    if not (seed is None or (hasattr(seed, "__index__") and np.ndim(seed) == 0 and seed >= 0)):
        raise ValueError(f"seed must be a whole number from 0 up, a generator, a key or None, not {seed!r}.")
    return np.random.SeedSequence(None if seed is None else int(seed)).entropy


class Resamples:
    """A (replicates, rows) array of weights that can only be sliced. A row depends on the seed and its index.

    Whole-number weights are counts of observations, which are drawn one by one. With any other weights the
    rows are drawn, and keep their weight.
    """

    def __init__(self, replicates: int, rows: int, weights: np.ndarray | None, seed: Any) -> None:
        self.replicates, self.rows, self.weights = replicates, rows, weights
        self.are_counts = weights is not None and (weights % 1 == 0).all() and weights.sum() < 2**53
        self._entropy = read_seed(seed)
        # A power of two, so that chunks seldom cut a block.
        self._block = 1 << max(_BLOCK_ENTRIES // rows, 1).bit_length() - 1

    def __getitem__(self, span: slice) -> np.ndarray:
        first, last, _ = span.indices(self.replicates)
        blocks = [self._draw(block) for block in range(first // self._block, -(-last // self._block))]
        return np.concatenate(blocks)[first % self._block :][: last - first]

    def _draw(self, block: int) -> np.ndarray:
        rng = np.random.default_rng(np.random.SeedSequence(self._entropy, spawn_key=(block,)))
        if self.weights is None:
            return self._uniform_counts(rng, self.rows)
        used = self.weights[self.weights > 0]
        drawn = np.zeros((self._block, self.rows))
        if self.are_counts:
            drawn[:, self.weights > 0] = rng.multinomial(int(used.sum()), used / used.sum(), self._block)
        else:
            drawn[:, self.weights > 0] = used * self._uniform_counts(rng, len(used))
        return drawn

    def _uniform_counts(self, rng: np.random.Generator, rows: int) -> np.ndarray:
        picks = rng.integers(rows, size=(self._block, rows)) + rows * np.arange(self._block)[:, None]
        return np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape)
