"""`GroupFits`: one linear model for each group, as arrays."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gdfast._data.tables import row_slices
from gdfast._inputs import arrays, forms, missing
from gdfast._inputs.alignment import require_aligned
from gdfast._inputs.encoding import Encoding
from gdfast._inputs.keys import match_keys, places_of
from gdfast._losses import family_of
from gdfast._results.messages import STATUSES
from gdfast._results.model import likeliest, with_offset
from gdfast._results.unseen import Policy
from gdfast._solvers.monitor import Outcome
from gdfast._types import Array, Floats, Unseen
from gdfast.losses import LossArgument

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


@dataclass(eq=False, repr=False)
class GroupFits:
    """What `fit_groups` returns. Each array has a row for each of the G sorted `groups`.

    Attributes
    ----------
    groups : ndarray of shape (G,)
        For several keys these are records, with a field for each: `groups["shop"]`.
    coef : ndarray of shape (G, d), or (G, classes, d) for the multinomial loss
    intercept : ndarray of shape (G,), or (G, classes)
    n_rows : ndarray of shape (G,)
        Rows of zero weight do not count.
    rank : ndarray of shape (G,), or None under an l1 penalty
        As in `Fit`. It is -1 for a group too wide for a Hessian.
    status, converged : ndarray of shape (G,)
        The names of `Status`, and whether each is `"converged"`.
    stderr, intercept_stderr
        Shaped like `coef` and `intercept`, if a `covariance` was asked for. NaN where none exists.
    undetermined : ndarray of shape (G, 1 + d)
        Whether a group's data leave the intercept, and each coefficient, open. That is so for
        dependent or separating columns, and for levels that the group lacks, unless there is a
        penalty.
    n_missing : int or None
        The number of rows that `missing="drop"` left out.
    loss, classes, feature_names
        As in `Fit`. All groups share them.
    """

    groups: Array
    coef: Floats
    intercept: Floats
    n_rows: Array
    rank: "Array | None"
    outcomes: Array
    stderr: "Floats | None"
    intercept_stderr: "Floats | None"
    loss: LossArgument
    classes: "Array | None"
    encoding: Encoding | None
    has_offset: bool
    level_shares: list[Floats]  # For each factor, a row per group with each level's share of it.
    undetermined: Array
    n_missing: int | None = None

    def __len__(self) -> int:
        return len(self.groups)

    def __repr__(self) -> str:
        names, counts = np.unique(self.status, return_counts=True)
        tally = ", ".join(f"{count:,} {name}" for name, count in zip(names, counts, strict=True))
        return f"GroupFits(loss={self.loss!r}, {self.coef.shape[-1]} columns, {tally})"

    @cached_property
    def status(self) -> Array:
        return np.array([STATUSES.get(outcome, "") for outcome in sorted(Outcome)])[self.outcomes]

    @cached_property
    def converged(self) -> Array:
        return np.equal(self.outcomes, int(Outcome.CONVERGED))

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return self.encoding.feature_names if self.encoding else None

    def save(self, path: "str | os.PathLike[str]") -> None:
        """Write the models for `gdfast.load`. The file appears whole or not at all."""
        from gdfast._results.group_storage import save

        save(self, path)

    def predict(
        self, X: Any, groups: Any, *, offset: "ArrayLike | None" = None, unseen: Unseen = "auto"
    ) -> Floats:
        """Like `Fit.predict`, with each row's own group. One label serves for all the rows.

        Several keys come as for `fit_groups`, or as one tuple. A level counts as unseen in a group
        that did not have it.
        """
        return family_of(self.loss).mean(
            self.predict_linear(X, groups, offset=offset, unseen=unseen)
        )

    def predict_class(
        self, X: Any, groups: Any, *, offset: "ArrayLike | None" = None, unseen: Unseen = "auto"
    ) -> Array:
        """The likeliest of the `classes` for each row."""
        return likeliest(self.loss, self.classes, self.n_missing is not None)(
            self.predict_linear(X, groups, offset=offset, unseen=unseen)
        )

    def predict_linear(
        self, X: Any, groups: Any, *, offset: "ArrayLike | None" = None, unseen: Unseen = "auto"
    ) -> Floats:
        """`X @ coef + intercept + offset`, with each row's own group."""
        policy = Policy.of(unseen)
        require_aligned(X, groups=groups, offset=offset)
        new = forms.table_for(X, self.coef.shape[-1], self.encoding, self.n_missing is not None)
        new = with_offset(new, X, offset, self.has_offset, self.coef.ndim == 3)
        rows, n = new.table, new.table.shape[0]
        if names := self.groups.dtype.names:
            groups = match_keys(names, groups)
        if new.dropped is not None:
            new = new._replace(dropped=new.dropped | missing.in_arguments(n, groups=groups))
        which = places_of(X, self.groups, groups, n, new.dropped)
        z = self.intercept[which]
        with np.errstate(all="ignore"):
            for part in row_slices(rows):
                coef = self.coef.take(which[part], axis=0)
                z[part] += np.einsum("i...j,ij->i...", coef, rows[part].astype(float, copy=False))
        if not np.isfinite(z).all():
            arrays.require_finite("X", rows, self.feature_names)
        policy.add_effects(z, new, self.coef, self.level_shares, which)
        return z if new.offset is None else z + new.offset

    def to_frame(self, backend: str = "pandas") -> Any:
        """A `"pandas"`, `"polars"` or `"pyarrow"` table with a row per group (and class).

        Its columns are `group` (or each key), `class`, `n_rows`, `rank`, `status`, `intercept`,
        each coefficient, and their errors as `stderr[name]`. A feature that has one of those names
        appears as `coef[name]`. An `undetermined` coefficient is NaN here. Like `coef`, the rows
        of a multinomial fit measure each class against the mean of the classes.
        """
        import narwhals.stable.v2 as nw

        repeats, d = self.intercept[0].size, self.coef.shape[-1]
        classes = self.classes if self.coef.ndim == 3 else None
        facts = {"class": None, "n_rows": self.n_rows, "rank": self.rank}
        facts |= {"status": self.status, "intercept": None}
        fields = self.groups.dtype.names or ()
        keys = {f"group[{k}]" if k in facts else k: self.groups[k] for k in fields}
        keys = keys or {"group": self.groups}
        facts = keys | facts
        table = {name: np.repeat(v, repeats) for name, v in facts.items() if v is not None}
        if classes is not None:
            table = {k: table[k] for k in keys} | {"class": np.tile(classes, len(self))} | table
        names = self.feature_names or [f"x{j}" for j in range(d)]
        names = ["intercept", *(f"coef[{name}]" if name in facts else name for name in names)]
        is_open = np.repeat(self.undetermined, repeats, axis=0)
        for pattern, first, rest in (
            ("{}", self.intercept, self.coef),
            ("stderr[{}]", self.intercept_stderr, self.stderr),
        ):
            if first is not None and rest is not None:
                values = np.c_[first.ravel(), rest.reshape(first.size, d)]
                columns = np.where(is_open, np.nan, values).T
                table |= zip(map(pattern.format, names), columns, strict=True)
        columns_of: Any = {k: v.tolist() if v.dtype == object else v for k, v in table.items()}
        return nw.from_dict(columns_of, backend=backend).to_native()  # type: ignore[arg-type]
