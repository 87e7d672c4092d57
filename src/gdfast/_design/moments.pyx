"""Weighted second moments of the columns and the target, in the units of some `ScaledRows`."""
cimport cython
from libc.math cimport isfinite, sqrt
from libc.string cimport memset

from gdfast._design.rows cimport ScaledRows
from gdfast._kernels.table cimport PassKind
from gdfast._linalg.vectors cimport all_finite, dot
from gdfast._linalg.whitener cimport Cholesky
from gdfast._runtime.memory cimport Arena, from_array, to_array

# Each of these has a value for float64 products, and then one for float32 products.
# This is the relative error of a Gram matrix's entries, averaged over many rows.
cdef double[2] ROUNDING = [1e-15, 1e-7]
# A worse condition is not trusted. Rounding gives a singular matrix at least 100 times this one.
cdef double[2] TRUSTED_CONDITION = [1e10, 1e4]
# Below this mean square, some products may have underflowed.
cdef double[2] SMALLEST_SQUARE = [1e-250, 1e-20]

cdef double WORST_SQUARE = 1e10  # Convergence tests take mean squares to be nearer to 1 than this.
# A variance that is this share of the mean square loses six digits when the mean is subtracted.
cdef double LEAST_VARIANCE = 1e-6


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
        self.find_norms_and_baseline()

    cdef int allocate(self, ScaledRows rows) except -1:
        self.arena, self.rows = Arena.__new__(Arena), rows
        self.means = self.arena.block(4 * rows.size)
        self.squares = self.means + rows.size
        self.y_products = self.squares + rows.size
        self.norms = self.y_products + rows.size
        return 0

    cdef void find_norms_and_baseline(self) noexcept nogil:
        cdef double mean, variance
        cdef Py_ssize_t j
        for j in range(self.rows.size):
            mean = self.means[j] + self.rows.units.centres[j] * self.rows.units.scales[j]
            variance = max(self.squares[j] - self.means[j] * self.means[j], 0)
            self.norms[j] = sqrt(variance + mean * mean)
        self.baseline = max(self.y_square - self.y_products[0] * self.y_products[0], 0) / 2

    @property
    def is_well_centred(self):
        """Whether the variances of the columns follow accurately from these moments."""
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
    def variance(self):
        return self.mean_square - self.mean ** 2

    @property
    def user_baseline(self):
        return self.baseline / self.rows.units.y_factor / self.rows.units.y_factor

    @property
    def y_mean(self):
        return self.y_products[0]


@cython.final
@cython.no_gc
cdef class Gram(Moments):
    """The mean products of the columns and the target, which hold the Hessian of least squares."""

    def __init__(self, ScaledRows rows not None, bint single, products=None):
        """The `products` may be given, if they have been summed from parts of the rows."""
        self.prepare(rows, single)
        if products is not None:
            from_array(products.ravel(), self.square, self.side * self.side)
            self.read_products()
            return
        with nogil:
            self.compute()

    cdef int prepare(self, ScaledRows rows, bint single) except -1:
        self.allocate(rows)
        self.side, self.single = rows.size + 1, single
        self.square = self.arena.block(self.side * self.side)
        return 0

    cdef int compute(self) except -1 nogil:
        cdef double per_weight = self.rows.per_weight
        cdef Py_ssize_t j
        self.rows.run(PassKind.GRAM, self.single, self.square, NULL)
        for j in range(self.side * self.side):
            self.square[j] *= per_weight
        self.read_products()
        return 0

    cdef void read_products(self) noexcept nogil:
        cdef Py_ssize_t j, side = self.side, size = self.side - 1
        cdef double* square = self.square
        self.finite = True
        for j in range(side):
            self.finite &= isfinite(square[j * side + j])
            if not self.rows.fit_intercept:
                square[j] = square[j * side] = 0
        for j in range(size):
            self.means[j], self.squares[j] = square[j], square[j * side + j]
            self.y_products[j] = square[size * side + j]
        self.y_square = square[side * side - 1]
        self.find_norms_and_baseline()

    cdef double evaluate(self, const double* x, double* gradient) noexcept nogil:
        """The squared loss at x, and its gradient. Both are differences, which can lose digits."""
        cdef Py_ssize_t j, size = self.side - 1
        for j in range(size):
            gradient[j] = dot(self.square + j * self.side, x, size) - self.y_products[j]
        return (self.y_square + dot(x, gradient, size) - dot(x, self.y_products, size)) / 2

    @property
    def products(self):
        """Those of the columns [1, X, y]."""
        return to_array(self.square, self.side * self.side).reshape(self.side, self.side)

    @property
    def hessian(self):
        return self.products[:self.side - 1, :self.side - 1].copy()

    def factor(self, const double[::1] ridge not None):
        """The Cholesky factor with this ridge on the diagonal, or None if it cannot be trusted."""
        cdef Cholesky factor = Cholesky(self.side - 1)
        with nogil:
            is_sound = self.factor_into(factor, &ridge[0], 0)
        return factor if is_sound else None

    cdef bint factor_into(self, Cholesky factor, const double* ridge,
                          double worst_condition) except -1 nogil:
        """Whether the factor can be trusted. It may skip columns only if `ridge` is NULL.

        A `worst_condition` other than 0 replaces the usual limit, and lets a cheap upper bound
        stand in for any condition below it.
        """
        cdef double limit = TRUSTED_CONDITION[self.single]
        cdef Py_ssize_t j
        if not self.finite:
            return False
        factor.factor(self.square, self.side, ridge, 1 / limit)
        factor.estimate_condition(worst_condition)
        for j in range(factor.size):
            if 0 < factor.diagonal[j] < SMALLEST_SQUARE[self.single]:
                return False
        factor.contraction = 4 * ROUNDING[self.single] * factor.condition
        return factor.condition < (worst_condition or limit) and (
            ridge == NULL or factor.n_skipped == (not self.rows.fit_intercept))
