"""A ridge on more columns than rows, as a ridge on as many columns as rows.

Divide each column by the root of its strength, so that the ridge is even. The optimum then lies in
the span of the rows, whatever the loss. With those rows factored as Z @ Q, where Q has orthonormal
rows, the coefficients a @ Q have the predictions Z @ a and the same norm as a.
"""

import numpy as np

from gdfast._data.data import Data
from gdfast._linear.problem import Problem
from gdfast._losses.penalty import Penalty
from gdfast._types import Floats

_MOST_ENTRIES = 1 << 27  # The factorisation takes a copy of X, which is then a gigabyte.


def row_span_pays(problem: Problem, penalty: Penalty) -> bool:
    data = problem.data
    is_wide = data.is_in_memory and not data.is_sparse and 2 < data.n_weighted < data.n_cols
    is_ridge = penalty.is_smooth and not penalty.has_free_columns
    return is_wide and is_ridge and data.n_weighted * data.n_cols <= _MOST_ENTRIES


class RowSpan:
    """`problem` has the columns Z, and takes an even ridge of the path's strength."""

    def __init__(self, whole: Problem, penalty: Penalty) -> None:
        from scipy.linalg import qr

        data = whole.data
        rows = np.arange(data.n_rows) if data.weight is None else np.flatnonzero(data.weight)
        A = np.asarray(data.X[rows], np.float64)
        self.centre = A.mean(axis=0) * whole.fit_intercept
        self.scale = 1 / np.sqrt(penalty.l2)
        A -= self.centre
        A *= self.scale
        Q, R = qr(A.T, overwrite_a=True, mode="economic", check_finite=False)
        rank = len(rows) - whole.fit_intercept  # Centred rows sum to zero.
        self.Q, Z = Q[:, :rank].T, np.ascontiguousarray(R[:rank].T)
        weight, offset = (None if v is None else v[rows] for v in (data.weight, data.offset))
        self.problem = whole.with_data(Data(Z, data.y[rows], weight, data.n_threads, offset))

    def expand(self, parameters: Floats) -> Floats:
        """The whole problem's parameters, for each row of the small one's."""
        table = parameters.reshape(-1, self.problem.width)
        coef = table[:, 1:] @ self.Q * self.scale
        return np.c_[table[:, 0] - coef @ self.centre, coef].reshape(len(parameters), -1)
