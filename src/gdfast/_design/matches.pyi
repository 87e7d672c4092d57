from gdfast._design.moments import Moments
from gdfast._losses.penalty import Penalty
from gdfast._types import Floats, Indices

ROUNDING: float

def matching_columns(
    moments: Moments, penalty: Penalty, coef: Floats
) -> tuple[Indices, Indices] | None: ...
