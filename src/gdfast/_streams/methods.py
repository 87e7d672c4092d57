"""Which methods a stream accepts, and the learner that serves each."""

from dataclasses import fields

from gdfast._fitting.options import Options
from gdfast._losses.family import Family
from gdfast._streams.learner import Learner
from gdfast._streams.least_squares import LeastSquares
from gdfast._streams.refits import Refits
from gdfast._streams.textbook import TextbookRule
from gdfast.methods import SGD, Adam, Newton
from gdfast.schedules import ReduceOnPlateau

_MOST_PARAMETERS = 4096  # A square matrix of this size takes 134 MB.
_BLOCK_ROWS = 4096  # Sampling fewer rows at a time would spend most of the time in Python.
_BLOCK_ENTRIES = 1 << 20  # A block of wide dense rows is limited to 8 MB.


def check_method(options: Options) -> None:
    """Refuse a method or a setting that a single pass over the rows cannot serve."""
    method, rate = options.method, getattr(options.method, "learning_rate", "auto")
    is_stochastic = isinstance(method, (SGD, Adam)) and method.batch_size is not None
    if isinstance(method, Newton):
        if not method.line_search and not options.family.is_quadratic:
            raise ValueError(
                "Newton(line_search=False) needs all the rows for each step. Use method='auto' "
                "in a stream, or gdfast.fit_chunks."
            )
    elif isinstance(method, SGD) and rate == "auto":
        settings = [
            f"{field.name}={value!r}"
            for field in fields(method)
            if (value := getattr(method, field.name)) and value != field.default
        ]
        if settings:
            raise ValueError(
                f"With learning_rate='auto' a stream takes no stochastic steps, so it cannot serve "
                f"{', '.join(settings)}. Give SGD a learning_rate, or use method='auto'."
            )
    elif not is_stochastic or isinstance(rate, (str, ReduceOnPlateau)):
        raise ValueError(
            f"{method} needs all the rows for each step or for its rate. A stream takes 'auto', "
            "SGD(learning_rate=...) or Adam(batch_size=...), with a number or a schedule."
        )
    else:
        options.family.require_parameter()


def check_standardize(options: Options) -> None:
    """Only least squares keeps enough of the past rows to change their penalty afterwards."""
    is_exact = options.family.is_quadratic and not _has_given_rate(options)
    if options.request and options.request.standardize and not is_exact:
        raise ValueError(
            "A stream serves standardize only for the squared loss with method='auto'. Other fits "
            "need the penalty from the first row on, and the columns' spreads are known only after "
            "the last. Pass l1 and l2 per column, times a known spread and its square, or use "
            "gdfast.fit_chunks."
        )


def _has_given_rate(options: Options) -> bool:
    return getattr(options.method, "learning_rate", "auto") != "auto"


def make_learner(options: Options, family: Family, n_cols: int, is_sparse: bool) -> Learner:
    block = _BLOCK_ROWS if is_sparse else min(_BLOCK_ROWS, 1 + _BLOCK_ENTRIES // (n_cols + 1))
    if _has_given_rate(options):
        return TextbookRule(options, family, n_cols, block)
    if (size := family.outputs * (n_cols + 1)) > _MOST_PARAMETERS:
        raise ValueError(
            f"method='auto' keeps a square matrix, so it serves up to {_MOST_PARAMETERS:,} "
            f"parameters, not {size:,}. Use SGD(learning_rate=...), or gdfast.fit_chunks."
        )
    if family.is_quadratic:
        return LeastSquares(options, family, n_cols)
    return Refits(options, family, n_cols, block)
