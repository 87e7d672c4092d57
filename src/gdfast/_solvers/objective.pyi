from gdfast._types import Evaluation, Floats

class Objective:
    size: int
    holds_gil: bool
    def at(self, x: Floats) -> Evaluation: ...
    def value_at(self, parameters: Floats) -> float: ...
