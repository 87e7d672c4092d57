# What are the residuals of a square system, its Jacobian and their rounding, at the current point?
#
# A Jacobian that was not given comes from central differences. The search for an asymptote steps by
# the normal equations of least squares, with each equation divided by a unit of its own.

cdef double SHORTEST_STEP = 1e-13  # of a variable: a few hundred units in its last place


@cython.final
cdef class Equations(Objective):
    """As an objective it is the norm of the residuals, which is what the history records."""
    cdef Callback fun, jac
    cdef Scales scales
    cdef Point point
    cdef double* residuals
    cdef double* J
    cdef LU lu
    cdef double* rounding  # for each equation, the size of a residual that counts as zero
    cdef double* noise  # the part of that which was measured, and not inferred from J
    cdef double* trial  # another point, for the search and the tests to evaluate
    cdef double* trial_residuals
    cdef double* work
    cdef double* ahead
    cdef double* behind
    cdef Cholesky factor  # of normal + diag(shift)
    cdef double* normal
    cdef double* shift
    cdef double* right_side
    cdef double deadline

    def __init__(self, Callback fun not None, Callback jac):
        cdef Py_ssize_t n = fun.size
        self.fun, self.jac, self.size, self.scales = fun, jac, n, Scales(n, n)
        self.holds_gil = not fun.is_compiled
        new_point(self.arena, n, &self.point)
        self.residuals, self.J, self.lu = self.arena.vector(n), self.arena.block(n * n), LU(n)
        self.rounding, self.noise = self.arena.block(n), self.arena.block(n)
        self.trial, self.trial_residuals = self.arena.vector(n), self.arena.vector(n)
        self.work = self.arena.block(n)
        self.ahead, self.behind = self.arena.block(n), self.arena.block(n)

    def start_at(self, x):
        """Move to x, and return the residuals there."""
        from_array(x, self.trial, self.size)
        self.evaluate_trial()
        self.move_to(self.trial, self.trial_residuals)
        return self.current_residuals()

    def has_finite_residuals(self):
        return all_finite(self.residuals, self.size)

    def current_residuals(self):
        return to_array(self.residuals, self.size)

    def current_jacobian(self):
        return to_array(self.J, self.size * self.size)

    cdef double evaluate_trial(self) except? -1:
        """Fill in the trial's residuals, and return their norm."""
        self.fun.values_at(self.trial, self.trial_residuals)
        return norm(self.trial_residuals, self.size)

    cdef void move_to(self, const double* x, const double* residuals) noexcept:
        memcpy(self.point.x, x, self.size * sizeof(double))
        memcpy(self.residuals, residuals, self.size * sizeof(double))
        self.point.value = norm(residuals, self.size)
        self.scales.update(x)

    cdef bint is_within(self, const double* limits) noexcept:
        cdef Py_ssize_t i
        for i in range(self.size):
            if not fabs(self.residuals[i]) <= limits[i]:
                return False
        return True

    cdef double size_of_terms(self, Py_ssize_t i, const double* sizes) noexcept:
        """The sum of |J[i, j]| * sizes[j]: how large equation i's terms are at these sizes of x."""
        cdef Py_ssize_t j
        cdef double total = 0
        for j in range(self.size):
            total += fabs(self.J[i * self.size + j]) * sizes[j]
        return total

    cdef int linearise(self, double share) except -1:
        """Find the Jacobian. Differences step by this share of each variable's scale."""
        cdef Py_ssize_t j
        cdef double size, own
        if self.jac is not None:
            self.jac.call(self.point.x, NULL, self.J)
        else:
            for j in range(self.size):
                size = fabs(self.point.x[j])
                self.differentiate(j, max(share * self.scales.of[j], SHORTEST_STEP * size))
                own = self.scales.own_size(j, size)
                if 0 < 100 * own < self.scales.of[j] and self.has_own_units(j, share * own):
                    self.scales.set_rule(j, ScaleRule.OWN_UNITS, own)
                    self.differentiate(j, max(share * own, SHORTEST_STEP * size))
        self.find_gradient()
        return 0

    cdef int differentiate(self, Py_ssize_t j, double h) except -1:
        """Find column j: one-sided at an edge of the domain, and longer if nothing changed."""
        cdef Py_ssize_t i, n = self.size
        cdef double up, down, x = self.point.x[j]
        cdef bint has_changed = False
        check_signals(&self.deadline)
        while True:
            self.fun.values_beside(self.point.x, j, h, self.ahead, self.behind)
            up, down = x + h, x - h
            if not isfinite(norm(self.ahead, n)):
                up = x
                memcpy(self.ahead, self.residuals, n * sizeof(double))
            if not isfinite(norm(self.behind, n)):
                down = x
                memcpy(self.behind, self.residuals, n * sizeof(double))
            if (up == x or down == x) and h > fabs(x) > 0 and (
                    self.scales.rule[j] != ScaleRule.RELATIVE):
                # The step crossed zero, where the domain seems to end.
                self.scales.set_rule(j, ScaleRule.RELATIVE, fabs(x))
                h = central_step() * fabs(x)
                continue
            for i in range(n):
                self.J[i * n + j] = (self.ahead[i] - self.behind[i]) / (up - down or 1)
                has_changed |= not self.ahead[i] == self.behind[i] == self.residuals[i]
            if has_changed or h > 1e-3 * max(fabs(x), 1) or h == 0:
                return 0
            h *= 100

    cdef bint has_own_units(self, Py_ssize_t j, double h) except -1:
        """A variable that has always been tiny takes its scale from the others.

        That is wrong if a step h for its own size shows a steady slope that column j has missed.
        """
        cdef Py_ssize_t i
        cdef double change
        self.fun.values_beside(self.point.x, j, h, self.ahead, self.behind)
        for i in range(self.size):
            change = self.ahead[i] - self.behind[i]
            if fabs(self.ahead[i] - 2 * self.residuals[i] + self.behind[i]) < 1e-3 * fabs(change):
                if not 0.4 < 2 * h * self.J[i * self.size + j] / change < 2.5:
                    return True
        return False

    cdef void find_gradient(self) noexcept:
        """The gradient of the norm is J'r / |r|. Zero stands in where that is not finite."""
        cdef Py_ssize_t j, n = self.size
        clear_vector(self.point.gradient, n)
        for j in range(n):
            self.ahead[j] = self.residuals[j] / self.point.value
        kernels.add_rows(self.J, n, n, n, self.ahead, self.point.gradient)
        if not all_finite(self.point.gradient, n):
            clear_vector(self.point.gradient, n)

    cdef double norm_in(self, const double* values, const double* units) noexcept:
        """The norm of values / units. An entry whose unit is zero is left out."""
        return norm(self.in_units(values, units, 1), self.size)

    cdef double* in_units(self, const double* values, const double* units,
                          Py_ssize_t stride) noexcept:
        """Put values / units in `work`. With a stride of 0, one unit serves all the values."""
        cdef Py_ssize_t i
        for i in range(self.size):
            self.work[i] = values[i] / units[i * stride] if units[i * stride] else 0
        return self.work

    cdef int form_normal_matrix(self, const double* units) except -1:
        """A'A, where A is the Jacobian with each row divided by its unit."""
        cdef Py_ssize_t i, j, n = self.size
        cdef const double* row
        if self.factor is None:
            self.factor, self.normal = Cholesky(n), self.arena.block(n * n)
            self.shift, self.right_side = self.arena.block(n), self.arena.vector(n)
        memset(self.normal, 0, n * n * sizeof(double))
        for i in range(n):
            row = self.in_units(self.J + i * n, units + i, 0)
            for j in range(n):
                add_scaled(row[j], row, self.normal + j * n, n)
        return 0

    cdef double least_squares_step(self, const double* residuals, const double* units,
                                   double* step) noexcept:
        """The Gauss-Newton step by `factor`. It returns the norm of the change it should make."""
        cdef Py_ssize_t i, n = self.size
        clear_vector(self.right_side, n)
        for i in range(n):
            add_scaled(residuals[i] / (units[i] or INFINITY),
                       self.in_units(self.J + i * n, units + i, 0), self.right_side, n)
        self.factor.newton_step(self.right_side, step)
        return sqrt(fabs(dot(self.right_side, step, n)))
