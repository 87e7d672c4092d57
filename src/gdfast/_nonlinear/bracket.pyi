from gdfast._nonlinear.equations import Equations, Verdict
from gdfast._solvers.monitor import Monitor

def solve_in_bracket(
    equation: Equations, verdict: Verdict, monitor: Monitor, other_x: float, other_value: float
) -> None: ...
