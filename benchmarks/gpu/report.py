"""The GPU benchmark's tables and plots."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks.timing import milliseconds, table

Rows = list[dict[str, Any]]


def section_table(rows: Rows) -> str:
    def cell(row: dict[str, Any], name: str) -> Any:
        if name in row and name.endswith("seconds"):
            return milliseconds(row[name])
        return f"{row[name]:.3g}" if isinstance(row.get(name), float) else row.get(name, "")

    names = list(dict.fromkeys(name for row in rows for name in row))
    header = [name.replace("seconds", "ms") for name in names]
    return table(header, [[cell(row, name) for name in names] for row in rows])


def plot_bars(rows: Rows, columns: dict[str, str], unit: str, path: Path, log: bool = False) -> None:
    """A group of bars for each row, with one bar for each of `columns`, which maps fields to labels."""
    figure = Figure(figsize=(8, 1.2 + 0.2 * len(rows) * (len(columns) + 0.5)), layout="constrained")
    axes, places, height = figure.subplots(), np.arange(len(rows)), 0.8 / len(columns)
    for index, (name, label) in enumerate(columns.items()):
        axes.barh(
            places + index * height, [row[name] or np.nan for row in rows], height, label=label, log=log
        )
    labels = [" ".join(value for value in row.values() if isinstance(value, str)) for row in rows]
    axes.set_yticks(places + 0.4 - height / 2, labels)
    axes.set_xlabel(unit)
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=len(columns))
    figure.savefig(path, dpi=120)


def write_plots(sections: dict[str, Rows], folder: Path) -> None:
    if passes := [row for row in sections.get("kernels", []) if "bandwidth share" in row]:
        plot_bars(
            passes, {"bandwidth share": "One pass"}, "Share of the measured bandwidth", folder / "passes.png"
        )
    if fits := sections.get("fits"):
        solvers = {"seconds": "jaxopt_hw", "Newton seconds": "Plain Newton", "L-BFGS seconds": "optax L-BFGS"}
        plot_bars(
            fits, solvers, "Seconds, warm. A missing bar missed the accuracy.", folder / "fits.png", log=True
        )
