from collections.abc import Callable
from enum import IntEnum
from typing import Any

from gdfast._nonlinear.callbacks import Callback
from gdfast._solvers.control import Control
from gdfast._solvers.monitor import Monitor
from gdfast._solvers.objective import Objective
from gdfast._types import Array, Floats

class Failure(IntEnum):
    NONE = 0
    MISSING_DATA = 1
    UNDEFINED_START = 2
    NO_DESCENT = 3
    PLATEAU = 4
    WRONG_JACOBIAN = 5
    RANDOM = 6
    VALLEY = 7
    GROWTH = 8
    OUT_OF_CALLS = 9

class Role(IntEnum):
    FREE = 0
    AT_BOUND = 1
    FIXED = 2
    UNDETERMINED = 3
    IDLE = 4

class Count(IntEnum):
    OUTCOME = 0
    FAILURE = 1
    CULPRIT = 2
    N_ITER = 3
    N_EVAL = 4
    DEGREES_OF_FREEDOM = 5

class Residuals:
    max_eval: int

class FunctionResiduals(Residuals):
    def __init__(
        self, fun: Callback, jacobian: Callable[[int, Floats], Floats] | None, first: Floats
    ) -> None: ...

class CurveResiduals(Residuals):
    def __init__(
        self,
        model: Callable[..., Any],
        jacobian: Callable[[int, Floats], Floats] | None,
        x: list[Any],
        y: Floats,
        weights: Floats | None,
        n: int,
        convert: Callable[[Any, int], Floats],
    ) -> None: ...

class BlockResiduals(CurveResiduals):
    def use(
        self, block: Callable[[list[Floats], list[int] | None], Floats], capacity: int
    ) -> None: ...

class Search(Objective):
    monitor: Monitor
    tol: float
    last_gain: float
    patience: int
    notes: Any
    x: Floats
    values: Floats
    data: Floats
    columns: Floats
    bounds: tuple[Floats, Floats]
    sizes: Floats
    lengths: Floats
    is_slow: bool
    def __init__(
        self, residuals: Residuals, lower: Floats | None, upper: Floats | None, control: Control
    ) -> None: ...
    def given_columns(self) -> Floats | None: ...
    def values_at(self, points: Floats) -> Floats: ...
    def use_steps(self, steps: Floats, norms: Floats, noise: float) -> None: ...
    def move(self, x: Floats, values: Floats) -> None: ...
    def resume(self, patience: int) -> None: ...
    def conclude(self, failure: Failure, culprit: int, conclusion: Any) -> None: ...
    def search_from(
        self, start: Floats, control: Control, held: int, above_noise: bool
    ) -> tuple[Floats, Floats]: ...
    def release(self) -> None: ...

class Solutions:
    x: Floats
    factor: Floats
    open_moves: Array
    norms: Floats
    counts: Array
    roles: Array
    def __init__(self, count: int, n: int, absolute: bool) -> None: ...

def solve(
    searches: list[Search],
    starts: Floats,
    count: int,
    examine: Callable[[Search], None],
    solutions: Solutions,
    first_row: int,
) -> None: ...
