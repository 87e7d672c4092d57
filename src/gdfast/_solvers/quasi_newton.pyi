from gdfast._solvers.newton import Direction
from gdfast._types import Floats

class QuasiNewton(Direction): ...

class Dense(QuasiNewton):
    def __init__(self, size: int, scale: Floats | None) -> None: ...

class Limited(QuasiNewton):
    def __init__(self, size: int, scale: Floats | None, memory: int) -> None: ...
