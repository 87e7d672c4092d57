"""From the text of a formula to its terms, and from each factor's text to an `Expression`."""

import ast
import builtins
import operator
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np

from gdfast._inputs.formulas.expressions import (
    NUMPY_FUNCTIONS,
    TRANSFORMS,
    Expression,
    call_method,
)

_OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.USub: "neg", ast.UAdd: "pos", ast.Eq: "eq", ast.NotEq: "ne",
    ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.In: "isin",
    ast.BitAnd: "logical_and", ast.BitOr: "logical_or", ast.Invert: "logical_not",
}  # fmt: skip
_TREATMENTS = ("Treatment", "contr.treatment")


class Ingredient(NamedTuple):
    """What a term multiplies: `x`, `log(x)` or `C(g)`.

    `is_named` means that it is to be taken as levels, whatever it holds.
    """

    name: str
    expression: Expression
    is_named: bool = False
    reference: Any = None


class ParsedFormula(NamedTuple):
    """`terms` has the ingredients of each term by its name, with the `absorbed` ones last."""

    text: str
    response: Ingredient
    has_intercept: bool
    terms: dict[str, tuple[Ingredient, ...]]
    absorbed: list[str]


class Parser(NamedTuple):
    """A name is one of the table's `columns`, or else is looked up in the caller's `context`."""

    columns: Collection[Any]
    context: Mapping[str, Any]
    categorical: Collection[Any]

    def formula(self, text: str, reserved: Collection[Any]) -> ParsedFormula:
        """A dot stands for the columns that are neither in the response nor `reserved`."""
        left, right, after = _split(text, [c for c in self.columns if c not in reserved])
        absorbed = {_name(term): self._term(term, True) for term in after if _name(term) != "1"}
        terms = {_name(term): self._term(term, False) for term in right if _name(term) != "1"}
        terms = {name: term for name, term in terms.items() if name not in absorbed} | absorbed
        has_intercept = "1" in map(_name, right)
        return ParsedFormula(text, self._term(left, False)[0], has_intercept, terms, [*absorbed])

    def _term(self, term: Any, is_named: bool) -> tuple[Ingredient, ...]:
        found = []
        for factor in term.factors:
            if factor.eval_method.value == "lookup" and factor.expr not in self.columns:
                self._refuse_name(factor.expr)
            new = self.ingredient(factor.expr)
            is_listed = new.expression.kind == "column" and new.expression.value in self.categorical
            found.append(new._replace(is_named=new.is_named or is_named or is_listed))
        return tuple(found)

    def ingredient(self, text: str) -> Ingredient:
        if text in self.columns:
            return Ingredient(text, Expression("column", text))
        code = re.sub(r"`([^`]*)`", lambda quoted: f"Q({quoted[1]!r})", text)
        try:
            node = ast.parse(code.strip(), mode="eval").body
        except SyntaxError:
            self._refuse_name(text)
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "C" and node.args:
            return Ingredient(text, self._read(node.args[0]), True, self._reference(node))
        return Ingredient(text, self._read(node))

    def _reference(self, call: ast.Call) -> Any:
        """The level in `C(g, Treatment(level))`, or None."""
        settings = [*call.args[1:], *(keyword.value for keyword in call.keywords)]
        if not settings:
            return None
        first = settings[0]
        if len(settings) == 1 and ast.unparse(getattr(first, "func", first)) in _TREATMENTS:
            given = [
                *getattr(first, "args", ()),
                *(k.value for k in getattr(first, "keywords", ())),
            ]
            return self._read(given[0]).evaluate({}) if given else None
        raise ValueError(
            f"{ast.unparse(call)} is not supported. Each level gets a dummy, and C takes only a "
            "reference level, as in C(region, Treatment('north')). To order the levels, give the "
            "column a categorical type."
        )

    def _read(self, node: ast.expr) -> Expression:
        match node:
            case ast.Constant(value):
                return Expression("constant", value)
            case ast.Name() | ast.Attribute() if ast.unparse(node) in self.columns:
                return Expression("column", ast.unparse(node))
            case ast.Name(name):
                return Expression("constant", self._look_up(name))
            case ast.Attribute(owner, name):
                return Expression("other", getattr, (self._read(owner), _constant(name)))
            case ast.Subscript(owner, index):
                return Expression("other", operator.getitem, (self._read(owner), self._read(index)))
            case ast.Slice():
                ends = (node.lower, node.upper, node.step)
                return _constant(slice(*(end and self._read(end).evaluate({}) for end in ends)))
            case ast.List(values) | ast.Tuple(values):
                return self._listed("list", *values)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
                type(op) in _OPERATORS
            ):
                return self._listed(_OPERATORS[type(op)], left, right)
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return self._listed(_OPERATORS[type(op)], operand)
            case ast.Call() if all(keyword.arg for keyword in node.keywords):
                return self._call(node)
        raise ValueError(
            f"A formula cannot hold {ast.unparse(node)!r}. Use arithmetic, comparisons, &, |, ~ "
            "and functions, or add it to the table as a column."
        )

    def _listed(self, name: str, *arguments: ast.expr) -> Expression:
        return Expression("listed", name, tuple(map(self._read, arguments)))

    def _call(self, node: ast.Call) -> Expression:
        name = ast.unparse(node.func)
        arguments = tuple(map(self._read, node.args))
        keywords = tuple((str(k.arg), self._read(k.value)) for k in node.keywords)
        if name == "I" and len(arguments) == 1:
            return arguments[0]
        if name == "offset" and node.args:
            raise ValueError(f"An offset is no term. Pass offset={ast.unparse(node.args[0])!r}.")
        if name == "Q" and len(arguments) == 1:
            if arguments[0].value not in self.columns:
                self._refuse_name(arguments[0].value)
            return Expression("column", arguments[0].value)
        if (short := re.sub(r"^(np|numpy)\.", "", name)) in NUMPY_FUNCTIONS or name in TRANSFORMS:
            return Expression("listed", short, arguments, keywords)
        if isinstance(node.func, ast.Attribute):
            owner = self._read(node.func.value)
            if owner.inputs:
                method = (owner, _constant(node.func.attr))
                return Expression("other", call_method, (*method, *arguments), keywords)
            function = getattr(owner.evaluate({}), node.func.attr)
        else:
            function = self._look_up(name, is_called=True)
        return Expression("other", function, arguments, keywords)

    def _look_up(self, name: str, is_called: bool = False) -> Any:
        for known in (self.context, {"np": np}, vars(builtins)):
            if name in known:
                return known[name]
        if is_called:
            raise ValueError(
                f"The formula calls {name}, which is no function here. For levels write C(column), "
                "and for a reference level C(column, Treatment(level))."
            )
        self._refuse_name(name)

    def _refuse_name(self, name: Any) -> NoReturn:
        raise ValueError(
            f"The formula or an option names {name!r}, which is no column of the table. Its "
            f"columns are {list(self.columns)!r:.300}."
        )


def _constant(value: Any) -> Expression:
    return Expression("constant", value)


def _name(term: Any) -> str:
    return ":".join(factor.expr for factor in term.factors)


def _split(text: str, available: list[Any]) -> tuple[Any, list[Any], list[Any]]:
    """formulaic's terms: the response, those after the tilde, and those after any bar."""
    try:
        from formulaic import Formula
        from formulaic.errors import FormulaicError
    except ImportError as error:
        raise ImportError("Formulas need formulaic. Run `pip install formulaic`.") from error
    context = {"__formulaic_variables_available__": [c for c in available if type(c) is str]}
    try:
        parsed: Any = Formula(text, _context=context)
    except (FormulaicError, SyntaxError) as error:
        reason = re.sub(r"\x1b\[[\d;]*m", "", str(error))  # It is coloured for a terminal.
        raise ValueError(f"The formula {text!r} cannot be read. {reason}") from None
    left, right = getattr(parsed, "lhs", ()), getattr(parsed, "rhs", ())
    parts = right if isinstance(right, tuple) else (right,)
    if isinstance(left, tuple) or len(left) != 1 or len(left[0].factors) != 1 or len(parts) > 2:
        raise ValueError(
            f"A formula needs one response, a tilde and terms, and may end in a bar and factors, "
            f"as in 'y ~ a + b | firm'; not {text!r}."
        )
    return left[0], list(parts[0]), list(parts[1]) if len(parts) > 1 else []
