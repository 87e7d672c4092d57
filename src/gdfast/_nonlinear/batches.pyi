from gdfast._nonlinear.function import Function
from gdfast._solvers.epochs import Passes

class Batches(Passes):
    def __init__(
        self, function: Function, batch_size: int, shuffled: bool, summed: bool, seed: int
    ) -> None: ...
