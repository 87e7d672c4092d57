from gdfast._objectives.function import Function

class CurvatureSearch:
    def __init__(self, function: Function) -> None: ...
