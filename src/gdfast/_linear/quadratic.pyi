from gdfast._design.rows import ScaledRows
from gdfast._linear.objective import RowObjective
from gdfast._losses.penalty import Penalty
from gdfast._types import Floats

class Quadratic(RowObjective):
    def __init__(self, rows: ScaledRows, penalty: Penalty, hessian: Floats) -> None: ...
    def exact_value_at(self, parameters: Floats) -> float: ...
