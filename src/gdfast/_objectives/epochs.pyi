from gdfast._objectives.data import Data
from gdfast._objectives.rows import RowObjective
from gdfast._types import Array

class Epochs:
    def __init__(
        self,
        objective: RowObjective,
        data: Data,
        order: Array | None,
        batch_size: int,
        shuffled: bool,
        summed: bool,
        seed: int,
    ) -> None: ...
    def use_rarity(self, rarity: Array) -> None: ...
    def next_order(self) -> Array: ...
