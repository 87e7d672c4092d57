from gdfast._nonlinear.examiner import Examiner

class Confirmation:
    def __init__(self, examiner: Examiner) -> None: ...
