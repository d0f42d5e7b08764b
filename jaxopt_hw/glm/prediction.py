"""Predictions from a GLM's coefficients."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxopt_hw.core.linalg import matmul
from jaxopt_hw.core.precision import is_tracing
from jaxopt_hw.core.validation import as_real_array, require_finite
from jaxopt_hw.glm.inputs import column_names, read_matrix
from jaxopt_hw.objectives.families import family_named


def predict_mean(
    family: str,
    coef: Any,
    intercept: Any,
    X: Any,
    offset: Any = None,
    feature_names: Sequence[str] | None = None,
) -> Any:
    """The mean for each row of X: shape (rows,), or (rows, classes) for a multinomial model.

    If both X and the model have column names, the columns are matched by name.
    """
    columns = column_names(X)
    if feature_names is not None and columns is not None and columns != tuple(feature_names):
        labels = list(X.columns)
        X = X[[labels[place] for place in _positions(feature_names, columns)]]
    X, _ = read_matrix(X)
    if X.shape[1] != coef.shape[-1]:
        raise ValueError(f"The model has {coef.shape[-1]} columns, but X has {X.shape[1]}.")
    on_device = isinstance(X, jax.Array) or isinstance(coef, jax.Array)
    with np.errstate(all="ignore"):
        z = (matmul(coef, X.T) if on_device else coef @ X.T) + as_real_array("intercept", intercept)[
            ..., None
        ]
        if offset is not None:
            offset = as_real_array("offset", offset)
            expected = z.shape[:-3:-1] if family == "multinomial" else z.shape[-1:]
            if offset.shape != expected:
                raise ValueError(f"offset must have shape {expected}, but its shape is {offset.shape}.")
            z = z + offset.T
        # A NaN or infinity in X shows in its row's margin, which is cheaper to scan.
        if not is_tracing() and not (abs(z) < np.inf).all():
            require_finite("X", X, feature_names)
            if offset is not None and not (offset < np.inf).all():
                require_finite("offset", offset)
        if family != "multinomial":
            return family_named(family).mean(z)
        xp = z.__array_namespace__()
        return xp.moveaxis(family_named(family).mean(xp.moveaxis(z, -2, 0)), 0, -1)


def _positions(wanted: Sequence[str], given: Sequence[str]) -> list[int]:
    places = {name: place for place, name in enumerate(given)}
    if len(places) < len(given) or len(set(wanted)) < len(wanted):
        raise ValueError("Column names repeat, so X must have the columns of the fit, in the same order.")
    if missing := [name for name in wanted if name not in places]:
        raise ValueError(f"X lacks columns that the model was fitted on: {', '.join(map(repr, missing))}.")
    return [places[name] for name in wanted]
