"""Plots of a solve's history and of fitted coefficients.

Each function draws on `ax`, or on a new figure that pyplot does not track, and returns the figure: call
`savefig` on it. Labels are shown as they are written, never as mathtext.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxopt_hw.core.validation import as_real_array

_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
_MOST_MARKERS = 60
_MOST_BARS = 200


def convergence(runs: Any, *, title: str | None = None, ax: Axes | None = None) -> Figure:
    """Plot the objective against the iteration.

    Args:
        runs: A result, an array of values such as `f_hist`, or a mapping from labels to either.
        title: The title.
        ax: The axes to draw on.

    >>> figure = convergence({"slow": [4.0, 3.0, 2.5], "fast": [4.0, 2.1, 2.0]})
    """
    curves = _curves(runs, "fun")
    values = np.concatenate(list(curves.values()))
    values = values[np.isfinite(values)]
    wide = len(values) > 0 and 0 < 10 * values.min() < values.max()
    return _draw(curves, "objective f", wide, title, ax)


def gap(runs: Any, f_star: float, *, title: str | None = None, ax: Axes | None = None) -> Figure:
    """Plot the objective less its least value `f_star`, on a log scale that leaves out gaps of zero or less.

    The other arguments are those of `convergence`.

    >>> figure = gap([4.0, 2.1, 2.0001], f_star=2.0)
    """
    if not np.isfinite(f_star):
        raise ValueError(f"f_star must be finite, but it is {f_star}.")
    curves = {label: values - float(f_star) for label, values in _curves(runs, "fun").items()}
    return _draw(curves, "gap f − f*", True, title, ax)


def decrement(runs: Any, *, title: str | None = None, ax: Axes | None = None) -> Figure:
    """Plot the Newton decrement against the iteration, on a log scale. See `convergence` for the arguments.

    >>> figure = decrement([3.0, 0.5, 0.01, 1e-5])
    """
    return _draw(_curves(runs, "decrement"), "Newton decrement λ", True, title, ax)


def coefficients(
    fit: Any,
    names: Sequence[str] | None = None,
    *,
    top: int = 20,
    title: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot the largest coefficients as bars. Sizes are comparable only if the columns have similar scales.

    Args:
        fit: A result of `fit_glm`, or a vector of coefficients.
        names: One name for each coefficient. By default, those of the fit.
        top: How many to show, at most 200.
        title: The title.
        ax: The axes to draw on.

    >>> figure = coefficients([0.5, -2.0], ["age", "dose"])
    """
    values = np.asarray(as_real_array("The coefficients", getattr(fit, "coef", fit)), float)
    if values.ndim != 1 or len(values) == 0:
        raise ValueError(f"Pass one vector of coefficients, such as fit.coef[0], not shape {values.shape}.")
    if names is None:
        names = fit.names if hasattr(fit, "coef") else [f"x{index}" for index in range(len(values))]
    labels = [str(name) for name in names]
    if len(labels) != len(values):
        raise ValueError(f"There are {len(values)} coefficients, but {len(labels)} names.")
    if not 1 <= top <= _MOST_BARS:
        raise ValueError(f"top must be from 1 to {_MOST_BARS}, but it is {top}.")
    shown = np.argsort(-abs(values), kind="stable")[:top][::-1]
    ax = ax or _new_axes(height=1.4 + 0.24 * len(shown))
    ax.barh(range(len(shown)), values[shown], color=["C3" if value > 0 else "C0" for value in values[shown]])
    ax.set_yticks(range(len(shown)), [labels[index] for index in shown], **_PLAIN)
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_xlabel("coefficient")
    return _finish(ax, title)


def _curves(runs: Any, quantity: str) -> dict[str | None, np.ndarray]:
    is_history = isinstance(runs, Mapping) and hasattr(runs, quantity)
    labelled = runs.items() if isinstance(runs, Mapping) and not is_history else [(None, runs)]
    curves = {}
    for label, run in labelled:
        history = getattr(run, "history", run)
        values = history.get(quantity, [np.nan]) if isinstance(history, Mapping) else history
        name = "The run" if label is None else f"Run {label!r}"
        values = np.asarray(as_real_array(name, values, ndim=1), float)
        recorded = np.flatnonzero(~np.isnan(values))
        if len(recorded) == 0:
            hint = " Only the Newton methods record it." if quantity == "decrement" else ""
            raise ValueError(f"{name} has no values of {quantity}.{hint}")
        # A history made under `jit` is padded with NaN.
        curves[None if label is None else str(label)] = values[: recorded[-1] + 1]
    if not curves:
        raise ValueError("There are no runs to plot.")
    return curves


def _draw(
    curves: dict[str | None, np.ndarray], quantity: str, log: bool, title: str | None, ax: Axes | None
) -> Figure:
    ax = ax or _new_axes()
    if log:
        ax.set_yscale("log", nonpositive="mask")
    lines = []
    for values in curves.values():
        shown = np.where(values > 0, values, np.nan) if log else values
        lines += ax.plot(shown, marker="o" if len(values) <= _MOST_MARKERS else None, markersize=3)
    lengths = [len(values) for values in curves.values()]
    if max(lengths) > max(1000, 30 * min(lengths)):
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)
        ax.set_xlim(left=0)
    else:
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    if None not in curves:
        # Set afterwards, since a legend would drop a label that starts with an underscore.
        legend = ax.legend(lines, [" "] * len(lines), fontsize="small", loc="best")
        for text, label in zip(legend.get_texts(), curves, strict=True):
            text.update({"text": label, **_PLAIN})
    ax.set(xlabel="iteration", ylabel=quantity)
    return _finish(ax, title)


def _new_axes(height: float = 4.4) -> Axes:
    return Figure(figsize=(6.8, height), layout="constrained").subplots()


def _finish(ax: Axes, title: str | None) -> Figure:
    if title is not None:
        ax.set_title(title, **_PLAIN)
    ax.grid(alpha=0.3)
    ax.set_axisbelow(True)
    return ax.get_figure(root=True)  # type: ignore[return-value]
