from gdfast._nonlinear.examiner import Examiner

class Profile:
    def __init__(self, examiner: Examiner) -> None: ...
