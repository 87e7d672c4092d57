"""What a prediction makes of a level that the training rows did not have."""

from collections.abc import Sequence
from typing import NamedTuple, get_args

import numpy as np

from gdfast import _checks
from gdfast._inputs.contents import Factor
from gdfast._inputs.forms import NewRows
from gdfast._results.messages import warn_caller
from gdfast._types import Floats, Indices, Unseen


class Policy(NamedTuple):
    """The `unseen` argument of a prediction, and whether to warn of the levels that it admits."""

    name: str
    warns: bool

    @classmethod
    def of(cls, unseen: "str | Policy") -> "Policy":
        if isinstance(unseen, Policy):
            return unseen
        return cls(_checks.choice("unseen", unseen, get_args(Unseen)), unseen == "auto")

    def add_effects(
        self,
        z: Floats,
        new: NewRows,
        coef: Floats,
        shares: "Sequence[Floats | None]",
        groups: "Indices | None" = None,
    ) -> None:
        """Refuse the rows that have an unseen level, or correct their linear predictions `z`.

        The first axis of `coef` runs over the models: one, or one per group. For each factor,
        `shares` has the levels' shares of the training weight, of shape (models, levels). `groups`
        has the model of each row, if there are several. Rows that lack a value get NaN.
        """
        findings, is_grouped = [], groups is not None
        whose = "its group" if is_grouped else "the fit"
        groups = np.broadcast_to(np.intp(0), len(z)) if groups is None else groups
        for factor, table in zip(new.factors, shares, strict=True):
            is_unseen = factor.codes < 0
            if table is not None and (len(z) < table.size or not table.all()):
                is_unseen |= table[groups, factor.codes] == 0
            if new.dropped is not None:
                is_unseen &= ~new.dropped
            rows = np.flatnonzero(is_unseen)
            if not len(rows):
                continue
            self._require_allowed(factor, int(rows[0]), whose, table is not None)
            if factor.variable.is_penalised:  # A level without rows has an optimum of zero.
                rows, effect = _undeclared(factor, rows, is_grouped), "zero"
            else:
                assert table is not None
                z[rows] += _to_mean_effect(factor, rows, coef, table, groups[rows])
                effect = "the mean effect of the training rows"
            if len(rows):
                findings.append(
                    f"{factor.describe(int(rows[0]))}, which {whose} did not see. Such levels, in "
                    f"{len(rows):,} of {len(z):,} rows, get {effect}."
                )
        if new.dropped is not None:
            z[new.dropped] = np.nan
        if findings and self.warns:
            warn_caller(UserWarning(" ".join(findings)))

    def _require_allowed(self, factor: Factor, row: int, whose: str, has_shares: bool) -> None:
        if self.name == "error" or not (
            factor.variable.is_penalised or (self.name == "mean" and has_shares)
        ):
            cure = "pass unseen='mean', or refit" if has_shares else "or refit"
            raise ValueError(
                f"{factor.describe(row)}, which {whose} did not see. Map it to a known level, "
                f"{cure}."
            )


def _undeclared(factor: Factor, rows: Indices, is_grouped: bool) -> Indices:
    """Keep the rows to warn of: those whose unseen level no categorical type declared.

    An unseen level can still have a code. For a single model, that means that a stream's type
    declared it. For groups it may only mean that another group had it.
    """
    unused = set(factor.variable.unused)
    is_declared = np.array([level in unused for level in factor.given.levels])
    is_declared = is_declared[factor.given.codes[rows]]
    if not is_grouped or factor.given.is_declared:
        is_declared |= factor.codes[rows] >= 0
    return rows[~is_declared]


def _to_mean_effect(
    factor: Factor, rows: Indices, coef: Floats, shares: Floats, groups: Indices
) -> Floats:
    """The change in z that gives these rows the mean effect, in place of that of their dummies."""
    first = factor.variable.drops_first
    effects = coef[..., factor.columns]
    if factor.slopes is not None:  # A formula has one model, and its unseen levels have no column.
        effects = effects[0].reshape(*effects.shape[1:-1], -1, factor.slopes.shape[1])
        return np.einsum(
            "...lk,l,ik->i...", effects, shares[0, first:], factor.slopes[rows], optimize=True
        )
    change = np.einsum("g...l,gl->g...", effects, shares[:, first:])[groups]
    places = factor.codes[rows].astype(np.intp) - first
    change[places >= 0] -= effects[groups[places >= 0], ..., places[places >= 0]]
    return change
