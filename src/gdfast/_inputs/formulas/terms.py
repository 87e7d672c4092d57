"""`Formula`: the terms of a fitted formula, which turn any table into the model's columns.

A term multiplies some parts. Its factors select one cell, which is a combination of their levels,
and its numeric parts give the values in that cell's columns. So each row has few entries, however
many levels there are.
"""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from gdfast._data.tables import Table
from gdfast._inputs import missing
from gdfast._inputs.contents import (
    Categories,
    Factor,
    levels_as_numbers,
    match_levels,
    require_columns,
)
from gdfast._inputs.encoding import Encoding, Variable
from gdfast._inputs.formulas.expressions import Expression
from gdfast._inputs.formulas.values import RawRows
from gdfast._inputs.one_hot import Entry, assemble
from gdfast._types import Array, Floats, Indices


class Part(NamedTuple):
    """A factor with all its levels, or some numeric columns."""

    expression: Expression
    variable: Variable


class Term(NamedTuple):
    """`parts` are positions among the formula's.

    If it has factors, `rule` says how to treat an unseen level or cell. With several, `cells` has
    the sorted keys of those that the fit saw, and `places` each one's turn among the term's
    columns, or -1 if it has none.
    """

    parts: tuple[int, ...]
    rule: Variable | None = None
    cells: "Array | None" = None
    places: "Array | None" = None


class Matched(NamedTuple):
    """A factor as it was given, and each row's index among the fit's levels, or -1."""

    given: Categories
    codes: Indices


class Formula(NamedTuple):
    """There is a term for each variable of the encoding. `offset` is that of the fit, if named."""

    text: str
    parts: tuple[Part, ...]
    terms: tuple[Term, ...]
    offset: Expression | None = None

    @property
    def term_inputs(self) -> tuple[Any, ...]:
        return tuple(dict.fromkeys(name for p in self.parts for name in p.expression.inputs))

    @property
    def inputs(self) -> tuple[Any, ...]:
        return tuple(dict.fromkeys(self.term_inputs + (self.offset.inputs if self.offset else ())))

    def encode(
        self, columns: dict[Any, Any], n_rows: int, encoding: Encoding, drops: bool
    ) -> "tuple[Table, list[Factor], Array | None, Any]":
        """The fields of `NewRows`. The offset is None unless the table has its columns."""
        require_columns(self.term_inputs, columns)
        rows, offset = RawRows(columns, n_rows), None
        if self.offset and columns.keys() >= set(self.offset.inputs):
            _, offset = rows.with_gaps("offset", self.offset, learns=False)
        if drops:
            plain = [v._replace(name=e.value) for e, v in self.parts if e.kind == "column"]
            dropped = missing.in_columns(rows.only(self.term_inputs), n_rows, (), plain)
            rows = rows._replace(dropped=dropped)
        values = [_read_part(part, rows) for part in self.parts]
        return *self.table(values, encoding, rows), rows.dropped, offset

    def table(
        self, values: "list[Array | Matched]", encoding: Encoding, rows: RawRows
    ) -> tuple[Table, list[Factor]]:
        """X and its factors, from the `values` of the parts."""
        entries, factors = [], []
        for term, (variable, span) in zip(self.terms, encoding.spans(), strict=True):
            own = [values[k] for k in term.parts]
            numbers = [v for v in own if not isinstance(v, Matched)]
            slopes = reduce(_products, numbers) if numbers else None
            columns = [None] if slopes is None else list(slopes.T)
            codes, skip = None, False
            if term.rule is not None:
                matched = [v for v in own if isinstance(v, Matched)]
                given, codes = self._find_cells(term, matched, rows.dropped)
                factors.append(Factor(term.rule, span, given, codes, slopes))
                if term.places is None:
                    skip = term.rule.drops_first
                else:
                    codes = np.where(codes < 0, -1, term.places[codes])
            for j, column in enumerate(columns if variable.width else ()):
                entries.append(
                    Entry(range(span.start + j, span.stop, len(columns)), codes, column, skip)
                )
        return assemble(entries, encoding, rows.n_rows), factors

    def _find_cells(self, term: Term, matched: list[Matched], dropped: "Array | None") -> Matched:
        if term.cells is None:
            return matched[0]
        sizes = [len(v.levels) for k in term.parts if (v := self.parts[k].variable).levels]
        keys = np.ravel_multi_index([m.codes.clip(0) for m in matched], sizes)
        codes = np.searchsorted(term.cells, keys).clip(max=len(term.cells) - 1)
        is_unseen = (term.cells[codes] != keys) | np.any([m.codes < 0 for m in matched], axis=0)
        codes[is_unseen] = -1
        # Messages name only the first unseen cell, so that one stands for them all.
        rows = np.flatnonzero(is_unseen if dropped is None else is_unseen & ~dropped)[:1]
        names = [":".join(str(m.given.levels[m.given.codes[i]]) for m in matched) for i in rows]
        return Matched(Categories(names, np.broadcast_to(np.intp(0), len(codes))), codes)


def _products(first: Array, second: Array) -> Floats:
    """Each column of the first times each of the second."""
    with np.errstate(over="ignore"):  # The first pass over the rows reports any infinity.
        products = np.multiply(first[:, :, None], second[:, None, :], dtype=float)
    return products.reshape(len(first), first.shape[1] * second.shape[1])


def _read_part(part: Part, rows: RawRows) -> "Array | Matched":
    name, levels, n = part.variable.name, part.variable.levels, rows.n_rows
    if not n or (rows.dropped is not None and rows.dropped.all()):
        codes = np.zeros(n, np.intp)
        return (
            Matched(Categories([""], codes), codes)
            if levels
            else np.zeros((n, part.variable.width))
        )
    values = rows.evaluate(name, part.expression)
    content = rows.read(name, values, levels is not None, unifies=False)
    if levels is not None:
        return Matched(*match_levels(content, levels))
    numbers = (
        levels_as_numbers(name, content)[:, None] if isinstance(content, Categories) else content
    )
    if numbers.shape != (n, part.variable.width):
        raise ValueError(
            f"{name} has the shape {numbers.shape}, but had {part.variable.width} columns before."
        )
    return numbers
