from typing import Self

from gdfast._design.moments import Gram
from gdfast._linalg.whitener import Cholesky
from gdfast._types import Floats

class GramRank:
    gram: Gram
    factor: Cholesky
    rank: int
    def __init__(self, gram: Gram) -> None: ...
    is_settled: bool
    def settle(self) -> Self: ...
    def null_vectors(self) -> tuple[Floats, Floats] | None: ...
