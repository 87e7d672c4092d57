"""The values of a formula's expressions on a table, with errors that name the expression."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from gdfast._inputs import arrays, frames, missing, series
from gdfast._inputs.containers import is_a
from gdfast._inputs.contents import Categories
from gdfast._inputs.formulas.expressions import Expression
from gdfast._types import Array


class RawRows(NamedTuple):
    """A table's columns as they came. Nothing is evaluated on the `dropped` rows."""

    columns: dict[Any, Any]
    n_rows: int
    dropped: "Array | None" = None

    def only(self, names: tuple[Any, ...]) -> dict[Any, Any]:
        return {name: self.columns[name] for name in names}

    def with_gaps(self, name: str, expression: Expression, learns: bool) -> tuple[Expression, Any]:
        """For weights and offsets: numbers that are NaN in the rows that lack an input."""
        if expression.kind == "column":
            return expression, self.columns[expression.value]
        is_missing = missing.in_columns(self.only(expression.inputs), self.n_rows)
        rows = self._replace(dropped=is_missing)
        if learns:
            expression, values = rows.learn(name, expression)
        else:
            values = rows.evaluate(name, expression)
        return expression, np.where(is_missing, np.nan, arrays.as_vector(name, values, self.n_rows))

    def learn(self, name: str, expression: Expression) -> tuple[Expression, Any]:
        """The expression with what it learned from these rows, and its values."""
        if expression.kind == "column":
            return expression, self.columns[expression.value]
        inputs = self._inputs(expression)
        with _naming(name):
            expression, values = expression.learn(inputs, self._n_kept)
        if not expression.inputs:
            raise ValueError(
                f"{name} does not depend on the rows of the table. Use one of its columns in it."
            )
        _require_row_by_row(name, expression, inputs, values)
        return expression, self._for_all_rows(values)

    def evaluate(self, name: str, expression: Expression) -> Any:
        if expression.kind == "column":
            return self.columns[expression.value]
        if not self._n_kept:
            return np.full(self.n_rows, np.nan)
        inputs = self._inputs(expression)
        with _naming(name):
            return self._for_all_rows(expression.evaluate(inputs))

    def read(self, name: str, values: Any, is_named: bool, unifies: bool) -> "Array | Categories":
        """Levels, or a matrix of finite numbers."""
        if getattr(values, "ndim", 1) == 2 and not is_named:
            numbers = arrays.zero_dropped(name, arrays.as_real(name, values), self.dropped)
        else:
            found = frames.read_column(values, name, is_named, self.dropped, unifies)
            if isinstance(found, Categories):
                return found
            numbers = found[:, None]
        arrays.require_finite(name, numbers, [name] * numbers.shape[1])
        return numbers

    @property
    def _n_kept(self) -> int:
        return self.n_rows - (0 if self.dropped is None else int(np.count_nonzero(self.dropped)))

    def _inputs(self, expression: Expression) -> dict[Any, Array]:
        """A missing value is refused here, since a comparison would hide it."""
        inputs = {}
        for name, column in self.only(expression.inputs).items():
            is_missing = missing.in_columns({name: column}, self.n_rows)
            if self.dropped is not None:
                is_missing &= ~self.dropped
            if is_missing.any():
                frames.refuse_missing(name, int(is_missing.argmax()))
            values = series.to_numpy(column)
            values = values if self.dropped is None else values[~self.dropped]
            is_boxed = values.dtype == object and arrays.is_numeric(values)
            inputs[name] = arrays.as_real(name, values) if is_boxed else values
        return inputs

    def _for_all_rows(self, values: Any) -> Any:
        """The dropped rows repeat another's value, so that the result keeps its type."""
        kept = np.arange(self.n_rows) if self.dropped is None else np.flatnonzero(~self.dropped)
        if is_a(getattr(values, "dtype", None), "pandas", "CategoricalDtype"):
            places = np.zeros(self.n_rows, np.intp)
            places[kept] = np.arange(len(kept))
            return getattr(values, "array", values).take(places)
        values = np.asarray(values)
        if len(kept) == self.n_rows:
            return values
        whole = np.repeat(values[:1], self.n_rows, axis=0)
        whole[kept] = values
        return whole


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"{name} cannot be evaluated on these rows: {error}") from error


def _require_row_by_row(
    name: str, expression: Expression, inputs: dict[Any, Array], values: Any
) -> None:
    """Refuse an expression that gives a few rows other values when they come alone."""
    n = len(next(iter(inputs.values())))
    rows = np.unique([n // 3, n // 2, n - 1])
    try:
        alone = np.asarray(expression.evaluate({k: v[rows] for k, v in inputs.items()}))
        among = np.asarray(values)[rows]
        if among.dtype.kind == "f":
            size = np.abs(among[np.isfinite(among)]).max(initial=0)
            is_same = np.allclose(alone, among, 1e-6, 1e-6 * size, equal_nan=True)
        else:
            is_same = np.array_equal(alone.astype(str), among.astype(str))
    except (TypeError, ValueError, LookupError):
        is_same = False
    if not is_same:
        raise ValueError(
            f"{name} does not follow from each row alone, so it would mean something else in a "
            "prediction. Add it to the table as a column."
        )
