"""Weighted second moments of the columns and the target, in an objective's units."""
cimport cython
from libc.math cimport isfinite, sqrt
from libc.string cimport memcpy, memset

from gdfast._data.rounding cimport HALF
from gdfast._kernels.table cimport PassKind
from gdfast._linalg.vectors cimport all_finite
from gdfast._linalg.whitener cimport Cholesky
from gdfast._linear.objective cimport RowObjective
from gdfast._runtime.memory cimport Arena, to_array
from gdfast._solvers.objective cimport Point, new_point

from numpy import empty

# Per precision, for float64 and then float32 products:
# the relative error of the entries, averaged over many rows;
cdef double[2] ROUNDING = [1e-15, 1e-7]
# the worst condition that is trusted, a hundred times or more below what a singular matrix shows;
cdef double[2] TRUSTED_CONDITION = [1e10, 1e4]
# and the mean square below which some products may have underflowed.
cdef double[2] SMALLEST_SQUARE = [1e-250, 1e-20]


@cython.no_gc
cdef class Moments:
    """Each column's mean, mean square, and mean product with the target. Column 0 is the ones.

    `baseline` is the objective of the intercept alone.
    """

    def __init__(self, RowObjective objective not None):
        cdef Py_ssize_t j, size = objective.size
        self.allocate(objective)
        with nogil:
            objective.run(PassKind.MOMENTS, self.means, NULL)
        for j in range(3 * size + 1):
            self.means[j] *= objective.per_weight
        self.y_square, self.finite = self.slopes[size], all_finite(self.means, 3 * size + 1)
        if not objective.fit_intercept:
            memset(self.means, 0, size * sizeof(double))
            self.squares[0] = self.slopes[0] = 0
        self.derive()

    cdef int allocate(self, RowObjective objective) except -1:
        self.arena, self.objective = Arena.__new__(Arena), objective
        self.means = self.arena.block(4 * objective.size)
        self.squares = self.means + objective.size
        self.slopes = self.squares + objective.size
        self.norms = self.slopes + objective.size
        return 0

    cdef void derive(self) noexcept nogil:
        cdef double mean, variance
        cdef Py_ssize_t j
        for j in range(self.objective.size):  # the root mean squares before centring
            mean = self.means[j] + self.objective.centre[j] * self.objective.scale[j]
            variance = max(self.squares[j] - self.means[j] * self.means[j], 0)
            self.norms[j] = sqrt(variance + mean * mean)
        self.baseline = max(self.y_square - self.slopes[0] * self.slopes[0], 0) / 2

    def spare_first_pass(self):
        """Tell the objective its value and gradient at the user's zeros, which these imply."""
        cdef RowObjective objective = self.objective
        cdef Point* known = &objective.known
        cdef Py_ssize_t j
        new_point(objective.arena, objective.size, known)
        objective.from_user(known.gradient, known.x)
        for j in range(objective.size):
            known.gradient[j] = self.means[j] * known.x[0] - self.slopes[j]
        known.value = (self.y_square + known.x[0] * (known.gradient[0] - self.slopes[0])) / 2

    @property
    def columns(self):
        """The means, the mean squares, and the root mean squares before centring."""
        cdef Py_ssize_t size = self.objective.size
        return to_array(self.means, size), to_array(self.squares, size), to_array(self.norms, size)

    @property
    def y_mean(self):
        return self.slopes[0]


@cython.final
@cython.no_gc
cdef class Gram(Moments):
    """All the products, from one pass. Between the columns they are the unpenalised Hessian."""

    def __init__(self, RowObjective objective not None, bint single):
        self.prepare(objective, single)
        with nogil:
            self.compute()

    cdef int prepare(self, RowObjective objective, bint single) except -1:
        self.allocate(objective)
        self.side, self.single, objective.single = objective.size + 1, single, single
        self.square = self.arena.block(self.side * self.side)
        return 0

    cdef int compute(self) except -1 nogil:
        cdef Py_ssize_t j, side = self.side, size = self.side - 1
        cdef double* square = self.square
        cdef double per_weight = self.objective.per_weight
        self.objective.run(PassKind.GRAM, square, NULL)
        for j in range(side * side):
            square[j] *= per_weight
        self.finite = True
        for j in range(side):
            self.finite &= isfinite(square[j * side + j])
            if not self.objective.fit_intercept:
                square[j] = square[j * side] = 0
        for j in range(size):
            self.means[j], self.squares[j] = square[j], square[j * side + j]
            self.slopes[j] = square[size * side + j]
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

    def factor(self, bint penalised):
        """The Cholesky factor of the columns that it can tell apart, or None if not even those.

        Whether the skipped columns really depend on the others is for the rows to decide.
        """
        cdef Cholesky factor = Cholesky(self.side - 1)
        cdef bint is_sound
        with nogil:
            is_sound = self.factor_into(factor, penalised, 0)
        return factor if is_sound else None

    cdef bint factor_into(self, Cholesky factor, bint penalised, double enough) except -1 nogil:
        """A bound on the condition stands in for it, if that is below `enough`."""
        cdef double limit = TRUSTED_CONDITION[self.single]
        cdef Py_ssize_t j
        if not self.finite:
            return False
        factor.factor(self.square, self.side, self.objective.penalty if penalised else NULL,
                      1 / limit)
        factor.estimate_condition(enough)
        for j in range(factor.size):
            if 0 < factor.diagonal[j] < SMALLEST_SQUARE[self.single]:
                return False
        factor.contraction = 4 * ROUNDING[self.single] * factor.condition
        return factor.condition < limit

    def clears(self, Cholesky factor not None):
        """Whether every combination of the factored columns is larger than their rounding."""
        cdef const double[::1] levels
        cdef double closeness = self.closeness(factor, NULL)
        data = self.objective.data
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
