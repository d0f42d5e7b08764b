"""The user's functions as maps between flat float64 vectors, whether written in NumPy or in JAX."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from jaxopt_hw.core.validation import as_real_array, require_finite
from jaxopt_hw.objectives.function import Layout
from jaxopt_hw.objectives.program import Program, trace

_run = jax.jit(Program.__call__, static_argnums=0)


def norm(array: np.ndarray) -> float:
    """The 2-norm of all entries, without overflow or underflow."""
    largest = float(abs(array).max())
    return largest * float(np.linalg.norm(array / largest)) if 0 < largest < np.inf else largest


class Compiled:
    """A JAX function of flat vectors. It is traced afresh, since `jit` would miss a changed global."""

    def __init__(self, function: Callable[..., Any], *inputs: jax.ShapeDtypeStruct) -> None:
        def noting_structure(*vectors: Any) -> list[Any]:
            leaves, self._structure = jax.tree.flatten(function(*vectors))
            return leaves

        self._function, self._inputs = noting_structure, inputs
        self._program, constants = trace(noting_structure, *inputs)
        self._constants = jax.device_put(constants)

    def __call__(self, *vectors: np.ndarray) -> Any:
        vectors = tuple(vector.astype(self._inputs[0].dtype) for vector in vectors)
        return self._structure.unflatten(_run(self._program, self._constants, *vectors))

    @property
    def uses_float32(self) -> bool:
        return "f32[" in str(jax.make_jaxpr(self._function)(*self._inputs))


class FlatFunction:
    """A function whose result has a fixed shape, and is NaN wherever it fails, except at x0."""

    def __init__(self, call: Callable[..., Any], flatten: Callable[[Any], Any], first_result: Any) -> None:
        self.call, self._flatten = call, flatten
        self.at_x0 = flatten(first_result)
        dtypes = [getattr(leaf, "dtype", np.dtype(float)) for leaf in jax.tree.leaves(first_result)]
        spacings = [jax.numpy.finfo(d).eps for d in dtypes if jax.numpy.issubdtype(d, np.floating)]
        self.eps = float(max([np.finfo(float).eps, *map(float, spacings)]))

    def __call__(self, *vectors: np.ndarray) -> Any:
        try:
            return self._flatten(self.call(*vectors))
        except Exception:  # Outside its domain a function may raise anything.
            return self.at_x0 * np.nan


class Problem:
    """`fun`, `jac`, and `hess` or `hessp`, evaluated on flat vectors that are cast to `dtype`."""

    def __init__(self, fun: Any, x0: Any, args: tuple, jac: Any, hess: Any, hessp: Any, dtype: type) -> None:
        paths, self._structure = jax.tree_util.tree_flatten_with_path(x0, is_leaf=_is_nested_numbers)
        self._prefixes = [f"x{jax.tree_util.keystr(path)}" for path, _ in paths]
        leaves = [as_real_array(f"x0{jax.tree_util.keystr(path)}", leaf) for path, leaf in paths]
        self._shapes = [leaf.shape for leaf in leaves]
        self._layout = Layout(self._structure, tuple(self._shapes))
        self._starts = np.cumsum([0, *(leaf.size for leaf in leaves)]).tolist()
        if self._starts[-1] == 0:
            raise ValueError("x0 must hold at least one number.")
        self.x = np.concatenate([np.asarray(leaf, float).ravel() for leaf in leaves])
        require_finite("x0", self.x)
        self._args, self._dtype = args, dtype
        self._is_vector = self._structure.num_nodes == 1 and leaves[0].ndim == 1
        self._prefer_jax = jac is None or any(isinstance(leaf, jax.Array) for leaf in leaves)

        if jac is True:
            both = fun
            fun, jac = (lambda *inputs: both(*inputs)[0]), (lambda *inputs: both(*inputs)[1])
        self._fun = lambda vector: jax.numpy.reshape(fun(self._unflatten(vector), *args), ())
        self.value = self._prepare(fun, _as_scalar)
        if not np.isfinite(self.value.at_x0):
            raise ValueError(
                f"fun must be finite at x0, but it is {self.value.at_x0}. Start inside its domain."
            )
        self._traceable = self._prefer_jax = isinstance(self.value.call, Compiled)
        self._checks_autodiff = jac is None
        self.gradient = (
            self._own_gradient() if jac is None else self._prepare(jac, partial(self._as_vector, "jac"))
        )
        self._hess = None if hess is None else self._prepare(hess, self._as_matrix)
        self._hessp = None if hessp is None else self._prepare(hessp, partial(self._as_vector, "hessp"), 2)

        self._inputs = [*leaves, *jax.tree.leaves(args)]

    @cached_property
    def single(self) -> bool:
        """Whether float32 is known to play a part, so that its rounding is no sign of an error."""
        functions = [f for f in (self.value, self.gradient, self._hess, self._hessp) if f is not None]
        return any(getattr(leaf, "dtype", None) == np.float32 for leaf in self._inputs) or any(
            function.eps > 1e-15 or getattr(function.call, "uses_float32", False) for function in functions
        )

    def name(self, index: int) -> str:
        """A position in the flat vector, as the user would write it: `x['w'][2, 0]`."""
        leaf = int(np.searchsorted(self._starts, index, side="right")) - 1
        position = [int(i) for i in np.unravel_index(index - self._starts[leaf], self._shapes[leaf])]
        return self._prefixes[leaf] + (str(position) if position else "")

    def hessian_product(self, x: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        if self._hessp is not None:
            return partial(self._hessp, x)
        assert self._hess is not None
        return (self._hess.at_x0 if x is self.x else self._hess(x)).dot

    def autodiff_gradient(self, x: np.ndarray) -> np.ndarray | None:
        """JAX's gradient, unless there is none or it is the one under test."""
        if self._checks_autodiff or self._autodiff_gradient is None:
            return None
        return np.asarray(self._autodiff_gradient(x), float)

    def autodiff_hessian_product(self, x: np.ndarray) -> Callable[[np.ndarray], np.ndarray] | None:
        return self._autodiff_hessp and partial(self._autodiff_hessp, x)

    @cached_property
    def _autodiff_gradient(self) -> Compiled | None:
        return self._compile_if_possible(jax.grad(self._fun), 1) if self._traceable else None

    @cached_property
    def _autodiff_hessp(self) -> Compiled | None:
        def product(x: Any, vector: Any) -> Any:
            return jax.jvp(jax.grad(self._fun), (x,), (vector,))[1]

        return self._compile_if_possible(product, 2) if self._traceable else None

    def _compile_if_possible(self, function: Callable[..., Any], arity: int) -> Compiled | None:
        try:
            return Compiled(function, *[jax.ShapeDtypeStruct(self.x.shape, self._dtype)] * arity)
        except Exception:  # The function is not traceable, or not differentiable: either may raise anything.
            return None

    def _own_gradient(self) -> FlatFunction:
        # Without `jit`, JAX can still differentiate Python branches on the values.
        gradient = self._autodiff_gradient or jax.grad(self._fun)
        try:
            first = gradient(self.x)
        except jax.errors.JAXTypeError as error:
            raise ValueError(
                "JAX cannot differentiate fun, so there is no derivative to check. "
                "Pass the gradient as jac, or write fun with jax.numpy."
            ) from error
        return FlatFunction(gradient, partial(np.asarray, dtype=float), first)

    def _prepare(
        self, function: Callable[..., Any], flatten: Callable[[Any], Any], arity: int = 1
    ) -> FlatFunction:
        """Compile a JAX function. Leave a NumPy one as it is: it may keep what it is given, or count calls."""

        def structured(*vectors: Any) -> Any:
            return function(*map(self._unflatten, vectors), *self._args)

        def on_copies(*vectors: np.ndarray) -> Any:
            return structured(*[vector.astype(self._dtype) for vector in vectors])

        def on_jax_arrays(*vectors: np.ndarray) -> Any:
            return structured(*[jax.numpy.asarray(vector, self._dtype) for vector in vectors])

        examples = [self.x] * arity
        compiled = self._compile_if_possible(structured, arity) if self._prefer_jax else None
        if compiled is None:
            call = on_copies
            try:
                first = call(*examples)
            except AttributeError:  # It needs what only JAX arrays have, such as `.at`.
                call = on_jax_arrays
                first = call(*examples)
            if not self._prefer_jax and any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(first)):
                compiled = self._compile_if_possible(structured, arity)
            if compiled is None:
                return FlatFunction(call, flatten, first)
        return FlatFunction(compiled, flatten, compiled(*examples))

    def _unflatten(self, vector: Any) -> Any:
        return vector if self._is_vector else self._layout.unflatten(vector)

    def _as_vector(self, name: str, result: Any) -> np.ndarray:
        if self._is_vector and getattr(result, "shape", None) == self.x.shape and result.dtype.kind == "f":
            return np.array(result, float)
        leaves, structure = jax.tree.flatten(result, is_leaf=_is_nested_numbers)
        blocks = [np.asarray(as_real_array(f"The result of {name}", leaf), float) for leaf in leaves]
        shapes = [np.squeeze(block).shape for block in blocks]
        expected = [tuple(length for length in shape if length != 1) for shape in self._shapes]
        is_flat = len(blocks) == 1 and blocks[0].shape == self.x.shape
        if not is_flat and (shapes != expected or (len(blocks) > 1 and structure != self._structure)):
            found = structure.unflatten([block.shape for block in blocks])
            raise ValueError(
                f"{name} must return the shape of x0, {self._structure.unflatten(self._shapes)}, not {found}."
            )
        return np.concatenate([block.ravel() for block in blocks])

    def _as_matrix(self, result: Any) -> np.ndarray:
        """A matrix, or the blocks that `jax.hessian` gives for a pytree."""
        leaves = jax.tree.leaves(
            result.toarray() if hasattr(result, "toarray") else result, _is_nested_numbers
        )
        blocks = [np.array(as_real_array("The result of hess", leaf), float) for leaf in leaves]
        sizes = [len(self.x)] if len(blocks) == 1 else np.diff(self._starts).tolist()
        if [block.size for block in blocks] != [rows * columns for rows in sizes for columns in sizes]:
            shapes = ", ".join(str(block.shape) for block in blocks)
            raise ValueError(f"hess must return a {len(self.x)} by {len(self.x)} matrix, not shape {shapes}.")
        parts = iter(blocks)
        return np.block([[next(parts).reshape(rows, columns) for columns in sizes] for rows in sizes])


def _is_nested_numbers(node: Any) -> bool:
    """Whether `node` is an array that is written as a list or a tuple."""
    return type(node) in (list, tuple) and all(
        isinstance(item, int | float | np.number) or _is_nested_numbers(item) for item in node
    )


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
