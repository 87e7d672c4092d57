"""The first pass over scattered rows: it checks them, and finds their levels, classes and size."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from gdfast._inputs import arrays, targets
from gdfast._inputs.batch import Batch
from gdfast._inputs.contents import Categories, Contents, is_compressed
from gdfast._inputs.encoding import Coding, Encoding, Variable
from gdfast._inputs.text import check_identifier, check_text
from gdfast._objectives.data import EXACT_RANK_CUT
from gdfast._objectives.losses import Loss
from gdfast._objectives.merging import Extent, mean_of
from gdfast._objectives.scattered import Tally
from gdfast._objectives.tables import Table
from gdfast._types import Array, Floats

_MANY_LEVELS = 1 << 16  # from here an identifier is refused at once, before it fills the memory


class Levels(NamedTuple):
    """Of one column. `order` is that of its type, for as long as every chunk has the same."""

    counts: Counter[Any]
    weights: Counter[Any]
    order: list[Any] | None
    is_text: bool

    @classmethod
    def of(cls, column: Categories, weight: "Floats | None") -> "Levels":
        counts = Counter(dict(zip(column.levels, column.sizes().tolist(), strict=True)))
        weights = Counter(dict(zip(column.levels, column.sizes(weight).tolist(), strict=True)))
        return cls(counts, weights, column.levels, column.is_text)

    def merge(self, other: "Levels", name: Any) -> "Levels":
        counts, is_text = self.counts.copy(), self.is_text and other.is_text
        counts.update(other.counts)
        if is_text and len(counts) > _MANY_LEVELS:
            check_identifier(name, len(counts), counts.total())
        order = self.order if self.order == other.order else None
        return Levels(counts, self.weights + other.weights, order, is_text)

    def settle(self, name: Any) -> Variable:
        levels = self.order or sorted(self.counts, key=lambda level: (type(level) is str, level))
        if self.is_text:
            counts = np.array([self.counts[level] for level in levels])
            check_text(name, levels, counts, lambda _: "")
        weights = np.array([self.weights[level] for level in levels], float)
        return Variable.factor(name, levels, weights, not self.is_text, keeps_unused=False)


class Survey(NamedTuple):
    """A frame has `columns`, with None for numbers, and its tally covers those, in name order.

    Targets that are labels have `class_weights`. Other logistic targets need only to agree on
    whether they are 0 and 1 or -1 and 1, which chunks of ones alone leave open.
    """

    tally: Tally
    columns: dict[Any, Levels | None] | None
    kind: Loss
    classes: "Array | None"
    class_weights: "Floats | None"
    has_offset: bool

    @classmethod
    def of(cls, loss: Any, n_threads: Any, batch: Batch | None) -> "Survey | None":
        if batch is None:
            return None
        X, columns, names = _split(batch)
        batch.require_finite(X, names, n_threads)
        if not batch.has_weight:
            return None
        data, kind, classes = batch.prepare(loss, X, None, n_threads)
        tally, weights = Tally.of(data), None
        if not np.isfinite(tally.summary[2]):
            arrays.explain_non_finite(data, batch.y, batch.offset, None)
        if classes is not None and targets.has_labels(kind.name, batch.y):
            weights = data.class_shares(len(classes)) * tally.extent.weight
        return cls(tally, columns, kind, classes, weights, batch.offset is not None)

    def merge(self, other: "Survey") -> "Survey":
        columns = self._merge_columns(other)
        weights = self.tally.extent.weight, other.tally.extent.weight
        constant = mean_of(self.kind.constant, other.kind.constant, *weights)
        return Survey(
            self.tally.merge(other.tally),
            columns,
            self.kind._replace(constant=constant),
            *self._merge_classes(other),
            self.has_offset or other.has_offset,
        )

    def _merge_columns(self, other: "Survey") -> dict[Any, Levels | None] | None:
        if self.columns is None and other.columns is None:
            before, now = (len(survey.tally.extent.centre) - 1 for survey in (self, other))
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
                    "one type when you read the data."
                )
            columns[name] = levels and more and levels.merge(more, name)
        return columns

    def _merge_classes(self, other: "Survey") -> "tuple[Array | None, Array | None]":
        if self.classes is None or other.classes is None:
            return None, None
        if targets.is_numeric(self.classes) != targets.is_numeric(other.classes):
            raise TypeError("y holds numbers in some rows and text in others. Use one type.")
        if self.class_weights is None or other.class_weights is None:
            coded = [survey.classes for survey in (self, other) if survey.tally.summary[0] < 1]
            if len(coded) == 2 and self.classes[0] != other.classes[0]:
                raise ValueError("y is -1 in some rows, so it must be -1 or 1 in all of them.")
            return (coded or [self.classes])[0], None
        classes, places = np.unique(np.r_[self.classes, other.classes], return_inverse=True)
        if self.kind.name == "logistic" and len(classes) > 2:
            raise ValueError(f"y has the classes {classes.tolist()}. Use loss='multinomial'.")
        return classes, np.bincount(places, np.r_[self.class_weights, other.class_weights])

    def settle(self, coding: Coding) -> tuple[Tally, Loss, Encoding | None]:
        """Once every row is in: the tally of the encoded rows, the loss and the encoding."""
        tally, kind, encoding = self.tally, self.kind, None
        if self.classes is not None:
            low, high, _, _ = tally.summary
            if len(self.classes) == 1:
                targets.refuse_one_class(self.classes.tolist()[0])
            if self.class_weights is None and (high == 0 or low == 1):
                targets.refuse_one_class(int(high))
        if self.class_weights is not None:
            share = self.class_weights[1] / self.class_weights.sum()
            tally = tally._replace(summary=(0, 1, share, 0))
            if kind.name == "multinomial":
                kind = kind._replace(outputs=len(self.class_weights))
        if self.columns is not None:
            encoding = coding.apply(
                levels.settle(name) if levels else Variable(name)
                for name, levels in self.columns.items()
            )
            tally = _with_dummies(tally, encoding, _numeric(self.columns))
        return tally, kind, encoding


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


def _with_dummies(tally: Tally, encoding: Encoding, numeric: list[Any]) -> Tally:
    places, index = {name: 1 + j for j, name in enumerate(numeric)}, [0]
    for variable in encoding.variables:
        index += [places[variable.name]] if variable.levels is None else [-1] * variable.width
    weight, centre, reach = tally.extent
    d, n_variables = len(index) - 1, len(encoding.variables)
    is_sparse = is_compressed(n_variables, d)
    return tally._replace(
        entries=tally.n_rows * (n_variables if is_sparse else d),
        is_sparse=is_sparse,
        rank_cut=tally.rank_cut if d == len(numeric) else EXACT_RANK_CUT,
        extent=Extent(weight, np.r_[centre, 0][index], np.r_[reach, 1][index]),
    )
