from gdfast._nonlinear.equations import Equations

class Growth:
    def __init__(self, system: Equations) -> None: ...
