"""Read the `runs` argument, in any of its forms, as labelled histories."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gdfast._results.runs import Result, Run
from gdfast._types import Floats
from gdfast.methods import Newton
from gdfast.plot._labels import describe
from gdfast.plot._style import plain

OneRun: TypeAlias = "Run | tuple[Floats, Floats]"
Runs: TypeAlias = "OneRun | Sequence[OneRun] | Mapping[Any, OneRun]"

_OVERFLOWING = 1e100  # Only a run on its way to overflow reaches so many times its first value.
_ROUNDING = 1e-6  # A run that cycles on differenced gradients drifts by less than this share.
_SAME_STEP = 1e-6  # A recorded step equals its formula to this share.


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
        first, last = float(self.loss[0]), float(self.loss[-1])
        if self.diverged or abs(last) > _OVERFLOWING * max(abs(first), 1):
            return True
        early_rise = float(self.loss[: (len(self.loss) + 1) // 2].max()) - first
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
    def is_newton(self) -> bool:
        return self.result is not None and isinstance(self.result.method, Newton)

    @property
    def seeks_root(self) -> bool:
        """Whether `find_root` made it, so that `loss` is the norm of the residuals."""
        result = self.result
        if not (isinstance(result, Result) and self.is_newton):
            return False
        if np.ndim(result.fun) or result.fun < 0 < self.loss[-1] or "residual" in result.message:
            return True
        # The run ended on request, and only the length |f / f'| of a step shows what it sought.
        if self.path is None or self.path.shape[1] > 1 or self.has_steps:
            return False
        rates, slopes = result.history.learning_rate, result.history.grad_norm[:-1]
        with np.errstate(all="ignore"):
            ratios = np.abs(np.diff(self.path[:, 0])) * slopes / (rates * self.loss[:-1])
        return bool(2 * np.isclose(ratios, 1, rtol=_SAME_STEP).sum() >= max(len(ratios), 1))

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
