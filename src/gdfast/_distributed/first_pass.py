"""The first pass over scattered rows: it checks them, and finds their levels, classes and size."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from gdfast._data.data import Data
from gdfast._data.merging import Extent, mean_of
from gdfast._data.scattered import Totals
from gdfast._data.tables import Table, TargetSummary
from gdfast._inputs import arrays
from gdfast._inputs.batch import Batch
from gdfast._inputs.classes import ClassWeights, refuse_one_class
from gdfast._inputs.contents import Categories, Contents, is_compressed
from gdfast._inputs.encoding import Coding, Encoding, Variable
from gdfast._inputs.levels import as_levels, common_order, sort_key, unify
from gdfast._inputs.text import as_categories, check_identifier, check_text
from gdfast._losses.family import Family
from gdfast._types import Array, Floats

_MANY_LEVELS = 1 << 16  # from here an identifier is refused at once, before it fills the memory


class Levels(NamedTuple):
    """Of one column. `order` is that of its type, for as long as the chunks agree on one."""

    counts: Counter[Any]
    weights: Counter[Any]
    order: list[Any] | None
    is_text: bool
    is_declared: bool

    @classmethod
    def of(cls, column: Categories, weight: "Floats | None") -> "Levels":
        levels = column.present
        counts = Counter(dict(zip(levels, column.counts(weight).tolist(), strict=True)))
        weights = Counter(dict(zip(levels, column.sizes(weight).tolist(), strict=True)))
        return cls(counts, weights, levels, column.is_text, column.is_declared)

    def merge(self, other: "Levels", name: Any) -> "Levels":
        counts, is_text = self.counts.copy(), self.is_text and other.is_text
        counts.update(other.counts)
        if is_text and len(counts) > _MANY_LEVELS:
            check_identifier(name, len(+counts), counts.total())
        order = common_order(self.order, other.order)
        is_declared = self.is_declared or other.is_declared
        return Levels(counts, self.weights + other.weights, order, is_text, is_declared)

    def settle(self, name: Any, is_named: bool) -> Variable:
        """`is_named` if `categorical` names the column."""
        levels = self.order or sorted(self.counts, key=sort_key)
        if self.is_text:
            counts = np.array([self.counts[level] for level in levels])
            check_text(name, levels, counts, lambda _: "")
        unified, totals = unify(name, levels, is_named), dict[Any, float]()
        for level, same in zip(levels, unified, strict=True):
            totals[same] = totals.get(same, 0) + self.weights[level]
        levels = levels if unified == levels else sorted(totals)
        weights = np.array([totals[level] for level in levels], float)
        return Variable.factor(name, levels, weights, self.is_declared, keeps_unused=False)


class FirstPass(NamedTuple):
    """A frame has `columns`, with None for numbers, and its totals covers those, in name order."""

    totals: Totals
    columns: dict[Any, Levels | None] | None
    family: Family
    targets: ClassWeights | None
    has_offset: bool

    @classmethod
    def of(cls, family: Family, n_threads: Any, batch: Batch | None) -> "FirstPass | None":
        if batch is None:
            return None
        X, columns, names = _split(batch)
        batch.require_finite(X, names, n_threads)
        if not batch.has_weight:
            return None
        data, family, classes = batch.prepare(family, X, None, n_threads)
        totals = Totals.of(data)
        if not np.isfinite(totals.summary.mean):
            arrays.explain_non_finite(data, batch.y, batch.offset, None)
        targets = None if classes is None else _weigh_classes(batch, data, family, classes)
        return cls(totals, columns, family, targets, batch.offset is not None)

    @property
    def classes(self) -> "Array | None":
        if self.targets is None:
            return None
        found = self.targets.classes
        if self.targets.are_labels:
            return self.targets.in_order()[0]
        return np.array([0, 1], float if found is None else found.dtype)

    @property
    def class_weights(self) -> "Floats | None":
        """Only for targets that are labels, and so mean nothing until the classes are known."""
        return self.targets.in_order()[1] if self.targets and self.targets.are_labels else None

    def merge(self, other: "FirstPass") -> "FirstPass":
        columns = self._merge_columns(other)
        weights = self.totals.extent.weight, other.totals.extent.weight
        constant = mean_of(self.family.constant, other.family.constant, *weights)
        return FirstPass(
            self.totals.merge(other.totals),
            columns,
            self.family.replace(constant=constant),
            self.targets and other.targets and self.targets.merge(other.targets, self.family),
            self.has_offset or other.has_offset,
        )

    def _merge_columns(self, other: "FirstPass") -> dict[Any, Levels | None] | None:
        if self.columns is None and other.columns is None:
            before, now = (len(found.totals.extent.centre) - 1 for found in (self, other))
            if before != now:
                raise ValueError(f"X has {now} columns, but earlier rows have {before}.")
            return None
        if self.columns is None or other.columns is None:
            raise TypeError("X is a data frame for some rows and not for others. Use one form.")
        for name in self.columns.keys() ^ other.columns.keys():
            raise ValueError(f"Column {name!r} is there for some rows and missing for others.")
        columns = {}
        for name, levels in self.columns.items():
            more = other.columns[name]
            if (levels is None) != (more is None):
                raise TypeError(
                    f"Column {name!r} holds numbers in some rows and categories in others. Give it "
                    f"one type when you read the data. {as_categories(name)}"
                )
            columns[name] = levels and more and levels.merge(more, name)
        return columns

    def settle(self, coding: Coding) -> tuple[Totals, Family, Encoding | None]:
        """Once every row is in: the totals of the encoded rows, the loss and the encoding."""
        totals, family, encoding = self.totals, self.family, None
        classes, weights = self.classes, self.class_weights
        if classes is not None and weights is not None:
            if len(classes) == 1:
                refuse_one_class(as_levels(classes)[0])
            totals = totals._replace(summary=TargetSummary(0, 1, weights[1] / weights.sum(), 0))
            family = family.with_classes(len(classes))
        elif classes is not None and (totals.summary.high == 0 or totals.summary.low == 1):
            refuse_one_class(int(totals.summary.high))
        if self.columns is not None:
            encoding = coding.apply(
                levels.settle(name, name in coding.categorical) if levels else Variable(name)
                for name, levels in self.columns.items()
            )
            totals = _with_dummies(totals, encoding, _numeric(self.columns))
        return totals, family, encoding


def _weigh_classes(batch: Batch, data: Data, family: Family, classes: Array) -> ClassWeights:
    total = data.total_weight * data.weight_unit
    if not family.has_proportions or batch.declared is not None or classes.tolist() != [0, 1]:
        order = None if batch.declared is None else as_levels(batch.declared)
        weights = data.class_shares(len(classes)) * total
        return ClassWeights(classes, weights, True, order is not None, order)
    low, high, mean, fractional = data.summary()
    if low == high:
        return ClassWeights(np.array([low], classes.dtype), np.array([total]), False)
    share = (mean - low) / (high - low)
    found = None if fractional else classes
    return ClassWeights(found, total * np.array([1 - share, share]), False)


def _split(batch: Batch) -> tuple[Table, dict[Any, Levels | None] | None, tuple[str, ...] | None]:
    """The numbers; and for a frame, the levels and the names of those numbers."""
    if not isinstance(batch.X, Contents):
        return batch.X, None, None
    columns = {
        name: Levels.of(content, batch.weight) if isinstance(content, Categories) else None
        for name, content in batch.X.columns.items()
    }
    numbers = Encoding.of_numbers(_numeric(columns))
    return batch.X.encode(numbers), columns, numbers.feature_names


def _numeric(columns: dict[Any, Levels | None]) -> list[Any]:
    """In an order that does not depend on the chunk."""
    return sorted((name for name, levels in columns.items() if levels is None), key=repr)


def _with_dummies(totals: Totals, encoding: Encoding, numeric: list[Any]) -> Totals:
    places, index = {name: 1 + j for j, name in enumerate(numeric)}, [0]
    for variable in encoding.variables:
        index += [places[variable.name]] if variable.levels is None else [-1] * variable.width
    weight, centre, reach = totals.extent
    d, n_variables = len(index) - 1, len(encoding.variables)
    is_sparse = is_compressed(n_variables, d)
    return totals._replace(
        entries=totals.n_rows * (n_variables if is_sparse else d),
        is_sparse=is_sparse,
        extent=Extent(weight, np.r_[centre, 0][index], np.r_[reach, 1][index]),
    )
