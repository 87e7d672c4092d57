"""The objective of a linear model, as a sum over rows in memory."""
cimport cython
from libc.math cimport fabs, frexp, ldexp, sqrt
from libc.string cimport memcmp

from gdfast._kernels.dispatch cimport kernels
from gdfast._kernels.table cimport Pass, PassKind, Rows, Scaling
from gdfast._objectives.base cimport Objective, Point, copy_vector
from gdfast._objectives.data cimport Data
from gdfast._runtime.memory cimport from_array, to_array

cdef enum:
    SAMPLE_ROWS = 64  # rough units are enough, since the Gram matrix centres and scales exactly

cdef double SMALLEST_SPREAD = 1e-300  # its inverse is still finite
cdef double LARGEST_ROOT_PENALTY = 1e100  # its square leaves room for sums


cdef inline double usable_spread(double spread, double centre) noexcept:
    if spread > SMALLEST_SPREAD:
        return spread
    return fabs(centre) if fabs(centre) > SMALLEST_SPREAD else 1


@cython.final
@cython.no_gc
cdef class RowObjective(Objective):
    """The weighted mean loss plus the ridge penalty. Parameter 0 is the intercept.

    It starts in the user's units. Given units of its own, it sees centred and scaled columns and
    target, so that solvers meet numbers near 1 whatever the data. Without an intercept nothing is
    centred, and the gradient of parameter 0 is zero.
    """

    def __init__(self, Data data not None, double l2, bint fit_intercept):
        cdef Py_ssize_t j, size = data.n_cols + 1
        self.data, self.l2, self.fit_intercept, self.size = data, l2, fit_intercept, size
        self.centre, self.scale = self.arena.vector(size), self.arena.vector(size)
        self.penalty, self.coef = self.arena.vector(size), self.arena.vector(size)
        self.sums = self.arena.block(size + 1)
        self.scaling = Scaling(self.centre, self.scale, 0, 1)
        self.per_weight = 1 / (data.total_weight * data.rows.weight_scale)
        self.scale[0] = 1
        for j in range(1, size):
            self.scale[j], self.penalty[j] = 1, l2

    @property
    def units(self):
        """The columns' centres and scales, and the target's centre and factor."""
        return (to_array(self.centre + 1, self.size - 1), to_array(self.scale + 1, self.size - 1),
                self.scaling.y_centre, self.scaling.y_factor)

    @property
    def penalties(self):
        return to_array(self.penalty, self.size)

    def use_units(self, centre, spread, double y_centre, double y_spread):
        from_array(centre, self.centre + 1, self.size - 1)
        from_array(spread, self.scale + 1, self.size - 1)
        self.adopt_units(y_centre, y_spread)

    def use_sample_units(self):
        """Take rough units from a few rows spread over the data."""
        cdef const Rows* rows = &self.data.rows
        cdef Py_ssize_t i = 0, j, k, taken = 0, d = self.size - 1, n = rows.X.n_rows
        cdef Py_ssize_t wanted = min(8 + n // 128, SAMPLE_ROWS)
        # The target rides along as entry 0. Differences from the first row are summed, which
        # gives a constant column its exact centre.
        cdef double* first = self.arena.block(self.size)
        cdef double* row = self.coef
        for j in range(d + 1):
            self.scale[j] = 0
        for k in range(wanted):
            i = max(i, k * n // wanted)
            while i < n and rows.weight != NULL and rows.weight[i] == 0:
                i += 1
            if i >= n:
                break
            kernels.read_row(&rows.X, i, row + 1)
            row[0] = rows.y[i]
            for j in range(d + 1):
                if not taken and self.fit_intercept:
                    first[j] = row[j]
                self.centre[j] += row[j] - first[j]
                self.scale[j] += fabs(row[j] - first[j])
            taken += 1
            i += 1
        for j in range(d + 1):
            self.centre[j] = first[j] + self.centre[j] / taken if self.fit_intercept else 0
            self.scale[j] /= taken
        self.adopt_units(self.centre[0], self.scale[0])

    cdef void adopt_units(self, double y_centre, double y_spread) noexcept:
        """Finish the units, when `scale` holds the columns' spreads."""
        cdef double root = sqrt(self.l2)
        cdef Py_ssize_t j
        cdef int exponent
        for j in range(1, self.size):
            self.scale[j] = 1 / max(usable_spread(self.scale[j], self.centre[j]),
                                    root / LARGEST_ROOT_PENALTY)
            self.penalty[j] = (root * self.scale[j]) * (root * self.scale[j])
        frexp(usable_spread(y_spread, y_centre), &exponent)
        self.centre[0], self.scale[0] = 0, 1
        self.scaling.y_centre, self.scaling.y_factor = y_centre, ldexp(1, 1 - exponent)
        self.has_units = True

    cdef int run(self, PassKind kind, double* result) except -1 nogil:
        cdef Pass task
        task.rows, task.scaling = self.data.rows, self.scaling
        task.coef, task.per_row = self.coef, NULL
        kernels.plan(&task, kind)
        return self.data.reducer.run(&task, result)

    cdef int evaluate(self, Point* point) except -1 nogil:
        cdef double pull, ridge = 0
        cdef Py_ssize_t j
        if self.known.x != NULL and memcmp(point.x, self.known.x, self.size * sizeof(double)) == 0:
            copy_vector(self.known.gradient, point.gradient, self.size)
            point.value, self.known.x = self.known.value, NULL  # good for one first step only
            return 0
        for j in range(self.size):
            self.coef[j] = point.x[j] * self.scale[j]
        self.run(PassKind.EXACT_GRADIENT if self.exact else PassKind.GRADIENT, self.sums)
        for j in range(self.size):
            pull = self.penalty[j] * point.x[j]
            point.gradient[j] = self.sums[1 + j] * self.scale[j] * self.per_weight + pull
            ridge += pull * point.x[j]
        if not self.fit_intercept:
            point.gradient[0] = 0
        point.value = self.sums[0] * self.per_weight + ridge / 2
        return 0

    def probe(self, direction):
        """v'Hv / 2 and Hv for the unpenalised Hessian H, from the rows themselves."""
        cdef RowObjective blind = RowObjective(self.data, 0, self.fit_intercept)
        blind.centre = self.centre
        blind.scale = self.scale
        blind.scaling = Scaling(self.centre, self.scale, 0, 0)  # every target reads as zero
        return blind.at(direction)[:2]

    cdef void from_user(self, const double* user, double* x) noexcept nogil:
        cdef double high, low
        cdef Py_ssize_t j
        self.coef[0] = 0
        for j in range(1, self.size):
            self.coef[j] = user[j] * self.scaling.y_factor
            x[j] = self.coef[j] / self.scale[j]
        kernels.uncentre(&self.scaling, self.coef, self.size - 1, &high, &low)
        x[0] = (user[0] * self.scaling.y_factor - high) - low

    cdef void to_user(self, const double* x, const double* correction, double* user) noexcept nogil:
        cdef double high, low, change, y_scale = 1 / self.scaling.y_factor
        cdef Py_ssize_t j
        if not self.has_units:
            Objective.to_user(self, x, correction, user)
            return
        for j in range(self.size):
            self.coef[j] = x[j] * self.scale[j]
        # The intercept is a difference of large terms, so the correction joins it unrounded.
        kernels.uncentre(&self.scaling, self.coef, self.size - 1, &high, &low)
        for j in range(self.size):
            change = 0 if correction == NULL else correction[j] * self.scale[j]
            user[j] = (self.coef[j] + change) * y_scale
            low += change if j == 0 else -change * self.centre[j]
        user[0] = (high + low) * y_scale

    cdef void gradient_to_user(self, const double* gradient, double* user) noexcept nogil:
        cdef double y_scale = 1 / self.scaling.y_factor
        cdef Py_ssize_t j
        if not self.has_units:
            Objective.gradient_to_user(self, gradient, user)
            return
        for j in range(self.size):
            user[j] = (gradient[j] / self.scale[j] + self.centre[j] * gradient[0]) * y_scale

    cdef void gradient_from_user(self, const double* user, double* gradient) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.size):
            gradient[j] = (
                (user[j] - self.centre[j] * user[0]) * self.scale[j] * self.scaling.y_factor)

    cdef double value_to_user(self, double value) noexcept nogil:
        return max(value, 0) / self.scaling.y_factor / self.scaling.y_factor
