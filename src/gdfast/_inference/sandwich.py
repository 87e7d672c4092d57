"""The middle matrix of a sandwich covariance: the scatter of the rows' gradients.

A row's leverage is the share of a change in its target that its own prediction follows. The fit
shrinks the row's residual by one minus that, which HC2 and HC3 undo (MacKinnon and White, 1985). At
a leverage of one the residual is zero whatever the noise, so nothing can undo it.
"""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from gdfast._data.medians import row_shares
from gdfast._data.tables import Sparse, take_rows
from gdfast._design.rows import ScaledRows
from gdfast._design.whitened import Whitened
from gdfast._losses.family import RowTerms
from gdfast._types import Floats, Indices

# Each residual is divided by this power of 1 - leverage.
POWERS = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0}
LEVERAGE_ROUNDING = 1e-8  # A leverage this near to one counts as one.
_BLOCK_ENTRIES = 1 << 18
_LEAST_BLOCK_ROWS = 256

# The result of `row_terms`, if the rows are in memory and it is known already.
Terms: TypeAlias = RowTerms | None


class Sandwich(NamedTuple):
    """What each part of the rows needs to find its scatter at the parameters `x`.

    `root` has a row of parameters for each coordinate in which the Hessian is the identity, and
    `effects` has the change of the user's parameters along each. A row whose standardised residual
    exceeds `residual_bound` cannot have a leverage of one.
    """

    whitened: Whitened
    x: Floats
    root: Floats
    effects: Floats
    power: float
    counts_rows: bool
    residual_bound: float

    def sums(self, terms: Terms, rows: ScaledRows) -> tuple[Floats, Floats]:
        """The scatter, and each parameter's classical variance from rows of leverage one."""
        data, (slopes, curvatures) = rows.data, terms or rows.row_terms(self.x)
        shares, copies = row_shares(data), np.broadcast_to(1.0, data.n_rows)
        if self.counts_rows and data.weight is not None:
            copies = np.where(data.weight > 0, data.weight * data.weight_unit, 1)
        if rows.outputs > 1:
            # Leverage one would be separation here, which has no errors at all.
            if self.power:
                self._correct_classes(rows, slopes, curvatures, shares, copies)
            scatter = self.whitened.over_pairs(data, lambda a, b: -slopes[a] * slopes[b] / copies)
            return scatter, np.zeros(rows.size)
        squares, is_needed = slopes[0] ** 2, curvatures[0] > 0
        if not self.power:
            is_needed &= squares <= self.residual_bound**2 * curvatures[0]
        if self.counts_rows and rows.family.has_proportions:
            # The trials behind a proportion are zeros and ones, which scatter about it.
            squares += np.where(shares > 0, shares**2 * data.y * (1 - data.y), 0)
        unchecked = self._correct(rows, np.flatnonzero(is_needed), squares, curvatures[0], copies)
        squares /= copies
        return self.whitened.products(data, squares), unchecked

    def _correct(
        self,
        rows: ScaledRows,
        needed: Indices,
        squares: Floats,
        curvatures: Floats,
        copies: Floats,
    ) -> Floats:
        """Correct the squared slopes in place. Returns the variances from rows of leverage one."""
        unchecked = np.zeros(rows.size)
        for chosen, block in self._blocks(rows, needed):
            block = block[:, 0] * np.sqrt(curvatures[chosen])[:, None]
            rest = 1 - np.einsum("ij,ij->i", block, block) / copies[chosen]
            is_one = rest <= LEVERAGE_ROUNDING
            if self.power:
                squares[chosen] /= np.where(is_one, 1, rest) ** (2 * self.power)
            if is_one.any():
                unchecked += np.sum((block[is_one] @ self.effects) ** 2, axis=0)
        return unchecked

    def _correct_classes(
        self, rows: ScaledRows, slopes: Floats, roots: Floats, shares: Floats, copies: Floats
    ) -> None:
        """Correct the slopes in place, by a power of each row's block of the hat matrix.

        A row's curvature is F F', with F = diag(sqrt(p)) - p sqrt(p)' for its probabilities p. Its
        slopes are F times its Pearson residuals, on which the symmetric block acts.
        """
        for chosen, block in self._blocks(rows, np.flatnonzero(shares)):
            p = roots[:, chosen].T / np.sqrt(shares[chosen])[:, None]
            root_p = np.sqrt(np.maximum(p, np.finfo(float).tiny))
            F = root_p[:, None] * (np.eye(rows.outputs) - p[:, :, None])
            half = F.swapaxes(1, 2) @ block * np.sqrt(shares / copies)[chosen, None, None]
            leverages, axes = np.linalg.eigh(half @ half.swapaxes(1, 2))
            residuals = np.einsum("ikl,ki->il", axes, slopes[:, chosen] / root_p.T)
            residuals /= np.maximum(1 - leverages, LEVERAGE_ROUNDING) ** self.power
            slopes[:, chosen] = np.einsum("ijk,ikl,il->ji", F, axes, residuals, optimize=True)

    def _blocks(self, rows: ScaledRows, wanted: Indices) -> Iterator[tuple[Indices, Floats]]:
        """Blocks of rows, with each output's prediction along each coordinate of `root`."""
        if not len(wanted):
            return
        centre, scale = rows.units.centre, rows.units.scale
        by_output = self.root.reshape(-1, rows.outputs, rows.width).swapaxes(0, 1)
        table = by_output.reshape(-1, rows.width)
        coef = np.ascontiguousarray((table[:, 1:] * scale).T)
        step = max(_BLOCK_ENTRIES // len(table), _LEAST_BLOCK_ROWS)
        for start in range(0, len(wanted), step):
            chosen = wanted[start : start + step]
            X = take_rows(rows.data.X, chosen)
            if isinstance(X, Sparse):
                from scipy.sparse import csr_array

                block = csr_array((X.values, X.columns, X.starts), X.shape) @ coef - centre @ coef
            else:
                block = (X[:] - centre) @ coef
            yield chosen, (block + table[:, 0]).reshape(len(chosen), rows.outputs, -1)
