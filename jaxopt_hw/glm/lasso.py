"""The step of a proximal Newton method: a quadratic model with an L1 term, minimised with exact zeros."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxopt_hw.core.linalg import Cholesky, cholesky, matmul
from jaxopt_hw.glm.metric import least_eigenvalue, rounding_level

_FRACTIONS = 0.5 ** np.arange(7)


class _Face(NamedTuple):
    x: Array
    gradient: Array
    """Of the quadratic part."""
    signs: Array
    """Of the variables that may move; 0 holds a penalised variable at zero."""
    solves: Array
    solved: Array
    factor: Cholesky
    step: Array
    """What `factor` gave."""


class Shortfall(NamedTuple):
    """Two bounds on the gain that a step misses along nearly dependent columns, because of the shift."""

    by_curvature: Any = 0
    by_penalty: Any = 0
    """As a share of the objective, which bounds the L1 term at the optimum."""

    def given(self, value: Array) -> Array:
        return jnp.minimum(self.by_curvature, self.by_penalty * value)


def lasso_step(matrix: Array, gradient: Array, lasso: Array, start: Array) -> tuple[Array, Array, Shortfall]:
    """The d that minimises g'd + ½d'Md + Σ lassoⱼ|start + d|ⱼ, whether it was found, and what it may miss.

    An active-set method. Each round solves for the minimiser under fixed signs, and moves to the best of a
    few points on the way there, clipped to those signs. One of them is the first sign change, which ensures
    progress. At a face's minimiser, the worst violators of the optimality conditions join.
    """
    eps = float(jnp.finfo(matrix.dtype).eps)
    # The shift picks one minimiser where columns repeat.
    penalised, shift = lasso > 0, eps ** (2 / 3)
    identity = jnp.eye(len(start), dtype=matrix.dtype)

    def violations(x: Array, slope: Array) -> Array:
        excess = jnp.abs(slope) - lasso * (1 + eps**0.7)
        return jnp.where(penalised & (x == 0) & (excess > 0), excess * lax.rsqrt(jnp.diagonal(matrix)), 0)

    def widened(x: Array, slope: Array) -> Array:
        excess = violations(x, slope)
        return jnp.where(excess > 0.2 * excess.max(), -jnp.sign(slope), jnp.sign(x))

    def improve(face: _Face) -> _Face:
        x, slope, signs = face.x, face.gradient, face.signs
        free = ~penalised | (signs != 0)
        face_slope = jnp.where(free, slope + lasso * signs, 0)
        factor = cholesky(jnp.where(free & free[:, None], matrix, identity), shift)
        step = -factor.solve(face_slope)
        reach = jnp.where(penalised & (step * signs < 0), -x / step, jnp.inf)
        fractions = jnp.append(_FRACTIONS.astype(x.dtype), jnp.minimum(reach.min(), 1))
        moves = jnp.where(reach <= fractions[:, None], -x, fractions[:, None] * step)
        turns = matmul(moves, matrix)
        reached = reach.min() > 1
        best = jnp.where(reached, 0, jnp.argmin(jnp.sum(moves * (face_slope + turns / 2), 1)))
        x, slope = x + moves[best], slope + turns[best]
        signs = jnp.where(reached, widened(x, slope), jnp.where(reach <= fractions[best], 0, signs))
        solved = reached & ~(violations(x, slope) > 0).any()
        return _Face(x, slope, signs, face.solves + 1, solved, factor, step)

    face = lax.while_loop(
        lambda face: ~face.solved & (face.solves < 50 + 3 * len(start)) & jnp.isfinite(face.gradient).all(),
        improve,
        _Face(
            start,
            gradient,
            widened(start, gradient),
            jnp.int32(0),
            jnp.bool_(False),
            Cholesky(identity, start),
            start,
        ),
    )
    scale, least = face.factor.scale, least_eigenvalue(face.factor) - shift
    slope_left = shift * face.step / scale
    by_curvature = jnp.where(least > 4 * rounding_level(matrix), jnp.sum(slope_left**2) / least, jnp.inf)
    by_penalty = 2 * jnp.where(penalised, jnp.abs(slope_left) / (scale * lasso), 0).max()
    return face.x - start, face.solved, Shortfall(by_curvature, by_penalty)
