"""The solutions along a path, as its solvers record them."""

import threading

import numpy as np

from gdfast._fitting.progress import Progress
from gdfast._linear.separation import Separation
from gdfast._results.runs import Status
from gdfast._types import Floats


class Cancelled(Exception):
    """Another thread has met an error or Ctrl-C, so this one should stop too."""


class Tally:
    """Counts the points that all threads have solved, for the progress bar."""

    def __init__(self, bar: Progress | None) -> None:
        self.bar, self.count, self.is_cancelled = bar, 0, False
        self._lock = threading.Lock()

    def expect(self, count: int) -> None:
        """So many points are still to come."""
        if self.bar:
            self.bar.total = self.count + count

    def add(self, count: int, objective: float) -> None:
        if self.is_cancelled:
            raise Cancelled
        with self._lock:
            self.count += count
            if self.bar:
                self.bar(self.count, objective)


class Points:
    """A row of the user's parameters, and its objective, for each of the falling `strengths`.

    `failures` has the status and the message of each point that did not converge.
    """

    def __init__(self, strengths: Floats, size: int) -> None:
        self.strengths = strengths
        self.parameters, self.objective = np.zeros((len(strengths), size)), np.zeros(len(strengths))
        self.grad_norm = np.zeros(len(strengths))
        self.failures: dict[float, tuple[Status, str]] = {}
        self.separation: Separation | None = None

    def joined(self, other: "Points") -> "Points":
        """Together with the points of the next weaker strengths."""
        both = Points(np.r_[self.strengths, other.strengths], self.parameters.shape[1])
        np.concatenate([self.parameters, other.parameters], out=both.parameters)
        both.objective = np.r_[self.objective, other.objective]
        both.grad_norm = np.r_[self.grad_norm, other.grad_norm]
        both.failures = self.failures | other.failures
        both.separation = other.separation or self.separation
        return both
