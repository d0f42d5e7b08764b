"""Class labels, as users write them."""

from typing import Any

import numpy as np

from jaxopt_hw.core.validation import require, require_finite


def encode_classes(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """The index of each label in the sorted classes, and those classes."""
    if np.ma.is_masked(y):
        raise ValueError("y has masked entries. Drop those rows first.")
    labels = np.asarray(y)
    if labels.ndim != 1:
        raise ValueError(f"y must be 1-dimensional, but its shape is {labels.shape}.")
    if labels.dtype.kind in "biuf" and len(labels):
        low, high = labels.min(), labels.max()
        is_high = labels == high
        # Two classes need no sort.
        if low < high and np.count_nonzero(is_high) + np.count_nonzero(labels == low) == len(labels):
            return is_high, _whole_numbers(np.array([low, high]), labels)
        classes = _whole_numbers(np.unique(labels), labels)
        return np.searchsorted(classes, labels), classes
    if labels.dtype.kind in "US" and isinstance(y, np.ndarray):
        # Fixed-width text needs no pandas, whose import takes longer than most fits.
        classes = np.unique(labels)
        return np.searchsorted(classes, labels), classes
    from pandas import factorize

    # A list is read again as objects, since NumPy turns a NaN among strings into the label "nan".
    codes, classes = factorize(np.array(y, object) if isinstance(y, list | tuple) else labels, sort=True)
    if (codes < 0).any():
        raise ValueError(f"y has no label (it is None or NaN) at row {codes.argmin()}.")
    return codes, classes


def _whole_numbers(classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    if classes.dtype.kind == "f" and not (np.isfinite(classes) & (classes == np.round(classes))).all():
        require_finite("y", labels)
        remedy = "for k events in n trials, give a 1 of weight k and a 0 of weight n - k"
        require("y", labels, labels == np.round(labels), f"class labels, not fractions ({remedy})")
    return classes


def encode_binary(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Labels as 0.0 and 1.0, and the two classes. The later class in sorted order is the event."""
    codes, classes = encode_classes(y)
    if len(classes) == 1:
        raise ValueError(f"y holds one class only ({classes.tolist()[0]!r}), but two are needed.")
    if len(classes) != 2:
        shown = ", ".join(map(repr, classes[:5].tolist())) + (", ..." if len(classes) > 5 else "")
        raise ValueError(
            f"y must hold two classes, but it holds {len(classes)}: {shown}. "
            "For more, use family='multinomial'."
        )
    return codes.astype(np.float64), classes
