from gdfast._types import Array, Floats

class Data:
    X: Array
    y: Floats
    weight: Floats | None
    n_rows: int
    n_cols: int
    n_weighted: int
    n_threads: int
    total_weight: float
    is_float32: bool
    def __init__(
        self, X: Array, y: Floats | None = None, weight: Floats | None = None, n_threads: int = 0
    ) -> None: ...
    def predict(self, coef: Floats, intercept: float) -> tuple[Floats, bool]: ...
