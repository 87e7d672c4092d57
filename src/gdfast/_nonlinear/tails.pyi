from gdfast._nonlinear.equations import Equations

class Tails:
    def __init__(self, system: Equations) -> None: ...
