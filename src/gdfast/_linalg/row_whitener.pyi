from collections.abc import Callable

from gdfast._linalg.whitener import Cholesky, Whitener
from gdfast._types import Floats

class RowWhitener(Whitener):
    def __init__(
        self,
        A: Floats,
        basis: Cholesky,
        shifted: Cholesky,
        spread: Floats,
        means: Floats,
        fit_intercept: bool,
        variances: Floats,
        form_matrix: Callable[[], Floats],
    ) -> None: ...

def within_span(A: Floats, basis: Cholesky, vector: Floats) -> Floats: ...
