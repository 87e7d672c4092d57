"""How much each row of a stream may matter to the final fit, as far as one can tell now."""

import numpy as np

from gdfast._data.data import Data
from gdfast._design.rows import ScaledRows
from gdfast._streams.columns import Columns, leverage_probes
from gdfast._streams.scan import row_sizes
from gdfast._types import Floats

_TINY = 1e-300  # It stands in for a mean of zero, beside which anything more is remarkable.


class Importance:
    """Judges rows against a fit, and against the rows that it was fitted to.

    A row's size is its weight times (1 + rarity + misfit) * (1 + leverage), where each of the
    three has a mean of 1 in those rows. Only the misfit trusts the fit, which later rows may
    overturn, and the ones keep every row's chance above a fixed part of that in a uniform sample.

    Without `whitens`, a row's squared length stands in for its leverage, and no square matrix is
    formed.
    """

    def __init__(self, rows: ScaledRows, parameters: Floats, whitens: bool) -> None:
        data = rows.data
        self.blueprint, self.parameters = rows.blueprint(), parameters
        self.weight, self.units = data.total_weight, rows.units
        self.usual_target = data.summary().mean
        self.rarities = 1 / data.class_shares(rows.outputs) if rows.outputs > 1 else None
        # A residual's slope stops growing here. It is 0 for the losses that have no residuals.
        self.delta = (rows.family.delta or np.inf) if rows.family.is_residual else 0.0
        self.probes = None
        if whitens:
            self.probes = leverage_probes(Columns(data, self.units), weights_of(data) / self.weight)
        self.inverse_means = [1.0, 1.0, 1.0]
        _, means = row_sizes(data, self.terms(data), self)
        self.inverse_means = [1 / max(mean, _TINY) for mean in means]

    def slopes(self, data: Data) -> Floats:
        """Of each row's loss, for each output, times its share of the fitted rows' weight."""
        own = data.with_targets(data.y)
        own.share = data.total_weight / self.weight
        rows = self.blueprint(own)
        return rows.row_terms(rows.units.coordinates_of(self.parameters)).slopes

    def terms(self, data: Data) -> Floats:
        """What `row_sizes` takes a row's misfit from."""
        return data.predict(self.parameters, 1)[0] if self.delta else self.slopes(data)


def weights_of(data: Data) -> Floats:
    return np.ones(data.n_rows) if data.weight is None else data.weight
