"""A pytree of small arrays as a few flat ones, since each array that a program passes takes time."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


@dataclass(frozen=True)
class Place:
    """Where one leaf lies among the flat arrays."""

    array: int
    span: slice
    shape: tuple[int, ...]
    dtype: np.dtype

    def read(self, arrays: list[Any]) -> Any:
        return arrays[self.array][self.span].reshape(self.shape).astype(self.dtype)

    def fetch(self, arrays: list[np.ndarray]) -> Any:
        """A copy, as a NumPy array or scalar."""
        return self.read(arrays) if self.shape else self.dtype.type(arrays[self.array][self.span.start])


class Packing:
    """Leaves that `dtype` holds exactly share the first array, in order. Each other dtype has its own."""

    def __init__(self, shapes: Any, dtype: np.dtype) -> None:
        self._sizes = {dtype: 0}

        def place(leaf: Any) -> Place:
            exact = np.can_cast(leaf.dtype, dtype) and leaf.dtype not in (np.int64, np.uint64)
            carrier = dtype if exact else leaf.dtype
            start = self._sizes.get(carrier, 0)
            self._sizes[carrier] = stop = start + math.prod(leaf.shape)
            return Place(list(self._sizes).index(carrier), slice(start, stop), leaf.shape, leaf.dtype)

        self.places = jax.tree.map(place, shapes)

    def zeros(self) -> list[np.ndarray]:
        return [np.zeros(size, dtype) for dtype, size in self._sizes.items()]

    def pack(self, tree: Any) -> list[jax.Array]:
        pairs = list(zip(jax.tree.leaves(self.places), jax.tree.leaves(tree), strict=True))
        return [
            jnp.concatenate([leaf.ravel().astype(dtype) for place, leaf in pairs if place.array == index])
            for index, dtype in enumerate(self._sizes)
        ]

    def unpack(self, arrays: list[Any]) -> Any:
        return jax.tree.map(lambda place: place.read(arrays), self.places)
