"""Linear dependence among columns, and the coefficients of smallest norm that it allows."""

import numpy as np

from gdfast._types import Floats, Indices

ROUNDING_MARGIN = 8  # An entry of a null vector counts as zero up to this many times its error.
_HARMLESS = 1e-4  # With errors this small, each step of refinement still gains four digits.
_LARGEST_ENTRY = 16  # Larger entries of the table would make the projection badly conditioned.
_CANCELLED = 1e-12  # An exchange may leave this share of an entry that should be zero.


class Dependence:
    """The `free` columns equal the `basis` columns times `table`, in a solver's units.

    Columns are numbered like parameters, so 0 is the intercept's. `project` minimises the norm of
    the parameters times `scale`, which usually are the user's coefficients. `whitener` is that of
    the basis, and `noise` is the root mean square residual of each free column. `tied` has the
    places in the basis of the columns that some free column depends on.
    """

    def __init__(
        self,
        basis: Indices,
        free: Indices,
        table: Floats,
        scale: Floats,
        whitener: Floats,
        noise: Floats,
    ) -> None:
        self.basis, self.free, self.scale = basis.copy(), free.copy(), np.r_[0.0, scale]
        self.table = _without_rounding(table, whitener, noise)
        self._exchange()
        self.tied = np.flatnonzero(self.table.any(axis=1) & (self.basis > 0))
        self.in_user_units = self._in_user_units()[self.tied]

    @property
    def columns(self) -> tuple[int, ...]:
        """The user's columns that take part in a dependency."""
        return tuple((np.sort(np.r_[self.basis[self.tied], self.free]) - 1).tolist())

    def _in_user_units(self) -> Floats:
        return self.table * self.scale[self.basis, None] / self.scale[self.free]

    def _exchange(self) -> None:
        """Swap free and basis columns by pivoting, until no entry is large in the user's units."""
        while self.table.size:
            sizes = np.abs(self._in_user_units())
            i, j = np.unravel_index(sizes.argmax(), sizes.shape)
            if not sizes[i, j] > _LARGEST_ENTRY:
                return
            pivot, column = self.table[i, j], self.table[:, j].copy()
            row = self.table[i] / pivot
            table = self.table - np.outer(column, row)
            table[np.abs(table) <= _CANCELLED * np.abs(self.table)] = 0
            table[i], table[:, j], table[i, j] = row, -column / pivot, 1 / pivot
            self.table = table
            self.basis[i], self.free[j] = self.free[j], self.basis[i]

    def project(self, x: Floats) -> Floats:
        """For each row of x, the parameters of smallest norm that give the same predictions."""
        C, tied_scale = self.in_user_units, self.scale[self.basis[self.tied]]
        basic = x[..., self.basis] + x[..., self.free] @ self.table.T
        shared = np.linalg.solve(np.eye(len(C)) + C @ C.T, (basic[..., self.tied] * tied_scale).T).T
        result = np.zeros_like(x)
        result[..., self.free] = shared @ C / self.scale[self.free]
        result[..., self.basis] = basic - result[..., self.free] @ self.table.T
        result[..., self.basis[self.tied]] = shared / tied_scale  # This form cancels no digits.
        return result


def _without_rounding(table: Floats, whitener: Floats, noise: Floats) -> Floats:
    """Zero the entries that are only rounding. In the user's units they could be the largest."""
    errors = np.linalg.norm(whitener, axis=0)
    spurious = np.abs(table) <= ROUNDING_MARGIN * np.outer(errors, noise)
    harm = np.abs(table * spurious).sum(axis=0) * errors.max(initial=0)
    table = table.copy()
    for j in np.flatnonzero(harm > _HARMLESS):
        # In a badly conditioned basis the errors cancel each other, so refit the real entries.
        rows = spurious[:, j]
        scaled = (whitener[:, rows] / errors[rows]).T
        change = np.linalg.lstsq(scaled, table[rows, j] / errors[rows], rcond=0)[0]
        table[:, j] -= change @ whitener
    table[spurious] = 0
    return table
