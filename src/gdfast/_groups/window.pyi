from typing import Any

from gdfast._objectives.data import Data
from gdfast._types import Array

def sort_by_code(codes: Array, starts: Array) -> Array: ...
def number_objects(labels: list[Any]) -> tuple[list[Any], Array]: ...

class Window:
    data: Data
    def __init__(self, source: Data, order: Array | None, capacity: int) -> None: ...
