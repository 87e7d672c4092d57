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
