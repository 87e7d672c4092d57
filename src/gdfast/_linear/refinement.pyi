from collections.abc import Callable

from gdfast._design.moments import Moments
from gdfast._linalg.whitener import Whitener
from gdfast._solvers.monitor import Criterion
from gdfast._solvers.newton import Direction
from gdfast._solvers.objective import Objective
from gdfast._types import Floats

class GapCriterion(Criterion):
    def __init__(self, moments: Moments, whitener: Whitener, tol: float) -> None: ...

class DescentCriterion(GapCriterion):
    def __init__(
        self,
        source: Objective,
        moments: Moments,
        whitener: Whitener,
        tol: float,
        null_gap: Callable[[Floats], float] | None,
    ) -> None: ...

class Refinement(GapCriterion): ...

class FixedHessian(Direction):
    def __init__(self, whitener: Whitener, shift: Floats | None) -> None: ...
