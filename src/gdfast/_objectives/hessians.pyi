from collections.abc import Callable

from gdfast._objectives.gram import Gram
from gdfast._objectives.rows import RowObjective
from gdfast._objectives.whitener import Whitener
from gdfast._types import Floats, Indices

class Hessians: ...

class DenseHessians(Hessians):
    factor_rows: Callable[[Floats, float], Whitener] | None
    def __init__(self, rows: RowObjective, single: bool) -> None: ...
    def seed(self, gram: Gram, factors: list[float]) -> None: ...
    def borrow(self, other: DenseHessians) -> None: ...
    def matrix_at(self, x: Floats) -> tuple[Floats, float]: ...

class PythonHessians(Hessians):
    def __init__(
        self,
        rows: RowObjective,
        source: Callable[
            [Floats, float, Floats], tuple[float, Whitener | tuple[Indices, Floats, bool]]
        ],
    ) -> None: ...
