from collections.abc import Callable
from typing import TypeVar

from gdfast._objectives.tables import Table
from gdfast._types import Array, Floats

EXACT_RANK_CUT: float
_T = TypeVar("_T")

class Data:
    X: Table
    y: Floats
    weight: Floats | None
    n_rows: int
    n_cols: int
    n_weighted: int
    n_threads: int
    total_weight: float
    share: float
    rank_cut: float
    is_in_memory: bool
    is_sparse: bool
    has_offset: bool
    offset: Floats | None
    weight_unit: float
    def __init__(
        self,
        X: Table,
        y: Floats | None = None,
        weight: Floats | None = None,
        n_threads: int = 0,
        offset: Floats | None = None,
    ) -> None: ...
    @property
    def entries_per_row(self) -> float: ...
    @property
    def full_columns(self) -> Array: ...
    def with_targets(self, y: Floats) -> Data: ...
    def slice(self, start: int, stop: int) -> Data: ...
    def take(self, rows: Array) -> Data: ...
    def gather(self, work: Callable[[Data], _T], merge: Callable[[_T, _T], _T] = ...) -> _T: ...
    def derive(self, change: Callable[[Data], Data | None]) -> Data | None: ...
    def is_finite(self) -> bool: ...
    def class_shares(self, classes: int) -> Floats: ...
    def summary(self) -> tuple[float, float, float, float]: ...
    def predict(self, parameters: Floats, outputs: int) -> tuple[Floats, bool]: ...

def predict_one(X: object, coef: Floats, intercept: float) -> float | None: ...
