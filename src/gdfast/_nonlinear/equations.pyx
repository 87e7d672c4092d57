"""A square system of equations: its residuals and its Jacobian at a current point."""
cimport cython
from libc.math cimport INFINITY, fabs, isfinite
from libc.string cimport memcpy, memset

from gdfast._kernels.dispatch cimport kernels
from gdfast._linalg.vectors cimport add_scaled, all_finite, clear_vector, norm
from gdfast._nonlinear.callbacks cimport Callback
from gdfast._nonlinear.function cimport central_step
from gdfast._nonlinear.scales cimport Scales
from gdfast._runtime.memory cimport from_array, to_array
from gdfast._runtime.signals cimport check_signals
from gdfast._solvers.monitor cimport Criterion
from gdfast._solvers.objective cimport Objective, Point, new_point

cdef double SHORTEST_STEP = 1e-13  # of a variable: a few hundred units in its last place


@cython.final
cdef class Verdict(Criterion):
    """The root finders judge for themselves, and leave the outcome here."""

    def __init__(self, double tol):
        self.allowed = tol

    cdef int judge(self, const Point* point, const double* step, Py_ssize_t iteration,
                   bint last) except -1 nogil:
        return self.outcome


@cython.final
cdef class Equations(Objective):
    """As an objective it is the norm of the residuals, which is what the history records."""

    def __init__(self, Callback fun not None, Callback jac):
        cdef Py_ssize_t n = fun.size
        self.fun, self.jac, self.size, self.scales = fun, jac, n, Scales(n, n)
        self.holds_gil = not fun.is_compiled
        new_point(self.arena, n, &self.point)
        self.residuals, self.J = self.arena.vector(n), self.arena.block(n * n)
        self.shifted = self.arena.block(n)
        self.ahead, self.behind = self.arena.block(n), self.arena.block(n)

    def start_at(self, x):
        """The residuals there."""
        from_array(x, self.shifted, self.size)
        self.residual_at(self.shifted, self.ahead)
        self.move_to(self.shifted, self.ahead)
        return to_array(self.residuals, self.size)

    def stand_at(self, double x, double residual):
        """For one equation, go back to a point that was already evaluated."""
        self.move_to(&x, &residual)

    @property
    def state(self):
        """The residuals, the Jacobian, and the number of calls so far."""
        cdef Py_ssize_t n = self.size
        return to_array(self.residuals, n), to_array(self.J, n * n), self.fun.n_calls

    cdef double residual_at(self, const double* x, double* residuals) except? -1 nogil:
        """Fill in the residuals, and return their norm."""
        self.fun.values_at(x, residuals)
        return norm(residuals, self.size)

    cdef void move_to(self, const double* x, const double* residuals) noexcept nogil:
        memcpy(self.point.x, x, self.size * sizeof(double))
        memcpy(self.residuals, residuals, self.size * sizeof(double))
        self.point.value = norm(residuals, self.size)
        self.scales.visit(x)

    cdef int linearise(self, double share) except -1 nogil:
        """Find the Jacobian. Differences step by this share of each variable's scale."""
        cdef Py_ssize_t j
        cdef double size, own
        if self.jac is not None:
            self.jac.call(self.point.x, NULL, self.J)
        else:
            memcpy(self.shifted, self.point.x, self.size * sizeof(double))
            for j in range(self.size):
                size = fabs(self.point.x[j])
                self.differentiate(j, max(share * self.scales.of[j], SHORTEST_STEP * size))
                own = max(size, self.scales.reached[j])
                if 0 < 100 * own < self.scales.of[j] and self.has_own_scale(j, share * own):
                    self.scales.stop_borrowing(j, size)
                    self.differentiate(j, max(share * own, SHORTEST_STEP * size))
                check_signals(&self.deadline)
        self.find_gradient()
        return 0

    cdef int linearise_on_own_sizes(self) except -1 nogil:
        """Redo the differences of the variables that are now far smaller than their scales."""
        cdef Py_ssize_t j
        memcpy(self.shifted, self.point.x, self.size * sizeof(double))
        for j in range(self.size):
            if 0 < 100 * fabs(self.point.x[j]) < self.scales.of[j]:
                self.differentiate(j, central_step() * fabs(self.point.x[j]))
                check_signals(&self.deadline)
        return 0

    cdef int differentiate(self, Py_ssize_t j, double h) except -1 nogil:
        """Central where it can be, and with a longer step if this one changed nothing."""
        cdef Py_ssize_t i, n = self.size
        cdef double up, down, x = self.point.x[j]
        cdef bint has_changed = False
        while True:
            up, down = x + h, x - h
            self.shifted[j] = up
            if not isfinite(self.residual_at(self.shifted, self.ahead)):
                up = x
                memcpy(self.ahead, self.residuals, n * sizeof(double))
            self.shifted[j] = down
            if not isfinite(self.residual_at(self.shifted, self.behind)):
                down = x
                memcpy(self.behind, self.residuals, n * sizeof(double))
            self.shifted[j] = x
            if (up == x or down == x) and h > fabs(x) > 0 and self.scales.reached[j] >= 0:
                self.scales.narrow(j, x)  # the step crossed zero, where the domain seems to end
                h = central_step() * fabs(x)
                continue
            for i in range(n):
                self.J[i * n + j] = (self.ahead[i] - self.behind[i]) / (up - down or 1)
                has_changed |= not self.ahead[i] == self.behind[i] == self.residuals[i]
            if has_changed or h > 1e-3 * max(fabs(x), 1) or h == 0:
                return 0
            h *= 100

    cdef bint has_own_scale(self, Py_ssize_t j, double h) except -1 nogil:
        """Whether this short step shows a clean slope that column j, from a longer one, missed.

        A tiny variable borrows its scale from the others, which is wrong if it has tiny units.
        """
        cdef Py_ssize_t i
        cdef double change, x = self.point.x[j]
        self.shifted[j] = x + h
        self.residual_at(self.shifted, self.ahead)
        self.shifted[j] = x - h
        self.residual_at(self.shifted, self.behind)
        self.shifted[j] = x
        for i in range(self.size):
            change = self.ahead[i] - self.behind[i]
            if fabs(self.ahead[i] - 2 * self.residuals[i] + self.behind[i]) < 1e-3 * fabs(change):
                if not 0.4 < 2 * h * self.J[i * self.size + j] / change < 2.5:
                    return True
        return False

    cdef double weighted_norm(self, const double* residuals, const double* levels) noexcept nogil:
        """With each equation in units of its level of rounding."""
        cdef Py_ssize_t i
        for i in range(self.size):
            self.shifted[i] = residuals[i] / (levels[i] or INFINITY)
        return norm(self.shifted, self.size)

    cdef void weighted_gradient(self, const double* residuals, const double* levels,
                                double* gradient) noexcept nogil:
        """That of half the squared `weighted_norm`, by the current Jacobian."""
        cdef Py_ssize_t i
        clear_vector(gradient, self.size)
        for i in range(self.size):
            add_scaled(residuals[i] / (levels[i] or INFINITY), self.weighted_row(i, levels[i]),
                       gradient, self.size)

    cdef void normal_matrix(self, const double* levels, double* normal) noexcept nogil:
        """The Gauss-Newton matrix that goes with `weighted_gradient`."""
        cdef Py_ssize_t i, j, n = self.size
        cdef const double* row
        memset(normal, 0, n * n * sizeof(double))
        for i in range(n):
            row = self.weighted_row(i, levels[i])
            for j in range(n):
                add_scaled(row[j], row, normal + j * n, n)

    cdef const double* weighted_row(self, Py_ssize_t i, double level) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.size):
            self.shifted[j] = self.J[i * self.size + j] / level if level else 0
        return self.shifted

    cdef void find_gradient(self) noexcept nogil:
        """That of the norm, or zero where it has none."""
        cdef Py_ssize_t j, n = self.size
        clear_vector(self.point.gradient, n)
        for j in range(n):
            self.ahead[j] = self.residuals[j] / self.point.value
        kernels.add_rows(self.J, n, n, n, self.ahead, self.point.gradient)
        if not all_finite(self.point.gradient, n):
            clear_vector(self.point.gradient, n)
