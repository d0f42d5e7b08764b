"""Batches of fits, and linear programs, on data that is already on the device."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxopt_hw as jh
from benchmarks.gpu.fits import ACCURACY, device_dataset, plain_newton
from benchmarks.lp_problems import tall_lp
from benchmarks.timing import measure


def batch_rows(shapes: list[tuple[int, int, int]]) -> Iterator[dict[str, Any]]:
    """Bootstrap fits, beside `vmap` of plain Newton."""
    newton = jax.jit(jax.vmap(plain_newton, (None, None, 0, None, None)))
    for fits, rows, columns in shapes:
        for dtype, accuracy in ACCURACY.items():
            X, y = device_dataset(rows, columns, True, dtype)
            weights = jax.random.poisson(jax.random.key(0), 1, (fits, rows)).astype(dtype)
            first, warm, fit = measure(partial(jh.fit_glm_batch, X, y, l2=1.0, weights=weights), budget=0.3)
            # A step from this far away ends within the accuracy.
            baseline = measure(partial(newton, X, y, weights, accuracy**0.5, 30), budget=0.3).warm
            yield {
                "problem": f"{fits:,} of {rows:,}×{columns}",
                "dtype": dtype,
                "optimal": int(np.sum(fit.success)),
                "first seconds": first,
                "seconds": warm,
                "Newton seconds": baseline,
                "ratio": baseline / warm,
            }


def lp_rows(shapes: list[tuple[int, int]]) -> Iterator[dict[str, Any]]:
    for rows, columns in shapes:
        for dtype in ACCURACY:
            problem = tall_lp(rows, columns)
            problem |= {name: jnp.asarray(problem[name], dtype) for name in ("c", "A_ub", "b_ub")}
            with warnings.catch_warnings(action="ignore", category=jh.ConvergenceWarning):
                first, warm, result = measure(partial(jh.linprog, **problem), budget=0.3)
            yield {
                "problem": f"{rows:,}×{columns:,}",
                "dtype": dtype,
                "status": jh.Status(int(result.status)).name,
                "iterations": int(result.nit),
                "first seconds": first,
                "seconds": warm,
            }
