from gdfast._objectives.epochs import Epochs

class UpdateRule:
    def __init__(
        self,
        size: int,
        momentum: float | None,
        dampened: bool = False,
        nesterov: bool = False,
        average: bool = False,
        beta2: float | None = None,
        epsilon: float = 0,
    ) -> None: ...
    @property
    def momentum(self) -> float: ...

class Stepper:
    def __init__(self, rule: UpdateRule) -> None: ...

class EpochStepper(Stepper):
    def __init__(self, rule: UpdateRule, epochs: Epochs) -> None: ...

class AnchoredStepper(Stepper):
    def __init__(self, rule: UpdateRule, inner: UpdateRule, epochs: Epochs) -> None: ...
