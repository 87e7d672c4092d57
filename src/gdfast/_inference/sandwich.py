"""The middle matrix of a sandwich covariance: the scatter of the rows' gradients.

A row's leverage is the share of a change in its target that its own prediction follows. The fit
shrinks the row's residual by one minus that, which HC2 and HC3 undo (MacKinnon and White, 1985). At
a leverage of one the residual is zero whatever the noise, so nothing can undo it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdfast._data.medians import row_shares
from gdfast._data.tables import Sparse, take_rows
from gdfast._design.geometry import EPSILON
from gdfast._design.rows import ScaledRows
from gdfast._design.whitened import Whitened
from gdfast._inference.estimate import Terms
from gdfast._types import Floats, Indices

# Each residual is divided by this power of 1 - leverage.
POWERS = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0}
LEVERAGE_ROUNDING = 1e-8  # A leverage this near to one counts as one.
_BLOCK_ENTRIES = 1 << 18
_LEAST_BLOCK_ROWS = 256


def squared_slopes(
    rows: ScaledRows, x: Floats, slopes: Floats, counts_rows: bool
) -> tuple[Floats, Floats]:
    """Also the number of rows that each stands for, by which its square is to be divided."""
    data, squares, copies = rows.data, slopes**2, np.broadcast_to(1.0, len(slopes))
    if counts_rows and data.weight is not None:
        copies = np.where(data.weight > 0, data.weight * data.weight_unit, 1)
    if rows.family.has_kink:  # Each has the expectation level * (1 - level), whatever its side.
        odds = rows.family.parameter / (1 - rows.family.parameter)
        squares *= np.where(slopes < 0, 1 / odds, odds)
    if counts_rows and rows.family.has_proportions:
        # The trials behind a proportion are zeros and ones, which scatter about it.
        difference = shares = row_shares(data)  # between the slopes of a zero and of a one
        if not rows.family.is_canonical and data.summary().fractional:
            outcomes = (rows.blueprint()(data.with_targets(0 * shares + y)) for y in (0, 1))
            zero, one = (outcome.row_terms(x).slopes[0] for outcome in outcomes)
            difference = (zero - one) * data.share
        squares += np.where(shares > 0, difference**2 * data.y * (1 - data.y), 0)
    return squares, copies


def correct_squares(squares: Floats, leverages: Floats, power: float) -> Floats:
    rest = 1 - leverages
    return squares / np.where(rest <= LEVERAGE_ROUNDING, 1, rest) ** (2 * power)


def negligible_share(power: float, condition: float) -> float:
    """A parameter keeps its error if rows of leverage one give it less of its classical variance.

    A far outlier in X is only near one, and has a share of about 1 - leverage in every parameter.
    HC3 would make a whole term of that, so there only the rounding of the Hessian is negligible.
    """
    rounding = (EPSILON * max(100 * condition, 1e5)) ** 2
    return min(rounding, LEVERAGE_ROUNDING) if power == POWERS["HC3"] else LEVERAGE_ROUNDING


class Sandwich(NamedTuple):
    """What each part of the rows needs to find its scatter at the parameters `x`.

    `root` has a row of parameters for each coordinate in which the Hessian is the identity, and
    `effects` has the change of the shown parameters along each. A row whose standardised residual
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
        """The scatter; and with a `power`, which needs every leverage anyway, `unchecked`."""
        data, (slopes, curvatures) = rows.data, terms or rows.row_terms(self.x)
        squares, copies = squared_slopes(rows, self.x, slopes[0], self.counts_rows)
        if rows.outputs > 1:
            if self.power:
                self._correct_classes(rows, slopes, curvatures, row_shares(data), copies)
            scatter = self.whitened.over_pairs(data, lambda a, b: -slopes[a] * slopes[b] / copies)
            return scatter, np.zeros(self.effects.shape[1])
        unchecked = np.zeros(self.effects.shape[1])
        if self.power:
            unchecked = self._correct(rows, slopes[0], squares, curvatures[0], copies)
        return self.whitened.products(
            data, squares / copies if self.counts_rows else squares
        ), unchecked

    def unchecked(self, terms: Terms, rows: ScaledRows) -> Floats:
        """Each parameter's classical variance from rows of leverage one. Classes have none."""
        if rows.outputs > 1:
            return np.zeros(self.effects.shape[1])
        (slopes,), (curvatures,) = terms or rows.row_terms(self.x)
        squares, copies = squared_slopes(rows, self.x, slopes, self.counts_rows)
        return self._correct(rows, slopes, squares, curvatures, copies)

    def _correct(
        self, rows: ScaledRows, slopes: Floats, squares: Floats, curvatures: Floats, copies: Floats
    ) -> Floats:
        """Correct the squared slopes in place. Returns the variances from rows of leverage one."""
        unchecked, is_needed = np.zeros(self.effects.shape[1]), curvatures > 0
        if not self.power:
            is_needed &= slopes**2 <= self.residual_bound**2 * curvatures
        for chosen, block in self._blocks(rows, np.flatnonzero(is_needed)):
            block = block[:, 0] * np.sqrt(curvatures[chosen])[:, None]
            leverages = np.einsum("ij,ij->i", block, block) / copies[chosen]
            if self.power:
                squares[chosen] = correct_squares(squares[chosen], leverages, self.power)
            if (is_one := 1 - leverages <= LEVERAGE_ROUNDING).any():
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
