from enum import IntEnum

from gdfast._nonlinear.examiner import Examiner
from gdfast._solvers.monitor import Criterion
from gdfast._solvers.newton import Direction
from gdfast._solvers.quasi_newton import QuasiNewton

class Finding(IntEnum):
    NOTHING = 0
    SHORT_STEP = 1
    ROUNDING = 2
    PLATEAU = 3
    VALLEY = 4
    BENDS_DOWN = 5
    LOWER_NEIGHBOUR = 6
    SINGULAR = 7
    KINK = 8

class StepCriterion(Criterion):
    finding: Finding
    def __init__(self, examiner: Examiner, tol: float) -> None: ...

class DescentCriterion(StepCriterion): ...

class Guide(Direction):
    def __init__(
        self, criterion: StepCriterion, quasi: QuasiNewton | None, patience: int
    ) -> None: ...

class Textbook(Direction):
    def __init__(self, criterion: StepCriterion) -> None: ...
