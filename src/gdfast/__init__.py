"""Gradient descent and its family, compiled: the true optimum on raw data, with no tuning."""

from gdfast import reference, schedules
from gdfast._api.fit import fit
from gdfast._api.gradient import loss_and_gradient
from gdfast._api.info import __version__, build_info
from gdfast._api.results import ConvergenceWarning, Fit, History, State, Status
from gdfast.methods import GD, SGD, Adam, Newton

__all__ = [
    "GD",
    "SGD",
    "Adam",
    "ConvergenceWarning",
    "Fit",
    "History",
    "Newton",
    "State",
    "Status",
    "__version__",
    "build_info",
    "fit",
    "loss_and_gradient",
    "reference",
    "schedules",
]
