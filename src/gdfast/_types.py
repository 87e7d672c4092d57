"""Types that every layer shares."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"
Floats: TypeAlias = "np.ndarray[Any, np.dtype[np.float64]]"
Indices: TypeAlias = "np.ndarray[Any, np.dtype[np.intp]]"

Covariance: TypeAlias = Literal["classical", "quasi", "robust", "HC0", "HC1", "HC2", "HC3"]
Strengths: TypeAlias = "ArrayLike | Mapping[Any, float]"
Bounds: TypeAlias = "tuple[Any, Any] | Mapping[Any, tuple[float | None, float | None]] | None"
RecordPath: TypeAlias = bool | Literal["steps"]
WeightType: TypeAlias = Literal["frequency", "precision"]
Missing: TypeAlias = Literal["error", "drop"]
Unseen: TypeAlias = Literal["auto", "error", "mean"]


class Evaluation(NamedTuple):
    value: float
    gradient: Floats
    is_finite: bool


class History(NamedTuple):
    """`loss`, `grad_norm` and `path` have a row for the start and one for each iteration.

    `learning_rate[k]` led from row k to row k + 1. `path` is None without `record_path=True`.
    With `record_path="steps"`, it has a row for every update within an epoch as well.
    """

    loss: Floats
    grad_norm: Floats
    learning_rate: Floats
    path: "Floats | None"


class State(NamedTuple):
    """What a callback gets after each iteration. `x` is its own copy of a row of the path."""

    iteration: int
    x: Floats
    loss: float
    grad_norm: float
    learning_rate: float
