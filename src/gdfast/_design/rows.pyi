from collections.abc import Callable
from typing import TypeVar, final

from gdfast._data.data import Data
from gdfast._data.units import Units
from gdfast._losses.family import Family, RowTerms
from gdfast._types import Floats

_T = TypeVar("_T")

@final
class ScaledRows:
    data: Data
    units: Units
    family: Family
    fit_intercept: bool
    outputs: int
    width: int
    size: int
    def __init__(
        self, data: Data, fit_intercept: bool, units: Units | None = None, family: Family = ...
    ) -> None: ...
    def blueprint(self, units: Units | None = None) -> Callable[[Data], ScaledRows]: ...
    def gather(
        self, work: Callable[[ScaledRows], _T], merge: Callable[[_T, _T], _T] = ...
    ) -> _T: ...
    def loss_and_gradient(self, x: Floats) -> tuple[float, Floats]: ...
    def gram_times(self, v: Floats) -> tuple[float, Floats]: ...
    def margins(self, x: Floats) -> Floats: ...
    def row_terms(self, x: Floats) -> RowTerms: ...
