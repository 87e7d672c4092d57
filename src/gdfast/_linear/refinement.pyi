from collections.abc import Callable
from typing import final

from gdfast._design.moments import Moments
from gdfast._linalg.whitener import Whitener
from gdfast._linear.objective import RowObjective
from gdfast._solvers.monitor import Criterion
from gdfast._solvers.newton import Direction
from gdfast._solvers.objective import Objective
from gdfast._types import Floats

@final
class RefinementStep(Direction):
    def __init__(
        self,
        objective: RowObjective,
        moments: Moments,
        whitener: Whitener,
        shift: Floats | None,
        may_use_gram: bool = False,
    ) -> None: ...

@final
class RefinementCriterion(Criterion):
    def __init__(self, step: RefinementStep, tol: float) -> None: ...

@final
class FirstOrderCriterion(Criterion):
    def __init__(
        self,
        source: Objective,
        objective: RowObjective,
        moments: Moments,
        whitener: Whitener,
        tol: float,
        null_gap: Callable[[Floats], float] | None,
    ) -> None: ...
