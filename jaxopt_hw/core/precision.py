"""The precision rule, and transfer between NumPy and the device.

NumPy, pandas and list input is solved in float64 and comes back as NumPy. JAX arrays keep their dtype and
device. No global setting changes: float64 is enabled for the duration of a call, and never under an outer
transformation, where it would break `grad` and `vmap`.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state
from numpy.typing import DTypeLike

from jaxopt_hw.core.threads import in_threads

T = TypeVar("T")

_ALIGNMENT = 64
_SMALL_BYTES = 1 << 16

# A new thread is under no transformation, even if this module is first imported inside a `jit`.
[_UNTRANSFORMED] = in_threads(get_opaque_trace_state)


def is_tracing() -> bool:
    """Whether the caller runs under `jit`, `vmap`, `grad` or another JAX transformation."""
    return get_opaque_trace_state() != _UNTRANSFORMED


def default_platform() -> str:
    """The platform that NumPy input goes to. Unlike `jax.default_backend`, it heeds `jax.default_device`."""
    device: Any = jax.default_device.value
    return jax.default_backend() if device is None else getattr(device, "platform", device)


def platform_of(array: Any) -> str:
    """The platform that a program on this array runs on."""
    if isinstance(array, jax.Array) and not is_tracing():
        return next(iter(array.devices())).platform
    return default_platform()


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An array that `jax.device_put` shares with the CPU backend in place of copying it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def is_aligned(array: np.ndarray) -> bool:
    return array.ctypes.data % _ALIGNMENT == 0


class Precision(NamedTuple):
    """The dtype of one call, and whether its results go back to NumPy (`host`)."""

    dtype: np.dtype
    host: bool

    def put(self, value: Any) -> Any:
        """`value` in the working dtype, ready to pass to a jitted function."""
        if isinstance(value, jax.Array) or not self.host:
            return jnp.asarray(value, self.dtype)
        array = np.asarray(value)
        if array.nbytes <= _SMALL_BYTES:
            # A jitted call transfers a small array faster than `device_put` does. The copy matters:
            # JAX remembers an array that a float32 program has seen, and would reuse that version.
            return array.astype(self.dtype)
        buffer = aligned_zeros(array.shape, self.dtype)
        buffer[...] = array
        return jax.device_put(buffer)

    def fetch(self, tree: T) -> T:
        """`tree` as the caller gets it: writable NumPy arrays and scalars for host input, else unchanged."""
        if not self.host:
            return tree
        return jax.tree.map(lambda leaf: np.array(leaf)[()] if isinstance(leaf, jax.Array) else leaf, tree)


@contextmanager
def working_precision(*inputs: Any) -> Iterator[Precision]:
    """Apply the precision rule to the arrays (or pytrees of arrays) that define a problem."""
    # A nested list of numbers is one input; walking it would cost more than solving.
    leaves = jax.tree.leaves(inputs, is_leaf=_is_list_of_numbers)
    dtypes = [leaf.dtype for leaf in leaves if isinstance(leaf, jax.Array)]
    if not dtypes and not is_tracing():
        with jax.enable_x64(True):
            yield Precision(np.dtype(np.float64), host=True)
        return
    floats = [dtype for dtype in dtypes if jnp.issubdtype(dtype, jnp.floating)]
    yield Precision(jnp.result_type(jnp.float32, *floats) if floats else jnp.result_type(float), host=False)


def _is_list_of_numbers(node: Any) -> bool:
    return isinstance(node, list) and len(node) > 16 and isinstance(node[0], int | float)
