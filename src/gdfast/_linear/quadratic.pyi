from gdfast._solvers.objective import Objective
from gdfast._types import Floats

class Quadratic(Objective):
    def __init__(self, rows: Objective, hessian: Floats) -> None: ...
