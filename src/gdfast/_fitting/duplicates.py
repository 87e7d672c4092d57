"""Among the optima of a lasso, the one in which duplicate columns have equal shares.

Two columns are duplicates if, each divided by its l1 strength, they differ at most in sign and by
a constant that the intercept takes up. Any split of their joint effect is then optimal. The even
one has the smallest norm, an elastic net tends to it, and it depends on no order of the columns.

Duplicates have the same covariance with everything. So columns are compared by their covariance
with y, which is known already, and those that match by one with random numbers.
"""

from typing import Any

import numpy as np

from gdfast._data.medians import row_shares
from gdfast._design.matches import ROUNDING, matching_columns
from gdfast._design.moments import Gram, Moments
from gdfast._design.rows import ScaledRows
from gdfast._design.shared_passes import column_products
from gdfast._losses.family import Family
from gdfast._losses.penalty import Penalty
from gdfast._types import Floats

# Columns that are equal but for rounding, as where both hold one huge outlier, could still be told
# apart by an effect of this many times the size of a residual. Such an effect is left as it is.
_LARGEST_EFFECT = 1e3


def share_among_duplicates(
    coef: Floats, intercept: Any, penalty: Penalty, moments: Moments, family: Family
) -> Any:
    """Change `coef`, whose last axis is the columns', in place. It returns the intercept."""
    found = coef.size and matching_columns(moments, penalty, coef.reshape(-1, coef.shape[-1]))
    if not found:
        return intercept
    columns, groups = found
    units, l1 = moments.rows.units, np.broadcast_to(penalty.l1, coef.shape[-1])[columns]
    # Only the ratios within a group matter, and a tiny strength would make the keys overflow.
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    l1 = l1 / l1[first][group]
    sizes = np.sqrt(moments.mean_square[columns]) / units.scale[columns]
    keys = _random_covariances(moments)[columns] / units.scale[columns] / l1
    order = np.lexsort((np.abs(keys), groups))
    columns, keys, l1, sizes = columns[order], keys[order], l1[order], sizes[order]
    is_first, margins = np.diff(groups[order], prepend=-1) != 0, ROUNDING * sizes / l1
    is_first[1:] |= np.diff(np.abs(keys)) > np.minimum(margins[1:], margins[:-1])
    starts, groups = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    counts, factors = np.bincount(groups), np.copysign(l1, keys)
    before = coef[..., columns]
    # Adding zero turns a negative zero into a plain one.
    shared = (np.add.reduceat(before * factors, starts, -1) / counts)[..., groups] / factors + 0.0
    unit = family.delta or np.sqrt(2 * moments.baseline) / units.y_factor
    is_kept = np.abs(before) * sizes > _LARGEST_EFFECT * (unit if family.is_residual else 1)
    if penalty.bounds:
        is_kept |= (shared < penalty.bounds[0][columns]) | (shared > penalty.bounds[1][columns])
    is_kept = (np.logical_or.reduceat(is_kept, starts, -1) | (counts == 1))[..., groups]
    coef[..., columns] = np.where(is_kept, before, shared)
    means = (units.centre + moments.mean / units.scale)[columns] * moments.rows.fit_intercept
    return intercept - (coef[..., columns] - before) @ means


def _random_covariances(moments: Moments) -> Floats:
    """With a random value for each row, of a size of about 1.

    A Gram matrix spares that pass by a random mix of the columns. That sees only the square of a
    small difference between them, so the matrix's rank must have been settled.
    """
    if isinstance(moments, Gram):
        squares = moments.mean_square
        weights = np.random.default_rng(0).standard_normal(len(squares))
        weights /= np.sqrt(len(squares) * np.where(squares > 0, squares, np.inf))
        products = moments.hessian[:, 1:] @ weights
    else:
        products = moments.rows.gather(_random_products)
    return products[1:] - moments.mean * products[0]


def _random_products(rows: ScaledRows) -> Floats:
    data = rows.data
    values = np.random.default_rng(data.first_row).uniform(-2, 2, (1, data.n_rows))
    return column_products(rows, values * row_shares(data))[0]
