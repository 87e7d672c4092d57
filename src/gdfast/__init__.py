"""Gradient descent and its family, compiled: the true optimum on raw data, with no tuning."""

from gdfast import reference, schedules
from gdfast._api.check import GradientCheck, check_gradient
from gdfast._api.chunks import fit_chunks
from gdfast._api.classroom import gradient_descent
from gdfast._api.curves import curve_fit
from gdfast._api.fit import fit
from gdfast._api.formula import fit_formula
from gdfast._api.gradient import loss_and_gradient
from gdfast._api.groups import fit_groups
from gdfast._api.info import __version__, build_info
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


def __getattr__(name: str) -> object:
    if name in ("plot", "sklearn"):  # on first use, since they import Plotly and scikit-learn
        from importlib import import_module

        return import_module(f"gdfast.{name}")
    raise AttributeError(f"module 'gdfast' has no attribute {name!r}")
