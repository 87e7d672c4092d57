"""Read the `runs` argument, in any of its forms, as labelled histories."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from gdfast._results.runs import Result, Run
from gdfast._types import Floats
from gdfast.methods import Newton
from gdfast.plot._labels import describe
from gdfast.plot._style import plain

OneRun: TypeAlias = "Run | tuple[Floats, Floats]"
Runs: TypeAlias = "OneRun | Sequence[OneRun] | Mapping[Any, OneRun]"

_OVERFLOWING = 1e100  # Only a run on its way to overflow reaches so many times its first value.
_ROUNDING = 1e-6  # A run that cycles on differenced gradients drifts by less than this share.


class PlottedRun(NamedTuple):
    """`path` has a flat row per iterate, which may be more than one per entry of `loss`.

    `result` is None for a pair from `gradient_descent`.
    """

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
        loss = self.sign * self.loss
        first, last = float(loss[0]), float(loss[-1])
        if self.diverged or abs(last) > _OVERFLOWING * max(abs(first), 1):
            return True
        early_rise = float(loss[: (len(loss) + 1) // 2].max()) - first
        return last - first > max(2 * early_rise, _ROUNDING * abs(first))

    @property
    def has_steps(self) -> bool:
        """Whether the path has a row for each update of an epoch, so that `loss` has fewer."""
        return self.path is not None and len(self.path) != len(self.loss)

    @property
    def counts(self) -> str:
        """What the rows of the path count."""
        return "step" if self.has_steps else "iteration"

    @property
    def goal(self) -> str:
        return self.result.goal if isinstance(self.result, Result) else "minimum"

    @property
    def sign(self) -> int:
        """The factor that makes `loss` one that the run tried to lower."""
        return -1 if self.goal == "maximum" else 1

    @property
    def is_newton(self) -> bool:
        """Whether its steps follow the tangents or the parabolas of the function that is drawn."""
        is_newton = self.result is not None and isinstance(self.result.method, Newton)
        return is_newton and self.goal != "least_squares"

    @property
    def seeks_root(self) -> bool:
        return self.goal == "root"

    @property
    def has_residuals(self) -> bool:
        """Whether `loss` is the norm of some residuals."""
        return self.goal in ("root", "least_squares")

    @property
    def iterates(self) -> Floats:
        if self.path is None:
            raise ValueError(f"{self.label!r} has no path. Run it again with record_path=True.")
        return self.path

    def as_descent(self) -> "PlottedRun":
        """A run of `maximize` with its values negated, and any other as it is."""
        if not isinstance(self.result, Result) or self.sign > 0:
            return self
        return self._replace(loss=-self.loss, result=replace(self.result, goal="minimum"))


def read_runs(runs: Runs) -> list[PlottedRun]:
    if isinstance(runs, Mapping):
        plotted = [read_run(each, str(label)) for label, each in runs.items()]
    elif isinstance(runs, Sequence) and not isinstance(runs, str) and not _is_pair(runs):
        plotted = [read_run(each) for each in runs]
        labels = describe([run.result for run in plotted])
        plotted = [run._replace(label=label) for run, label in zip(plotted, labels, strict=True)]
    else:
        plotted = [read_run(runs)]
    if not plotted:
        raise ValueError("runs is empty. Pass at least one result.")
    return plotted


def read_run(run: Any, label: str | None = None) -> PlottedRun:
    if isinstance(run, Run):
        loss, path = run.history.loss, run.history.path
        flat = None if path is None else path.reshape(len(path), -1)
        return PlottedRun(label or describe([run])[0], loss, flat, run.status == "diverged", run)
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
