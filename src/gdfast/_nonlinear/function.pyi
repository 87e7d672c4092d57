from gdfast._nonlinear.callbacks import Callback
from gdfast._solvers.objective import Objective
from gdfast._types import Floats

class Function(Objective):
    fun: Callback
    grad: Callback | None
    hess: Callback | None
    has_gradient: bool
    n_gradients: int
    def __init__(self, fun: Callback, grad: Callback | None, hess: Callback | None) -> None: ...
    def differences(self, x: Floats, components: list[int]) -> tuple[Floats, Floats]: ...
    def gradient_noise(self, x: Floats, gradient: Floats) -> Floats: ...
