"""A fitted model with all that prediction needs, and its predictions for a table."""

from dataclasses import dataclass, replace

import numpy as np

from jaxopt_hw.tables import cells
from jaxopt_hw.tables.design import Design
from jaxopt_hw.tables.table import Table
from jaxopt_hw.tables.training import amounts_in


@dataclass
class Model:
    family: str
    response: str
    classes: list[str] | None
    exposure: str | None
    unnamed_columns: int
    """How many columns of the training file were known only by their position."""
    design: Design
    feature_names: list[str]
    coef: np.ndarray
    intercept: np.ndarray

    def predict(self, table: Table) -> np.ndarray:
        """The mean response of each row, or its probability of each class. NaN where a cell is empty."""
        from jaxopt_hw.glm.prediction import predict_mean

        table = self._aligned(table)
        table.restore_spelling(
            variable.expression["column"]
            for variable in self.design.variables
            if "column" in variable.expression
            and any(cells.twins(variable.levels or (), mark) for mark in ".,")
        )
        exposure = np.ones(table.rows) if self.exposure is None else amounts_in(table, self.exposure)
        complete = ~np.isnan(exposure)
        for variable in self.design.variables:
            complete &= ~variable.missing(table)
        means = np.full((table.rows, *self.coef.shape[:-1]), np.nan)
        if complete.any():
            X, names = self.design.matrix(table, slice(None) if complete.all() else np.flatnonzero(complete))
            if names != self.feature_names:
                raise ValueError("The model file is damaged: its terms do not match its coefficients.")
            means[complete] = predict_mean(self.family, self.coef, self.intercept, X)
        # Under a log link, an offset of log(exposure) multiplies the mean. This form allows an exposure of 0.
        return means if self.exposure is None else means * exposure

    def _aligned(self, table: Table) -> Table:
        """The table, once its positions are known to mean what they did in training."""
        if table.unnamed in (0, self.unnamed_columns):
            return table
        if not self.unnamed_columns:
            raise ValueError(
                "The model knows its columns by name, but this file seems to have no header. "
                "Add one, or pass --header."
            )
        names = [f"x{index}" for index in range(self.unnamed_columns) if f"x{index}" != self.response]
        if len(names) != table.unnamed:
            raise ValueError(
                f"The model was fitted to {self.unnamed_columns} columns without names, "
                f"but this file has {table.unnamed}."
            )
        table.notes.append(f"The file has one column fewer than in training, taken to be {self.response}.")
        for column, name in zip(table.columns, names, strict=False):
            column.name = name
        return replace(table, unnamed=self.unnamed_columns)
