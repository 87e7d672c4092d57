from gdfast._data.data import Data
from gdfast._linear.objective import RowObjective
from gdfast._solvers.epochs import Passes
from gdfast._types import Array

class Epochs(Passes):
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
    def use_relay(self, block_rows: int) -> None: ...
    def use_rarity(self, rarity: Array) -> None: ...
