from gdfast._solvers.objective import Objective

class LineSearch:
    met_minus_infinity: bool
    def __init__(self, objective: Objective) -> None: ...
