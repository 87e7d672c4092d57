"""What each way of solving a linear model hands back."""

from typing import NamedTuple

from gdfast._design.geometry import Geometry
from gdfast._linear.separation import Separation
from gdfast._solvers.monitor import Monitor
from gdfast.methods import Method, Newton

NEWTON = Newton()


class Solution(NamedTuple):
    """`geometry` is there when the rank is known. `note` adds to the message.

    `baseline` is the objective of the intercept alone, or a share of a bound on it.
    It `is_undecided` if the run could not tell whether the data are separated.
    """

    run: Monitor
    method: Method
    geometry: Geometry | None = None
    note: str = ""
    separation: Separation | None = None
    baseline: float = 0.0
    is_undecided: bool = False
