from gdfast._solvers.objective import Objective
from gdfast._solvers.steppers import Stepper, UpdateRule
from gdfast._types import Array

class Passes:
    def __init__(
        self,
        source: Objective,
        n_rows: int,
        order: Array | None,
        batch_size: int,
        shuffled: bool,
        seed: int,
    ) -> None: ...
    @property
    def n_steps(self) -> int: ...
    def keep_steps(self) -> None: ...
    def next_order(self) -> Array: ...

class EpochStepper(Stepper):
    def __init__(self, rule: UpdateRule, epochs: Passes) -> None: ...

class VarianceReducedStepper(Stepper):
    def __init__(self, rule: UpdateRule, inner: UpdateRule, epochs: Passes) -> None: ...
