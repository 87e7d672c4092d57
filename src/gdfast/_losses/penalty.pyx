"""The penalty and the bounds on the coefficients."""
cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, sqrt

from gdfast._data.units cimport Units

import numpy as np

cdef double LARGEST = 1e300  # A strength that would overflow in a solver's units is cut to this.
cdef double LARGEST_ROOT = 1e100  # of a ridge in a solver's units; its square leaves room for sums
cdef double TIE_BREAK = 1e-8  # Its square is below the rounding of a norm.


@cython.final
@cython.no_gc
cdef class Penalty:
    """sum(l2 / 2 * coef^2 + l1 * |coef|), in the user's units. It leaves the intercept alone.

    A strength is one float for all the columns, or an array with a value for each. `bounds` is
    None, or two arrays with each column's least and greatest coefficient. The penalty `is_smooth`
    without l1 and bounds. It `has_free_columns` if it would let some coefficient grow without end.
    """

    def __init__(self, l1=0.0, l2=0.0, bounds=None):
        self.l1, self.l2, self.bounds = l1, l2, bounds
        self.is_uniform = isinstance(l1, float) and isinstance(l2, float)
        if self.is_uniform:
            self.uniform_l1, self.uniform_l2, self.largest_l2 = l1, l2, l2
            self.has_lasso = self.uniform_l1 > 0
        else:
            shape = np.shape(l1) or np.shape(l2)
            self.each_l1, self.each_l2 = np.full(shape, l1, float), np.full(shape, l2, float)
            self.largest_l2 = self.each_l2.base.max(initial=0)
            self.has_lasso = self.each_l1.base.any()
        self.has_ridge, self.is_smooth = self.largest_l2 > 0, not self.has_lasso and bounds is None
        self.has_free_columns = self.is_zero = self.is_smooth and not self.has_ridge
        if bounds is not None:
            self.lower, self.upper = bounds
        if not (self.is_zero or self.is_uniform and bounds is None):
            self.has_free_columns = self.is_free.any()

    def __reduce__(self):
        return Penalty, (self.l1, self.l2, self.bounds)

    @property
    def is_unpenalised(self):
        """For each column, or for all of them at once."""
        return np.logical_not(np.logical_or(self.l1, self.l2))

    @property
    def is_free(self):
        if self.bounds is None:
            return self.is_unpenalised
        return self.is_unpenalised & np.isinf(self.bounds).any(axis=0)

    @property
    def is_unconstrained(self):
        """Whether neither a penalty nor a bound acts on the column."""
        if self.bounds is None:
            return self.is_unpenalised
        return self.is_unpenalised & np.isinf(self.bounds).all(axis=0)

    def is_at_bound(self, coef):
        if self.bounds is None:
            return np.zeros(coef.shape, bool)
        return (coef == self.bounds[0]) | (coef == self.bounds[1])

    def times(self, double factor):
        """Both strengths times a number. A path calls this at each point, so it is kept quick."""
        if self.is_uniform or not factor > 0:
            return Penalty(self.l1 * factor, self.l2 * factor, self.bounds)
        cdef Penalty scaled = Penalty.__new__(Penalty)
        scaled.each_l1 = scaled.l1 = self.each_l1.base * factor
        scaled.each_l2 = scaled.l2 = self.each_l2.base * factor
        scaled.bounds, scaled.largest_l2 = self.bounds, self.largest_l2 * factor
        if self.bounds is not None:
            scaled.lower, scaled.upper = self.lower, self.upper
        scaled.has_lasso, scaled.has_ridge = self.has_lasso, self.has_ridge
        scaled.is_smooth, scaled.is_zero = self.is_smooth, self.is_zero
        scaled.has_free_columns = self.has_free_columns
        return scaled

    def standardised(self, spreads):
        """The penalty on the user's coefficients that this one is on columns over their spreads."""
        return Penalty(self.l1 * spreads, self.l2 * spreads * spreads, self.bounds)

    def value(self, coef):
        if self.is_zero:
            return 0.0
        return float(self.values(coef).sum())

    def values(self, coef):
        """For each row of coefficients."""
        sizes = np.abs(coef)
        with np.errstate(over="ignore"):
            return np.sum((self.l2 / 2 * sizes + self.l1) * sizes, axis=-1)

    def of_columns(self, columns):
        l1, l2 = [s[columns] if np.ndim(s) else s for s in (self.l1, self.l2)]
        return Penalty(l1, l2, self.bounds and (self.bounds[0][columns], self.bounds[1][columns]))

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

    cdef void bounds_in_units(self, Units units, Py_ssize_t outputs, double* lower,
                              double* upper) noexcept nogil:
        cdef Py_ssize_t j, k
        for k in range(outputs * units.width):
            j, lower[k], upper[k] = k % units.width, -INFINITY, INFINITY
            if j:
                lower[k] = self.lower[j - 1] * units.y_factor / units.scales[j]
                upper[k] = self.upper[j - 1] * units.y_factor / units.scales[j]

    cdef void snap_to_bounds(self, double* coef) noexcept nogil:
        """Undo the rounding that a change of units adds to a coefficient at its bound."""
        cdef Py_ssize_t j
        for j in range(self.lower.shape[0]):
            if coef[j] - self.lower[j] <= 8 * DBL_EPSILON * fabs(coef[j]):
                coef[j] = self.lower[j]
            elif self.upper[j] - coef[j] <= 8 * DBL_EPSILON * fabs(coef[j]):
                coef[j] = self.upper[j]

    def snap(self, double[:, :] coef):
        """The same for each row of a table."""
        cdef Py_ssize_t k
        for k in range(0 if self.bounds is None else coef.shape[0]):
            self.snap_to_bounds(&coef[k, 0])

    def pull(self, Units units not None, x, gradient):
        """For each column, its steepest feasible slope over its l1 strength, at any of the outputs.

        A coefficient of zero moves only if this exceeds 1. Any other has an infinite pull.
        The parameters `x` and the `gradient` have a row per output, in these units.
        """
        slopes, coef = gradient[:, 1:], x[:, 1:]
        if self.bounds is not None:
            slopes = np.where(slopes > 0, self.bounds[0] < 0, self.bounds[1] > 0) * slopes
        strengths = np.maximum(self.l1 * units.scale * units.y_factor, 1 / LARGEST)
        with np.errstate(over="ignore"):
            return np.where(coef.any(axis=0), INFINITY, np.abs(slopes).max(axis=0) / strengths)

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

        With no ridge, that vector is the user's coefficients. Columns that a ridge leaves out get
        a factor so small that they only break ties.
        """
        if self.is_uniform or not self.has_ridge:
            return units.scale
        scale = units.scale * np.sqrt(self.l2 / self.largest_l2)
        if (is_left_out := scale == 0).any():
            own = units.scale[is_left_out]
            scale[is_left_out] = own / own.max() * scale[~is_left_out].min() * TIE_BREAK
        return scale


NO_PENALTY = Penalty()
