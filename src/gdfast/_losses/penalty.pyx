"""The penalty on the coefficients."""
cimport cython
from libc.math cimport sqrt

from gdfast._data.units cimport Units

import numpy as np

cdef double LARGEST = 1e300  # A strength that would overflow in a solver's units is cut to this.
cdef double LARGEST_ROOT = 1e100  # of a ridge in a solver's units; its square leaves room for sums


@cython.final
@cython.no_gc
cdef class Penalty:
    """sum(l2 / 2 * coef^2 + l1 * |coef|), in the user's units. It leaves the intercept alone.

    A strength is one float for all the columns, or an array with a positive value for each.
    """

    def __init__(self, l1=0.0, l2=0.0):
        self.is_uniform = isinstance(l1, float) and isinstance(l2, float)
        if self.is_uniform:
            self.uniform_l1, self.uniform_l2, self.largest_l2 = l1, l2, l2
            self.has_lasso = self.uniform_l1 > 0
        else:
            self.each_l1, self.each_l2 = map(np.array, np.broadcast_arrays(l1, l2))
            self.largest_l2, self.has_lasso = np.max(l2, initial=0), np.any(l1)
        self.l1, self.l2, self.has_ridge = l1, l2, self.largest_l2 > 0
        self.is_zero = not (self.has_lasso or self.has_ridge)

    def __reduce__(self):
        return Penalty, (self.l1, self.l2)

    def value(self, coef):
        if self.is_zero:
            return 0.0
        sizes = np.abs(coef)
        with np.errstate(over="ignore"):
            return float(np.sum((self.l2 / 2 * sizes + self.l1) * sizes))

    def of_columns(self, columns):
        return Penalty(*[s[columns] if np.ndim(s) else s for s in (self.l1, self.l2)])

    def ridge_per(self, double curvature):
        """The ridge that is to least squares what this one is to a loss of this curvature."""
        return Penalty(0.0, self.l2 / curvature)

    cdef void in_units(self, Units units, Py_ssize_t outputs, double* ridge,
                       double* lasso) noexcept nogil:
        """Fill in each parameter's strengths for an objective in these units. `lasso` may be NULL.

        Such an objective is the user's times y_factor^2, and a parameter is its coefficient times
        y_factor / scale.
        """
        cdef Py_ssize_t c, j, k
        cdef double l1 = self.uniform_l1, l2 = self.uniform_l2, root
        for c in range(outputs):
            for j in range(1, units.width):
                if not self.is_uniform:
                    l1, l2 = self.each_l1[j - 1], self.each_l2[j - 1]
                k, root = c * units.width + j, sqrt(l2) * units.scales[j]
                ridge[k] = l2 if units.is_identity else min(root * root, LARGEST)
                if lasso != NULL:
                    lasso[k] = min(l1 * units.scales[j] * units.y_factor, LARGEST)

    def ridge_in(self, Units units not None, Py_ssize_t outputs=1):
        """What the ridge adds to the diagonal of a Hessian in these units."""
        cdef double[::1] out
        out = ridge = np.zeros(outputs * units.width)
        self.in_units(units, outputs, &out[0], NULL)
        return ridge

    @property
    def least_spread(self):
        """In units that take a column's spread to be smaller, the ridge could overflow."""
        return sqrt(self.largest_l2) / LARGEST_ROOT

    def overflows_in(self, Units units not None):
        cdef Py_ssize_t j
        for j in range(1, units.width if self.has_ridge else 0):
            if units.scales[j] * sqrt(self.largest_l2) > LARGEST_ROOT:
                return True
        return False

    def norm_scale(self, Units units not None):
        """Factors from parameters to the vector whose length the ridge shrinks evenly.

        With no ridge, that vector is the user's coefficients.
        """
        if self.is_uniform or not self.has_ridge:
            return units.scale
        return units.scale * np.sqrt(self.l2 / self.largest_l2)


NO_PENALTY = Penalty()
