"""How a user's pytree of variables, and derivatives shaped like it, lie in flat arrays."""

import math
from numbers import Number
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxopt_hw.core.validation import as_real_array


class Layout(NamedTuple):
    """Methods that take `xp` work in that array module: `numpy` or `jax.numpy`."""

    structure: Any
    shapes: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, x0: Any) -> tuple["Layout", list[Any]]:
        """The layout of `x0`, and its leaves as arrays. A list of numbers is one array."""
        leaves, structure = jax.tree.flatten(x0, is_leaf=_is_written_out_array)
        leaves = [as_real_array("x0", leaf) for leaf in leaves]
        layout = cls(structure, tuple(leaf.shape for leaf in leaves))
        if layout.size == 0:
            raise ValueError("x0 must hold at least one number, but it is empty.")
        return layout, leaves

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    def unflatten(self, vector: Any) -> Any:
        if self.structure.num_nodes == 1 and len(self.shapes[0]) == 1:
            return vector
        leaves, start = [], 0
        for shape in self.shapes:
            stop = start + math.prod(shape)
            part = vector if len(self.shapes) == 1 else vector[start:stop]
            leaves.append(part.reshape(shape) if shape else part[0])
            start = stop
        return self.structure.unflatten(leaves)

    def flatten_gradient(self, gradient: Any, xp: Any) -> Any:
        """What the user's `jac` returned, as a vector. Axes of length 1 may differ from those of x0."""
        try:
            leaves = [xp.asarray(leaf) for leaf in self.structure.flatten_up_to(gradient)]
        except (TypeError, ValueError) as error:
            raise ValueError(f"jac must return arrays in the structure of x0: {error}") from error
        for leaf, shape in zip(leaves, self.shapes, strict=True):
            if [n for n in leaf.shape if n != 1] != [n for n in shape if n != 1]:
                raise ValueError(f"jac must return the shape of x0, {shape}, but it returned {leaf.shape}.")
        return xp.concatenate([leaf.ravel() for leaf in leaves])

    def flatten_hessian(self, hessian: Any, xp: Any) -> Any:
        """What the user's `hess` returned, as a matrix: one array, or the blocks of `jax.hessian`."""
        if jax.tree_util.treedef_is_leaf(self.structure) or isinstance(hessian, jax.Array | np.ndarray):
            blocks, sizes = [xp.asarray(hessian)], [self.size]
        else:
            blocks, sizes = jax.tree.leaves(hessian), [math.prod(shape) for shape in self.shapes]
        if [np.size(block) for block in blocks] != [rows * columns for rows in sizes for columns in sizes]:
            found = ", ".join(str(np.shape(block)) for block in blocks)
            raise ValueError(f"hess must return a {self.size}×{self.size} matrix, but it returned {found}.")
        parts = iter(blocks)
        return xp.block([[xp.reshape(next(parts), (rows, columns)) for columns in sizes] for rows in sizes])


def _is_written_out_array(node: Any) -> bool:
    """Whether `node` is a list or tuple of numbers, or a table of them, as opposed to a pytree of arrays."""
    if type(node) not in (list, tuple) or not node:
        return False
    if all(isinstance(entry, Number) or getattr(entry, "shape", None) == () for entry in node):
        return True
    return all(_is_written_out_array(row) and len(row) == len(node[0]) for row in node)
