from gdfast._types import Array, Floats

EXACT_LEVEL: float
SINGLE_LEVEL: float

def levels_of(digits: Array) -> Floats: ...
