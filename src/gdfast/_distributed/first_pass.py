"""The first pass over chunks: it checks the rows, and finds their levels, classes and size."""

from typing import Any, NamedTuple

import numpy as np

from gdfast._data.chunked import Totals
from gdfast._data.data import Data
from gdfast._data.merging import Extent, mean_of
from gdfast._data.tables import Table, TargetSummary
from gdfast._inputs import arrays
from gdfast._inputs.batch import Batch
from gdfast._inputs.classes import refuse_many_classes, refuse_one_class
from gdfast._inputs.codes import number_objects
from gdfast._inputs.contents import Categories, Contents
from gdfast._inputs.encoding import Coding, Encoding, Variable
from gdfast._inputs.labels import check_text, find_labels
from gdfast._inputs.levels import as_levels, common_order, find_levels, sort_key, unify
from gdfast._inputs.one_hot import is_compressed, structure_of
from gdfast._inputs.text import categorical_advice
from gdfast._inputs.text_columns import check_identifier, check_text_column
from gdfast._losses.family import Family
from gdfast._types import Array, Floats

_MANY_LEVELS = 1 << 16  # from here an identifier is refused at once, before it fills the memory


class LevelCounts(NamedTuple):
    """One column's rows and weight per level. `order` is the one that all the chunks declare."""

    levels: list[Any]
    counts: Array
    weights: Array
    order: list[Any] | None
    is_text: bool
    is_declared: bool

    @classmethod
    def of(cls, column: Categories, weight: "Floats | None") -> "LevelCounts":
        levels, counts = column.present[:], column.counts(weight)  # Shared levels may yet grow.
        weights = counts if weight is None else column.sizes(weight)
        order = levels if column.is_declared else None
        return cls(levels, counts, weights, order, column.is_text, column.is_declared)

    def merge(self, other: "LevelCounts", name: Any) -> "LevelCounts":
        if self.levels == other.levels[: (n := len(self.levels))]:
            levels = self.levels + other.levels[n:] if len(other.levels) > n else self.levels
            counts, weights = other.counts.copy(), other.weights.astype(float)
            counts[:n] += self.counts
            weights[:n] += self.weights
        else:
            levels, places = number_objects(self.levels + other.levels)
            counts = np.bincount(places, np.r_[self.counts, other.counts]).astype(np.intp)
            weights = np.bincount(places, np.r_[self.weights, other.weights])
        if (is_text := self.is_text and other.is_text) and len(counts) > _MANY_LEVELS:
            check_identifier(name, int(np.count_nonzero(counts)), int(counts.sum()))
        order = common_order(self.order, other.order)
        is_declared = self.is_declared or other.is_declared
        return LevelCounts(levels, counts, weights, order, is_text, is_declared)

    def as_variable(self, name: Any, is_named: bool) -> Variable:
        """The factor, once all the chunks are in. `is_named` means named in `categorical`."""
        levels = self.order or sorted(self.levels, key=sort_key)
        places = find_levels(self.levels, levels)
        if self.is_text:
            check_text_column(name, levels, self.counts[places], lambda _: "")
        unified = unify(name, levels, is_named)
        levels = levels if unified == levels else sorted(set(unified))
        weights: Array = np.bincount(
            find_levels(levels, unified), self.weights[places], len(levels)
        )
        return Variable.factor(name, levels, weights, self.is_declared, keeps_unused=False)


class ClassWeights(NamedTuple):
    """The classes of some chunks, with their weights.

    Logistic targets from 0 to 1 are taken as proportions until some chunk has other values: ones
    turn out to be labels if a later chunk holds twos. Until then `are_labels` is False, and
    `classes` is None if there are more than two values. `order` is that of the categorical types,
    as long as the chunks agree on one.
    """

    classes: "Array | None"
    weights: Floats
    are_labels: bool
    is_declared: bool = False
    order: list[Any] | None = None

    @classmethod
    def of(cls, batch: Batch, data: Data, family: Family, classes: Array) -> "ClassWeights":
        total = data.total_weight * data.weight_unit
        if not family.has_proportions or batch.declared is not None or classes.tolist() != [0, 1]:
            order = None if batch.declared is None else as_levels(batch.declared)
            weights = data.class_shares(len(classes)) * total
            return cls(classes, weights, True, order is not None, order)
        y = data.summary()
        if y.low == y.high:
            return cls(np.array([y.low], classes.dtype), np.array([total]), False)
        share = (y.mean - y.low) / (y.high - y.low)
        return cls(None if y.fractional else classes, total * np.array([1 - share, share]), False)

    def merge(self, other: "ClassWeights", family: Family) -> "ClassWeights":
        classes, weights = self._merge_classes(other)
        if self.is_declared and other.is_declared:
            order = common_order(self.order, other.order)
        else:
            order = self.order or other.order
        are_labels = self.are_labels or other.are_labels
        is_declared = self.is_declared or other.is_declared
        if classes is not None and not is_declared:
            check_text("y", classes)
        if not family.has_output_per_class and (classes is None or len(classes) > 2):
            if are_labels:
                refuse_many_classes(classes)
            classes = None
        return ClassWeights(classes, weights, are_labels, is_declared, order)

    def _merge_classes(self, other: "ClassWeights") -> "tuple[Array | None, Floats]":
        if self.classes is None or other.classes is None:
            return None, self.weights
        first, second = _kind_of(self.classes), _kind_of(other.classes)
        if first != second:
            first, second = sorted((first, second))
            raise TypeError(f"y holds {first} in some rows and {second} in others. Use one type.")
        places = find_labels(self.classes, other.classes)
        is_new = places < 0
        places[is_new] = len(self.classes) + np.arange(is_new.sum())
        classes = np.concatenate([self.classes, other.classes[is_new]])
        weights = np.append(self.weights, np.zeros(is_new.sum()))
        return classes, weights + np.bincount(places, other.weights, len(classes))

    def in_order(self) -> tuple[Array, Floats]:
        """The classes and their weights, once all the chunks are in."""
        assert self.classes is not None
        places = find_levels(self.order or [], as_levels(self.classes))
        order = np.argsort(self.classes if (places < 0).any() else places)
        return self.classes[order], self.weights[order]


def _kind_of(classes: Array) -> str:
    if arrays.is_numeric(classes):
        return "numbers"
    if isinstance(classes[0], (str, bytes)):
        return "text" if isinstance(classes[0], str) else "bytes"
    return "dates" if classes.dtype.kind == "M" else "other labels"


class FirstPass(NamedTuple):
    """What the first pass found in some chunks.

    For a frame, `columns` has the levels of each column, or None for a numeric one. The dummies are
    not known yet, so `totals` covers only the numeric columns, sorted by name.
    """

    totals: Totals
    columns: dict[Any, LevelCounts | None] | None
    family: Family
    targets: ClassWeights | None
    has_offset: bool
    has_clusters: bool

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
        targets = None if classes is None else ClassWeights.of(batch, data, family, classes)
        return cls(totals, columns, family, targets, batch.offset is not None, bool(batch.clusters))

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
        """The weight of each class if the targets are labels, and None for any other targets."""
        return self.targets.in_order()[1] if self.targets and self.targets.are_labels else None

    def merge(self, other: "FirstPass") -> "FirstPass":
        if self.has_clusters != other.has_clusters:
            raise ValueError("clusters is there for some rows and missing for others.")
        columns = self._merge_columns(other)
        weights = self.totals.extent.weight, other.totals.extent.weight
        constant = mean_of(self.family.constant, other.family.constant, *weights)
        return FirstPass(
            self.totals.merge(other.totals),
            columns,
            self.family.replace(constant=constant),
            self.targets and other.targets and self.targets.merge(other.targets, self.family),
            self.has_offset or other.has_offset,
            self.has_clusters,
        )

    def _merge_columns(self, other: "FirstPass") -> dict[Any, LevelCounts | None] | None:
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
                    f"one type when you read the data. {categorical_advice(name)}"
                )
            columns[name] = levels and more and levels.merge(more, name)
        return columns

    def finish(self, coding: Coding) -> tuple[Totals, Family, Encoding | None]:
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
                levels.as_variable(name, name in coding.categorical) if levels else Variable(name)
                for name, levels in self.columns.items()
            )
            totals = _with_dummies(totals, encoding, _numeric(self.columns))
        return totals, family, encoding


def _split(
    batch: Batch,
) -> tuple[Table, dict[Any, LevelCounts | None] | None, tuple[str, ...] | None]:
    """The numeric columns; and for a frame, each column's levels and the numeric ones' names."""
    if not isinstance(batch.X, Contents):
        return batch.X, None, None
    columns = {
        name: LevelCounts.of(content, batch.weight) if isinstance(content, Categories) else None
        for name, content in batch.X.columns.items()
    }
    numbers = Encoding.of_numbers(_numeric(columns))
    return batch.X.encode(numbers), columns, numbers.feature_names


def _numeric(columns: dict[Any, LevelCounts | None]) -> list[Any]:
    """The names of the numeric columns, in an order that does not depend on the chunk."""
    return sorted((name for name, levels in columns.items() if levels is None), key=repr)


def _with_dummies(totals: Totals, encoding: Encoding, numeric: list[Any]) -> Totals:
    """Put the columns in the order of the encoding, and give each dummy centre 0 and reach 1."""
    places, index = {name: 1 + j for j, name in enumerate(numeric)}, [0]
    for variable in encoding.variables:
        index += [places[variable.name]] if variable.levels is None else [-1] * variable.width
    weight, centre, reach = totals.extent
    d, n_variables = len(index) - 1, len(encoding.variables)
    is_sparse = is_compressed(n_variables, d, encoding)
    full = (span.start for variable, span in encoding.spans() if variable.levels is None)
    return totals._replace(
        entries=totals.n_rows * (n_variables if is_sparse else d),
        is_sparse=is_sparse,
        structure=structure_of(encoding, full) if is_sparse else None,
        extent=Extent(weight, np.r_[centre, 0][index], np.r_[reach, 1][index]),
    )
