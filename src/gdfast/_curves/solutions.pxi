# Run a search for each curve, a few at a time, and keep where each one ended.


@cython.final
cdef class Solutions:
    """Arrays with a row per curve. `counts` has a column per `Count`, and `roles` holds `Role`s.

    `cov` has zeros for held unknowns, and is a generalised inverse if some are undetermined. Unless
    the weights are `absolute`, it is scaled by the variance of the residuals.
    """
    cdef readonly object x, cov, norms, counts, roles
    cdef double[:, ::1] x_view
    cdef double[:, :, ::1] cov_view
    cdef double[::1] norms_view
    cdef int64_t[:, ::1] counts_view
    cdef int8_t[:, ::1] roles_view
    cdef bint absolute

    def __init__(self, Py_ssize_t count, Py_ssize_t n, bint absolute):
        self.x_view = self.x = empty((count, n))
        self.cov_view = self.cov = empty((count, n, n))
        self.norms_view = self.norms = empty(count)
        self.counts_view = self.counts = empty((count, Count.DEGREES_OF_FREEDOM + 1), np.int64)
        self.roles_view = self.roles = empty((count, n), np.int8)
        self.absolute = absolute

    cdef int store(self, Py_ssize_t row, Search search) except -1:
        cdef Py_ssize_t j, n = search.size
        cdef Py_ssize_t degrees = search.residuals.count_points(search.jacobian.curve)
        cdef int64_t* counts = &self.counts_view[row, 0]
        cdef double spread, x
        cdef bint has_started = isfinite(search.point.value)
        for j in range(n):
            x = search.point.x[j]
            self.x_view[row, j] = x if has_started else NAN
            self.roles_view[row, j] = Role.FIXED if search.low[j] == search.high[j] else (
                Role.FREE if search.low[j] < x < search.high[j] else Role.AT_BOUND)
            degrees -= search.low[j] < search.high[j]
        if search.conclusion is not None:
            degrees += search.conclusion.deficiency
            self.roles[row, search.conclusion.undetermined] = Role.UNDETERMINED
        self.norms_view[row] = search.point.value if has_started else NAN
        counts[<int>Count.OUTCOME] = search.monitor.outcome
        counts[<int>Count.FAILURE] = search.failure
        counts[<int>Count.CULPRIT], counts[<int>Count.DEGREES_OF_FREEDOM] = search.culprit, degrees
        counts[<int>Count.N_ITER] = max(search.monitor.n_iter, 0)
        counts[<int>Count.N_EVAL] = search.jacobian.n_eval
        spread = search.point.value / sqrt(degrees) if degrees > 0 else NAN
        if self.absolute:
            spread = 1
        if search.monitor.outcome != Outcome.CONVERGED:
            self.cov[row] = NAN
        elif search.conclusion is None:
            search.model.invert(spread, &self.cov_view[row, 0, 0])
        else:
            factor = spread * search.conclusion.factor
            self.cov[row] = factor @ factor.T
        return 0


def solve(list searches, const double[:, ::1] starts, Py_ssize_t count, examine,
          Solutions solutions not None, Py_ssize_t first_row):
    """Each search takes the next curve when it has ended. `starts` has one row, or one per curve.

    `examine(search)` must resume or conclude a search that is in doubt.
    """
    cdef Search search = searches[0]
    cdef Residuals residuals = search.residuals
    cdef Py_ssize_t n_begun = 0, n_ended = 0
    while n_ended < count:
        residuals.flush()
        for search in searches:
            if search.phase != NOTHING:
                search.advance()
                if search.phase == EXAMINATION:
                    examine(search)
                if search.phase == NOTHING:
                    solutions.store(first_row + search.jacobian.curve, search)
                    n_ended += 1
            if search.phase == NOTHING and n_begun < count:
                search.begin(n_begun, &starts[n_begun if starts.shape[0] > 1 else 0, 0])
                n_begun += 1
