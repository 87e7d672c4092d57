from gdfast._nonlinear.examiner import Examiner

class Shrinkage:
    def __init__(self, examiner: Examiner) -> None: ...
