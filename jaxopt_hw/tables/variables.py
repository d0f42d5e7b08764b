"""One factor of a formula, as numbers or as categories, with what it learnt from the training rows."""

import ast
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxopt_hw.core.text import listing
from jaxopt_hw.tables import cells
from jaxopt_hw.tables.expressions import Node, constant, evaluate, missing_rows, syntax_tree, to_node
from jaxopt_hw.tables.table import Column, NumberColumn, Table

Rows = np.ndarray | slice

_CONTRASTS = {
    "Treatment": "contr.treatment", "Sum": "contr.sum", "Helmert": "contr.helmert", "Diff": "contr.diff",
    "Poly": "contr.poly",
}  # fmt: skip


@dataclass
class Variable:
    name: str
    expression: Node
    categorical: bool = False
    levels: list[str] | None = None
    """The categories in order, once they are known. The first is the reference."""
    contrasts: dict[str, list[float]] | None = None
    """For a coding other than treatment: each column's suffix, and its value at each level."""

    def missing(self, table: Table) -> np.ndarray:
        if self.categorical and "column" in self.expression:
            codes, labels = table[self.expression["column"]].labels(self.levels or ())
            return np.array([label is None for label in labels])[codes]
        return missing_rows(self.expression, table)

    def numbers(self, table: Table, rows: Rows) -> np.ndarray:
        values = evaluate(self.expression, table, rows)
        if not (finite := np.isfinite(values).reshape(len(values), -1).all(axis=1)).all():
            row = np.arange(table.rows)[rows][finite.argmin()]
            raise ValueError(f"{self.name} is not a finite number at {table.locate(int(row))}.")
        return values

    def codes(self, table: Table, rows: Rows) -> np.ndarray:
        """Each row's index into `levels`, which are learnt here if they are not known yet."""
        codes, labels = self._labels(table, rows)
        present = np.flatnonzero(np.bincount(codes))
        if self.levels is None:
            self.levels = [str(labels[code]) for code in present]
        exact = {level: index for index, level in enumerate(self.levels)}
        alike: dict[str, int | None] = {}
        for level, index in exact.items():
            alike[_loosely(level)] = None if _loosely(level) in alike else index
        translation = np.zeros(len(labels), np.intp)
        for code in present:
            label = str(labels[code])
            if (found := exact.get(label, alike.get(_loosely(label)))) is None:
                row = np.arange(table.rows)[rows][(codes == code).argmax()]
                raise ValueError(
                    f"{self.name} has the category {label!r} at {table.locate(int(row))}, which the model "
                    f"does not know. It knows {listing(self.levels)}."
                )
            translation[code] = found
        return translation[codes]

    def _labels(self, table: Table, rows: Rows) -> tuple[np.ndarray, list[str | None]]:
        if "column" in self.expression:
            codes, labels = table[self.expression["column"]].labels(self.levels or ())
            return codes[rows], labels
        values = self.numbers(table, rows)
        if values.ndim > 1:
            raise ValueError(f"{self.name} needs one column of values, not a basis.")
        column: Column = NumberColumn(self.name, values)
        return column.labels()


def _loosely(label: str) -> str:
    number = cells.to_number(label, ".")
    return cells.fold(label) if number is None else cells.number_label(number)


@dataclass
class Factor:
    """A variable as the formula asks for it, before the data has given it levels."""

    variable: Variable
    coding: str = "contr.treatment"
    reference: str | None = None

    @classmethod
    def parse(cls, code: str) -> "Factor":
        """A factor from its text, such as `log(x)` or `C(rank, Treatment(4))`."""
        match syntax := syntax_tree(code):
            case ast.Call(ast.Name("C"), [data, *rest], keywords):
                factor = cls(Variable(code, to_node(data), categorical=True))
                for name, value in [
                    *(("contrasts", item) for item in rest),
                    *((k.arg, k.value) for k in keywords),
                ]:
                    factor._set_option(name, value)
                return factor
        return cls(Variable(code, to_node(syntax)))

    def _set_option(self, name: str | None, value: ast.expr) -> None:
        if name == "levels" and isinstance(levels := constant(value), list):
            self.variable.levels = list(dict.fromkeys(map(str, levels)))
            return
        call = value if isinstance(value, ast.Call) else ast.Call(value, [], [])
        coding = _CONTRASTS.get(ast.unparse(call.func), ast.unparse(call.func))
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
        if (
            name != "contrasts"
            or coding not in _CONTRASTS.values()
            or len(arguments) > (coding == "contr.treatment")
        ):
            raise ValueError(
                f"{self.variable.name} is not supported. After the column, C() takes levels=[...] and one of "
                "Treatment(reference), Sum, Helmert, Diff and Poly."
            )
        self.coding = coding
        self.reference = str(constant(arguments[0])) if arguments else None

    def learn_levels(self, table: Table, rows: Rows) -> None:
        variable = self.variable
        variable.codes(table, rows)
        levels = variable.levels or []
        if self.reference is not None:
            matches = [level for level in levels if _loosely(level) == _loosely(self.reference)]
            if not matches:
                raise ValueError(
                    f"The reference of {variable.name} is not among its levels, {listing(levels)}."
                )
            first = self.reference if self.reference in levels else matches[0]
            variable.levels = [first, *(level for level in levels if level != first)]
        if self.coding != "contr.treatment" and len(levels) > 1:
            from formulaic.transforms import ContrastsRegistry

            contrasts: Any = getattr(ContrastsRegistry, self.coding.removeprefix("contr."))()
            template = contrasts.get_factor_format(levels)
            variable.contrasts = {
                template.format(name="", field=label): values.tolist()
                for label, values in contrasts.get_coding_matrix(levels).astype(float).items()
            }
