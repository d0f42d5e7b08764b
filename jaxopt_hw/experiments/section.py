"""What an experiment yields: tables and figures, for a terminal, a notebook or a folder."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from jaxopt_hw.core.result import Result

_PRECISE_COLUMNS = ("f",)


class Section(NamedTuple):
    name: str
    caption: str
    rows: list[dict[str, Any]]
    figures: dict[str, Figure]
    """By file name, less its suffix."""

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(
            [{column: _cell(column, value) for column, value in row.items()} for row in self.rows]
        )

    def __str__(self) -> str:
        return f"{self.caption}\n{self.table.to_string(index=False)}"

    def _ipython_display_(self) -> None:
        from IPython.display import HTML, Image, display

        display(HTML(self.table.to_html(index=False)))
        for figure in self.figures.values():
            picture = io.BytesIO()
            figure.savefig(picture, format="png")
            display(Image(picture.getvalue()))


class Experiment(NamedTuple):
    sections: list[Section]
    success: bool
    result: Result | None = None
    """The solve that the others are measured against, if there is one."""

    def save_figures(self, folder: Path) -> Iterator[Path]:
        for section in self.sections:
            for name, figure in section.figures.items():
                path = folder / f"{name}.png"
                figure.savefig(path, dpi=130)
                yield path


def outcome(result: Result) -> dict[str, Any]:
    """The columns that tell how a solve ended."""
    return {
        "status": result.status.name.lower(),
        "steps": result.nit,
        "f": float(result.fun),
        "gradient norm": float(result.history.grad_norm[-1]),
    }


def panels(rows: int, columns: int, **sharing: Any) -> tuple[Figure, Sequence[Any]]:
    """A figure, and its axes in reading order."""
    figure = Figure(figsize=(0.6 + 4.4 * columns, 0.4 + 3.4 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing).ravel().tolist()


def _cell(column: str, value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return "-" if pd.isna(value) else format(value, ".12g" if column in _PRECISE_COLUMNS else ".3g")
