from gdfast._types import Floats

def bounded_step(
    columns: Floats, residuals: Floats, lower: Floats, upper: Floats, damping: float
) -> Floats: ...
