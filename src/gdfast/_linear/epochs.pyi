from gdfast._data.data import Data
from gdfast._linear.objective import RowObjective
from gdfast._solvers.steppers import Stepper, UpdateRule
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

class EpochStepper(Stepper):
    def __init__(self, rule: UpdateRule, epochs: Epochs) -> None: ...

class VarianceReducedStepper(Stepper):
    def __init__(self, rule: UpdateRule, inner: UpdateRule, epochs: Epochs) -> None: ...
