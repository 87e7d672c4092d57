from gdfast._objectives.rows import RowObjective
from gdfast._objectives.whitener import Cholesky
from gdfast._types import Floats

class Moments:
    objective: RowObjective
    baseline: float
    def __init__(
        self,
        objective: RowObjective,
        means: Floats,
        squares: Floats,
        slopes: Floats,
        y_square: float,
    ) -> None: ...
    def spare_first_pass(self) -> None: ...
    @property
    def columns(self) -> tuple[Floats, Floats, Floats]: ...
    @property
    def y_mean(self) -> float: ...

class Gram(Moments):
    single: bool
    finite: bool
    def __init__(self, objective: RowObjective, single: bool) -> None: ...
    @property
    def hessian(self) -> Floats: ...
    def factor(self, penalised: bool) -> Cholesky | None: ...
    def clears(self, factor: Cholesky, cut: float) -> bool: ...
