from gdfast._solvers.objective import Objective
from gdfast._types import Floats

class Quadratic(Objective):
    def __init__(self, exact: Objective, hessian: Floats) -> None: ...
