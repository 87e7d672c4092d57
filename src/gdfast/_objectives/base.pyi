from gdfast._types import Floats

class Objective:
    size: int
    holds_gil: bool
    def at(self, x: Floats) -> tuple[float, Floats, bool]: ...
    def coordinates_of(self, user: Floats) -> Floats: ...
