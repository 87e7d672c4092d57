# What is the Jacobian at a point? It is the user's, or comes from differences inside the bounds.
#
# The best step for a difference balances the noise of the residuals against the length over which
# they bend. Both are guessed from the last Jacobian, unless `examination.py` has measured them.

cdef double LONGEST_STEP = 1e-3  # of a guessed length, which is the step for a column of zeros
cdef double STEP_MISMATCH = 100  # differences are redone if their steps were off by this factor
cdef double LEAST_VARIATION = 1e-9  # of the terms: the residuals vary by at least this share
# A column is dependent if the others leave this many times its error, but no more than this share.
cdef double ERROR_MARGIN = 30, DEPENDENT = 1e-6
cdef double UNCHANGED = 1e-6  # of a column: forward differences of a constant one vary by less
cdef double GIVEN_ERROR = 1e-14  # the share that counts as dependent in the user's own Jacobian

cdef enum:
    MOST_TRIES = 3


@cython.final
@cython.no_gc
cdef class Jacobian:
    cdef Residuals residuals
    cdef Py_ssize_t m, n, curve, n_eval, tries
    cdef const double* lower
    cdef const double* upper
    cdef double* columns
    cdef double* norms
    cdef double* negligible  # for each column, the length that its error could explain
    cdef double* sizes  # the largest that each unknown has had, or 1 if it started at zero
    cdef double* measured_lengths  # or zeros
    cdef double* lengths
    cdef double* steps
    cdef double* offsets  # two for each column: the changes of x at which it was evaluated
    cdef double* second_values
    cdef double* point
    cdef bint is_central, is_given, is_settled
    cdef Py_ssize_t count  # of the Jacobians so far
    cdef double* mixture  # irregular weights of the residuals
    cdef double* mixed  # each column of the first Jacobian, summed with those weights
    cdef bint* is_constant
    cdef double data_size, largest_norm
    cdef double terms  # the norm of the largest terms that make up the residuals
    cdef double noise_share  # of those terms

    def __init__(self, Residuals residuals not None, Arena arena not None):
        cdef Py_ssize_t i, m = residuals.m, n = residuals.n
        self.residuals, self.m, self.n = residuals, m, n
        self.norms, self.negligible, self.sizes = arena.block(n), arena.block(n), arena.block(n)
        self.measured_lengths, self.lengths = arena.block(n), arena.block(n)
        self.steps, self.offsets, self.point = arena.block(n), arena.block(2 * n), arena.block(n)
        self.mixed, self.is_constant = arena.block(n), <bint*>arena.block(n)
        self.columns, self.mixture = arena.block(n * m), arena.block(m)
        for i in range(m):
            self.mixture[i] = irregular(i)

    cdef void restart(self, Py_ssize_t curve, const double* x) noexcept:
        cdef Py_ssize_t j
        self.curve, self.data_size = curve, self.residuals.size_of_data(curve)
        self.largest_norm, self.noise_share = 0, DBL_EPSILON
        self.is_central, self.count = False, 0
        self.doubt_constants()
        for j in range(self.n):
            self.sizes[j] = self.lengths[j] = fabs(x[j]) or 1
            self.steps[j], self.measured_lengths[j] = sqrt(DBL_EPSILON) * self.sizes[j], 0

    cdef int ask(self, const double* x, double* out) except -1:
        if 0 < self.residuals.max_eval <= self.n_eval:
            self.residuals.flush()  # The places that wait for residuals may not outlive this.
            raise OutOfCalls
        self.n_eval += 1
        return self.residuals.ask(self.curve, x, out)

    cdef int begin(self, const double* x) except -1:
        """Ask for what the Jacobian at x needs. Differences replace one that is not finite."""
        cdef Py_ssize_t size = self.n * self.m
        self.tries, self.is_given = 0, False
        if self.residuals.jacobian is not None:
            given = self.residuals.jacobian(self.curve, to_array(x, self.n))
            from_array(given.reshape(-1), self.columns, size)
            self.is_given = all_finite(self.columns, size)
        return 0 if self.is_given else self.ask_for_differences(x)

    cdef int ask_for_differences(self, const double* x) except -1:
        cdef Py_ssize_t j, k
        cdef double h, above, below, moved
        cdef double[2] offsets
        memcpy(self.point, x, self.n * sizeof(double))
        for j in range(self.n):
            if self.is_kept(j):
                continue
            above, below = self.upper[j] - x[j], x[j] - self.lower[j]
            h = min(self.steps[j], max(above, below) / 2)
            offsets[0], offsets[1] = h, -h
            if above < h or (self.is_central and below < h):
                offsets[0] = h if above > below else -h
                offsets[1] = 2 * offsets[0]
            for k in range(1 + self.is_central):
                moved = min(max(x[j] + offsets[k], self.lower[j]), self.upper[j])
                self.point[j], self.offsets[2 * j + k] = moved, moved - x[j]
                if moved != x[j]:
                    self.ask(self.point, (self.second_values if k else self.columns) + j * self.m)
            self.point[j] = x[j]
        return 0

    cdef bint finish(self, const double* x, const double* r, double r_norm) except -1:
        """Form the columns, or ask for better differences and return False."""
        cdef Py_ssize_t j, m = self.m
        cdef bint is_defined = True
        self.tries += 1
        self.largest_norm = max(self.largest_norm, r_norm)
        self.terms = max(self.data_size, r_norm)
        for j in range(self.n):
            if not (self.is_given or self.is_kept(j)):
                self.form_column(j, r)
            if not self.is_kept(j):
                self.norms[j] = norm(self.columns + j * m, m)
            if not isfinite(self.norms[j]) or self.lower[j] == self.upper[j]:
                is_defined &= self.lower[j] == self.upper[j]
                memset(self.columns + j * m, 0, m * sizeof(double))
                self.norms[j] = 0
            self.sizes[j] = max(self.sizes[j], fabs(x[j]))
            self.terms = max(self.terms, fabs(x[j]) * self.norms[j])
        for j in range(self.n):
            self.negligible[j] = GIVEN_ERROR * self.norms[j] if self.is_given else min(
                ERROR_MARGIN * self.noise() / self.steps[j], DEPENDENT * self.norms[j])
        if not (is_defined or self.is_central):  # The other side of x may be in the domain.
            self.is_central, self.tries = True, 0
        self.is_settled = self.choose_steps(x) or self.is_given
        if self.tries and (self.is_settled or self.tries == MOST_TRIES):
            self.find_constants()
            return True
        self.ask_for_differences(x)
        return False

    cdef void find_constants(self) noexcept:
        """A column that the first step leaves as it was is kept, as that of a baseline can be.

        It is differenced again after any poor step, and the search's probe tests it at the end.
        """
        cdef Py_ssize_t j
        cdef double mixed
        self.count += 1
        for j in range(self.n if self.count <= 2 and self.residuals.jacobian is None else 0):
            mixed = dot(self.columns + j * self.m, self.mixture, self.m)
            if self.count == 2:
                self.is_constant[j] = fabs(mixed - self.mixed[j]) < UNCHANGED * self.norms[j]
            self.mixed[j] = mixed

    cdef inline bint is_kept(self, Py_ssize_t j) noexcept:
        return self.is_constant[j] and not self.is_central

    cdef void doubt_constants(self) noexcept:
        memset(self.is_constant, 0, self.n * sizeof(bint))

    cdef void form_column(self, Py_ssize_t j, const double* r) noexcept:
        """The slope at x of the line or parabola through the values that are finite."""
        cdef Py_ssize_t i, m = self.m
        cdef double* first = self.columns + j * m
        cdef double* second = self.second_values + j * m
        cdef double a = self.offsets[2 * j], b = self.offsets[2 * j + 1], weight, other_weight
        if self.is_central and b and b != a and all_finite(second, m):
            if a and all_finite(first, m):
                weight, other_weight = b / (b - a) / a, a / (a - b) / b
                for i in range(m):
                    first[i] = weight * (first[i] - r[i]) + other_weight * (second[i] - r[i])
                return
            a = b
            memcpy(first, second, m * sizeof(double))
        weight = 1 / a  # If x could not move, the column is not finite and becomes zero.
        for i in range(m):
            first[i] = weight * (first[i] - r[i])

    cdef bint choose_steps(self, const double* x) noexcept:
        """Choose the next steps, and return whether the last ones were near enough to them."""
        cdef Py_ssize_t j
        cdef double length, share, step
        cdef bint were_near = True
        # An unknown is taken to act linearly until it has changed the residuals by this much.
        cdef double variation = min(max(self.data_size, self.largest_norm,
                                        LEAST_VARIATION * self.terms), self.terms)
        for j in range(self.n):
            if self.lower[j] == self.upper[j]:
                continue
            length = self.measured_lengths[j] or self.sizes[j]
            if not self.measured_lengths[j] and 0 < variation < length * self.norms[j]:
                length = variation / self.norms[j]
            share = self.noise() / (self.norms[j] * length)
            share = cbrt(share) if self.is_central else sqrt(share)
            if not 0 < share < (1 if self.measured_lengths[j] else LONGEST_STEP):
                share = LONGEST_STEP
            step = max(share * length, 4 * DBL_EPSILON * fabs(x[j]), DBL_MIN)
            were_near &= self.steps[j] < STEP_MISMATCH * step < STEP_MISMATCH ** 2 * self.steps[j]
            self.lengths[j], self.steps[j] = length, step
        return were_near

    cdef bint improve(self, const double* x) noexcept:
        """Change to central differences, if forward ones were in use."""
        if self.is_central or self.is_given:
            return False
        self.is_central = True
        self.choose_steps(x)
        return True

    cdef inline double noise(self) noexcept:
        return self.noise_share * self.terms
