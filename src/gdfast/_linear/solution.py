"""What each way of solving a linear model hands back."""

from typing import NamedTuple

from gdfast._design.geometry import Geometry
from gdfast._linear.large_factors import FactorHessians
from gdfast._linear.problem import Problem
from gdfast._linear.separation import Separation
from gdfast._solvers.monitor import Monitor
from gdfast.methods import Method, Newton

NEWTON = Newton()


class Solution(NamedTuple):
    """`geometry` is there when the rank is known. `note` adds to the message.

    `baseline` is the objective of the intercept alone, or a share of a bound on it.
    It `is_undecided` if the run could not tell whether the data are separated. `doubt` is the
    message of a run that stalled because a user's loss may have no minimum there.

    If the rows that are not separated were fitted alone, `rest` has them. Any `factors` are of the
    rows that were fitted last. Those may show that the whole design `is_full_rank`.
    """

    run: Monitor
    method: Method
    geometry: Geometry | None = None
    note: str = ""
    separation: Separation | None = None
    baseline: float = 0.0
    is_undecided: bool = False
    factors: FactorHessians | None = None
    rest: Problem | None = None
    is_full_rank: bool = False
    doubt: str = ""
