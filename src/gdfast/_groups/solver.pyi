from gdfast._design.rows import ScaledRows
from gdfast._groups.window import Window
from gdfast._losses.family import Family
from gdfast._losses.penalty import Penalty
from gdfast._types import Array, Floats

def one_outcome_intercept(rows: ScaledRows) -> float: ...

class GroupSolver:
    def __init__(
        self,
        window: Window,
        family: Family,
        penalty: Penalty,
        fit_intercept: bool,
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
