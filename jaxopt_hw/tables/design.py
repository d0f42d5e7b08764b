"""Turns a table into a design matrix, the same way for fitting and for prediction."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from jaxopt_hw.core.memory import require_memory
from jaxopt_hw.tables.formulas import Term
from jaxopt_hw.tables.table import Table
from jaxopt_hw.tables.variables import Rows, Variable


class _Part(NamedTuple):
    """One column of one variable. Its values are made on demand, after the matrix is known to fit."""

    name: str
    values: Callable[[], np.ndarray]


@dataclass
class Design:
    variables: list[Variable]
    terms: list[Term]

    def matrix(self, table: Table, rows: Rows) -> tuple[np.ndarray, list[str]]:
        """The matrix of `rows`, which have no empty cells, and its column names. It has no intercept."""
        data = [(v.codes if v.categorical else v.numbers)(table, rows) for v in self.variables]
        terms = [[_parts(self.variables[i], data[i], reduced) for i, reduced in term] for term in self.terms]
        height = len(np.arange(table.rows)[rows])
        width = sum(math.prod(map(len, term)) for term in terms)
        require_memory(
            (8 * height + 200) * width, f"A design matrix of {height:,} rows and {width:,} columns"
        )
        X = np.empty((height, width), order="F")
        names: list[str] = []
        for term in terms:
            # The first variable changes fastest, as in R and Formulaic.
            for parts in product(*reversed(term)):
                column = X[:, len(names)]
                column[:] = parts[0].values()
                for part in parts[1:]:
                    column *= part.values()
                names.append(":".join(part.name for part in reversed(parts)))
        return X, names


def _parts(variable: Variable, data: np.ndarray, reduced: bool) -> list[_Part]:
    def indicator(index: int) -> Callable[[], np.ndarray]:
        return lambda: data == index

    def contrast(values: list[float]) -> Callable[[], np.ndarray]:
        return lambda: np.array(values)[data]

    name = variable.name
    if variable.levels is None:
        if data.ndim == 1:
            return [_Part(name, data.view)]
        return [_Part(f"{name}[{index}]", column.view) for index, column in enumerate(data.T, 1)]
    if reduced and variable.contrasts is not None:
        return [_Part(name + suffix, contrast(values)) for suffix, values in variable.contrasts.items()]
    parts = [
        _Part(f"{name}[{'T.' * reduced}{level}]", indicator(i)) for i, level in enumerate(variable.levels)
    ]
    return parts[reduced:]
