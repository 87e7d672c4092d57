"""The expressions in a formula, such as `log(x + 1)`, as trees that are evaluated without `eval`.

A tree that calls only the `FUNCTIONS` and `TRANSFORMS` is plain data, and so can be saved.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from gdfast._types import Array

_FROM_NUMPY = (
    "abs arccos arcsin arcsinh arctan ceil clip cos exp exp2 expm1 floor isin log log10 log1p log2 "
    "logical_and logical_not logical_or maximum minimum power round sign sin sqrt square tan tanh "
    "where"
)
_OPERATORS = "add sub mul truediv floordiv mod pow neg pos eq ne lt le gt ge"
NUMPY_FUNCTIONS = {name: getattr(np, name) for name in _FROM_NUMPY.split()}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **NUMPY_FUNCTIONS,
    **{name: getattr(operator, name) for name in _OPERATORS.split()},
    "list": lambda *values: list(values),
}
TRANSFORMS = ("bs", "cc", "cr", "cs", "center", "poly", "scale", "standardize")  # of formulaic


class Expression(NamedTuple):
    """`value` is a column's name, a constant, a listed function's name, or any other function.

    `state` has what a transform learned from the training rows, such as a spline's knots.
    """

    kind: Literal["column", "constant", "listed", "other"]
    value: Any
    arguments: "tuple[Expression, ...]" = ()
    keywords: "tuple[tuple[str, Expression], ...]" = ()
    state: dict[str, Any] | None = None

    @property
    def children(self) -> "tuple[Expression, ...]":
        return *self.arguments, *(child for _, child in self.keywords)

    def walk(self) -> "Iterator[Expression]":
        yield self
        for child in self.children:
            yield from child.walk()

    @property
    def inputs(self) -> tuple[Any, ...]:
        return tuple(dict.fromkeys(node.value for node in self.walk() if node.kind == "column"))

    def evaluate(self, columns: dict[Any, Array]) -> Any:
        if self.kind in ("column", "constant"):
            return columns[self.value] if self.kind == "column" else self.value
        return self._call([child.evaluate(columns) for child in self.children])

    def learn(self, columns: dict[Any, Array], n_rows: int) -> "tuple[Expression, Any]":
        """The expression with its state, and its value on these training rows.

        A summary of the rows, such as `x.mean()`, becomes a constant, so that predictions use the
        same value as the fit.
        """
        if self.kind in ("column", "constant"):
            return self, self.evaluate(columns)
        learned = [child.learn(columns, n_rows) for child in self.children]
        children, count = [child for child, _ in learned], len(self.arguments)
        keywords = tuple(zip(dict(self.keywords), children[count:], strict=True))
        state: Any = {} if getattr(self._function(), "__is_stateful_transform__", False) else None
        new = Expression(self.kind, self.value, tuple(children[:count]), keywords, state)
        values = new._call([values for _, values in learned])
        if not new.inputs or np.isscalar(values):
            return Expression("constant", values), values
        if getattr(values, "shape", (n_rows,))[:1] != (n_rows,):
            return Expression("constant", np.asarray(values)), np.asarray(values)
        return new, values

    def _function(self) -> Callable[..., Any]:
        if self.kind == "other":
            return self.value
        if self.value in TRANSFORMS:
            from formulaic import transforms

            return transforms.TRANSFORMS[self.value]
        return FUNCTIONS[self.value]

    def _call(self, values: list[Any]) -> Any:
        convert, count = _as_series if self.kind == "other" else _as_floats, len(self.arguments)
        values = [
            v if child.kind == "constant" else convert(v)
            for child, v in zip(self.children, values, strict=True)
        ]
        keywords = dict(zip(dict(self.keywords), values[count:], strict=True))
        if self.state is not None:
            keywords["_state"] = self.state
        with np.errstate(all="ignore"):  # The caller names any value that is not finite.
            result = self._function()(*values[:count], **keywords)
        if self.state is None:
            return result
        result = getattr(result, "__wrapped__", result)  # formulaic wraps a basis with its names.
        return np.column_stack([*result.values()]) if isinstance(result, dict) else result


def _as_floats(values: Any) -> Any:
    """Integers could overflow, and NumPy adds booleans as a logical or."""
    values = np.asarray(values)
    return values.astype(float, copy=False) if values.dtype.kind in "biuf" else values


def _as_series(values: Any) -> Any:
    """Users' functions and methods get a pandas Series, whichever library held the table."""
    import pandas

    return pandas.Series(values) if type(values) is np.ndarray and values.ndim == 1 else values


def call_method(owner: Any, name: str, /, *arguments: Any, **keywords: Any) -> Any:
    return getattr(owner, name)(*arguments, **keywords)
