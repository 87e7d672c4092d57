# The rank and the null space of one group's columns.

from libc.float cimport DBL_EPSILON

from gdfast._design.moments cimport Gram
from gdfast._design.rank cimport GramRank

from gdfast._design.dependence import ROUNDING_MARGIN
from gdfast._inference.dependence import CANCELLED, LEAST_PART

cdef double MARGIN = ROUNDING_MARGIN, CANCELLED_SHARE = CANCELLED, LEAST_SHARE = LEAST_PART
cdef double WORST_CONDITION = 1e8  # Each step of refinement then gains six digits or more.
# The solution of smallest norm magnifies the rounding in a null vector by the condition times the
# squared ratio of the columns' spreads. Up to this, the coefficients keep seven digits.
cdef double WORST_MAGNIFICATION = 1e9
# A dependency among rounded columns holds only roughly. Beyond this relative error in its null
# vector, the coefficients would show whether they were projected after the fit or during it.
cdef double WORST_NULL_ERROR = 1e-6


@cython.final
@cython.no_gc
cdef class GroupDesign(GramRank):
    """Its `rows` are the current rows of `data`, centred on the first of them and not scaled.

    The vectors of the `null_space` are in the user's units, and their coefficients are orthonormal.
    """
    cdef Py_ssize_t nullity
    cdef double* null_space  # It holds `nullity` vectors, one after another.
    cdef double* noise
    cdef double* predictions
    cdef char* undetermined  # For each parameter, whether a null vector moves it.

    def __init__(self, Data data not None, bint fit_intercept, Py_ssize_t most_rows):
        cdef Gram gram = Gram.__new__(Gram)
        gram.prepare(ScaledRows(data, fit_intercept, Units(data.n_cols).with_target(0, 1)), False)
        GramRank.__init__(self, gram)
        self.null_space = gram.arena.block(self.width * self.width)
        self.noise, self.predictions = gram.arena.block(self.width), gram.arena.block(most_rows)
        self.undetermined = <char*>gram.arena.block(self.width)

    cdef bint analyse(self, bint has_products) except -1 nogil:
        """Factor the Gram matrix. False if it cannot settle the rank accurately.

        It is summed first, unless it `has_products` from `fit_narrow`.
        """
        cdef double least = INFINITY, most = 0
        cdef Py_ssize_t j
        if self.rows.fit_intercept:
            kernels.read_row(&self.rows.data.rows.X, 0, self.rows.units.centres + 1)
            self.rows.units.y_centre = self.rows.data.rows.y[0]
        self.rows.read(self.rows.data)
        if has_products:
            self.gram.read_products()
        else:
            self.gram.compute()
        self.nullity = 0
        if not self.find_rank(WORST_CONDITION):
            return False
        if self.rank == self.width - 1:
            return True
        if not self.find_null_vectors(self.null_space, self.noise):
            return False
        memset(self.undetermined, 0, self.width)
        for j in range(self.width - 1 - self.rank):
            if not self.add_null_vector(self.null_space + j * self.width, self.noise[j]):
                return False
        for j in range(1, self.width):
            if self.undetermined[j] and self.gram.squares[j]:
                least, most = min(least, self.gram.squares[j]), max(most, self.gram.squares[j])
        return self.factor.condition * most / least < WORST_MAGNIFICATION

    cdef double refine(self, double* vector) except -1 nogil:
        """Most null vectors of a small group are exact already, which a cheaper pass can show."""
        cdef double total, largest = 0
        cdef Py_ssize_t i
        memcpy(self.rows.coef, vector, self.width * sizeof(double))
        self.rows.run(PassKind.PREDICTIONS, False, &total, self.predictions)
        for i in range(self.rows.data.n_rows):
            largest = max(largest, fabs(self.predictions[i]))
        if self.is_rounding(largest * largest, vector, NULL):
            return largest + DBL_EPSILON * self.centred_size(vector)
        return GramRank.refine(self, vector)

    cdef bint add_null_vector(self, double* vector, double noise) noexcept nogil:
        """Mark the parameters that it moves, and make it orthonormal to the earlier vectors.

        False if it is too inaccurate to project with.
        """
        cdef const double* centres = self.rows.units.centres
        cdef double length, size = self.centred_size(vector), shift = 0
        cdef Py_ssize_t _, j
        for j in range(1, self.width):
            if fabs(vector[j]) <= MARGIN * noise * sqrt(self.factor.variances[j]):
                vector[j] = 0
            self.undetermined[j] |= vector[j] != 0
            vector[0] -= vector[j] * centres[j]
            shift += fabs(vector[j] * centres[j])
        self.undetermined[0] |= fabs(vector[0]) > LEAST_SHARE * size + CANCELLED_SHARE * shift
        for _ in range(2):  # The second round of Gram-Schmidt removes what cancellation left.
            self.project(vector)
        length = norm(vector + 1, self.width - 1)
        for j in range(self.width):
            vector[j] /= length
        self.nullity += 1
        return noise * sqrt(self.factor.condition) <= WORST_NULL_ERROR * size

    cdef void standardise(self, ScaledRows rows, double least_spread) noexcept nogil:
        """Give other `rows` of the same group the units of zero means and unit variances."""
        cdef const double* means = self.gram.means
        cdef Py_ssize_t j
        for j in range(1, self.width):
            rows.units.centres[j] = self.rows.units.centres[j] + means[j]
            rows.units.scales[j] = sqrt(max(self.gram.squares[j] - means[j] * means[j], 0))
        rows.units.from_spreads(least_spread)
        if rows.view.loss.traits.is_residual:
            rows.units.set_target(self.rows.units.y_centre + self.gram.y_products[0],
                                  sqrt(2 * self.gram.baseline))
        rows.read(rows.data)

    cdef void project(self, double* parameters) noexcept nogil:
        """Make the norm of the coefficients smallest, at the same predictions."""
        cdef const double* vector
        cdef Py_ssize_t k
        for k in range(self.nullity):
            vector = self.null_space + k * self.width
            add_scaled(-dot(vector + 1, parameters + 1, self.width - 1), vector, parameters,
                       self.width)
