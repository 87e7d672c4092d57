# The Newton step under l1 or bounds, when too many coefficients are in use to factor their Hessian.
#
# It minimises the same quadratic model as `ProximalStep`, but takes products with the Hessian from
# the columns of X. Sweeps of coordinate descent find the support. Once that hardly changes,
# conjugate gradients solve on it, and a projected search keeps their step within the signs and the
# bounds (Moré and Toraldo, 1991).
#
# A change u in the predictions changes row i's slope for output c by h[c, i] * u[c, i], less
# q[c, i] * sum(q[:, i] * u[:, i]) for classes. A `state` holds the first term for each output, and
# then that sum.

cdef enum:
    MAX_SWEEPS = 500  # A product with the Hessian counts as a sweep too.
    MAX_SEARCHES = 8


cdef struct Column:
    const int32_t* rows
    const double* values
    Py_ssize_t length


@cython.final
cdef class CoordinateDescent:
    cdef RowObjective objective
    cdef object stored  # It owns the memory of the `columns`, whose first is the intercept's.
    cdef Column* columns
    cdef const double[::1] shifts
    cdef const double[:, ::1] h, q
    cdef Py_ssize_t n, outputs, width, state_size
    cdef Py_ssize_t* working  # The parameters that are in use, or that should come into use.
    cdef Py_ssize_t* support
    cdef Py_ssize_t n_working, n_joining, n_changed, sweeps
    cdef const double* start
    cdef double* x
    cdef double* gradient  # This and `x` are for columns that are not centred.
    cdef double* diagonal
    cdef double* state
    cdef double* trial_state
    cdef double* downhill  # This and the next four have an entry for each member of the support.
    cdef double* residual
    cdef double* change
    cdef double* direction
    cdef double* image
    cdef double curvature, deadline
    cdef bint finished

    def __init__(self, RowObjective objective not None):
        cdef Arena arena = objective.arena
        cdef Py_ssize_t size = objective.size
        self.objective, self.n = objective, objective.rows.data.n_rows
        self.outputs, self.width = objective.rows.outputs, objective.rows.width
        self.state_size = (self.outputs + (self.outputs > 1)) * self.n
        self.state, self.trial_state = arena.block(self.state_size), arena.block(self.state_size)
        self.working, self.support = <Py_ssize_t*>arena.block(size), <Py_ssize_t*>arena.block(size)
        self.x, self.gradient = arena.vector(size), arena.vector(size)
        self.diagonal, self.downhill = arena.block(size), arena.block(size)
        self.residual, self.change = arena.block(size), arena.block(size)
        self.direction, self.image = arena.block(size), arena.block(size)

    cdef int read_columns(self) except -1:
        stored = compress_columns(self.objective.rows)
        cdef const int64_t[::1] starts = stored.starts
        cdef const int32_t[::1] rows = stored.rows, every_row = np.arange(self.n, dtype=np.int32)
        cdef const double[::1] values = stored.values, ones = np.ones(self.n)
        cdef Py_ssize_t j
        self.stored, self.shifts = (stored, every_row, ones), stored.shifts
        self.columns = <Column*>self.objective.arena.block(3 * self.width)
        self.columns[0] = Column(
            &every_row[0], &ones[0], self.n * self.objective.rows.fit_intercept)
        for j in range(self.width - 1):
            self.columns[1 + j] = Column(
                &rows[0] + starts[j], &values[0] + starts[j], starts[j + 1] - starts[j])
        return 0

    cdef Py_ssize_t find_working_set(self, const Point* point) noexcept nogil:
        cdef const double* slopes = self.objective.subgradient(point, self.gradient)
        cdef Py_ssize_t k
        self.n_working = self.n_joining = 0
        for k in range(self.objective.size):
            if slopes[k] or not self.is_held(k, point.x[k]):
                self.working[self.n_working] = k
                self.n_working += 1
                self.n_joining += self.is_held(k, point.x[k])
        return self.n_working

    cdef int solve(self, const Point* point, double tolerance, double* step) except -1 nogil:
        """It is `finished` once the slopes in the working set have shrunk by the `tolerance`."""
        cdef Py_ssize_t a, j, k
        cdef double gain, goal = 0, rounding
        with gil:
            self.read_curvatures(point)
        rounding = self.prepare(point)
        self.sweeps, self.finished = 0, False
        while not self.finished and self.sweeps < MAX_SWEEPS:
            gain = self.sweep()
            goal = goal or max(tolerance * tolerance * gain, rounding)
            self.finished = gain <= goal
            if not self.finished and 50 * self.n_changed <= self.n_working:
                self.solve_on_support(goal / 4)
            check_signals(&self.deadline)
        clear_vector(step, self.objective.size)
        for a in range(self.n_working):
            k, j = self.working[a], self.working[a] % self.width
            step[k] += self.x[k] - point.x[k]
            if j:
                step[k - j] += self.shifts[j - 1] * step[k]
        return 0

    cdef int read_curvatures(self, const Point* point) except -1:
        if self.columns == NULL:
            self.read_columns()
        q = self.objective.rows.row_terms(to_array(point.x, self.objective.size)).curvatures
        h = q * q.sum(axis=0) if self.outputs > 1 else q
        self.h, self.q = h, q
        self.curvature = (h - q * q).sum() / 2 if self.outputs > 1 else h.sum()
        return 0

    cdef double prepare(self, const Point* point) noexcept nogil:
        """Set up the model at the point. It returns the gain that rounding alone would show."""
        cdef Py_ssize_t a, c, e, i, j, k
        cdef double total, rounding = 0
        cdef Column column
        memset(self.state, 0, self.state_size * sizeof(double))
        self.start = point.x
        for a in range(self.n_working):
            k = self.working[a]
            c, j, column, total = k // self.width, k % self.width, self.columns[k % self.width], 0
            for e in range(column.length):
                i = column.rows[e]
                total += column.values[e] * column.values[e] * (
                    self.h[c, i] - (self.q[c, i] * self.q[c, i] if self.outputs > 1 else 0))
            self.x[k], self.diagonal[k] = point.x[k], total + self.objective.ridge[k]
            self.gradient[k] = point.gradient[k] + (
                self.shifts[j - 1] * point.gradient[k - j] if j else 0)
            if self.diagonal[k] > 0:
                rounding += (8 * DBL_EPSILON) ** 2 * (
                    self.gradient[k] ** 2 / self.diagonal[k] + self.diagonal[k] * self.x[k] ** 2)
        return rounding

    cdef inline double lower(self, Py_ssize_t k) noexcept nogil:
        return -INFINITY if self.objective.lower == NULL else self.objective.lower[k]

    cdef inline double upper(self, Py_ssize_t k) noexcept nogil:
        return INFINITY if self.objective.upper == NULL else self.objective.upper[k]

    cdef inline bint is_held(self, Py_ssize_t k, double x) noexcept nogil:
        return is_held_at(x, self.objective.l1[k], self.lower(k), self.upper(k))

    cdef double collect(self, Py_ssize_t k, const double* state) noexcept nogil:
        """What the changes in the `state` add to the loss's slope in parameter k."""
        cdef Column column = self.columns[k % self.width]
        cdef Py_ssize_t _, e = 0, i, c = k // self.width
        cdef const double* own = state + c * self.n
        cdef const double* shared = state + self.outputs * self.n
        cdef double[4] sums = [0, 0, 0, 0]  # Independent sums let the loads overlap.
        for _ in range(column.length // 4):
            for i in range(4):
                sums[i] += column.values[e + i] * own[column.rows[e + i]]
            e += 4
        for e in range(e, column.length):
            sums[0] += column.values[e] * own[column.rows[e]]
        for e in range(column.length if self.outputs > 1 else 0):
            sums[e & 3] -= column.values[e] * self.q[c, column.rows[e]] * shared[column.rows[e]]
        return (sums[0] + sums[1]) + (sums[2] + sums[3])

    cdef void spread(self, Py_ssize_t k, double change, double* state) noexcept nogil:
        """Add a change of parameter k to the `state`."""
        cdef Column column = self.columns[k % self.width]
        cdef Py_ssize_t e, c = k // self.width
        cdef const double* h = &self.h[c, 0]
        cdef double* own = state + c * self.n
        cdef double* shared = state + self.outputs * self.n
        for e in range(column.length):
            own[column.rows[e]] += change * column.values[e] * h[column.rows[e]]
        for e in range(column.length if self.outputs > 1 else 0):
            shared[column.rows[e]] += change * column.values[e] * self.q[c, column.rows[e]]

    cdef inline double slope(self, Py_ssize_t k) noexcept nogil:
        return self.gradient[k] + self.collect(k, self.state) + (
            self.objective.ridge[k] * (self.x[k] - self.start[k]))

    cdef double sweep(self) noexcept nogil:
        """Minimise over each parameter in turn. It returns about twice the gain."""
        cdef Py_ssize_t a, k
        cdef double target, change, gain = 0
        self.sweeps, self.n_changed = self.sweeps + 1, 0
        for a in range(self.n_working):
            k = self.working[a]
            target = coordinate_minimum(self.x[k], self.slope(k), self.diagonal[k],
                                        self.objective.l1[k], self.lower(k), self.upper(k))
            change = target - self.x[k]
            if change:
                self.n_changed += self.is_held(k, target) != self.is_held(k, self.x[k])
                self.spread(k, change, self.state)
                self.x[k], gain = target, gain + self.diagonal[k] * change * change
        return gain

    cdef double multiply(self, const double* v, Py_ssize_t count) noexcept nogil:
        """Put the support's Hessian times v in `image`, and return the curvature along v."""
        cdef Py_ssize_t a, k
        self.sweeps += 1
        memset(self.trial_state, 0, self.state_size * sizeof(double))
        for a in range(count):
            self.spread(self.support[a], v[a], self.trial_state)
        for a in range(count):
            k = self.support[a]
            self.image[a] = self.collect(k, self.trial_state) + v[a] * (
                self.objective.ridge[k] + DIAGONAL_DAMPING * self.diagonal[k])
        return dot(v, self.image, count)

    cdef int solve_on_support(self, double goal) except -1 nogil:
        """Conjugate gradients, preconditioned by the diagonal."""
        cdef Py_ssize_t a, k, blocked, count = 0
        cdef double first = 0, square, previous, curvature
        for a in range(self.n_working):
            k = self.working[a]
            if self.diagonal[k] > 0 and not self.is_held(k, self.x[k]):
                self.downhill[count] = -self.slope(k) - copysign(self.objective.l1[k], self.x[k])
                self.support[count], self.change[count] = k, 0
                self.residual[count] = self.downhill[count]
                self.direction[count] = self.residual[count] / self.diagonal[k]
                first += self.residual[count] * self.direction[count]
                count += 1
        square = first
        while square > goal and self.sweeps < MAX_SWEEPS:
            curvature = self.multiply(self.direction, count)
            if not curvature > 0:
                break
            add_scaled(square / curvature, self.direction, self.change, count)
            add_scaled(-square / curvature, self.image, self.residual, count)
            previous, square, blocked = square, 0, 0
            for a in range(count):
                square += self.residual[a] * self.residual[a] / self.diagonal[self.support[a]]
                blocked += self.projected(a, 1) != self.x[self.support[a]] + self.change[a]
            # The more coefficients would leave the support, the less a finer solve on it is worth.
            if square * count < first * blocked:
                break
            for a in range(count):
                self.direction[a] = self.residual[a] / self.diagonal[self.support[a]] + (
                    square / previous * self.direction[a])
            check_signals(&self.deadline)
        self.search(count)
        return 0

    cdef inline double projected(self, Py_ssize_t a, double length) noexcept nogil:
        """Member a of the support after this share of its change, but not past a bound or kink."""
        cdef Py_ssize_t k = self.support[a]
        cdef double target = self.x[k] + length * self.change[a]
        cdef double limit = limit_of(
            self.x[k], self.change[a], self.objective.l1[k], self.lower(k), self.upper(k))
        return min(target, limit) if self.change[a] > 0 else max(target, limit)

    cdef void search(self, Py_ssize_t count) noexcept nogil:
        """Take the longest projected step that lowers the model, if one of a few does."""
        cdef Py_ssize_t _, a
        cdef double length = 1
        for _ in range(MAX_SEARCHES):
            for a in range(count):
                self.direction[a] = self.projected(a, length) - self.x[self.support[a]]
            if self.multiply(self.direction, count) / 2 < dot(self.downhill, self.direction, count):
                add_scaled(1, self.trial_state, self.state, self.state_size)
                for a in range(count):
                    self.x[self.support[a]] = self.projected(a, length)
                return
            length /= 4
