from typing import final

from gdfast._design.rows import ScaledRows
from gdfast._linalg.whitener import Cholesky
from gdfast._types import Floats

class Moments:
    rows: ScaledRows
    baseline: float
    finite: bool
    is_well_centred: bool
    is_well_scaled: bool
    mean: Floats
    mean_square: Floats
    uncentred_norm: Floats
    user_baseline: float
    variance: Floats
    y_mean: float
    def __init__(self, rows: ScaledRows) -> None: ...

@final
class Gram(Moments):
    single: bool
    products: Floats
    hessian: Floats
    def __init__(self, rows: ScaledRows, single: bool, products: Floats | None = None) -> None: ...
    def factor(self, ridge: Floats) -> Cholesky | None: ...
