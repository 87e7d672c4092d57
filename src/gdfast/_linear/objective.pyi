from typing import final

from gdfast._design.moments import Moments
from gdfast._design.rows import ScaledRows
from gdfast._losses.penalty import Penalty
from gdfast._solvers.objective import Objective
from gdfast._types import Floats

@final
class RowObjective(Objective):
    rows: ScaledRows
    penalty: Penalty
    def __init__(self, rows: ScaledRows, penalty: Penalty, damping: float = 0) -> None: ...
    def start_value(self, parameters: Floats) -> float: ...
    def null_value(self, parameters: Floats) -> float: ...
    def start_at_zero(self, moments: Moments) -> None: ...
