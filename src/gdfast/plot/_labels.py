"""Name runs for a legend, by the settings that tell them apart."""

from collections import Counter
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from gdfast._results.model import Fit
from gdfast._results.runs import Run


def describe(runs: list[Run | None]) -> list[str]:
    """A label for each run. None stands for the pair that `gradient_descent` returns.

    One run shows each setting that is not a default, and several leave out those that they share.
    Runs that still read alike get their starts, and failing that their numbers.
    """
    results = [run for run in runs if run is not None]
    labels = [_method(run, results) if run else "gradient_descent" for run in runs]
    for detail in (_objective, _start):
        details = [detail(run) if run else "" for run in runs]
        variants = Counter(label for label, _ in set(zip(labels, details, strict=True)))
        labels = [
            label + text * (variants[label] > 1)
            for label, text in zip(labels, details, strict=True)
        ]
    counts = Counter(labels)
    return [f"{k}: {label}" if counts[label] > 1 else label for k, label in enumerate(labels, 1)]


def _method(run: Run, results: list[Run]) -> str:
    shown: list[str] = []
    for field in fields(run.method):
        value = getattr(run.method, field.name)
        others = [_setting(other, field.name) for other in results if other is not run]
        if value == field.default or (others and all(other == value for other in others)):
            continue
        # A momentum of 0 goes without saying, unless it is all that sets this run apart.
        if field.name == "momentum" and others and not value and (shown or not any(others)):
            continue
        is_ambiguous = any(other != value and _text(other) == _text(value) for other in others)
        shown.append(f"{field.name}={_text(value, is_ambiguous)}")
    return type(run.method).__name__ + (f"({', '.join(shown)})" if shown else "")


def _setting(run: Run, name: str) -> Any:
    return getattr(run.method, name, None)


def _text(value: Any, in_full: bool = False) -> str:
    if isinstance(value, float | np.floating):
        return f"{value:.{12 if in_full else 3}g}"
    if value is None or isinstance(value, int | np.integer | str):
        return str(value)
    if in_full and is_dataclass(value):
        return repr(value)
    return str(getattr(value, "__name__", type(value).__name__))  # It is a schedule.


def _objective(run: Run) -> str:
    """A fit's penalties, if each is one number."""
    if not isinstance(run, Fit):
        return ""
    strengths = {"l1": run.details.l1, "l2": run.details.l2}
    return "".join(f", {name}={v:.3g}" for name, v in strengths.items() if not np.ndim(v) and v)


def _start(run: Run) -> str:
    path = run.history.path
    if path is None or path[0].size > 2:
        return ""
    text = ", ".join(f"{value:.4g}" for value in path[0].ravel())
    return f" from {text}" if path[0].size == 1 else f" from ({text})"
