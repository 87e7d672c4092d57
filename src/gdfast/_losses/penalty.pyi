from typing import final

from gdfast._data.units import Units
from gdfast._types import Floats, Indices

@final
class Penalty:
    l1: float | Floats
    l2: float | Floats
    has_lasso: bool
    has_ridge: bool
    is_zero: bool
    is_uniform: bool
    largest_l2: float
    least_spread: float
    def __init__(self, l1: float | Floats = 0.0, l2: float | Floats = 0.0) -> None: ...
    def value(self, coef: Floats) -> float: ...
    def of_columns(self, columns: Indices) -> Penalty: ...
    def ridge_per(self, curvature: float) -> Penalty: ...
    def ridge_in(self, units: Units, outputs: int = 1) -> Floats: ...
    def overflows_in(self, units: Units) -> bool: ...
    def norm_scale(self, units: Units) -> Floats: ...

NO_PENALTY: Penalty
