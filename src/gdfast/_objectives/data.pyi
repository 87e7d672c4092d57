from gdfast._objectives.tables import Table
from gdfast._types import Array, Floats

class Data:
    X: Table
    y: Floats
    weight: Floats | None
    n_rows: int
    n_cols: int
    n_weighted: int
    n_threads: int
    total_weight: float
    is_float32: bool
    is_sparse: bool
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
    def summary(self) -> tuple[float, float, float, float]: ...
    def predict(self, parameters: Floats, outputs: int) -> tuple[Floats, bool]: ...

def predict_one(X: object, coef: Floats, intercept: float) -> float | None: ...
