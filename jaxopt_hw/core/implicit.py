"""Derivatives of a solution by the implicit function theorem."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def differentiable_root(
    residual: Callable[[Any, Any], Any],
    solve_linear: Callable[[Any, Any, Any], Any],
    problem: Any,
    root: Any,
    solved: Array,
) -> Any:
    """`root` itself, with the derivatives in `problem` that `residual(problem, root) = 0` implies.

    Find `root` from `lax.stop_gradient(problem)`. `solve_linear(problem, root, rhs)` applies the inverse of
    the residual's Jacobian in the root; it must be linear in `rhs`, and differentiable in the other two for
    higher derivatives. Neither function may close over a differentiated value. Where `solved` is false,
    derivatives are NaN.
    """

    @jax.custom_jvp
    def attach(problem: Any, root: Any, solved: Array) -> Any:
        return root

    @attach.defjvp
    def attach_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
        problem, _, solved = primals
        root = attach(*primals)
        _, change = jax.jvp(lambda problem: residual(problem, root), (problem,), (tangents[0],))
        tangent = solve_linear(problem, root, change)
        return root, jax.tree.map(lambda leaf: -_poison(solved, leaf.dtype) * leaf, tangent)

    return attach(problem, root, solved)


@jax.custom_jvp
def differentiable_if(solved: Array, value: Array) -> Array:
    """`value` itself, with NaN derivatives where `solved` is false."""
    return value


@differentiable_if.defjvp
def _differentiable_if_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    solved, value = primals
    return differentiable_if(solved, value), _poison(solved, value.dtype) * tangents[1]


def _poison(solved: Array, dtype: Any) -> Array:
    return jnp.where(solved, 1, jnp.nan).astype(dtype)
