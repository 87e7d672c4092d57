"""Good places to start: the model with only an intercept, and a sample of the rows."""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np

from gdfast._data.data import Data
from gdfast._data.scattered import Scattered
from gdfast._data.tables import take_rows
from gdfast._linear.objective import RowObjective
from gdfast._types import Floats, Indices

_LEAST_MEAN = 1e-12  # counts that are all zero start near their infimum
_SAMPLE_SHARE = 1 / 32
_LARGEST_SHARE = 1 / 12  # the sample is a copy, and a fit may take a tenth of the memory of X
_ROWS_PER_COLUMN = 100
_LEAST_ROWS = 2048
_RUN = 8  # neighbouring rows that are taken together, since they share cache lines in any layout
_RARE = 0.05  # a class with a smaller share gets more than its share of the sample


class NullModel(NamedTuple):
    """Its parameters in the user's units, its curvature, and for classes that of each pair."""

    parameters: Floats
    curvature: float
    factors: list[float]


def null_model(user: RowObjective) -> NullModel:
    """Exact without an offset, and near enough with one."""
    data, name, parameters = user.data, user.loss.name, np.zeros(user.size)
    if name == "multinomial":
        shares = np.full(user.outputs, 1 / user.outputs)
        if user.fit_intercept:
            shares = np.maximum(data.class_shares(user.outputs), 1e-300)
            parameters[:: user.width] = np.log(shares) - np.log(shares).mean()
        pairs = sorted(combinations(range(user.outputs), 2), key=lambda pair: pair[::-1])
        factors = [float(shares[a] * shares[b]) for a, b in pairs]
        return NullModel(parameters, sum(factors), factors)
    mean = data.summary()[2]
    intercept, curvature = mean, 1.0
    if name == "logistic":
        mean = min(max(mean, 1e-300), 1 - 1e-16) if user.fit_intercept else 0.5
        intercept, curvature = math.log(mean / (1 - mean)), mean * (1 - mean)
    elif name in ("poisson", "gamma"):
        intercept = math.log(mean if mean > 0 else _LEAST_MEAN)
        curvature = math.exp(intercept) if name == "poisson" else 1.0
    if data.has_offset and user.fit_intercept and name == "poisson":
        intercept -= data.gather(_log_exposure, np.logaddexp)
    elif data.has_offset and user.fit_intercept:
        intercept -= data.gather(_mean_offset)
    parameters[0] = intercept if user.fit_intercept else 0
    return NullModel(parameters, curvature, [curvature])


def _mean_offset(data: Data) -> float:
    return 0.0 if data.offset is None else data.with_targets(data.offset).summary()[2] * data.share


def _log_exposure(data: Data) -> float:
    """The logarithm of these rows' share of the mean of exp(offset)."""
    if data.offset is None:
        return math.log(data.share)
    _, largest, mean, _ = data.with_targets(data.offset).summary()
    if not math.isfinite(mean):
        return mean
    exposure = np.exp(np.minimum(data.offset - largest, 0))
    return largest + math.log(data.with_targets(exposure).summary()[2] * data.share or 1)


def sample_of(user: RowObjective, null: NullModel) -> Data | None:
    """Rows from all over the data, weighted to stand for it. None if it is too small to pay."""
    data = user.data
    if isinstance(data, Scattered):
        return data.sample if data.sample and data.sample.n_weighted > 10 * user.width else None
    size = max(int(data.n_rows * _SAMPLE_SHARE), _ROWS_PER_COLUMN * user.width, _LEAST_ROWS)
    if size > data.n_weighted * _LARGEST_SHARE:
        return None
    rows = _spread(data.n_rows // _RUN, size // _RUN)[:, None] * _RUN + np.arange(_RUN)
    rows, weight = rows.ravel(), None
    if user.loss.name in ("logistic", "poisson") and null.curvature < _RARE:
        is_rare = data.y < 1 if null.parameters[0] > 0 else data.y > 0
        rare, common = np.flatnonzero(is_rare), rows[~is_rare[rows]]
        taken = rare[_spread(len(rare), min(len(rare), size // 3))]
        if not (len(taken) and len(common)):
            return None
        rows = np.r_[common, taken]
        shares = (data.n_rows - len(rare)) / len(common), len(rare) / len(taken)
        weight = np.repeat(shares, [len(common), len(taken)])
    if data.weight is not None:
        weight = data.weight[rows] * (1 if weight is None else weight)
    offset = None if data.offset is None else data.offset[rows]
    X = take_rows(data.X, rows)
    sample = Data(X, data.y[rows], weight, data.n_threads, offset)
    return sample if sample.n_weighted > 10 * user.width else None


def _spread(n: int, count: int) -> Indices:
    """One of n places from each of `count` equal stretches, with no period to fall in step with."""
    k = np.arange(count)
    return ((k + k * 0.6180339887498949 % 1) * (n / max(count, 1))).astype(np.intp)
