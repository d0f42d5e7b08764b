"""The arithmetic in a formula, as a tree of plain data that is interpreted and never executed.

A node is {"column": name}, {"value": constant} or {"call": name, "arguments": [nodes]}. A transform that
learns from the data also has "options", and keeps what it learnt in "state".
"""

import ast
import re
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numpy as np

from jaxopt_hw.core.text import listing
from jaxopt_hw.tables import cells
from jaxopt_hw.tables.table import Table

Node = dict[str, Any]

_OPERATORS = {
    ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide", ast.Pow: "power",
    ast.FloorDiv: "floor_divide", ast.Mod: "mod", ast.USub: "negative", ast.UAdd: "positive",
    ast.Eq: "equal", ast.NotEq: "not_equal", ast.Lt: "less", ast.LtE: "less_equal", ast.Gt: "greater",
    ast.GtE: "greater_equal", ast.BitAnd: "logical_and", ast.BitOr: "logical_or", ast.Invert: "logical_not",
}  # fmt: skip
_NAMED = (
    "log", "log2", "log10", "log1p", "exp", "exp2", "expm1", "sqrt", "square", "abs", "sign", "floor", "ceil",
    "sin", "cos", "tan", "tanh", "minimum", "maximum",
)  # fmt: skip
_FUNCTIONS: dict[str, np.ufunc] = {name: getattr(np, name) for name in (*_NAMED, *_OPERATORS.values())}
# Formulaic's transforms, each with the options that may follow the column, in order.
_TRANSFORMS = {
    "center": (),
    "scale": ("center", "scale", "ddof"),
    "standardize": ("center", "rescale", "ddof"),
    "poly": ("degree", "raw"),
    "bs": ("df", "knots", "degree", "include_intercept", "lower_bound", "upper_bound", "extrapolation"),
    "cr": ("df", "knots", "lower_bound", "upper_bound", "constraints"),
    "cc": ("df", "knots", "lower_bound", "upper_bound", "constraints"),
}
_MOST_BASIS_COLUMNS = 100


def syntax_tree(code: str) -> ast.expr:
    """Parse one factor of a formula, where `backticks` quote a column's name and ^ is a power."""

    def as_python(match: re.Match[str]) -> str:
        return "**" if match[0] == "^" else f"Q({match[1]!r})" if match[1] else match[0]

    return ast.parse(re.sub(r"""'[^']*'|"[^"]*"|`([^`]+)`|\^""", as_python, code).strip(), mode="eval").body


def function_name(node: ast.expr) -> str:
    return re.sub(r"^(np|numpy)\.", "", ast.unparse(node))


def to_node(syntax: ast.expr) -> Node:
    """The tree of an expression. Anything but columns, constants and the listed functions is refused."""
    match syntax:
        case ast.Constant(int() | float() | str() as value):
            return {"value": value}
        case ast.Name() | ast.Attribute() if re.fullmatch(r"[\w.]+", name := ast.unparse(syntax)):
            return {"column": name}
        case ast.Call(ast.Name("Q"), [ast.Constant(str(name))], []):
            return {"column": name}
        case ast.Call(ast.Name("I"), [inner], []):
            node = to_node(inner)
            # I(column) asks for numbers, whatever the column looks like.
            return {"call": "positive", "arguments": [node]} if "column" in node else node
        case ast.UnaryOp(operator, operand) if type(operator) in _OPERATORS:
            return {"call": _OPERATORS[type(operator)], "arguments": [to_node(operand)]}
        case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if type(sign) in _OPERATORS:
            return {"call": _OPERATORS[type(sign)], "arguments": [to_node(left), to_node(right)]}
        case ast.Call(function, arguments, []) if function_name(function) in _NAMED:
            return {"call": function_name(function), "arguments": [to_node(item) for item in arguments]}
        case ast.Call(ast.Name(name), [data, *rest], keywords) if name in _TRANSFORMS:
            if len(rest) > len(_TRANSFORMS[name]):
                raise ValueError(f"{ast.unparse(syntax)} has too many arguments.")
            options = dict(zip(_TRANSFORMS[name], map(constant, rest), strict=False))
            options |= {str(keyword.arg): constant(keyword.value) for keyword in keywords}
            return {"call": name, "arguments": [to_node(data)], "options": options, "state": {}}
    raise ValueError(
        f"A formula cannot hold {ast.unparse(syntax)}. It can hold columns, numbers, arithmetic, "
        f"comparisons, and the functions C, I, Q, {', '.join([*_NAMED, *_TRANSFORMS])}."
    )


def constant(syntax: ast.expr) -> Any:
    """The value of a number, a string, or a list of those."""
    match syntax:
        case ast.Constant(int() | float() | str() | None as value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
        case ast.List(items) | ast.Tuple(items):
            return [constant(item) for item in items]
    raise ValueError(f"{ast.unparse(syntax)} must be a number, a string in quotes, or a list of those.")


def check_node(node: Node, fitted: bool = False) -> None:
    """Raise unless `evaluate` understands `node`. The transforms of a `fitted` tree have nothing to learn."""
    match node:
        case {"column": str()} | {"value": int() | float() | str()} if len(node) == 1:
            return
        case {"call": str(name), "arguments": list(arguments), **rest} if name in _FUNCTIONS and not rest:
            if len(arguments) != _FUNCTIONS[name].nin:
                raise ValueError(f"{name} takes {_FUNCTIONS[name].nin} argument(s), not {len(arguments)}.")
        case {
            "call": str(name),
            "arguments": [_] as arguments,
            "options": dict(options),
            "state": dict(state),
        } if name in _TRANSFORMS and len(node) == 4:
            if unknown := options.keys() - set(_TRANSFORMS[name]):
                raise ValueError(f"{name} has no option {listing(unknown)}.")
            if fitted and not state and not options.get("raw"):
                raise ValueError(f"{name} has lost what it learnt from the training data.")
            knots = len(state.get("knots") or options.get("knots") or ()) // 4
            if max(knots, *(options.get(size) or 0 for size in ("df", "degree"))) > _MOST_BASIS_COLUMNS:
                raise ValueError(f"{name} can make at most {_MOST_BASIS_COLUMNS} columns.")
        case _:
            raise ValueError(f"{str(node)[:80]} is not a known expression.")
    for argument in arguments:
        check_node(argument, fitted)


def columns_in(node: Node) -> Iterator[str]:
    if "column" in node:
        yield node["column"]
    for argument in node.get("arguments", ()):
        yield from columns_in(argument)


def missing_rows(node: Node, table: Table) -> np.ndarray:
    """Where a cell that the expression needs is empty."""
    if "column" in node:
        return np.isnan(table[node["column"]].numbers())
    if comparison := _label_comparison(node):
        codes, labels = table[comparison[0]].labels([comparison[1]])
        return np.array([label is None for label in labels])[codes]
    parts = (missing_rows(argument, table) for argument in node.get("arguments", ()))
    return reduce(np.logical_or, parts, np.zeros(table.rows, bool))


def evaluate(node: Node, table: Table, rows: np.ndarray | slice) -> np.ndarray:
    """The expression's values in `rows`: a vector, or a matrix for a basis. New transforms learn here."""
    if "column" in node:
        return table[node["column"]].numbers()[rows]
    if "value" in node:
        if isinstance(node["value"], str):
            raise ValueError(f"The text {node['value']!r} can only be compared with a column, by == or !=.")
        return np.full(table.rows, float(node["value"]))[rows]
    if comparison := _label_comparison(node):
        return _compare_labels(node, table, *comparison)[rows]
    arguments = [evaluate(argument, table, rows) for argument in node["arguments"]]
    if any(argument.ndim > 1 for argument in arguments):
        raise ValueError(f"{node['call']} cannot be applied to a polynomial or spline basis.")
    with np.errstate(all="ignore"):
        if node["call"] not in _FUNCTIONS:
            return _transform(node, arguments[0])
        values = _FUNCTIONS[node["call"]](*arguments).astype(np.float64)
    # A comparison would hide that its operand is undefined.
    values[reduce(np.logical_or, map(np.isnan, arguments))] = np.nan
    return values


def _label_comparison(node: Node) -> tuple[str, str] | None:
    match node:
        case {
            "call": "equal" | "not_equal",
            "arguments": [{"column": column}, {"value": str(label)}]
            | [{"value": str(label)}, {"column": column}],
        }:
            return column, label
    return None


def _compare_labels(node: Node, table: Table, column: str, wanted: str) -> np.ndarray:
    codes, labels = table[column].labels([wanted])
    # Case counts only where the file uses it to tell labels apart.
    same: Callable[[str], str] = str if wanted in labels else cells.fold
    equal = np.array([label is not None and same(label) == same(wanted) for label in labels])[codes]
    return (equal if node["call"] == "equal" else ~equal).astype(np.float64)


def _transform(node: Node, data: np.ndarray) -> np.ndarray:
    from formulaic.errors import FormulaicError
    from formulaic.transforms import TRANSFORMS

    if not np.isfinite(data).all():
        return data  # The caller names the row.
    # JSON has only string keys and lists, where Formulaic keeps integer keys and arrays.
    state = {
        name: {int(key): item for key, item in value.items()} if isinstance(value, dict) else value
        for name, value in node["state"].items()
    }
    if isinstance(state.get("constraints"), list):
        state["constraints"] = np.array(state["constraints"])
    transform: Any = TRANSFORMS[node["call"]]
    try:
        result = transform(data, **node["options"], _state=state)
        values = (
            np.column_stack(list(result.values())) if isinstance(result, dict) else np.array(result, float)
        )
    except (ArithmeticError, AttributeError, FormulaicError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{node['call']}() of {listing(columns_in(node))} failed: {error}") from error
    node["state"] = state
    return values
