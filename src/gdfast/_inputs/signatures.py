"""The parameters of a model `f(x, a, b, ...)`: their names, and their starts."""

import inspect
import math
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from gdfast._inputs import arrays
from gdfast._inputs.box import as_pair, labels_of
from gdfast._types import Floats

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Signature(NamedTuple):
    """The parameters after x that may be passed by position, and how many of them must be."""

    names: tuple[str, ...]
    n_required: int
    takes_more: bool  # it has `*parameters`, or cannot be inspected


class ByName(NamedTuple):
    """A model that takes its parameters by keyword, as a function of them in this order."""

    model: Callable[..., Any]
    names: tuple[str, ...]

    def __call__(self, x: Any, *values: Any) -> Any:
        return self.model(x, **dict(zip(self.names, values, strict=True)))


def signature_of(model: Any) -> Signature:
    if type(model) is FunctionType and not model.__dict__:  # `inspect` would slow a small fit.
        code = model.__code__
        names = code.co_varnames[1 : code.co_argcount]
        n_required = len(names) - len(model.__defaults__ or ())
        return Signature(names, n_required, bool(code.co_flags & inspect.CO_VARARGS))
    if not callable(model):
        raise TypeError(f"model must be a function of x and the parameters, not {model!r:.60}")
    try:
        every = inspect.signature(model).parameters.values()
    except ValueError:
        return Signature((), 0, True)
    named = [each for each in every if each.kind in _POSITIONAL][1:]
    return Signature(
        tuple(each.name for each in named),
        sum(each.default is each.empty for each in named),
        any(each.kind is each.VAR_POSITIONAL for each in every),
    )


def read_starts(
    signature: Signature, p0: Any, bounds: Any, count: int
) -> tuple[tuple[str, ...], Floats, bool]:
    """The names, one row of starts or one per curve, and whether the model needs them by name."""
    if type(p0) is not np.ndarray:
        if labels_of(p0):
            p0 = p0.to_dict()
        if isinstance(p0, Mapping):
            return _named_starts(signature, p0, bounds, count)
        if p0 is None:
            raise TypeError(f"p0 must give a start for the parameters {list(signature.names)}.")
    starts = np.array(arrays.as_real("p0", p0), float, order="C", ndmin=2)
    if starts.ndim > 2 or len(starts) not in (1, count) or not starts.size:
        raise ValueError(
            "p0 must have one start per parameter, or a row of them for each curve, but its shape "
            f"is {np.shape(p0)}."
        )
    n, names = starts.shape[1], signature.names
    if n < signature.n_required or (n > len(names) and not signature.takes_more):
        raise ValueError(f"p0 has {n} values, but after x the model takes {list(names)}.")
    if n != len(names):
        names = (*names[:n], *(f"p{j}" for j in range(len(names), n)))
    if len(starts) == 1 and not math.isfinite(sum(starts[0].tolist())):
        arrays.require_finite("p0", starts[0])
    return names, starts, False


def _named_starts(
    signature: Signature, p0: Mapping[Any, Any], bounds: Any, count: int
) -> tuple[tuple[str, ...], Floats, bool]:
    """A parameter with a default keeps it unless it is named. A fixed one needs no start."""
    given = dict(p0)
    for name, pair in bounds.items() if isinstance(bounds, Mapping) else ():
        lower, upper = as_pair(f"bounds[{name!r}]", pair)
        if np.ndim(lower) or np.ndim(upper):
            raise ValueError(f"bounds[{name!r}] must be two numbers: all the curves share them.")
        if lower == upper:
            given.setdefault(name, lower)
        elif name in signature.names[signature.n_required :] and name not in given:
            raise ValueError(f"bounds names {name!r}, which keeps its default unless p0 names it.")
    if missing := [name for name in signature.names[: signature.n_required] if name not in given]:
        raise ValueError(f"p0 has no start for {missing}. It names {list(p0)}.")
    others = [name for name in given if name not in signature.names]
    names = (*(name for name in signature.names if name in given), *others)
    if not names:
        raise ValueError("p0 is empty. Give at least one parameter.")
    columns = [arrays.as_real(f"p0[{name!r}]", given[name]) for name in names]
    for name, column in zip(names, columns, strict=True):
        if column.shape not in ((), (count,)) or not (column.size > 1 or np.isfinite(column).all()):
            raise ValueError(
                f"p0[{name!r}] must be a finite number, or one for each curve, not {column!r:.60}"
            )
    starts = np.column_stack(np.broadcast_arrays(*columns)).astype(float, order="C")
    is_in_order = names == signature.names[: len(names)]
    takes_any = signature.takes_more and names[: len(signature.names)] == signature.names
    return names, starts, not (is_in_order or takes_any)


def by_name(model: Callable[..., Any], names: tuple[str, ...]) -> ByName:
    signature = inspect.signature(model)
    try:
        signature.bind(None, **dict.fromkeys(names))
    except TypeError as error:
        raise ValueError(
            f"p0 and bounds name {list(names)}, which do not suit the model{signature}: {error}."
        ) from None
    return ByName(model, names)
