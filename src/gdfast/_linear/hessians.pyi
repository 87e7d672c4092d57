from collections.abc import Callable

from gdfast._design.moments import Gram
from gdfast._linalg.whitener import Whitener
from gdfast._linear.objective import RowObjective
from gdfast._types import Floats, Indices

class Hessians:
    cost: float

class DenseHessians(Hessians):
    factor_rows: Callable[[Floats, float], Whitener] | None
    def __init__(self, objective: RowObjective, single: bool) -> None: ...
    def seed(self, gram: Gram, factors: list[float]) -> None: ...
    def borrow(self, other: DenseHessians) -> None: ...
    def matrix_at(self, x: Floats) -> tuple[Floats, float]: ...

class PythonHessians(Hessians):
    def __init__(
        self,
        objective: RowObjective,
        source: Callable[
            [Floats, float, Floats], tuple[float, Whitener | tuple[Indices, Floats, float]]
        ],
    ) -> None: ...
