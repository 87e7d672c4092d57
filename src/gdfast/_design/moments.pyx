"""Weighted second moments of the columns and the target, in the units of some `ScaledRows`."""
cimport cython
from libc.math cimport isfinite, sqrt
from libc.string cimport memcpy, memset

from gdfast._data.rounding cimport HALF
from gdfast._design.rows cimport ScaledRows
from gdfast._kernels.table cimport PassKind
from gdfast._linalg.vectors cimport all_finite
from gdfast._linalg.whitener cimport Cholesky
from gdfast._runtime.memory cimport Arena, to_array

from numpy import empty

# Each of these has a value for float64 products, and then one for float32 products.
# This is the relative error of a Gram matrix's entries, averaged over many rows.
cdef double[2] ROUNDING = [1e-15, 1e-7]
# A worse condition is not trusted. A singular matrix shows one a hundred times larger or more.
cdef double[2] TRUSTED_CONDITION = [1e10, 1e4]
# Below this mean square, some products may have underflowed.
cdef double[2] SMALLEST_SQUARE = [1e-250, 1e-20]

cdef double WORST_SQUARE = 1e10  # Convergence tests take mean squares to be nearer to 1 than this.
cdef double LEAST_VARIANCE = 1e-6  # of a mean square; subtracting the mean then costs six digits


@cython.no_gc
cdef class Moments:
    """Each column's mean, mean square, and mean product with the target, from one pass.

    In the compiled vectors, column 0 is the intercept's column of ones. `baseline` is the squared
    loss of the intercept alone. Without an intercept, the means count as zero.
    """

    def __init__(self, ScaledRows rows not None):
        cdef Py_ssize_t j, size = rows.size
        self.allocate(rows)
        with nogil:
            rows.run(PassKind.MOMENTS, False, self.means, NULL)
        for j in range(3 * size + 1):
            self.means[j] *= rows.per_weight
        self.y_square, self.finite = self.y_products[size], all_finite(self.means, 3 * size + 1)
        if not rows.fit_intercept:
            memset(self.means, 0, size * sizeof(double))
            self.squares[0] = self.y_products[0] = 0
        self.derive()

    cdef int allocate(self, ScaledRows rows) except -1:
        self.arena, self.rows = Arena.__new__(Arena), rows
        self.means = self.arena.block(4 * rows.size)
        self.squares = self.means + rows.size
        self.y_products = self.squares + rows.size
        self.norms = self.y_products + rows.size
        return 0

    cdef void derive(self) noexcept nogil:
        cdef double mean, variance
        cdef Py_ssize_t j
        for j in range(self.rows.size):
            mean = self.means[j] + self.rows.units.centres[j] * self.rows.units.scales[j]
            variance = max(self.squares[j] - self.means[j] * self.means[j], 0)
            self.norms[j] = sqrt(variance + mean * mean)
        self.baseline = max(self.y_square - self.y_products[0] * self.y_products[0], 0) / 2

    @property
    def is_well_centred(self):
        """Whether the variances of the columns can be had from these moments."""
        cdef Py_ssize_t j
        for j in range(1, self.rows.size):
            if self.means[j] * self.means[j] > (1 - LEAST_VARIANCE) * self.squares[j]:
                return False
        return self.finite

    @property
    def is_well_scaled(self):
        """Whether the target and each column are near 1 in size, unless they are constant."""
        cdef double square
        cdef Py_ssize_t j
        for j in range(self.rows.size):
            square = self.squares[j] if j else self.baseline
            if square and not 1 / WORST_SQUARE < square < WORST_SQUARE:
                return False
        return True

    @property
    def mean(self):
        return to_array(self.means + 1, self.rows.size - 1)

    @property
    def mean_square(self):
        return to_array(self.squares + 1, self.rows.size - 1)

    @property
    def uncentred_norm(self):
        """The root mean square of each column before centring, on which its rounding depends."""
        return to_array(self.norms + 1, self.rows.size - 1)

    @property
    def y_mean(self):
        return self.y_products[0]


@cython.final
@cython.no_gc
cdef class Gram(Moments):
    """All the products, from one pass. Between the columns they are the unpenalised Hessian."""

    def __init__(self, ScaledRows rows not None, bint single):
        self.prepare(rows, single)
        with nogil:
            self.compute()

    cdef int prepare(self, ScaledRows rows, bint single) except -1:
        self.allocate(rows)
        self.side, self.single = rows.size + 1, single
        self.square = self.arena.block(self.side * self.side)
        return 0

    cdef int compute(self) except -1 nogil:
        cdef Py_ssize_t j, side = self.side, size = self.side - 1
        cdef double* square = self.square
        cdef double per_weight = self.rows.per_weight
        self.rows.run(PassKind.GRAM, self.single, square, NULL)
        for j in range(side * side):
            square[j] *= per_weight
        self.finite = True
        for j in range(side):
            self.finite &= isfinite(square[j * side + j])
            if not self.rows.fit_intercept:
                square[j] = square[j * side] = 0
        for j in range(size):
            self.means[j], self.squares[j] = square[j], square[j * side + j]
            self.y_products[j] = square[size * side + j]
        self.y_square = square[side * side - 1]
        self.derive()
        return 0

    @property
    def hessian(self):
        cdef Py_ssize_t i, size = self.side - 1
        result = empty((size, size))
        cdef double[:, ::1] out = result
        for i in range(size):
            memcpy(&out[i, 0], self.square + i * self.side, size * sizeof(double))
        return result

    def factor(self, const double[::1] ridge=None):
        """The Cholesky factor of the columns that it can tell apart, or None if not even those.

        Whether the skipped columns really depend on the others is for the rows to decide.
        """
        cdef Cholesky factor = Cholesky(self.side - 1)
        cdef const double* shift = NULL
        cdef bint is_sound
        if ridge is not None:
            shift = &ridge[0]
        with nogil:
            is_sound = self.factor_into(factor, shift, 0)
        return factor if is_sound else None

    cdef bint factor_into(self, Cholesky factor, const double* ridge,
                          double enough) except -1 nogil:
        """`ridge` may be NULL. A bound on the condition stands in for it, if below `enough`."""
        cdef double limit = TRUSTED_CONDITION[self.single]
        cdef Py_ssize_t j
        if not self.finite:
            return False
        factor.factor(self.square, self.side, ridge, 1 / limit)
        factor.estimate_condition(enough)
        for j in range(factor.size):
            if 0 < factor.diagonal[j] < SMALLEST_SQUARE[self.single]:
                return False
        factor.contraction = 4 * ROUNDING[self.single] * factor.condition
        return factor.condition < limit

    def clears(self, Cholesky factor not None):
        """Whether every combination of the factored columns is larger than their rounding.

        It tries the cheapest bounds on that rounding first, since the exact levels take a pass.
        """
        cdef const double[::1] levels
        cdef double closeness = self.closeness(factor, NULL)
        data = self.rows.data
        if closeness * HALF < 1 or closeness * data.coarsest_rounding() < 1:
            return True
        levels = data.rounding()
        return self.closeness(factor, &levels[0]) < 1

    cdef double closeness(self, Cholesky factor, const double* levels) noexcept nogil:
        """A bound on 1 over the least singular value of the factored columns.

        Each is divided by its norm, and by its level of rounding unless `levels` is NULL.
        """
        cdef double size, trace = 0  # of the inverse Gram matrix
        cdef Py_ssize_t j
        for j in range(1, self.side - 1):
            size = self.norms[j] * (1 if levels == NULL else levels[j - 1])
            trace += factor.variances[j] * size * size
        return sqrt(trace)
