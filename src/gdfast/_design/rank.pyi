from gdfast._design.moments import Gram
from gdfast._linalg.whitener import Cholesky
from gdfast._types import Floats

class GramRank:
    gram: Gram
    factor: Cholesky
    rank: int
    def __init__(self, gram: Gram) -> None: ...
    def is_settled(self) -> bool: ...
    def null_vectors(self) -> tuple[Floats, Floats] | None: ...
