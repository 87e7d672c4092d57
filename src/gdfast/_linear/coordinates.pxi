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
    MAX_SEARCHES = 8


cdef struct Column:
    const int32_t* rows
    const double* values
    Py_ssize_t length


cdef inline double column_dot(const Column* column, const double* vector) noexcept nogil:
    cdef Py_ssize_t _, i, e = 0
    cdef double[4] sums = [0, 0, 0, 0]  # Independent sums let the loads overlap.
    for _ in range(column.length >> 2):
        for i in range(4):
            sums[i] += column.values[e + i] * vector[column.rows[e + i]]
        e += 4
    for e in range(e, column.length):
        sums[0] += column.values[e] * vector[column.rows[e]]
    return (sums[0] + sums[1]) + (sums[2] + sums[3])


cdef struct Member:  # Of the support. Products read these in order, which keeps them in the cache.
    Column column
    Py_ssize_t parameter, offset  # The offset is that of its output in a `state`.
    double damping, inverse_diagonal
    double least, greatest  # These changes take it to a bound or a kink.


@cython.final
cdef class CoordinateDescent:
    cdef RowObjective objective
    cdef Arena arena  # It holds the `support`, which has room for `capacity` members.
    cdef object stored  # It owns the memory of the `columns`, whose first is the intercept's.
    cdef Column* columns
    cdef const double[::1] shifts
    cdef const double[:, ::1] h, q
    cdef Py_ssize_t n, outputs, width, state_size
    cdef Py_ssize_t* working  # The parameters that are in use, or that should come into use.
    cdef Member* support
    cdef const int64_t[::1] order  # The columns by length, so that the ends of loops are predicted.
    cdef Py_ssize_t n_working, n_joining, n_changed, sweeps, capacity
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
    cdef Py_ssize_t most_sweeps  # A product with the Hessian counts as a sweep too.
    cdef double curvature, deadline
    cdef bint finished

    def __init__(self, RowObjective objective not None):
        cdef Arena arena = objective.arena
        cdef Py_ssize_t size = objective.size
        self.objective, self.n = objective, objective.rows.data.n_rows
        self.outputs, self.width = objective.rows.outputs, objective.rows.width
        self.state_size = (self.outputs + (self.outputs > 1)) * self.n
        self.state, self.trial_state = arena.block(self.state_size), arena.block(self.state_size)
        self.working = <Py_ssize_t*>arena.block(size)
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
        self.order = np.r_[0, 1 + np.argsort(-np.diff(stored.starts), kind="stable")]
        return 0

    cdef Py_ssize_t find_working_set(self, const Point* point) noexcept nogil:
        cdef const double* slopes = self.objective.subgradient(point, self.gradient)
        cdef Py_ssize_t c, j, k
        self.n_working = self.n_joining = 0
        for c in range(self.outputs):
            for j in range(self.width):
                k = c * self.width + (j if self.columns == NULL else self.order[j])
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
            if self.n_working > self.capacity:
                self.arena, self.capacity = Arena.__new__(Arena), 2 * self.n_working
                self.support = <Member*>self.arena.block(self.capacity * sizeof(Member) // 8)
        rounding = self.prepare(point)
        self.sweeps, self.finished = 0, False
        while not self.finished and self.sweeps < self.most_sweeps:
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
            self.find_working_set(point)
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

    cdef inline Py_ssize_t output_of(self, Py_ssize_t k) noexcept nogil:
        return 0 if k < self.width else k // self.width  # Most fits are spared the division.

    cdef inline double collect(self, Py_ssize_t k) noexcept nogil:
        """What the changes in the `state` add to the loss's slope in parameter k."""
        cdef Py_ssize_t e, c = self.output_of(k)
        cdef const Column* column = self.columns + k - c * self.width
        cdef const double* shared = self.state + self.outputs * self.n
        cdef double total = column_dot(column, self.state + c * self.n)
        for e in range(column.length if self.outputs > 1 else 0):
            total -= column.values[e] * self.q[c, column.rows[e]] * shared[column.rows[e]]
        return total

    cdef inline void spread(self, Py_ssize_t k, double change) noexcept nogil:
        """Add a change of parameter k to the `state`."""
        cdef Py_ssize_t e, c = self.output_of(k)
        cdef Column column = self.columns[k - c * self.width]
        cdef const double* h = &self.h[c, 0]
        cdef double* own = self.state + c * self.n
        cdef double* shared = self.state + self.outputs * self.n
        for e in range(column.length):
            own[column.rows[e]] += change * column.values[e] * h[column.rows[e]]
        for e in range(column.length if self.outputs > 1 else 0):
            shared[column.rows[e]] += change * column.values[e] * self.q[c, column.rows[e]]

    cdef inline double slope(self, Py_ssize_t k) noexcept nogil:
        return self.gradient[k] + self.collect(k) + (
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
                self.spread(k, change)
                self.x[k], gain = target, gain + self.diagonal[k] * change * change
        return gain

    cdef void find_state(self, const double* v, Py_ssize_t count) noexcept nogil:
        """Put in `trial_state` what a change of v on the support would add to the rows' slopes.

        For classes, the sum is at once taken from each output's term, and then set to zero.
        """
        cdef Py_ssize_t a, c, e, i
        cdef Column column
        cdef double change
        cdef double* own
        cdef const double* weights
        cdef double* shared = self.trial_state + self.outputs * self.n
        memset(self.trial_state, 0, self.state_size * sizeof(double))
        for a in range(count):
            column, own = self.support[a].column, self.trial_state + self.support[a].offset
            change = v[a]
            for e in range(column.length):
                own[column.rows[e]] += change * column.values[e]
        for c in range(self.outputs):
            own, weights = self.trial_state + c * self.n, &self.q[c, 0]
            for i in range(self.n if self.outputs > 1 else 0):
                shared[i] += weights[i] * own[i]
            weights = &self.h[c, 0]
            for i in range(self.n):
                own[i] *= weights[i]
        if self.outputs > 1:
            for c in range(self.outputs):
                for i in range(self.n):
                    self.trial_state[c * self.n + i] -= self.q[c, i] * shared[i]
            memset(shared, 0, self.n * sizeof(double))

    cdef double multiply(self, const double* v, Py_ssize_t count) noexcept nogil:
        """Put the support's Hessian times v in `image`, and return the curvature along v."""
        cdef Py_ssize_t a
        cdef const Member* member
        self.sweeps += 1
        self.find_state(v, count)
        for a in range(count):
            member = self.support + a
            self.image[a] = member.damping * v[a] + column_dot(
                &member.column, self.trial_state + member.offset)
        return dot(v, self.image, count)

    cdef Py_ssize_t find_support(self) noexcept nogil:
        cdef Py_ssize_t a, c, k, count = 0
        cdef double x, l1
        for a in range(self.n_working):
            k = self.working[a]
            c, x, l1 = self.output_of(k), self.x[k], self.objective.l1[k]
            if self.diagonal[k] > 0 and not self.is_held(k, x):
                self.support[count] = Member(
                    self.columns[k - c * self.width], k, c * self.n,
                    self.objective.ridge[k] + DIAGONAL_DAMPING * self.diagonal[k],
                    1 / self.diagonal[k], limit_of(x, -1, l1, self.lower(k), self.upper(k)) - x,
                    limit_of(x, 1, l1, self.lower(k), self.upper(k)) - x)
                self.downhill[count] = -self.slope(k) - copysign(l1, x)
                count += 1
        return count

    cdef int solve_on_support(self, double goal) except -1 nogil:
        """Conjugate gradients, preconditioned by the diagonal.

        They stop once projecting the change would lose more than a finer solve could gain. On
        dependent columns the model may fall without end, and only that stops them.
        """
        cdef Py_ssize_t a, count = self.find_support()
        cdef double square = 0, previous, curvature, length, excess, lost
        for a in range(count):
            self.change[a], self.residual[a] = 0, self.downhill[a]
            self.direction[a] = self.residual[a] * self.support[a].inverse_diagonal
            square += self.residual[a] * self.direction[a]
        while square > goal and self.sweeps < self.most_sweeps:
            curvature = self.multiply(self.direction, count)
            if not curvature > 0:
                break
            length = square / curvature
            add_scaled(length, self.direction, self.change, count)
            add_scaled(-length, self.image, self.residual, count)
            previous, square, lost = square, 0, 0
            for a in range(count):
                self.image[a] = self.residual[a] * self.support[a].inverse_diagonal
                square += self.residual[a] * self.image[a]
                excess = self.change[a] - self.projected(a, 1)
                if excess:
                    lost += excess * excess / self.support[a].inverse_diagonal
            if lost > square:
                break
            length = square / previous
            for a in range(count):
                self.direction[a] = self.image[a] + length * self.direction[a]
            check_signals(&self.deadline)
        self.search(count)
        return 0

    cdef inline double projected(self, Py_ssize_t a, double length) noexcept nogil:
        """This share of member a's change, but none that passes a bound or kink."""
        return min(max(length * self.change[a], self.support[a].least), self.support[a].greatest)

    cdef void search(self, Py_ssize_t count) noexcept nogil:
        """Take the longest projected step that lowers the model, of a few.

        The last ends at the first bound or kink. It needs no projection, so it is always downhill.
        """
        cdef Py_ssize_t a, trial
        cdef double length = 1, first = 1
        for a in range(count):
            if self.projected(a, 1) != self.change[a]:
                first = min(first, self.projected(a, 1) / self.change[a] * (1 + 4 * DBL_EPSILON))
        for trial in range(MAX_SEARCHES):
            length = first if trial == MAX_SEARCHES - 1 else max(length, first)
            for a in range(count):
                self.direction[a] = self.projected(a, length)
            if self.multiply(self.direction, count) / 2 < dot(self.downhill, self.direction, count):
                add_scaled(1, self.trial_state, self.state, self.state_size)
                for a in range(count):
                    self.move(self.support + a, self.direction[a])
                return
            if length == first:
                return
            length /= 4

    cdef inline void move(self, const Member* member, double change) noexcept nogil:
        """One that reaches a bound ends exactly there."""
        cdef Py_ssize_t k = member.parameter
        if change == member.least or change == member.greatest:
            self.x[k] = limit_of(
                self.x[k], change, self.objective.l1[k], self.lower(k), self.upper(k))
        else:
            self.x[k] = min(max(self.x[k] + change, self.lower(k)), self.upper(k))
