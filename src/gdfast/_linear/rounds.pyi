from typing import final

from gdfast._linear.objective import RowObjective
from gdfast._solvers.monitor import Criterion, Monitor
from gdfast._types import Floats

@final
class Rounds(Criterion):
    def __init__(self, objective: RowObjective) -> None: ...
    def add(self, run: Monitor, x: Floats, gap: float, allowed: float, is_last: bool) -> bool: ...
