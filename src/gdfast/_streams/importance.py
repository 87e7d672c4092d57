"""How much each row of a stream may matter to the final fit, as far as one can tell now."""

from typing import NamedTuple

import numpy as np

from gdfast._objectives.data import Data
from gdfast._objectives.rows import RowObjective
from gdfast._streams.columns import Columns, leverage_probes
from gdfast._streams.scan import squared_lengths
from gdfast._types import Floats

_TINY = 1e-300  # It stands in for a mean of zero, beside which anything more is remarkable.
_LARGEST_SIZE = 1e100  # It replaces overflow and NaN. The sizes of ordinary rows add up to about 6.


class Traits(NamedTuple):
    """Of each row. All but the leverage are times its `share` of the weight."""

    share: Floats
    rarity: Floats  # of its target
    misfit: Floats
    leverage: Floats
    slopes: Floats  # of its loss, for each output


class Importance:
    """Judges rows against a fit, and against the rows that it was fitted to.

    A row's size is its weight times (1 + rarity + misfit) * (1 + leverage), where each of the
    three has a mean of 1 in those rows. Only the misfit trusts the fit, which later rows may
    overturn, and the ones keep every row's chance above a fixed part of that in a uniform sample.

    Without `whitens`, a row's squared length stands in for its leverage, and no square matrix is
    formed.
    """

    def __init__(self, rows: RowObjective, parameters: Floats, whitens: bool) -> None:
        data = rows.data
        self.blueprint, self.parameters = rows.blueprint(), parameters
        self.weight = data.total_weight
        self.usual_target = data.summary()[2]
        self.class_shares = data.class_shares(rows.outputs) if rows.outputs > 1 else None
        self.probes = None
        if whitens:
            self.probes = leverage_probes(Columns(rows), weights_of(data) / self.weight)
        self.means = [1.0, 1.0, 1.0]

    def objective(self, data: Data) -> RowObjective:
        """On these rows, with their weights as shares of the rows that were fitted."""
        own = data.with_targets(data.y)
        own.share = data.total_weight / self.weight
        return self.blueprint(own)

    def slopes(self, rows: RowObjective) -> Floats:
        return rows.row_terms(rows.coordinates_of(self.parameters))[0]

    def traits(self, rows: RowObjective) -> Traits:
        data, slopes = rows.data, self.slopes(rows)
        share = weights_of(data) / self.weight
        if self.class_shares is None:
            rarity = np.abs(data.y - self.usual_target)
        else:
            rarity = 1 / self.class_shares[data.y.astype(np.intp)]
        misfit = np.abs(slopes[0]) if rows.outputs == 1 else np.abs(slopes).sum(axis=0)
        if rows.loss.is_residual:  # The slope times the residual is about the loss.
            misfit *= np.abs(data.y - data.predict(self.parameters, 1)[0][0])
        return Traits(share, share * rarity, misfit, self._leverages(rows), slopes)

    def normalise(self, traits: Traits) -> None:
        """Take the means from the rows that were fitted."""
        means = traits.rarity.sum(), traits.misfit.sum(), (traits.share * traits.leverage).sum()
        self.means = [max(float(mean), _TINY) for mean in means]

    def sizes(self, traits: Traits) -> Floats:
        rarity, misfit, leverage = self.means
        sizes = traits.share + traits.rarity * (1 / rarity) + traits.misfit * (1 / misfit)
        sizes *= 1 + traits.leverage * (1 / leverage)
        return np.fmin(sizes, _LARGEST_SIZE, out=sizes)

    def _leverages(self, rows: RowObjective) -> Floats:
        if self.probes is None:
            return squared_lengths(rows.data)
        images = Columns(rows).times(self.probes)
        return np.einsum("ij,ij->j", images, images)


def weights_of(data: Data) -> Floats:
    return np.ones(data.n_rows) if data.weight is None else data.weight
