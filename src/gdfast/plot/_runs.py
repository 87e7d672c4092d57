"""Read the `runs` argument, in any of its forms, as labelled histories."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gdfast._results.runs import Run
from gdfast._types import Floats
from gdfast.methods import Method
from gdfast.plot._style import plain

OneRun: TypeAlias = "Run | tuple[Floats, Floats]"
Runs: TypeAlias = "OneRun | Sequence[OneRun] | Mapping[Any, OneRun]"

_OVERFLOWING = 1e100  # Only a run on its way to overflow reaches so many times its first value.


class PlottedRun(NamedTuple):
    """`path` has a flat row per iterate. `result` is None for a pair from `gradient_descent`."""

    label: str
    loss: Floats
    path: "Floats | None"
    diverged: bool
    result: Run | None

    @property
    def name(self) -> str:
        """For a legend."""
        return plain(self.label) + (" (diverged)" if self.diverged else "")

    @property
    def is_diverging(self) -> bool:
        """Whether it diverged, or its rise above the start more than doubled in its second half."""
        first, last = float(self.loss[0]), float(self.loss[-1])
        if self.diverged or abs(last) > _OVERFLOWING * max(abs(first), 1):
            return True
        return last - first > 2 * (float(self.loss[: (len(self.loss) + 1) // 2].max()) - first)

    @property
    def iterates(self) -> Floats:
        if self.path is None:
            raise ValueError(f"{self.label!r} has no path. Run it again with record_path=True.")
        return self.path


def read_runs(runs: Runs) -> list[PlottedRun]:
    if isinstance(runs, Mapping):
        plotted = [read_run(each, str(label)) for label, each in runs.items()]
    elif isinstance(runs, Sequence) and not isinstance(runs, str) and not _is_pair(runs):
        plotted = [read_run(each) for each in runs]
        counts = Counter(run.label for run in plotted)
        plotted = [
            run._replace(label=f"{k}: {run.label}") if counts[run.label] > 1 else run
            for k, run in enumerate(plotted, 1)
        ]
    else:
        plotted = [read_run(runs)]
    if not plotted:
        raise ValueError("runs is empty. Pass at least one result.")
    return plotted


def read_run(run: Any, label: str | None = None) -> PlottedRun:
    if isinstance(run, Run):
        loss, path = run.history.loss, run.history.path
        flat = None if path is None else path.reshape(len(path), -1)
        return PlottedRun(label or _describe(run.method), loss, flat, run.status == "diverged", run)
    if _is_pair(run):
        return PlottedRun(label or "gradient_descent", run[1].ravel(), run[0], False, None)
    raise TypeError(
        f"A run must be what fit, minimize, find_root or gradient_descent returned, not {run!r:.60}"
    )


def _is_pair(value: Any) -> bool:
    return (
        isinstance(value, tuple)
        and [getattr(part, "ndim", 0) for part in value] == [2, 2]
        and value[1].shape == (len(value[0]), 1)
    )


def _describe(method: Method) -> str:
    """The method, with the settings that differ from its defaults."""
    settings = []
    for field in fields(method):
        value = getattr(method, field.name)
        if value == field.default:
            continue
        if isinstance(value, float | np.floating):
            value = f"{value:.3g}"
        elif not isinstance(value, int | np.integer | str):  # a schedule
            value = getattr(value, "__name__", type(value).__name__)
        settings.append(f"{field.name}={value}")
    return type(method).__name__ + (f"({', '.join(settings)})" if settings else "")
