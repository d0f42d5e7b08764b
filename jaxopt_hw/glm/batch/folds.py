"""Which rows each fold of a cross-validation holds out."""

from typing import Any

import numpy as np

from jaxopt_hw.core.validation import count as whole_number
from jaxopt_hw.glm.batch.resamples import read_seed
from jaxopt_hw.glm.inputs import Data, Names
from jaxopt_hw.glm.labels import encode_classes


def assign_folds(folds: Any, data: Data, names: Names, weights: np.ndarray, seed: Any) -> np.ndarray:
    """The fold of each row, from 0. `folds` is their number, a label for each row, or a splitter."""
    y = np.asarray(data.y)
    classes = np.zeros(len(weights), int) if names.classes is None else y.argmax(0) if y.ndim == 2 else y > 0
    if hasattr(folds, "get_n_splits"):
        assigned = _from_labels(_labels_of_splits(folds.split(data.X, classes), len(weights)), weights)
    elif np.ndim(folds) == 0:
        assigned = _deal(whole_number("folds", folds, 5, least=2), classes, weights > 0, seed)
    else:
        assigned = _from_labels(folds, weights)
    for code, label in enumerate(names.classes or ()):
        if len(np.unique(assigned[(classes == code) & (weights > 0)])) < 2:
            raise ValueError(
                f"Class {label!r} lies in one fold only, so the fit without that fold never sees it."
            )
    return assigned


def _deal(count: int, classes: np.ndarray, counted: np.ndarray, seed: Any) -> np.ndarray:
    """Shuffle the rows and deal them out class by class, so that each fold gets its share of each."""
    if count > counted.sum():
        raise ValueError(f"folds must be from 2 to the number of rows, {counted.sum()}, but it is {count}.")
    shuffled = np.random.default_rng(read_seed(seed)).permutation(len(classes))
    order = shuffled[np.lexsort([classes[shuffled], ~counted[shuffled]])]
    assigned = np.empty(len(order), int)
    assigned[order] = np.arange(len(order)) % count
    return assigned


def _labels_of_splits(splits: Any, rows: int) -> np.ndarray:
    labels = np.full(rows, -1)
    for fold, (train, test) in enumerate(splits):
        if (labels[test] >= 0).any() or len(train) + len(test) != rows:
            break
        labels[test] = fold
    else:
        if labels.min() >= 0:
            return labels
    raise ValueError(
        "The splitter in folds must hold each row out once and train on the rest, as KFold does."
    )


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
