from gdfast._groups.window import Window
from gdfast._linear.objective import RowObjective
from gdfast._types import Array, Floats

def one_outcome_intercept(model: RowObjective) -> float: ...

class GroupSolver:
    def __init__(
        self,
        window: Window,
        model: RowObjective,
        tol: float,
        max_iter: int,
        covariance: str | None,
        counts_rows: bool,
    ) -> None: ...
    def fit(
        self,
        first: int,
        stop: int,
        starts: Array,
        sizes: Array,
        parameters: Floats,
        ranks: Array,
        outcomes: Array,
        errors: Floats,
        undetermined: Array,
    ) -> None: ...
