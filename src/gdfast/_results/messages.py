"""The statuses, phrases and warnings that all solvers share."""

import sys
import warnings
from functools import lru_cache

from gdfast._results.runs import Status
from gdfast._solvers.control import Control
from gdfast._solvers.monitor import Monitor, Outcome
from gdfast._solvers.monitor import short as short

STATUSES = {outcome.value: Status[outcome.name.lower()] for outcome in Outcome if outcome}
CONVERGED = Status.converged  # Looking up the member would slow a small solve.


def describe_request(status: Status, run: Monitor, control: Control) -> str | None:
    """The message for an ending that the user asked for, and None for any other."""
    if status is Status.stopped:
        return f"Stopped by the callback after {iterations(run.n_iter)}."
    if status is Status.small_decrease:
        return (
            f"The objective changed by no more than min_decrease={control.min_decrease:g} in "
            f"iteration {run.n_iter}."
        )
    if status is Status.max_iter and not control.tol:
        return f"Ran {iterations(run.n_iter)} as asked; with tol=0, convergence is not tested."
    return None


def warn_caller(warning: Warning) -> None:
    """Warn at the line that called gdfast, however many of its own calls lie between."""
    level = 1
    while sys._getframe(level - 1).f_globals.get("__name__", "").startswith("gdfast."):
        level += 1
    warnings.warn(warning, stacklevel=level)


@lru_cache(maxsize=256)  # Formatting takes a fiftieth of a small solve's time.
def iterations(count: int) -> str:
    return "1 iteration" if count == 1 else f"{count:,} iterations"
