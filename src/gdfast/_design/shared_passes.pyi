from gdfast._design.rows import ScaledRows
from gdfast._types import Floats

def evaluate_together(
    shared: ScaledRows, models: list[ScaledRows], points: Floats
) -> tuple[Floats, Floats]: ...
def column_products(rows: ScaledRows, slopes: Floats) -> Floats: ...
