"""A batch as the user gives it: what its fits share, what varies, and the checks on both."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxopt_hw.core.memory import require_memory
from jaxopt_hw.core.precision import Precision, is_tracing
from jaxopt_hw.core.validation import as_real_array, require
from jaxopt_hw.glm.batch.chunk import RECORDED_STEPS
from jaxopt_hw.glm.batch.variation import Variation
from jaxopt_hw.glm.ingest import Problem, build_problem
from jaxopt_hw.glm.inputs import Data, Names, conditions, read_inputs, read_matrix, read_response
from jaxopt_hw.objectives.families import Binomial, Family, Gaussian, Multinomial


class Batch(NamedTuple):
    family: Family
    data: Data
    """What the fits share. Where they differ, it holds a typical value."""
    names: Names
    variation: Variation
    fits: int
    density: float = 1.0
    """Roughly the share of the rows that one fit uses."""


def read_batch(
    X: Any,
    y: Any,
    family: Family,
    l2: Any,
    l1: Any,
    weights: Any,
    offset: Any,
    feature_names: Sequence[str] | None = None,
    n_classes: int | None = None,
) -> Batch:
    """An input varies if it has one more axis than `fit_glm` takes."""
    inputs = {"weights": weights, "offset": offset, "l2": l2, "l1": l1}
    given: dict[str, Any] = {
        name: None if value is None else as_real_array(name, value) for name, value in inputs.items()
    }
    given["y"] = y = _as_labels(y)
    axes = {"y": 1, "weights": 1, "offset": 1 + isinstance(family, Multinomial), "l2": 0, "l1": 0}
    varied = {name: value for name, value in given.items() if getattr(value, "ndim", 0) == axes[name] + 1}
    X, columns = read_matrix(X)
    _require_shapes(varied, len(X))
    fits = _count_fits(varied)
    require_result_room(fits, X.shape[1])
    first = given | {name: value[0] for name, value in varied.items()}
    first |= {"feature_names": columns if feature_names is None else feature_names, "n_classes": n_classes}
    if "y" in varied:
        varied["y"], classes = _read_responses(y, family, n_classes)
        # One fit's labels need not show every class, so a plain response stands in for them.
        plain: dict[str, Any] = first | {"y": np.zeros(len(X)), "offset": None}
        data, names = read_inputs(X, family=Gaussian(), **plain)
        data = data._replace(y=varied["y"][0], offset=_read_offset(first["offset"], varied["y"][0]))
        names = names._replace(classes=classes)
    else:
        data, names = read_inputs(X, family=family, **first)
    if "offset" in varied:
        varied["offset"] = varied["offset"].swapaxes(1, -1)
    if (
        "l1" in varied
        and not (is_tracing() and isinstance(varied["l1"], jax.Array))
        and not varied["l1"].any()
    ):
        del varied["l1"]
    batch = Batch(family, data, names, Variation(**varied), fits)
    if not is_tracing():
        _require_valid_fits(batch)
    typical = {name: typical_value(values) for name, values in varied.items() if name not in ("y", "offset")}
    density = 1.0
    if "weights" in varied:
        some = varied["weights"][:: max(fits // 8, 1)]
        density = 0.6 if is_tracing() else max(float((some > 0).mean()), 0.01)
    return batch._replace(data=data._replace(**typical), density=density)


def require_result_room(fits: int, columns: int) -> None:
    require_memory(8 * fits * (6 * columns + RECORDED_STEPS), f"The result of {fits:,} fits")


def _as_labels(y: Any) -> Any:
    """`y` as an array if it has two axes. One response stays as it is, for `read_inputs` to judge."""
    if isinstance(y, list | tuple) and len(y) and isinstance(y[0], jax.Array):
        return jnp.asarray(y)
    if np.ma.is_masked(y):
        raise ValueError("y has masked entries. Drop or fill them first.")
    return np.asarray(y) if np.ndim(y) == 2 and not isinstance(y, jax.Array) else y


def _require_shapes(varied: dict[str, Any], rows: int) -> None:
    for name, values in varied.items():
        if values.ndim == 2 and values.shape[1] != rows:
            raise ValueError(
                f"X has {rows} rows, so {name} must have shape (fits, {rows}), not {values.shape}."
            )


def _read_responses(y: Any, family: Family, n_classes: int | None) -> tuple[Any, tuple[Any, ...] | None]:
    """Each fit's response, coded by the classes of all, and those classes."""
    if isinstance(family, Binomial) and isinstance(y, jax.Array) and is_tracing():
        # A bad label must spoil its own fit only.
        return jax.vmap(lambda own: read_response(own, family, None)[0])(y), None
    coded, classes = read_response(y.reshape(-1), family, n_classes)
    return coded.reshape(-1, *y.shape).swapaxes(0, 1) if coded.ndim == 2 else coded.reshape(y.shape), classes


def _read_offset(offset: Any, y: Any) -> Any:
    if offset is not None and offset.T.shape != y.shape:
        raise ValueError(f"Each fit's offset must have shape {y.T.shape}, but it has shape {offset.shape}.")
    return None if offset is None else offset.T


def _count_fits(varied: dict[str, Any]) -> int:
    counts = {name: len(values) for name, values in varied.items()}
    if not counts:
        raise ValueError(
            "Nothing differs between the fits. Give weights, y or offset a leading axis of fits, "
            "or make l2 or l1 a sequence. For one fit, use fit_glm."
        )
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{name} has {count}" for name, count in counts.items())
        raise ValueError(f"The inputs disagree on the number of fits: {listed}.")
    if not (fits := max(counts.values())):
        raise ValueError(f"The batch is empty: {next(iter(counts))} has no fits.")
    return fits


def typical_value(values: Any) -> Any:
    """The median penalty or the mean weights. A fit that is invalid must not spoil them for the others."""
    xp = values.__array_namespace__()
    if is_tracing():
        values = xp.where((values >= 0) & (values < np.inf), values, 0)
    typical = xp.asarray(xp.sort(values)[len(values) // 2]) if values.ndim == 1 else values.mean(0)
    return jax.lax.stop_gradient(typical) if isinstance(typical, jax.Array) else typical


def own_data(data: Data, own: Variation) -> Data:
    return data._replace(**{name: value for name, value in own._asdict().items() if value is not None})


def _require_valid_fits(batch: Batch) -> None:
    """Name the first fit that has a bad value. All are checked at once first, since a loop is slow."""

    def joined(field: Any) -> Any:
        return field.swapaxes(0, 1).reshape(field.shape[1], -1) if field.ndim == 3 else field.reshape(-1)

    together = own_data(batch.data, jax.tree.map(joined, batch.variation))
    if all(valid.all() for _, _, valid, _ in conditions(together, batch.family)):
        return
    for index in range(batch.fits):
        for name, *rest in conditions(own_data(batch.data, batch.variation.at(index)), batch.family):
            varies = getattr(batch.variation, name, batch.variation.y) is not None
            require(f"{name} of fit {index}" if varies else name, *rest)


def valid_fits(batch: Batch) -> jax.Array:
    """Under tracing, which fits have valid input."""

    def is_valid(own: Variation) -> jax.Array:
        checks = conditions(own_data(batch.data, own), batch.family)
        return jnp.stack([valid.all() for _, _, valid, _ in checks]).all()

    return jax.vmap(is_valid)(batch.variation)


def pooled_problem(batch: Batch, intercept: bool, precision: Precision) -> Problem:
    """The one copy of X, with the typical values of all else."""
    data = batch.data
    if batch.variation.y is None:
        return build_problem(data, batch.family, intercept, batch.names, precision)
    # No response is typical, and the design does not depend on it. Any finite one suits a Gaussian model.
    problem = build_problem(data, Gaussian(), intercept, batch.names._replace(classes=None), precision)
    return problem._replace(objective=dataclasses.replace(problem.objective, family=batch.family))
