from typing import Any, final

from gdfast._linear.newton_step import NewtonStep
from gdfast._linear.objective import RowObjective

@final
class EliminatedStep(NewtonStep):
    def __init__(self, objective: RowObjective, hessians: Any) -> None: ...
