"""One predictor-corrector step on the homogeneous embedding, or one attempt to polish.

The embedding (Andersen and Ye; for QP, Goulart and Chen) adds a scale τ and its partner κ. Here each iterate
is divided by τ, so it is always a candidate solution of the user's problem, and on an infeasible or unbounded
problem it grows along the certificate. With M = s'z + κ, a direction that cuts the residuals by the share η
and the products s∘z and κ by c satisfies

    P dx + G'dy = −(η + dτ) r_dual          z∘ds + s∘dz = −c − 2 dτ s∘z
    ±G dx + ds = −(η + dτ) r_primal         r_dual'dx − r_primal'dz = Σc + (dτ − η) M

Arrays of slacks s and multipliers z have a row for the upper limits and one for the lower.
"""

import os
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxopt_hw.qp import kkt
from jaxopt_hw.qp.program import Program
from jaxopt_hw.qp.scaling import Units


def K(n, d):
    return float(os.environ.get(n, d))


_SIGNS = np.array([[1], [-1]], np.int8)


class Point(NamedTuple):
    x: Array
    y: Array
    s: Array
    """1 where there is no inequality."""
    z: Array
    """0 where there is no inequality."""
    kappa: Array
    side: Array
    """The limit that each row of G seems to be heading for: 1, −1, or 0 for neither."""


class Residuals(NamedTuple):
    Gx: Array
    dual: Array
    """Px + q + G'y."""


class _Direction(NamedTuple):
    dx: Array
    dy: Array
    ds: Array
    """Relative to s, as `dz` and `dkappa` are to z and κ."""
    dz: Array
    dkappa: Array
    dtau: Array


def _inequalities(program: Program) -> Array:
    return jnp.isfinite(jnp.stack([program.upper, program.lower])) & ~program.is_equality


def _room(program: Program, Gx: Array) -> Array:
    return jnp.stack([program.upper - Gx, Gx - program.lower])


def starting_point(program: Program, units: Units) -> Point:
    """A point on the central path, at which a distant limit has a large slack and so no pull."""
    present = _inequalities(program)
    x = jnp.zeros_like(program.q)
    room = _room(program, jnp.zeros_like(program.lower))
    s = jnp.where(present, jnp.maximum(room, K("S0", 1) * units.primal), 1)
    z = jnp.where(present, K("Z0", 1) * units.objective / s, 0)
    return Point(x, z[0] - z[1], s, z, K("Z0", 1) * units.objective, jnp.zeros_like(program.lower))


def move(
    program: Program,
    units: Units,
    point: Point,
    residuals: Residuals,
    polishing: Array,
    form: kkt.Form,
    shift: Array,
    correctors: int,
) -> tuple[Point, Array]:
    """The next point, and the share of the residuals that it leaves. A polished point has only x and y."""
    x, y, s, z, kappa, side = point
    present, equality = _inequalities(program), program.is_equality
    eps = float(jnp.finfo(x.dtype).eps)
    products, ratios = s * z, z / s
    total = products.sum() + kappa
    mu = total / (present.sum(dtype=x.dtype) + 1)
    primal = jnp.where(present, s - _room(program, residuals.Gx), 0)
    missed = jnp.where(equality, residuals.Gx - program.upper, 0)
    weight = ratios[0] + ratios[1]

    primal_size, dual_size = jnp.abs(residuals.Gx) + units.primal, jnp.abs(y) + units.dual
    # Free variables and equalities are damped as if by a weak barrier, which fades as fast as the real ones.
    damping = (
        K("DAMPP", 1e-8) if form == "pivoted" else K("DAMP", 1e-4) if eps < 1e-10 else K("DAMP32", 1e-2)
    ) * mu
    barrier = kkt.System(
        jnp.where(equality, 1, weight),
        jnp.where(equality, 0, jnp.ones_like(weight)),
        primal_size,
        dual_size,
        damping / program.split(primal_size)[1] ** 2,
        damping / dual_size**2,
    )
    system = choose(polishing, kkt.active_set_system(program, side != 0, primal_size, dual_size), barrier)
    solve = kkt.factor(program, system, form, shift)
    target = jnp.where(polishing, eps * units.objective, K("TARGET", 1e-2) * mu)

    def offsets(eta: Any, cut: Array) -> tuple[Array, Array]:
        """dz where G dx = 0, and the g of the linear system."""
        offset = ratios * eta * primal - cut / s
        return offset, offset[1] - offset[0] - eta * missed

    def recover(solved: kkt.Solved, eta: Any, offset: Array, g: Array) -> tuple[_Direction, Array]:
        """The direction at dτ = 0, and r_dual'dx − r_primal'dz."""
        # G dx as dy implies it: an error of the solve then lands in the residuals, and cannot block the step.
        Gdx = _SIGNS * ((solved.dy + g) / jnp.where(weight > 0, weight, 1))
        dz = offset + ratios * Gdx
        ds = jnp.where(present, -(eta * primal + Gdx) / s, 0)
        work = jnp.sum(residuals.dual * solved.dx) - jnp.sum((primal * dz).sum(0) + missed * solved.dy)
        zero = jnp.zeros_like(mu)
        return _Direction(solved.dx, solved.dy, ds, dz / jnp.where(present, z, 1), zero, zero), work

    offset, g = offsets(1, 2 * products)
    polish_g = jnp.where(side != 0, program.limit(side) - residuals.Gx, y)
    first = solve(-residuals.dual, jnp.where(polishing, polish_g, g), target)
    per_dtau, work_per_dtau = recover(first, 1, offset, g)

    def direction(eta: Array, cut: Array, kappa_cut: Array) -> _Direction:
        offset, g = offsets(eta, cut)
        base, work = recover(solve(-eta * residuals.dual, g, target), eta, offset, g)
        dtau = (work - cut.sum() - kappa_cut + eta * total) / jnp.maximum(total - work_per_dtau, kappa)
        dx, dy, ds, dz = (a + dtau * b for a, b in zip(base[:4], per_dtau[:4], strict=True))
        return _Direction(dx, dy, ds + dtau, dz + dtau, -kappa_cut / kappa - dtau, dtau)

    def correct(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        """Round 0 predicts, round 1 is Mehrotra's corrector, and the later ones are Gondzio's."""
        count, best, best_reach, sigma, cut, kappa_cut, _ = loop
        d = direction(1 - sigma, cut, kappa_cut)
        reach = _reach(d)
        length = jnp.minimum(reach, 1)
        sigma = jnp.where(count == 0, (1 - length) ** K("POW", 3), sigma)
        trial = jnp.minimum(K("GA", 1.5) * length + K("GB", 0.1), 1)

        def next_cut(cut: Array, product: Array, da: Array, db: Array) -> Array:
            reached, centre = product * (1 + trial * da) * (1 + trial * db), sigma * mu
            outlier = jnp.minimum(
                reached - jnp.clip(reached, K("LO", 0.1) * centre, K("HI", 10) * centre), K("HI", 10) * centre
            )
            return cut + jnp.where(
                count == 0, jnp.where(length < K("SH", 0.1), length, 1) * product * da * db - centre, outlier
            )

        cut = jnp.where(present, next_cut(cut, products, d.ds, d.dz), 0)
        kappa_cut = next_cut(kappa_cut, kappa, d.dkappa, d.dtau)
        better = (count < 2) | (reach > best_reach)
        helped = (count < 2) | (reach > 1.01 * best_reach)
        again = (count == 0) | ((count <= correctors) & helped & (reach < 0.9))
        return count + 1, *choose(better, (d, reach), (best, best_reach)), sigma, cut, kappa_cut, again

    zero = jnp.zeros_like(mu)
    start = 0, per_dtau, zero, zero, products, kappa, ~polishing
    _, d, reach, sigma, *_ = lax.while_loop(lambda loop: loop[-1], correct, start)

    length = jnp.minimum(jnp.clip(1 - sigma, K("FR", 0.99), K("FR2", 0.999)) * reach, 1)
    tau = 1 + length * d.dtau
    s, z = jnp.where(present, s * (1 + length * d.ds) / tau, 1), z * (1 + length * d.dz) / tau
    stride = jnp.where(polishing, 1, length / tau)
    y = y + stride * d.dy
    y = jnp.where(equality, y, jnp.where(polishing, side * jnp.maximum(side * y, 0), z[0] - z[1]))
    # Tapia's indicator: at an active limit the slack falls faster than the multiplier, whatever the units.
    closing = present & (d.ds < d.dz)
    heading = jnp.where(equality | (closing[0] & (y > 0)), 1, jnp.where(closing[1] & (y < 0), -1, 0))
    kappa = kappa * (1 + length * d.dkappa) / tau
    moved = Point(x + stride * d.dx, y, s, z, kappa, jnp.where(polishing, side, heading))
    return moved, 1 - length * (1 - sigma)


def _reach(d: _Direction) -> Array:
    """The step length at which the first of s, z, κ and τ reaches zero, or 2 if that is later."""
    fastest = jnp.minimum(jnp.minimum(d.ds, d.dz).min(), jnp.minimum(d.dkappa, d.dtau))
    return 1 / jnp.maximum(-fastest, 0.5)


def choose(condition: Array, if_true: Any, if_false: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)
