"""A shortcut for small least-squares fits with default options.

The general route spends longer on choosing its way than such a fit takes. This one calls the same
compiled parts in the same order, so it gives the same bits. It returns None at anything unusual,
which the general route then handles or explains.
"""

import math
from typing import Any

import numpy as np

from gdfast._data.data import Data
from gdfast._data.units import guess_units
from gdfast._design.design import FLOAT32_COLUMNS
from gdfast._design.moments import Gram
from gdfast._design.rank import GramRank
from gdfast._design.rows import ScaledRows
from gdfast._fitting.status import describe_convergence
from gdfast._inputs.forms import read_plain
from gdfast._linear.least_squares import LARGE_ROWS, refine
from gdfast._linear.objective import RowObjective
from gdfast._linear.solution import NEWTON
from gdfast._losses.penalty import NO_PENALTY, Penalty
from gdfast._results.messages import CONVERGED, STATUSES
from gdfast._results.model import Details, Fit
from gdfast._solvers.control import QUIET

_FLOAT64 = np.dtype(np.float64)
_MOST_ROWS = 500_000  # Beyond this, the general route's own work is too little to notice.


def fit_small(X: Any, y: Any, l2: float) -> Fit | None:
    if not (type(y) is np.ndarray and y.dtype is _FLOAT64 and y.strides == (8,)):
        return None
    if not (0 <= l2 < math.inf and (plain := read_plain(X))):
        return None
    X, encoding = plain
    n, d = X.shape
    if not (n == len(y) and 0 < d < FLOAT32_COLUMNS and d < n < _MOST_ROWS and y.flags.aligned):
        return None
    data = Data(X, y)
    rows = ScaledRows(data, True, guess_units(data, True, 0.0))
    gram = Gram(rows, False)
    if not (gram.is_well_centred and gram.is_well_scaled):
        return None
    found = GramRank(gram).settle()
    if not (found.is_settled and found.rank == d):
        return None
    penalty = Penalty(0.0, l2) if l2 else NO_PENALTY
    factor = gram.factor(penalty.ridge_in(rows.units)) if l2 else found.factor
    if factor is None or penalty.overflows_in(rows.units):
        return None
    objective = RowObjective(rows, penalty)
    objective.start_at_zero(gram)
    run = refine(objective, gram, factor, QUIET, may_use_gram=n >= LARGE_ROWS)
    if not (STATUSES[run.outcome] is CONVERGED and run.is_representable()):
        return None
    x, null_loss = run.x, gram.user_baseline
    details = Details(n, data.total_weight, True, False, l2, 0.0, None, null_loss, 0.0)
    return Fit(
        CONVERGED, describe_convergence(run), run.n_iter, NEWTON, run.history(), "squared", x[1:],
        x.item(0), run.value, d, (), None, details, encoding,
    )  # fmt: skip
