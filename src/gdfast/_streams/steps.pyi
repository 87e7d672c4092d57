from collections.abc import Callable

from gdfast._data.data import Data
from gdfast._linear.objective import RowObjective
from gdfast._losses.family import Family
from gdfast._losses.penalty import Penalty
from gdfast._solvers.steppers import UpdateRule
from gdfast._types import Floats

class Steps:
    capacity: int
    penalty: Penalty
    takes_any_number: bool
    def __init__(
        self,
        n_cols: int,
        family: Family,
        penalty: Penalty,
        fit_intercept: bool,
        make_rule: Callable[[int], UpdateRule],
        rate: float | Callable[[int], float],
        batch_size: int,
        summed: bool,
    ) -> None: ...
    def absorb(self, parts: list[Data]) -> None: ...
    @property
    def parameters(self) -> Floats: ...
    @property
    def n_steps(self) -> int: ...
    def objective(self, data: Data) -> RowObjective: ...
