"""The rank of the columns, where their Gram matrix can settle it. It serves `fit` and groups."""
cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport M_PI, NAN, fabs, isnan, sqrt
from libc.string cimport memcpy, memset

from gdfast._data.data cimport Data
from gdfast._data.rounding cimport EXACT, HALF, coarsest_level, level_of, scan
from gdfast._linalg.vectors cimport add_scaled, dot
from gdfast._runtime.memory cimport from_array

from numpy import empty

cdef double HUGE = 2.0 ** 800  # Times the square of any value above 1e-280, it does not underflow.
cdef int REFINEMENTS = 3  # Each gains at least five digits, by the limit on a trusted condition.


@cython.no_gc
cdef class GramRank:
    """The Cholesky `factor` skips each column that the earlier ones nearly explain.

    The number of the others is the `rank`, if they are independent by more than their rounding and
    the rows confirm a null vector for each skipped column.
    """

    def __init__(self, Gram gram not None):
        self.gram, self.rows, self.width = gram, gram.rows, gram.rows.width
        self.is_plain = type(gram.rows.data) is Data
        self.factor, self.levels = Cholesky(self.width), gram.arena.block(self.width)
        self.product, self.step = gram.arena.vector(self.width), gram.arena.vector(self.width)
        self.digits = <Digits*>gram.arena.block(self.width * sizeof(Digits) // sizeof(double))

    cdef bint find_rank(self, double worst_condition) except -1 nogil:
        """Factor the matrix. False if rounding, in it or in the columns, could change the rank."""
        cdef const double* variances = self.factor.variances
        cdef double ratio
        self.has_levels = False
        if not self.gram.factor_into(self.factor, NULL, worst_condition):
            return False
        self.rank = self.width - self.factor.n_skipped - self.rows.fit_intercept
        # For columns of unit norm, 1 / ratio is a lower bound on the least singular value, which
        # must exceed their rounding. Measuring that takes a pass, so upper bounds are tried first.
        ratio = self.uncentred_size(variances, NULL)
        return (ratio * HALF < 1 or ratio * self.coarsest_rounding() < 1
                or self.uncentred_size(variances, self.rounding()) < 1)

    def settle(self):
        with nogil:
            self.is_settled = self.find_rank(0)
        return self

    def null_vectors(self):
        """The results of `find_null_vectors` as two arrays, or None."""
        cdef double[:, ::1] vectors = empty((self.width - 1 - self.rank, self.width))
        cdef double[::1] noise = empty(vectors.shape[0])
        with nogil:
            is_confirmed = self.find_null_vectors(&vectors[0, 0], &noise[0])
        return (vectors.base, noise.base) if is_confirmed else None

    cdef bint find_null_vectors(self, double* vectors, double* noise) except -1 nogil:
        """For each skipped column, a vector v with X v = 0 and a 1 in that column's place.

        Its `noise` is the root mean square of X v. False if that is more than rounding.
        """
        cdef Py_ssize_t j, k = 0
        cdef double* vector
        cdef bint has_empty = False
        for j in range(1, self.width):
            if not self.factor.is_skipped(j):
                continue
            vector = vectors + k * self.width
            memset(vector, 0, self.width * sizeof(double))
            memcpy(vector, self.factor.A + j * self.factor.stride, j * sizeof(double))
            vector[j] = 1
            # As many independent columns as there are rows span every later column.
            if self.rows.fit_intercept + j - 1 - k == self.rows.data.n_weighted:
                noise[k] = DBL_EPSILON * sqrt(self.factor.condition) * self.centred_size(vector)
            elif self.gram.squares[j] == 0:
                noise[k], has_empty = 0, True
            else:
                noise[k] = NAN if self.gram.single else self.refine(vector)
            if isnan(noise[k]):
                return False
            k += 1
        if not has_empty:
            return True
        # Squares of zero may only have underflowed. One pass tests all those columns, with
        # irrational weights so that no two can cancel.
        for j in range(1, self.width):
            self.step[j] = HUGE * sqrt(j + M_PI) if self.gram.squares[j] == 0 else 0
        self.step[0] = 0
        self.rows.hessian_times(self.step, self.step, self.product)
        return dot(self.step, self.product, self.width) == 0

    cdef double refine(self, double* vector) except -1 nogil:
        """Take Newton steps on |X v|^2 until X v is rounding. Returns its noise, or NaN.

        The products come from the rows, as those of the Gram matrix would lose half the digits.
        """
        cdef double square, gain
        cdef Py_ssize_t _
        for _ in range(REFINEMENTS):
            self.rows.hessian_times(vector, vector, self.product)
            square = dot(vector, self.product, self.width)
            gain = self.factor.newton_step(self.product, self.step) ** 2
            add_scaled(1, self.step, vector, self.width)
            # Coarser rounding than float64's may explain only what the steps cannot remove.
            if self.is_rounding(square, vector, NULL) or (
                    gain < square / 2 and self.is_rounding(square, vector, self.rounding())):
                return sqrt(max(square - gain, 0)) + DBL_EPSILON * self.centred_size(vector)
        return NAN

    cdef bint is_rounding(self, double square, const double* vector,
                          const double* levels) noexcept nogil:
        """Whether these levels of rounding, or float64's if NULL, explain this mean of (X v)^2."""
        cdef Py_ssize_t j
        for j in range(self.width):
            self.product[j] = vector[j] * vector[j]
        return sqrt(fabs(square)) <= self.uncentred_size(self.product, levels) * (
            EXACT if levels == NULL else 1)

    cdef double coarsest_rounding(self) except -1 nogil:
        """This and `rounding` are those of `Data`, but need no GIL if it `is_plain`."""
        if self.is_plain:
            return coarsest_level(&self.rows.data.rows, self.digits, self.step + 1)
        with gil:
            return self.rows.data.coarsest_rounding()

    cdef const double* rounding(self) except NULL nogil:
        cdef Py_ssize_t j
        if not self.is_plain:
            with gil:
                from_array(self.rows.data.rounding(), self.levels, self.width - 1)
        elif not self.has_levels:
            memset(self.digits, 0, self.width * sizeof(Digits))
            scan(&self.rows.data.rows, self.rows.data.n_rows, self.digits, self.levels)
            for j in range(self.width - 1):
                self.levels[j] = level_of(self.digits + j)
        self.has_levels = True
        return self.levels

    cdef double uncentred_size(self, const double* squares, const double* levels) noexcept nogil:
        """The root of the sum of squares * (norm * level)^2 over the columns. NULL levels are 1."""
        cdef double size, total = 0
        cdef Py_ssize_t j
        for j in range(1, self.width):
            size = self.gram.norms[j] * (1 if levels == NULL else levels[j - 1])
            total += squares[j] * size * size
        return sqrt(total)

    cdef double centred_size(self, const double* vector) noexcept nogil:
        """The sum of the sizes of the terms of X v, for the centred columns."""
        cdef double total = 0
        cdef Py_ssize_t j
        for j in range(self.width):
            total += fabs(vector[j]) * sqrt(self.gram.squares[j])
        return total
