"""How much each row of a stream may matter to the final fit, judged by the latest fit."""

import numpy as np

from gdfast._data.data import Data
from gdfast._design.rows import ScaledRows
from gdfast._streams.columns import Columns, leverage_probes
from gdfast._streams.scan import row_sizes
from gdfast._types import Floats

_TINY = 1e-300  # It replaces a mean of zero, so that any positive value counts as very large.


class Importance:
    """Gives each row a size, to which its probability of being sampled is proportional.

    size = weight * (1 + rarity + misfit) * (1 + leverage). Rarity is the distance of the target
    from its mean, or one over the share of its class. Misfit is the size of the loss's slope under
    a fit, or about the loss itself if that depends on the residual. All three are scaled to a mean
    of 1 in the fitted `rows`. The ones give every row some chance, in case the fit proves wrong.

    Without `uses_leverage`, a row's squared length replaces its leverage, which spares a matrix.
    """

    def __init__(self, rows: ScaledRows, parameters: Floats, uses_leverage: bool) -> None:
        data, family = rows.data, rows.family
        self.blueprint, self.parameters = rows.blueprint(), parameters
        self.weight, self.units = data.total_weight, rows.units
        self.mean_target = data.summary().mean
        self.rarities = 1 / data.class_shares(rows.outputs) if rows.outputs > 1 else None
        # The residual at which the slope stops growing, or 0 if the slopes measure the misfit.
        has_residuals = family.is_residual and not family.has_kink
        self.residual_limit = (family.delta or np.inf) if has_residuals else 0.0
        self.probes = None
        if uses_leverage:
            self.probes = leverage_probes(Columns(data, self.units), weights_of(data) / self.weight)
        self.inverse_means = [1.0, 1.0, 1.0]
        _, means = row_sizes(data, self.terms(data), self)
        self.inverse_means = [1 / max(mean, _TINY) for mean in means]

    def slopes(self, data: Data) -> Floats:
        """The slope of each row's loss for each output, times weight / fitted rows' weight."""
        own = data.with_targets(data.y)
        own.share = data.total_weight / self.weight
        rows = self.blueprint(own)
        return rows.row_terms(rows.units.coordinates_of(self.parameters)).slopes

    def terms(self, data: Data) -> Floats:
        """The predictions or the slopes, from which `row_sizes` computes the misfits."""
        return data.predict(self.parameters, 1)[0] if self.residual_limit else self.slopes(data)


def weights_of(data: Data) -> Floats:
    return np.ones(data.n_rows) if data.weight is None else data.weight
