"""Wrappers that make a user's function cheap and safe to call at hundreds of points."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxopt_hw.objectives.program import Program, trace

_run = jax.jit(Program.__call__, static_argnums=0)


class Compiled:
    """A JAX function of flat vectors. It is traced afresh, since `jit` would miss a changed global."""

    _structure: Any

    def __init__(self, function: Callable[..., Any], *inputs: jax.ShapeDtypeStruct) -> None:
        def noting_structure(*vectors: Any) -> list[Any]:
            leaves, self._structure = jax.tree.flatten(function(*vectors))
            return leaves

        self._function, self._inputs = noting_structure, inputs
        # A GPU would otherwise round the function's float32 products to TF32.
        with jax.default_matmul_precision("highest"):
            self._program, constants = trace(noting_structure, *inputs)
        self._constants = jax.device_put(constants)

    def __call__(self, *vectors: np.ndarray) -> Any:
        vectors = tuple(vector.astype(self._inputs[0].dtype) for vector in vectors)
        return self._structure.unflatten(_run(self._program, self._constants, *vectors))

    @property
    def uses_float32(self) -> bool:
        return "f32[" in str(jax.make_jaxpr(self._function)(*self._inputs))


class FlatFunction:
    """A function whose result has a fixed shape, and is NaN wherever the function fails."""

    def __init__(self, call: Callable[..., Any], flatten: Callable[[Any], Any], result_at_x0: Any) -> None:
        self.call, self._flatten = call, flatten
        self.at_x0 = flatten(result_at_x0)
        dtypes = {getattr(leaf, "dtype", np.dtype(float)) for leaf in jax.tree.leaves(result_at_x0)}
        spacings = [float(jnp.finfo(dtype).eps) for dtype in dtypes if jnp.issubdtype(dtype, jnp.floating)]
        self.eps = max([float(np.finfo(float).eps), *spacings])

    def __call__(self, *vectors: np.ndarray) -> Any:
        try:
            return self._flatten(self.call(*vectors))
        except Exception:  # Outside its domain a function may raise anything.
            return self.at_x0 * np.nan

    @property
    def uses_float32(self) -> bool:
        return self.eps > float(np.finfo(float).eps) or (
            isinstance(self.call, Compiled) and self.call.uses_float32
        )
