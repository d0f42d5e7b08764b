"""The user's functions as maps between flat float64 vectors, whether written in NumPy or in JAX."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxopt_hw.check.functions import Compiled, FlatFunction
from jaxopt_hw.core.validation import as_real_array, require_finite
from jaxopt_hw.objectives.layout import Layout

Product = Callable[[np.ndarray], np.ndarray]


class Problem:
    """`fun`, `jac`, and `hess` or `hessp`, evaluated on flat vectors that are cast to `dtype`."""

    def __init__(self, fun: Any, x0: Any, args: tuple, jac: Any, hess: Any, hessp: Any, dtype: type) -> None:
        self._layout, leaves = Layout.of(x0)
        self.x = np.concatenate([np.asarray(leaf, float).ravel() for leaf in leaves])
        require_finite("x0", self.x)
        self._args, self._dtype, self._inputs = args, dtype, [*leaves, *jax.tree.leaves(args)]
        self._is_vector = self._layout.structure.num_nodes == 1 and leaves[0].ndim == 1
        self._checks_autodiff = jac is None
        self._is_jax = jac is None or any(isinstance(leaf, jax.Array) for leaf in leaves)

        if jac is True:
            fun, jac = partial(_part_of_pair, 0, fun), partial(_part_of_pair, 1, fun)
        self._flat_fun = lambda vector: jnp.reshape(fun(self._unflatten(vector), *args), ())
        self.value = self._prepare(fun, _as_scalar)
        if not np.isfinite(self.value.at_x0):
            raise ValueError(f"fun must be finite at x0, but it is {self.value.at_x0}.")
        self._is_jax = isinstance(self.value.call, Compiled)
        self.gradient = self._own_gradient() if jac is None else self._prepare(jac, self._as_vector)
        self._hess = None if hess is None else self._prepare(hess, self._as_matrix)
        self._hessp = None if hessp is None else self._prepare(hessp, self._as_product, arity=2)

    @cached_property
    def single(self) -> bool:
        """Whether float32 is known to play a part, so that its rounding is no sign of an error."""
        functions = filter(None, (self.value, self.gradient, self._hess, self._hessp))
        return any(getattr(leaf, "dtype", None) == np.float32 for leaf in self._inputs) or any(
            function.uses_float32 for function in functions
        )

    def name(self, index: int) -> str:
        """A position in the flat vector, as the user would write it: `x['w'][2, 0]`."""
        structure, shapes = self._layout
        for path, leaf in jax.tree.leaves_with_path(structure.unflatten(range(len(shapes)))):
            if index < math.prod(shapes[leaf]):
                position = [int(i) for i in np.unravel_index(index, shapes[leaf])]
                return f"x{jax.tree_util.keystr(path)}{position or ''}"
            index -= math.prod(shapes[leaf])
        raise IndexError(index)

    def hessian_product(self, x: np.ndarray) -> Product:
        if self._hess is None:
            assert self._hessp is not None
            return partial(self._hessp, x)
        return (self._hess.at_x0 if x is self.x else self._hess(x)).dot

    def autodiff_gradient(self, x: np.ndarray) -> np.ndarray | None:
        """JAX's gradient, unless there is none or it is the one under test."""
        if self._checks_autodiff or self._autodiff_gradient is None:
            return None
        return np.asarray(self._autodiff_gradient(x), float)

    def autodiff_hessian_product(self, x: np.ndarray) -> Product | None:
        return None if self._autodiff_hessp is None else partial(self._autodiff_hessp, x)

    @cached_property
    def _autodiff_gradient(self) -> Compiled | None:
        return self._compile_if_possible(jax.grad(self._flat_fun), 1) if self._is_jax else None

    @cached_property
    def _autodiff_hessp(self) -> Compiled | None:
        def product(x: Any, vector: Any) -> Any:
            # Reverse mode, since forward mode cannot pass through a `custom_vjp`.
            return jax.vjp(jax.grad(self._flat_fun), x)[1](vector)[0]

        return self._compile_if_possible(product, 2) if self._is_jax else None

    def _compile_if_possible(self, function: Callable[..., Any], arity: int) -> Compiled | None:
        try:
            return Compiled(function, *[jax.ShapeDtypeStruct(self.x.shape, self._dtype)] * arity)
        except Exception:  # The function is not traceable, or not differentiable: either may raise anything.
            return None

    def _own_gradient(self) -> FlatFunction:
        # Without `jit`, JAX can still differentiate Python branches on the values.
        gradient = self._autodiff_gradient or jax.grad(self._flat_fun)
        try:
            result = gradient(self.x.copy())
        except jax.errors.JAXTypeError as error:
            raise ValueError(
                "JAX cannot differentiate fun, so there is no derivative to check. "
                "Pass the gradient as jac, or write fun with jax.numpy."
            ) from error
        return FlatFunction(gradient, partial(np.asarray, dtype=float), result)

    def _prepare(self, function: Callable[..., Any], flatten: Any, arity: int = 1) -> FlatFunction:
        """Compile a JAX function. A NumPy one never sees a tracer, which it might keep."""

        def structured(*vectors: Any) -> Any:
            return function(*map(self._unflatten, vectors), *self._args)

        def on_copies(*vectors: np.ndarray) -> Any:
            return structured(*[vector.astype(self._dtype) for vector in vectors])

        def on_jax_arrays(*vectors: np.ndarray) -> Any:
            return structured(*[jnp.asarray(vector, self._dtype) for vector in vectors])

        examples = [self.x] * arity
        compiled = self._compile_if_possible(structured, arity) if self._is_jax else None
        if compiled is None:
            try:
                call, result = on_copies, on_copies(*examples)
            except AttributeError:  # It needs what only JAX arrays have, such as `.at`.
                call, result = on_jax_arrays, on_jax_arrays(*examples)
            if not self._is_jax and any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(result)):
                compiled = self._compile_if_possible(structured, arity)
            if compiled is None:
                return FlatFunction(call, flatten, result)
        return FlatFunction(compiled, flatten, compiled(*examples))

    def _unflatten(self, vector: Any) -> Any:
        return vector if self._is_vector else self._layout.unflatten(vector)

    def _as_vector(self, result: Any) -> np.ndarray:
        return _as_floats("jac", self._layout.flatten_gradient(result, np))

    def _as_product(self, result: Any) -> np.ndarray:
        try:
            return self._as_vector(result)
        except ValueError as error:
            raise ValueError(str(error).replace("jac", "hessp", 1)) from error

    def _as_matrix(self, result: Any) -> np.ndarray:
        dense = result.toarray() if hasattr(result, "toarray") else result
        return _as_floats("hess", self._layout.flatten_hessian(dense, np))


def _part_of_pair(position: int, fun: Callable[..., Any], *inputs: Any) -> Any:
    pair = fun(*inputs)
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise ValueError("With jac=True, fun must return a pair: the value and the gradient.")
    return pair[position]


def _as_floats(name: str, array: np.ndarray) -> np.ndarray:
    if array.dtype == object and array.flat[0] is None:
        raise ValueError(f"{name} must return numbers, but it returned None.")
    return as_real_array(f"The result of {name}", array).astype(float, copy=False)


def _as_scalar(result: Any) -> float:
    if isinstance(result, float):
        return result
    if result is None or isinstance(result, tuple):
        hint = "" if result is None else " If it returns the value and the gradient, pass jac=True."
        raise ValueError(f"fun must return one number, not {type(result).__name__}.{hint}")
    array = np.asarray(result)
    if array.size != 1 or array.dtype.kind in "cUSO":
        raise ValueError(f"fun must return one real number, not {array.dtype} values of shape {array.shape}.")
    return float(array.reshape(()))
