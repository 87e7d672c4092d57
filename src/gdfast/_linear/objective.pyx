"""The objective of a linear model: the mean loss of its rows, plus the penalty."""

cimport cython
from libc.math cimport INFINITY, fabs
from libc.string cimport memcmp

from gdfast._design.moments cimport Moments
from gdfast._design.rows cimport ScaledRows
from gdfast._kernels.table cimport PassKind
from gdfast._linalg.vectors cimport copy_vector
from gdfast._losses.penalty cimport Penalty
from gdfast._solvers.objective cimport Objective, Point, is_finite


@cython.no_gc
cdef class RowObjective(Objective):
    """Its parameters and its values are in the units of its `rows`.

    `damping` is a further ridge on every coefficient, in those same units.
    """

    def __init__(self, ScaledRows rows not None, Penalty penalty not None, double damping=0):
        cdef Py_ssize_t j
        self.rows, self.size, self.loss = rows, rows.size, &rows.view.loss
        self.penalty, self.constant, self.sums = penalty, rows.family.constant, rows.sums
        self.ridge = self.arena.vector(self.size)
        self.l1 = NULL if penalty.is_smooth else self.arena.vector(self.size)
        if penalty.bounds is not None:
            self.lower, self.upper = self.arena.vector(self.size), self.arena.vector(self.size)
        self.scale_penalty()
        self.allow_for_rounding(0)
        for j in range(self.size if damping else 0):
            self.ridge[j] += damping if j % rows.width else 0

    cdef void scale_penalty(self) noexcept nogil:
        self.penalty.in_units(self.rows.units, self.rows.outputs, self.ridge, self.l1)
        if self.lower != NULL:
            self.penalty.bounds_in_units(self.rows.units, self.rows.outputs, self.lower, self.upper)

    cdef void allow_for_rounding(self, double noise) noexcept nogil:
        """Have the line search take a change in the value of up to `noise` for rounding."""
        self.absolute_noise = noise + self.relative_noise * fabs(self.constant)

    cdef int evaluate(self, Point* point) except -1 nogil:
        cdef PassKind kind = PassKind.EXACT_GRADIENT if self.exact else PassKind.GRADIENT
        if self.known.x != NULL and memcmp(point.x, self.known.x, self.size * sizeof(double)) == 0:
            copy_vector(self.known.gradient, point.gradient, self.size)
            point.value, self.known.x, self.wants_hessian = self.known.value, NULL, False
            return 0
        self.has_hessian, self.wants_hessian, self.known.x = self.wants_hessian, False, NULL
        if self.gram is not None:
            point.value = self.gram.evaluate(point.x, point.gradient)
        else:
            point.value = self.constant + self.rows.evaluate(
                PassKind.HESSIAN if self.has_hessian else kind, self.single, point.x, self.sums,
                point.gradient)
        self.add_penalty(point)
        return 0

    cdef void add_penalty(self, Point* point) noexcept nogil:
        cdef double slope, penalty = 0
        cdef Py_ssize_t k
        for k in range(self.size):
            slope = self.ridge[k] * point.x[k]
            point.gradient[k] += slope
            penalty += slope * point.x[k] / 2
        for k in range(self.size if self.l1 != NULL else 0):
            penalty += self.l1[k] * fabs(point.x[k])
        point.value += penalty

    cdef int hessian_times(self, const Point* point, const double* v, double* out) except -1 nogil:
        cdef Py_ssize_t k
        self.rows.hessian_times(point.x, v, out)
        for k in range(self.size):
            out[k] += self.ridge[k] * v[k]
        return 0

    def start_value(self, parameters):
        """The value at the user's parameters. A run from there does not compute it again."""
        cdef Point point = self.point_at(parameters)
        with nogil:
            self.evaluate(&point)
        self.known = point
        return point.value if is_finite(&point, self.size) else INFINITY

    def null_value(self, parameters):
        """The value at the user's parameters, of which only the intercepts are not zero."""
        cdef Point point = self.point_at(parameters)
        cdef Py_ssize_t k
        for k in range(self.size):  # Zero may lie outside the bounds.
            point.x[k] *= k % self.rows.width == 0
        with nogil:
            point.value = self.rows.intercept_loss(point.x)
        return point.value + self.constant

    def start_at_zero(self, Moments moments not None):
        """For least squares, find the start at the user's zeros from moments, with no pass."""
        cdef Point* known = &self.known
        cdef const double* y_products = moments.y_products
        cdef Py_ssize_t j
        self.known = self.point_at(None)  # Only the intercept is not zero in these units.
        for j in range(self.size):
            known.gradient[j] = moments.means[j] * known.x[0] - y_products[j]
        known.value = (moments.y_square + known.x[0] * (known.gradient[0] - y_products[0])) / 2

    cdef void from_user(self, const double* user, double* x) noexcept nogil:
        cdef Py_ssize_t c, width = self.rows.width
        for c in range(self.rows.outputs):
            self.rows.units.from_user(user + c * width, x + c * width, self.rows.coef)

    cdef void to_user(self, const double* x, const double* correction, double* user) noexcept nogil:
        cdef Py_ssize_t c, width = self.rows.width
        if self.rows.units.is_identity:
            Objective.to_user(self, x, correction, user)
        for c in range(self.rows.outputs):
            if not self.rows.units.is_identity:
                self.rows.units.to_user(x + c * width, correction, user + c * width, self.rows.coef)
            if self.lower != NULL:
                self.penalty.snap_to_bounds(user + c * width + 1)
            if correction != NULL:
                correction += width

    cdef void gradient_to_user(self, const double* gradient, double* user) noexcept nogil:
        cdef Py_ssize_t c, width = self.rows.width
        if self.rows.units.is_identity:
            Objective.gradient_to_user(self, gradient, user)
            return
        for c in range(self.rows.outputs):
            self.rows.units.gradient_to_user(gradient + c * width, user + c * width)

    cdef double value_to_user(self, double value) noexcept nogil:
        if self.loss.traits.is_custom:  # Only such a loss can be negative by more than rounding.
            return value
        return max(value, 0) / self.rows.units.y_factor / self.rows.units.y_factor
