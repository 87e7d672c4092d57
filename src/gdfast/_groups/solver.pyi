from typing import Any

class GroupSolver:
    def __init__(
        self, options: Any, data: Any, family: Any, grouping: Any, results: Any, most_rows: int
    ) -> None: ...
    def fit(self, first: int, stop: int) -> None: ...
