"""Formulas. Formulaic expands them into terms and decides their coding, but evaluates none of their text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from jaxopt_hw.tables.expressions import check_node, columns_in
from jaxopt_hw.tables.table import Table
from jaxopt_hw.tables.variables import Factor, Variable

Term = list[tuple[int, bool]]
"""A product of variables: the index of each, and whether its reference category is left out."""

_NAME = r"[^\W\d]\w*"
_PLAIN_TERM = rf"\s*({_NAME}|C\({_NAME}\))\s*"
_PLAIN_FORMULA = re.compile(rf"\s*{_NAME}\s*~{_PLAIN_TERM}(\+{_PLAIN_TERM})*")


@dataclass
class Formula:
    response: Factor
    factors: list[Factor]
    products: list[list[int]]
    """Each term, as the indices of its factors."""
    intercept: bool = True

    @classmethod
    def additive(cls, response: Factor, factors: list[Factor]) -> "Formula":
        return cls(response, factors, [[index] for index in range(len(factors))])

    def terms(self) -> list[Term]:
        """The products, coded so that no categorical term repeats what the terms before it span."""
        categorical = [factor.variable.categorical for factor in self.factors]
        if self.intercept and all(len(product) == 1 for product in self.products):
            return [[(index, categorical[index])] for (index,) in self.products]
        import formulaic
        import pandas

        # The coding depends only on which factors are categorical, so two rows of stand-ins decide it.
        stand_ins = pandas.DataFrame(
            {f"v{i}": ["a", "b"] if kind else [0, 1] for i, kind in enumerate(categorical)}
        )
        products = [":".join(f"v{index}" for index in product) for product in self.products]
        matrix = formulaic.Formula(" + ".join([str(int(self.intercept)), *products])).get_model_matrix(
            stand_ins
        )
        return [
            [(int(part.factor.expr[1:]), part.reduced) for part in scoped.factors]
            for structure in matrix.model_spec.structure or ()
            for scoped in structure.scoped_terms
            if scoped.factors
        ]


def column_factor(name: str) -> Factor:
    return Factor(Variable(name, {"column": name}))


def parse_formula(text: str, table: Table, available: Sequence[str]) -> Formula:
    """Parse `response ~ terms`, where a dot stands for the `available` columns that the response leaves."""
    if not _PLAIN_FORMULA.fullmatch(text):
        return _expand(text, table, available)
    # A sum of columns needs no parser, and importing Formulaic takes longer than most fits.
    response, *terms = (part.strip() for part in re.split("[~+]", text))
    factors = [
        Factor(Variable(term, {"column": term[2:-1]}, categorical=True))
        if "(" in term
        else column_factor(term)
        for term in dict.fromkeys(terms)
    ]
    return Formula.additive(column_factor(response), factors)


def _expand(text: str, table: Table, available: Sequence[str]) -> Formula:
    import formulaic
    from formulaic.errors import FormulaicError
    from formulaic.parser.algos.tokenize import tokenize
    from formulaic.parser.types import Factor as Parsed

    def convert(parsed: Parsed) -> Factor:
        if parsed.eval_method is Parsed.EvalMethod.LITERAL:
            raise ValueError(f"To use the number {parsed.expr} in a term, write it inside I().")
        if parsed.eval_method is Parsed.EvalMethod.LOOKUP:
            return column_factor(parsed.expr)
        factor = Factor.parse(parsed.expr)
        check_node(factor.variable.expression)
        return factor

    def sides(dot: Sequence[str]) -> tuple[Factor, formulaic.SimpleFormula]:
        parsed = formulaic.Formula(text, _context={"__formulaic_variables_available__": dot})
        left, right = getattr(parsed, "lhs", None), getattr(parsed, "rhs", None)
        if not isinstance(left, formulaic.SimpleFormula) or not isinstance(right, formulaic.SimpleFormula):
            raise ValueError(f"A formula has the form 'response ~ terms', unlike {text!r}.")
        if len(left) != 1 or len(left[0].factors) != 1:
            raise ValueError("A formula has one response. Write any arithmetic on it inside I().")
        return convert(left[0].factors[0]), right

    try:
        response, _ = sides(available[:1])
        taken = {table[name].name for name in columns_in(response.variable.expression)}
        # The dot must spell a column as the formula does, or ". - Age" would not remove "age".
        names = [
            token.token for token in tokenize(text) if token.kind is token.Kind.NAME and token.token != "."
        ]
        spelling = {table[name].name: name for name in names}
        _, right = sides([spelling.get(name, name) for name in available if name not in taken])
        products = [term.factors for term in right if str(term) != "1"]
        factors = {part.expr: convert(part) for product in products for part in product}
    except (FormulaicError, IndexError, SyntaxError, TypeError, RecursionError) as error:
        reason = str(error).partition("\n")[0]
        hint = ". Inside a call, write an unusual name as Q('name')." * isinstance(error, SyntaxError)
        raise ValueError(f"The formula {text!r} cannot be read: {reason}{hint}") from error
    index = {code: position for position, code in enumerate(factors)}
    return Formula(
        response,
        list(factors.values()),
        [[index[part.expr] for part in product] for product in products],
        intercept=len(products) < len(right),
    )
