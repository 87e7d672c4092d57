"""One batch of a larger data set: checked for shape, but not yet encoded."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gdfast._data.data import Data
from gdfast._data.tables import Sparse, Table, take_rows
from gdfast._inputs import arrays, forms, targets, weightless
from gdfast._inputs.alignment import require_aligned
from gdfast._inputs.clusters import ClusterLabels, read_clusters
from gdfast._inputs.contents import Contents
from gdfast._inputs.encoding import Encoding
from gdfast._inputs.frames import ReadColumn
from gdfast._inputs.labels import Labels, read_targets
from gdfast._inputs.missing import drop_missing
from gdfast._losses.family import Family
from gdfast._types import Array, Floats, Indices


class Batch(NamedTuple):
    """Rows of zero weight have a `y` and an `offset` of zero, and a finite X.

    `declared` has the classes of a categorical `y`, in the order of its type. `first_row` is the
    number of rows that came before these in the pass. `n_missing` rows were given no weight
    because they lack a value.
    """

    X: "Array | Sparse | Contents"
    y: Array
    weight: "Floats | None"
    offset: "Floats | None"
    declared: "Array | None" = None
    first_row: int = 0
    n_missing: int = 0
    clusters: tuple[ClusterLabels, ...] = ()

    @classmethod
    def read(
        cls,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        clusters: Any = None,
        *,
        categorical: tuple[Any, ...],
        drops: bool = False,
        read_column: ReadColumn | None = None,
    ) -> "Batch | None":
        """A batch from the user's arguments, or None if they have no rows."""
        require_aligned(X, y=y, sample_weight=sample_weight, offset=offset, clusters=clusters)
        n_missing = 0
        if drops:
            sample_weight, n_missing = drop_missing(
                X, categorical, sample_weight, y=y, offset=offset, clusters=clusters
            )
        X = forms.open_table(X, categorical, sample_weight, read_column)
        n = X.shape[0]
        dropped = weightless.of_rows(weightless.find(sample_weight), n)
        y, declared = read_targets(y, n, dropped)
        if not n:
            return None
        weight = arrays.read_weights(sample_weight, n)
        if drops and weight is None:  # A row's checksum must not depend on the rest of its chunk.
            weight = np.ones(n)
        if offset is not None:
            offset = arrays.per_row("offset", arrays.zero_dropped("offset", offset, dropped), n)
            arrays.require_finite("offset", offset)
        labels = (
            ()
            if clusters is None or not (weight is None or weight.any())
            else read_clusters(None, clusters, n, weight, 1)
        )
        return cls(X, y, weight, offset, declared, 0, n_missing, labels)

    @property
    def has_weight(self) -> bool:
        return self.weight is None or bool(self.weight.any())

    def table(self, encoding: Encoding | None) -> Table:
        if isinstance(self.X, Contents):
            assert encoding is not None
            return self.X.encode(encoding, self.weight)
        return self.X

    def prepare(
        self, family: Family, X: Table, classes: "Array | None", n_threads: Any
    ) -> targets.Prepared:
        """`targets.prepare`, for the X that `table` made. Some row must have positive weight."""
        y = Labels(self.y, self.declared)
        return targets.prepare(family, X, y, self.weight, self.offset, n_threads, False, classes)

    def require_finite(self, X: Table, names: "tuple[str, ...] | None", n_threads: Any) -> None:
        if not Data(X, n_threads=arrays.thread_count(n_threads)).is_finite():
            arrays.require_finite("X", X, names)
        if self.y.dtype.kind == "f":
            arrays.require_finite("y", self.y)

    def take(self, rows: "Indices | slice") -> "Batch":
        """A copy of these rows, or a view if `rows` is a slice with a start and a stop."""
        X: Any = self.X.take(rows) if isinstance(self.X, Contents) else take_rows(self.X, rows)
        weight, offset = (None if v is None else v[rows] for v in (self.weight, self.offset))
        clusters = tuple(labels._replace(codes=labels.codes[rows]) for labels in self.clusters)
        return Batch(X, self.y[rows], weight, offset, self.declared, clusters=clusters)


ReadBatch: TypeAlias = Callable[..., Batch | None]  # `Batch.read`, with the settings of one fit.
