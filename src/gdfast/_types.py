"""Types that every layer shares."""

from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"
Floats: TypeAlias = "np.ndarray[Any, np.dtype[np.float64]]"
Indices: TypeAlias = "np.ndarray[Any, np.dtype[np.intp]]"

Covariance: TypeAlias = Literal["classical", "robust", "HC0", "HC1", "HC2", "HC3"]
WeightType: TypeAlias = Literal["frequency", "precision"]
Unseen: TypeAlias = Literal["auto", "error", "mean"]


class Evaluation(NamedTuple):
    value: float
    gradient: Floats
    is_finite: bool
