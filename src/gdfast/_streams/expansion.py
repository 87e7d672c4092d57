"""What stands for the rows that a stream lets go: a quadratic, and a sample of the doubtful."""

from typing import NamedTuple

import numpy as np

from gdfast._linear.sweeps import row_curvatures
from gdfast._objectives.data import Data
from gdfast._objectives.hessians import DenseHessians
from gdfast._objectives.merging import join
from gdfast._objectives.rows import RowObjective
from gdfast._objectives.whitener import Cholesky
from gdfast._types import Floats

# Of the rows that a sample stands for: the first share that leaves the quadratic convex.
_SAMPLED_SHARES = (0.9, 0.65, 0.3, 0)
_CONVEXITY_SLACK = 1e-10
_BAND_ROWS = 10  # per parameter


class Expansion(NamedTuple):
    """A mean loss as value + gradient @ x + x @ H @ x / 2, in an objective's `units`."""

    units: tuple[Floats, Floats, float, float]
    value: float
    gradient: Floats
    H: Floats

    @classmethod
    def about(cls, x: Floats, rows: RowObjective, H: "Floats | None" = None) -> "Expansion":
        """With the objective's own Hessian, unless one is given."""
        rows.softness = 0
        value, gradient, own = DenseHessians(rows, False).expansion_at(x)
        H = own if H is None else H
        pull = H @ x
        return cls(rows.units, float(value - (gradient - pull / 2) @ x), gradient - pull, H)

    def less(self, other: "Expansion") -> "Expansion":
        gradient, H = self.gradient - other.gradient, self.H - other.H
        return Expansion(self.units, self.value - other.value, gradient, H)

    def add_to(self, rows: RowObjective, share: float) -> None:
        """Their columns may have other units, but not their target."""
        (old_centre, old_scale, _, _), (centre, scale, _, _) = self.units, rows.units
        ratio = np.concatenate([[1], scale / old_scale])
        shift = np.concatenate([[0], (old_centre - centre) * scale])

        def converted(table: Floats) -> Floats:
            blocks = table.reshape(-1, rows.width)
            return (blocks * ratio + blocks[:, :1] * shift).reshape(table.shape)

        H = converted(converted(self.H).T)
        rows.remember(share * self.value, share * converted(self.gradient), share * H)


def smoothed_hessian(
    x: Floats, rows: RowObjective, past: "tuple[Expansion, float] | None"
) -> "Floats | None":
    """For a Huber loss whose delta takes in too few rows to tell its curvature; else None.

    A wider band of residuals, weighed down in proportion, has the same curvature on average.
    """
    data, width = rows.data, rows.width
    some = data.slice(0, min(data.n_rows, 10 * _BAND_ROWS * width))
    sizes = np.sort(np.abs(some.y - some.predict(rows.user_of(x), 1)[0][0]))
    band = sizes[min(_BAND_ROWS * width, len(sizes) // 2)]
    if band <= rows.loss.delta:
        return None
    lighter = data.with_targets(data.y)
    lighter.share = data.share * rows.loss.delta / band
    wide = RowObjective(lighter, 0, rows.fit_intercept, rows.loss._replace(delta=band))
    wide.use_units_of(rows)
    if past:
        past[0].add_to(wide, past[1])
    return Expansion.about(x, wide).H


def hold_back(
    whole: Expansion, x: Floats, rows: RowObjective, count: int, seed: int
) -> tuple[Expansion, Data | None]:
    """Keep `count` rows with their true loss, and take them out of the quadratic.

    They are drawn by their pull on the fit, and weighted to stand for their like (priority
    sampling). So most of what an early expansion got wrong is made good as the fit settles.
    """
    data = rows.data
    weight = np.ones(data.n_rows) if data.weight is None else data.weight
    slopes, curvatures = rows.row_terms(x)
    pull = np.abs(slopes).sum(axis=0) + (curvatures[0] if rows.outputs == 1 else 0)
    pull *= row_curvatures(rows) / weight
    priority = pull / (1 - np.random.default_rng(seed).random(data.n_rows))
    threshold = np.partition(priority, -count - 1)[-count - 1] if data.n_rows > count else 0
    chosen = np.flatnonzero(priority > threshold)
    if not len(chosen):
        return whole, None
    plain = join([data.take(chosen)])
    for share in _SAMPLED_SHARES:
        heavier = weight[chosen] * np.maximum(share * threshold / pull[chosen], 1)
        kept = Data(plain.X, plain.y, heavier, 0, plain.offset)
        kept.share = data.share * kept.total_weight / data.total_weight
        rest = whole.less(Expansion.about(x, rows.blueprint()(kept)))
        if not share or _is_convex(rest.H, whole.H):
            break
    return rest, kept


def _is_convex(H: Floats, whole: Floats) -> bool:
    slack = _CONVEXITY_SLACK * whole.diagonal() + (whole.diagonal() == 0)
    return not Cholesky(len(H)).decompose(H + np.diag(slack)).n_skipped
