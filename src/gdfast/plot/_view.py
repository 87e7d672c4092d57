"""Which part of one or two variables a figure shows, and the minima to mark in it."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gdfast._api.minimize import minimize
from gdfast._inputs import arrays
from gdfast._types import Floats
from gdfast.plot._objective import PlottedObjective, quietly
from gdfast.plot._polyline import Box
from gdfast.plot._runs import PlottedRun

_BEYOND = 0.35  # The view extends past a run's end by this share of the way from the start.
_MARGIN = 0.12  # This share of the view is added on each side.
_REACH = 5  # If all runs diverge, each is followed to so many times the length of its first step.
_FARTHEST = 1e150  # Beyond this, the square of a coordinate overflows.
_THINNEST = 1e-9  # A range below this share of a coordinate would show only rounding.
_NEARBY = 4  # A minimum that is further than so many views away would shrink the runs to a dot.
_SAME = 0.01  # Points closer than this share of the view would have overlapping markers.
_MOST_SEARCHES = 8  # With the next limit, this keeps the searches cheaper than a default mesh.
_SEARCH_STEPS = 150
_TIE = 1e-6  # Minima are equally low if they differ by this share of the typical height in view.


def as_box(bounds: Any, size: int) -> Box:
    table = arrays.as_real("bounds", bounds).astype(float)
    shape, form = ((2,), "(low, high)") if size == 1 else ((2, 2), "((low, high), (low, high))")
    if table.shape != shape or not (np.isfinite(table).all() and (np.diff(table) > 0).all()):
        raise ValueError(f"bounds must be {form}, finite and rising, not {bounds!r:.60}")
    return Box(*table.reshape(size, 2).T)


def frame(runs: list[PlottedRun], targets: Iterable[Floats]) -> Box:
    """It holds the runs that do not diverge, the starts of the others, and the targets."""
    stable = [run for run in runs if not run.is_diverging]
    ends = [*(run.iterates[-1] for run in stable), *targets]
    starts = [run.iterates[0] for run in runs] or [np.zeros_like(ends[0])]
    parts: list[Any] = [starts, *(run.iterates for run in stable)]
    parts += [[end, end + _BEYOND * (end - starts[0])] for end in ends]
    if not stable:
        parts += [_first_steps(run.iterates) for run in runs]
    points = np.concatenate(parts).clip(-_FARTHEST, _FARTHEST)
    low, high = points.min(axis=0), points.max(axis=0)
    centre, span = (low + high) / 2, high - low
    is_flat = span <= _THINNEST * np.abs(centre)
    span = np.where(is_flat, np.maximum(np.abs(centre), span[~is_flat].max(initial=0) or 1), span)
    return Box(centre - (0.5 + _MARGIN) * span, centre + (0.5 + _MARGIN) * span)


def _first_steps(points: Floats) -> Floats:
    distances = np.abs(points - points[0]).max(axis=1)
    return points[np.logical_and.accumulate(distances / _REACH <= distances[:2][-1])]


def choose_view(
    objective: PlottedObjective, runs: list[PlottedRun], bounds: Any
) -> tuple[Box, list[Floats]]:
    """The view, and the minima that the runs head for. A default view takes those in."""
    known = [] if objective.optimum is None else [objective.optimum]
    if bounds is None and not runs and not known:
        form = "(low, high)" if objective.size == 1 else "((low, high), (low, high))"
        raise ValueError(f"There is no run to frame. Pass bounds={form}.")
    view = frame(runs, known) if bounds is None else as_box(bounds, objective.size)
    if objective.is_fit:
        return view, known
    ends = [run.iterates[0 if run.is_diverging else -1] for run in runs if not run.seeks_root]
    if bounds is not None:
        return view, _search(objective, ends, view, [])
    region = Box(view.low - _NEARBY * view.span, view.high + _NEARBY * view.span)
    minima = _search(objective, ends, region, [], view.span)
    return frame(runs, minima), minima


def name_minima(
    objective: PlottedObjective, view: Box, points: Floats, values: Floats, reached: list[Floats]
) -> dict[str, Floats]:
    """The minima to mark, by name: those that were `reached`, and the lowest ones in view.

    For runs of `maximize` they are maxima.
    `values` is the objective on a mesh, and `points` has the coordinates on a further, last axis.
    """
    if objective.is_fit:
        return {"optimum": np.array(reached)} if reached else {}
    reached = [point for point in reached if view.holds(point[None])[0]]
    values, name = objective.sign * values, "maximum" if objective.sign < 0 else "minimum"
    minima = np.array(_search(objective, _dips(points, values), view, reached))
    if not len(minima):
        return {}
    heights = objective.sign * np.array([objective.value_or_nan(point) for point in minima])
    least = min(heights.min(), np.nanmin(values))
    is_lowest = heights <= least + _TIE * np.nanmedian(values / 2 - least / 2)
    is_local = ~is_lowest & (np.arange(len(minima)) < len(reached))
    named = {name: minima[is_lowest], f"local {name}": minima[is_local]}
    return {name: found for name, found in named.items() if len(found)}


def _dips(points: Floats, values: Floats) -> Floats:
    """The inner points of a mesh that have no lower neighbour, with the lowest first."""
    if min(values.shape) < 3:
        return np.empty((0, values.ndim))
    inner = (slice(1, -1),) * values.ndim
    around = sliding_window_view(values, (3,) * values.ndim).reshape(*values[inner].shape, -1)
    is_dip = (values[inner] == around.min(axis=-1)) & (values[inner] < around.max(axis=-1))
    return points[inner][is_dip][values[inner][is_dip].argsort()]


def _search(
    objective: PlottedObjective,
    starts: Iterable[Floats],
    region: Box,
    known: list[Floats],
    span: "Floats | None" = None,
) -> list[Floats]:
    """The `known` minima, then the new ones that `minimize` confirms without leaving the region."""
    near, domain = _SAME * (region.span if span is None else span), objective.domain

    def is_new(point: Floats, others: list[Floats]) -> bool:
        return not any((np.abs(point - other) <= near).all() for other in others)

    def confined(point: Floats) -> float:
        return objective.cost(point) if region.holds(point[None])[0] else np.nan

    def is_dip(point: Floats) -> bool:
        """False on a plateau, and at the lowest point of a slope that the region cuts off."""
        steps = np.diag(near / 10)
        around = np.array([confined(each) for each in (point + np.r_[steps, -steps]).clip(*domain)])
        return bool(around.max() > confined(point))

    minima: list[Floats] = list(known)
    tried: list[Floats] = []
    for start in starts:
        if len(tried) == _MOST_SEARCHES:
            break
        if is_new(start, minima + tried) and np.isfinite(confined(start)):
            tried.append(start)
            try:
                result = quietly(
                    minimize, confined, start, bounds=tuple(domain), max_iter=_SEARCH_STEPS
                )
            except ValueError:  # The start has no finite gradient.
                continue
            if result.converged and is_new(result.x, minima) and is_dip(result.x):
                minima.append(result.x)
    return minima
