from enum import IntEnum

from gdfast._nonlinear.function import Function
from gdfast._solvers.monitor import Criterion
from gdfast._solvers.newton import Direction
from gdfast._solvers.quasi_newton import QuasiNewton
from gdfast._types import Floats

class Reason(IntEnum):
    NONE = 0
    SHORT_STEP = 1
    ROUNDING = 2
    PLATEAU = 3
    VALLEY = 4
    NEGATIVE_CURVATURE = 5
    LOWER_NEIGHBOUR = 6
    SINGULAR = 7
    KINK = 8

class QuadraticModel:
    is_dense: bool
    def is_maximum(self) -> bool: ...
    def hessian_at(self, x: Floats, is_current: bool) -> Floats: ...

class MinimumCriterion(Criterion):
    model: QuadraticModel
    reason: Reason
    is_regular: bool
    def __init__(self, function: Function, is_dense: bool, tol: float) -> None: ...

class DescentCriterion(MinimumCriterion): ...

class SafeguardedNewton(Direction):
    def __init__(
        self, criterion: MinimumCriterion, quasi: QuasiNewton | None, may_estimate: bool
    ) -> None: ...

class PlainNewton(Direction):
    def __init__(self, criterion: MinimumCriterion) -> None: ...
