from gdfast._data.data import Data
from gdfast._types import Array

def cut_into_tasks(sizes: Array, overhead: float, rows: float) -> list[int]: ...

class Window:
    data: Data
    def __init__(self, source: Data, order: Array | None, capacity: int) -> None: ...
