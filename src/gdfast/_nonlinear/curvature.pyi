from gdfast._nonlinear.function import Function

class CurvatureSearch:
    def __init__(self, function: Function) -> None: ...
