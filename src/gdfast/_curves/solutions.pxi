# Run a search for each curve, a few at a time, and keep where each one ended.

cdef object INT64 = np.dtype(np.int64), INT8 = np.dtype(np.int8), OBJECT = np.dtype(object)
cdef Py_ssize_t N_COUNTS = Count.DEGREES_OF_FREEDOM + 1


@cython.final
cdef class Solutions:
    """Arrays with a row per curve. `counts` has a column per `Count`, and `roles` holds `Role`s.

    The covariance is `factor @ factor.T`. It has zeros for held unknowns, and is a generalised
    inverse if some are undetermined, in which case `open_moves` has those of the `Conclusion` in
    place of None. Unless the weights are `absolute`, it is scaled by the variance of the residuals.
    """
    cdef readonly object x, factor, open_moves, norms, counts, roles
    cdef double* x_data  # Typed memoryviews would take a hundredth of a small fit's time.
    cdef double* factor_data
    cdef double* norms_data
    cdef int64_t* counts_data
    cdef int8_t* roles_data
    cdef bint absolute

    def __init__(self, Py_ssize_t count, Py_ssize_t n, bint absolute):
        self.x, self.factor, self.norms = empty((count, n)), empty((count, n, n)), empty(count)
        self.open_moves = empty(count, OBJECT)
        self.counts, self.roles = empty((count, N_COUNTS), INT64), empty((count, n), INT8)
        self.x_data, self.factor_data = <double*>data_of(self.x), <double*>data_of(self.factor)
        self.norms_data, self.absolute = <double*>data_of(self.norms), absolute
        self.counts_data = <int64_t*>data_of(self.counts)
        self.roles_data = <int8_t*>data_of(self.roles)

    cdef int store(self, Py_ssize_t row, Search search) except -1:
        cdef Py_ssize_t j, n = search.size
        cdef Py_ssize_t degrees = search.residuals.count_points(search.jacobian.curve)
        cdef int64_t* counts = self.counts_data + row * N_COUNTS
        cdef double spread, x
        cdef bint has_started = isfinite(search.point.value)
        for j in range(n):
            x = search.point.x[j]
            self.x_data[row * n + j] = x if has_started else NAN
            self.roles_data[row * n + j] = Role.FIXED if search.low[j] == search.high[j] else (
                Role.FREE if search.low[j] < x < search.high[j] else Role.AT_BOUND)
            degrees -= search.low[j] < search.high[j]
        if search.conclusion is not None and len(search.conclusion.open_moves):
            self.open_moves[row] = search.conclusion.open_moves
            degrees += len(search.conclusion.open_moves)
            self.roles[row, search.conclusion.undetermined] = Role.UNDETERMINED
            self.roles[row, search.conclusion.idle] = Role.IDLE
        self.norms_data[row] = search.point.value if has_started else NAN
        counts[<int>Count.OUTCOME] = search.monitor.outcome
        counts[<int>Count.FAILURE] = search.failure
        counts[<int>Count.CULPRIT], counts[<int>Count.DEGREES_OF_FREEDOM] = search.culprit, degrees
        counts[<int>Count.N_ITER] = max(search.monitor.n_iter, 0)
        counts[<int>Count.N_EVAL] = search.jacobian.n_eval
        spread = search.point.value / sqrt(degrees) if degrees > 0 else NAN
        if self.absolute:
            spread = 1
        if search.monitor.outcome != Outcome.CONVERGED:
            self.factor[row] = NAN
        elif search.conclusion is None:
            search.model.invert(spread, self.factor_data + row * n * n)
        else:
            self.factor[row] = spread * search.conclusion.factor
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
                try:
                    search.advance()
                    if search.phase == EXAMINATION:
                        examine(search)
                except OutOfCalls:
                    search.cut_short()
                if search.phase == NOTHING:
                    solutions.store(first_row + search.jacobian.curve, search)
                    n_ended += 1
            if search.phase == NOTHING and n_begun < count:
                search.begin(n_begun, &starts[n_begun if starts.shape[0] > 1 else 0, 0], 0)
                n_begun += 1
