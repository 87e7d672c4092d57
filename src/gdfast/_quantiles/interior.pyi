from typing import final

from gdfast._types import Floats

@final
class Iterate:
    duals: Floats
    curvatures: Floats
    mu: float
    def __init__(
        self,
        residuals: Floats,
        levels: Floats,
        weights: Floats,
        slacks: Floats,
        mu: float,
        softness: float,
    ) -> None: ...
    def advance(self, primal: float, dual: float) -> None: ...
    def aim(self, residuals: Floats, mu: float) -> Floats: ...
    def follow(self, moves: Floats, reach: float) -> tuple[float, float]: ...
    def mu_after(self, primal: float, dual: float) -> float: ...
    def sides(self) -> Floats: ...
