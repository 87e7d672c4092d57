# What does a search know of its curve, and what may examinations and results read and change?


cdef class SearchState(Objective):
    """As an objective it is the norm of the residuals, which is what the history records."""
    cdef readonly Residuals residuals
    cdef readonly Monitor monitor
    cdef readonly double tol, last_gain
    cdef Jacobian jacobian
    cdef DampedLeastSquares model
    cdef Phase phase
    cdef Py_ssize_t m
    cdef Point point
    cdef double* r
    cdef double* z  # Q'r
    cdef double* target  # the z that the step was solved for
    cdef double* trial
    cdef double* trial_r
    cdef double* misfit  # what the linear model did not predict of the trial's residuals
    cdef double* low  # the bounds
    cdef double* high
    cdef double* work
    cdef double* units  # the model's, before `keep_signs` changes them
    cdef double* first_sizes
    cdef bint is_bounded, is_new_point, is_last, is_corrected, is_nudging, was_nudged
    cdef bint is_leaving  # the step is mostly a nudge, from a point that is all but stationary
    cdef bint has_left
    cdef int* nudged_sides  # the model's sides in the last step that was nudged
    cdef double radius, length, predicted  # the last two are those of the trial step
    cdef double offset, last_offset  # the share of the norm that a Gauss-Newton step would change
    cdef double rate  # for the history: the last step's share of the Gauss-Newton step
    cdef double full_length
    cdef Py_ssize_t n_slow
    cdef readonly Py_ssize_t patience
    cdef public object notes  # what examinations have found so far, or None
    cdef Failure failure
    cdef Py_ssize_t culprit
    cdef object conclusion  # what an examination gave to `conclude`, or None

    def __init__(self, Residuals residuals not None, lower, upper, control):
        cdef Py_ssize_t j, m = residuals.m, n = residuals.n
        cdef Arena arena = self.arena
        self.residuals, self.m, self.size, self.tol = residuals, m, n, control.tol
        new_point(arena, n, &self.point)
        self.z, self.target, self.trial = arena.block(n), arena.block(n), arena.block(n)
        self.low, self.high, self.work = arena.block(n), arena.block(n), arena.block(n)
        self.units, self.first_sizes = arena.block(n), arena.block(n)
        self.is_bounded, self.nudged_sides = lower is not None, <int*>arena.block(n)
        for j in range(n):
            self.low[j], self.high[j] = -INFINITY, INFINITY
        if self.is_bounded:
            from_array(lower, self.low, n)
            from_array(upper, self.high, n)
        self.monitor, self.model = Monitor(self, None, control), DampedLeastSquares(m, n)
        self.jacobian = Jacobian(residuals, arena)
        self.jacobian.lower, self.jacobian.upper = self.low, self.high
        self.jacobian.second_values = self.model.Q  # It is overwritten after each Jacobian.
        self.r, self.trial_r, self.misfit = arena.block(m), arena.block(m), arena.block(m)
        self.phase = NOTHING

    cdef int begin(self, Py_ssize_t curve, const double* start, Py_ssize_t n_eval) except -1:
        """`n_eval` calls have already been spent on this curve."""
        cdef Py_ssize_t j
        for j in range(self.size):
            self.trial[j] = min(max(start[j], self.low[j]), self.high[j])
            self.units[j], self.first_sizes[j] = 0, fabs(self.trial[j]) or 1
        self.jacobian.n_eval = n_eval
        self.monitor.restart()
        self.monitor.polls_to_skip = PATIENCE  # Most searches end before Ctrl-C is due.
        self.jacobian.restart(curve, self.trial)
        self.radius, self.rate, self.last_offset = 0, 0, 0
        self.was_nudged = self.has_left = False
        self.n_slow, self.patience, self.last_gain = 0, PATIENCE + self.size, 0
        if isinstance(self.residuals, BlockResiduals):
            self.patience *= BLOCK_PATIENCE
        self.notes = self.conclusion = None
        self.phase, self.failure, self.culprit = START, Failure.NONE, 0
        return self.jacobian.ask(self.trial, self.trial_r)

    cdef void move_to_trial(self, double value) noexcept:
        memcpy(self.point.x, self.trial, self.size * sizeof(double))
        self.r, self.trial_r = self.trial_r, self.r
        self.point.value, self.is_new_point = value, True

    cdef int linearise(self) except -1:
        self.phase = JACOBIAN
        return self.jacobian.begin(self.point.x)

    cdef int end(self, int outcome) except -1:
        self.monitor.outcome, self.phase = outcome, NOTHING
        self.monitor.finish(&self.point, NULL)
        if outcome == Outcome.MAX_ITER and self.tol and self.failure == Failure.NONE:
            self.find_runaway()
        return 0

    cdef void find_runaway(self) noexcept:
        """Name the unknown that has grown most, if it has grown far and is still at its largest."""
        cdef Py_ssize_t j
        cdef double size, most = RUNAWAY
        for j in range(self.size):
            size = fabs(self.point.x[j])
            if size > most * self.first_sizes[j] and size > self.jacobian.sizes[j] / 2:
                self.failure, self.culprit, most = Failure.GROWTH, j, size / self.first_sizes[j]

    cdef int cut_short(self) except -1:
        """End at the latest point, after `OutOfCalls`. Its Jacobian may be incomplete."""
        cdef Py_ssize_t i
        if self.is_new_point:
            self.monitor.observe(&self.point, NULL, self.rate)
        for i in range(self.size * self.m):
            self.jacobian.columns[i] = NAN
        self.failure = Failure.OUT_OF_CALLS
        return self.end(Outcome.MAX_ITER)

    # The rest serves `examination.py`, and the results.

    @property
    def x(self):
        return to_array(self.point.x, self.size)

    @property
    def values(self):
        return to_array(self.r, self.m)

    @property
    def data(self):
        return self.residuals.data(self.jacobian.curve)

    @property
    def columns(self):
        return to_array(self.jacobian.columns, self.size * self.m).reshape(self.size, self.m)

    @property
    def bounds(self):
        return to_array(self.low, self.size), to_array(self.high, self.size)

    @property
    def sizes(self):
        return to_array(self.jacobian.sizes, self.size)

    @property
    def lengths(self):
        return to_array(self.jacobian.lengths, self.size)

    @property
    def is_slow(self):
        return self.n_slow >= self.patience

    def given_columns(self):
        """The user's Jacobian at x, or None."""
        jacobian = self.residuals.jacobian
        return None if jacobian is None else jacobian(self.jacobian.curve, self.x)

    def values_at(self, const double[:, ::1] points):
        """The residuals at some points, a row each. Each point is first moved into the box."""
        cdef Py_ssize_t j, k
        values = np.full((points.shape[0], self.m), NAN)
        cdef double[:, ::1] out = values
        for k in range(points.shape[0]):
            for j in range(self.size):
                self.work[j] = min(max(points[k, j], self.low[j]), self.high[j])
            if all_finite(self.work, self.size):
                self.jacobian.ask(self.work, &out[k, 0])
        self.residuals.flush()
        return values

    def use_steps(self, const double[::1] steps, const double[::1] norms, double noise):
        """Take central differences from now on. These steps suit these norms of the columns."""
        cdef Jacobian jacobian = self.jacobian
        cdef Py_ssize_t j
        cdef double length
        jacobian.terms = max(jacobian.data_size, self.point.value)
        for j in range(self.size):
            jacobian.terms = max(jacobian.terms, fabs(self.point.x[j]) * norms[j])
        jacobian.is_central = True
        jacobian.noise_share = max(DBL_EPSILON, noise / jacobian.terms if jacobian.terms else 0)
        for j in range(self.size):
            length = steps[j] * sqrt(max(steps[j] * norms[j] / jacobian.noise(), 1))
            length = min(length, max(jacobian.sizes[j], jacobian.terms / norms[j]))
            jacobian.measured_lengths[j] = length if norms[j] and isfinite(length) else 0
            jacobian.steps[j], self.units[j] = steps[j], 0

    def move(self, x, values):
        from_array(x, self.trial, self.size)
        from_array(values, self.trial_r, self.m)
        self.move_to_trial(norm(self.trial_r, self.m))
        self.rate = 1

    def resume(self, Py_ssize_t patience):
        """Go on, until that many steps in a row have been slow."""
        self.radius, self.last_offset, self.n_slow, self.patience = 0, 0, 0, patience
        self.linearise()

    def conclude(self, Failure failure, Py_ssize_t culprit, conclusion):
        """At a minimum, the `conclusion` is a `Conclusion`. Otherwise it is None."""
        self.failure, self.culprit, self.conclusion = failure, culprit, conclusion
        if conclusion is not None:
            from_array(conclusion.columns.reshape(-1), self.jacobian.columns, self.size * self.m)
        self.end(Outcome.CONVERGED if failure == Failure.NONE else Outcome.STALLED)

    def release(self):
        """Let go of the monitor, which refers back to the search, so both are freed at once."""
        self.monitor = None
