"""What to say about the end of a search for the least sum of squares."""

from collections.abc import Sequence

import numpy as np

from gdfast._curves.search import Count, Failure, Role
from gdfast._results.messages import STATUSES, iterations, short
from gdfast._results.runs import Status
from gdfast._solvers.monitor import Outcome
from gdfast._types import Array, Floats

_FAILURES = {
    Failure.NO_DESCENT: "no step lowers it, yet this is no smooth minimum. The function may have a "
    "kink or a jump here. If its domain ends here, give that as bounds",
    Failure.PLATEAU: "it levels off as {name} runs away, with no minimum in that direction. Start "
    "elsewhere, or give {name} bounds",
    Failure.VALLEY: "it keeps falling ever more slowly, as in a valley with no end. Start "
    "elsewhere, or give bounds",
    Failure.WRONG_JACOBIAN: "the column of jac for {name} disagrees with differences. Correct it, "
    "or leave jac out",
    Failure.RANDOM: "the function is random: calls at the same point differ, so no answer can be "
    "confirmed. Draw its random numbers once, outside it",
}
_NO_START = {
    Failure.MISSING_DATA: "Not fitted: y has NaN or infinity, or a sigma is not above 0.",
    Failure.UNDEFINED_START: "Not fitted: the model is not finite at p0.",
}
_SHORT = {
    Failure.NONE: "out of iterations",
    Failure.MISSING_DATA: "with unusable y or sigma",
    Failure.UNDEFINED_START: "not finite at p0",
    Failure.NO_DESCENT: "stalled at a kink or a jump",
    Failure.PLATEAU: "stalled with a parameter running away",
    Failure.VALLEY: "stalled in a valley",
    Failure.WRONG_JACOBIAN: "stalled by a wrong jac",
    Failure.RANDOM: "stalled by a random model",
    Failure.GROWTH: "out of iterations with a parameter growing",
    Failure.OUT_OF_CALLS: "out of calls",
}
_MOST_NAMED = 10
# Plain integers, since looking up the members would slow a small fit.
OUTCOME, FAILURE, CULPRIT, N_ITER, N_EVAL, DEGREES_OF_FREEDOM = map(int, Count)
CONVERGED, AT_BOUND = int(Outcome.CONVERGED), int(Role.AT_BOUND)
UNDETERMINED = int(Role.UNDETERMINED)  # An idle unknown, whose role is higher, counts too.


def describe(counts: Array, norm: float, roles: Array, names: Sequence[str], tol: float) -> str:
    """The message for one curve."""
    status, failure = STATUSES[counts.item(OUTCOME)], Failure(counts.item(FAILURE))
    if failure in _NO_START:
        return _NO_START[failure]
    count = iterations(counts.item(N_ITER))
    after = f"after {count}"
    value = f"the sum of squares is {short(norm * norm)}"
    if status is Status.converged:
        caveat = _describe_roles(roles, names) if names else ""
        return (
            f"Converged {after}: {value}, and what a step could still remove is below "
            f"{short(tol)} of it, or is noise. {caveat}"
        ).strip()
    if status is Status.stalled:
        cause = _FAILURES[failure].format(name=names[counts.item(CULPRIT)])
        return f"Stalled {after}: {value}, and {cause}."
    if status is Status.stopped:
        return f"Stopped by the callback {after}."
    if failure is Failure.OUT_OF_CALLS:
        return f"No minimum found {after}: {value}, and the calls reached max_eval. Raise it."
    if failure is Failure.GROWTH:
        name = names[counts.item(CULPRIT)]
        return (
            f"No minimum found {after}: {value}, and {name} has grown over a thousandfold, so it "
            f"may have no best value. Raise max_iter, start elsewhere, or give {name} bounds."
        )
    if not tol:
        return f"Ran {count} as asked; with tol=0, convergence is not tested."
    return f"No minimum found {after}: {value}. Raise max_iter, or start elsewhere."


def _describe_roles(roles: Array, names: Sequence[str]) -> str:
    held = [name for name, role in zip(names, roles.tolist(), strict=True) if role == AT_BOUND]
    return (f"At a bound: {_listed(held)}. " if held else "") + describe_undetermined(roles, names)


def describe_undetermined(roles: Array, names: Sequence[str]) -> str:
    open_names = [names[j] for j in np.flatnonzero(roles >= UNDETERMINED).tolist()]
    if open_names and UNDETERMINED not in roles:
        return (
            f"The data do not determine {_listed(open_names)}, on which the fit does not depend "
            "here, so there is no error. If it should depend, start elsewhere."
        )
    if len(open_names) > 1:
        return (
            f"The data cannot tell {_listed(open_names)} apart, so their values are one choice "
            "among many, and they get no error. Fix one of them with equal bounds."
        )
    return "".join(f"The data do not determine {name}, so it gets no error." for name in open_names)


def describe_failures(counts: Array) -> str:
    """One sentence on all the curves that did not converge."""
    failed = np.flatnonzero(counts[:, OUTCOME] != CONVERGED)
    if not len(failed):
        return ""
    kinds, numbers = np.unique(counts[failed, FAILURE], return_counts=True)
    tally = ", ".join(f"{n:,} {_SHORT[kind]}" for kind, n in zip(kinds, numbers, strict=True))
    return (
        f"{len(failed):,} of {len(counts):,} curves did not converge: {tally}. They are in "
        f"{_rows(failed)}; see `status`, or `result[{failed[0]}].message`."
    )


def describe_open_curves(roles: Array, names: Sequence[str]) -> str:
    is_open = roles >= UNDETERMINED
    if not len(rows := np.flatnonzero(is_open.any(axis=1))):
        return ""
    open_names = [names[j] for j in np.flatnonzero(is_open.any(axis=0)).tolist()]
    return (
        f"In {len(rows):,} of {len(roles):,} curves, {_rows(rows)}, the data do not determine "
        f"some of {_listed(open_names)}, which get no error there."
    )


def masked_covariance(factor: Floats, roles: Array) -> Floats:
    """NaN for unknowns that are undetermined or at a bound. Fixed ones keep their zeros."""
    is_open = (roles >= UNDETERMINED) | (roles == AT_BOUND)
    cov = np.einsum("...ik,...jk->...ij", factor, factor)
    return np.where(is_open[..., None] | is_open[..., None, :], np.nan, cov)


def _rows(rows: Array) -> str:
    return f"row{'s' * (len(rows) > 1)} {_listed(rows.tolist())}"


def _listed(items: Sequence[object]) -> str:
    *first, last = map(str, items[:_MOST_NAMED])
    if len(items) > _MOST_NAMED:
        first, last = [*first, last], f"{len(items) - _MOST_NAMED:,} more"
    return f"{', '.join(first)} and {last}" if first else last
