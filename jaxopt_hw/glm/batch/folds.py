"""Which rows each fold of a cross-validation holds out."""

import operator
from typing import Any

import numpy as np

from jaxopt_hw.glm.inputs import Data, Names
from jaxopt_hw.glm.labels import encode_classes


def assign_folds(folds: Any, data: Data, names: Names, weights: np.ndarray, seed: int | None) -> np.ndarray:
    """The fold of each row, from 0. `folds` is their number, or a label for each row."""
    y = np.asarray(data.y)
    classes = np.zeros(len(weights), int) if names.classes is None else y.argmax(0) if y.ndim == 2 else y > 0
    if np.ndim(folds) == 0:
        assigned = _deal(operator.index(folds), classes, weights > 0, seed)
    else:
        assigned = _from_labels(folds, weights)
    for code, label in enumerate(names.classes or ()):
        if len(np.unique(assigned[(classes == code) & (weights > 0)])) < 2:
            raise ValueError(
                f"Class {label!r} lies in one fold only, so the fit without that fold never sees it."
            )
    return assigned


def _deal(count: int, classes: np.ndarray, counted: np.ndarray, seed: int | None) -> np.ndarray:
    """Shuffle the rows and deal them out class by class, so that each fold gets its share of each."""
    if not 2 <= count <= counted.sum():
        raise ValueError(f"folds must be from 2 to the number of rows, {counted.sum()}, but it is {count}.")
    shuffled = np.random.default_rng(seed).permutation(len(classes))
    order = shuffled[np.lexsort([classes[shuffled], ~counted[shuffled]])]
    assigned = np.empty(len(order), int)
    assigned[order] = np.arange(len(order)) % count
    return assigned


def _from_labels(labels: Any, weights: np.ndarray) -> np.ndarray:
    if np.shape(labels) != weights.shape:
        raise ValueError(
            f"folds must be a number, or a label for each of the {len(weights)} rows, "
            f"but its shape is {np.shape(labels)}."
        )
    try:
        codes, names = encode_classes(labels)
    except ValueError:
        raise ValueError("The labels in folds must be whole numbers or strings, with none missing.") from None
    totals = np.bincount(codes, weights)
    if len(names) < 2:
        raise ValueError("folds holds one label only, but at least two folds are needed.")
    if not totals.all():
        raise ValueError(f"No row of fold {names.tolist()[totals.argmin()]!r} has a positive weight.")
    return codes.astype(int)
