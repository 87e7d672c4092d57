"""Gradient descent and its family, compiled: the true optimum on raw data, with no tuning."""

from importlib import import_module
from typing import TYPE_CHECKING

from gdfast._api.info import __version__, build_info

if TYPE_CHECKING:
    from gdfast import reference, schedules
    from gdfast._api.check import GradientCheck, check_gradient
    from gdfast._api.chunks import fit_chunks
    from gdfast._api.classroom import gradient_descent
    from gdfast._api.curves import curve_fit
    from gdfast._api.fit import fit
    from gdfast._api.formula import fit_formula
    from gdfast._api.gradient import loss_and_gradient
    from gdfast._api.groups import fit_groups
    from gdfast._api.least_squares import least_squares
    from gdfast._api.minimize import maximize, minimize
    from gdfast._api.online import OnlineModel
    from gdfast._api.paths import fit_cv, fit_path
    from gdfast._api.roots import find_root
    from gdfast._api.scipy_method import scipy_method
    from gdfast._results.curve_fit import CurveFit
    from gdfast._results.estimates import Estimates
    from gdfast._results.group_fits import GroupFits
    from gdfast._results.hypotheses import WaldTest
    from gdfast._results.model import Fit, load
    from gdfast._results.path import CrossValidation, Path
    from gdfast._results.runs import ConvergenceWarning, Result, Status
    from gdfast._types import History, State
    from gdfast.losses import Huber, Loss, NegativeBinomial, Quantile, Tweedie
    from gdfast.methods import BFGS, GD, LBFGS, SGD, Adam, Newton

__all__ = [
    "BFGS",
    "GD",
    "LBFGS",
    "SGD",
    "Adam",
    "ConvergenceWarning",
    "CrossValidation",
    "CurveFit",
    "Estimates",
    "Fit",
    "GradientCheck",
    "GroupFits",
    "History",
    "Huber",
    "Loss",
    "NegativeBinomial",
    "Newton",
    "OnlineModel",
    "Path",
    "Quantile",
    "Result",
    "State",
    "Status",
    "Tweedie",
    "WaldTest",
    "__version__",
    "build_info",
    "check_gradient",
    "curve_fit",
    "find_root",
    "fit",
    "fit_chunks",
    "fit_cv",
    "fit_formula",
    "fit_groups",
    "fit_path",
    "gradient_descent",
    "least_squares",
    "load",
    "loss_and_gradient",
    "maximize",
    "minimize",
    "reference",
    "schedules",
    "scipy_method",
]

# Each name is imported on first use, so that a program loads only the parts that it needs.
_MODULES = ("losses", "methods", "plot", "reference", "schedules", "sklearn")
_NAMES = {
    "_api.check": ("GradientCheck", "check_gradient"),
    "_api.chunks": ("fit_chunks",),
    "_api.classroom": ("gradient_descent",),
    "_api.curves": ("curve_fit",),
    "_api.fit": ("fit",),
    "_api.formula": ("fit_formula",),
    "_api.gradient": ("loss_and_gradient",),
    "_api.groups": ("fit_groups",),
    "_api.least_squares": ("least_squares",),
    "_api.minimize": ("maximize", "minimize"),
    "_api.online": ("OnlineModel",),
    "_api.paths": ("fit_cv", "fit_path"),
    "_api.roots": ("find_root",),
    "_api.scipy_method": ("scipy_method",),
    "_results.curve_fit": ("CurveFit",),
    "_results.estimates": ("Estimates",),
    "_results.group_fits": ("GroupFits",),
    "_results.hypotheses": ("WaldTest",),
    "_results.model": ("Fit", "load"),
    "_results.path": ("CrossValidation", "Path"),
    "_results.runs": ("ConvergenceWarning", "Result", "Status"),
    "_types": ("History", "State"),
    "losses": ("Huber", "Loss", "NegativeBinomial", "Quantile", "Tweedie"),
    "methods": ("BFGS", "GD", "LBFGS", "SGD", "Adam", "Newton"),
}


def __getattr__(name: str) -> object:
    if name in _MODULES:
        return import_module(f"gdfast.{name}")
    for module, names in _NAMES.items():
        if name in names:
            return globals().setdefault(name, getattr(import_module(f"gdfast.{module}"), name))
    raise AttributeError(f"module 'gdfast' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
