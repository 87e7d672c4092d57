"""The objective of a linear model, as a sum over rows."""

from functools import partial
from operator import add, methodcaller
cimport cython
from libc.math cimport INFINITY, fabs, frexp, ldexp, sqrt
from libc.string cimport memcmp

from gdfast._data.data cimport Data
from gdfast._kernels.dispatch cimport kernels
from gdfast._kernels.table cimport Loss, LossKind, Pass, PassKind, Rows, Scaling
from gdfast._linalg.vectors cimport copy_vector
from gdfast._runtime.memory cimport from_array, to_array
from gdfast._solvers.objective cimport Objective, Point, is_finite, new_point

from numpy import empty

from gdfast._data.merging import add_each
from gdfast._losses.family import NAMES, SQUARED

cdef enum:
    SAMPLE_ROWS = 64  # rough units are enough, since the Gram matrix centres and scales exactly

cdef double SMALLEST_SPREAD = 1e-300  # its inverse is still finite
cdef double LARGEST_ROOT_PENALTY = 1e100  # its square leaves room for sums


cdef inline double usable_spread(double spread, double centre) noexcept nogil:
    if spread > SMALLEST_SPREAD:
        return spread
    return fabs(centre) if fabs(centre) > SMALLEST_SPREAD else 1


def rebuild(settings, units, double softness, Data data):
    """What `RowObjective.blueprint` calls."""
    cdef RowObjective rows = RowObjective(data, *settings)
    if units is not None:
        from_array(units[0], rows.centre + 1, data.n_cols)
        from_array(units[1], rows.scale + 1, data.n_cols)
        rows.adopt_units(units[2], 1 / units[3])
    rows.softness = softness
    return rows


def work_on_part(blueprint, work, part):
    return work(blueprint(part))


@cython.final
@cython.no_gc
cdef class RowObjective(Objective):
    """The weighted mean loss plus the penalties. Each output has `width` parameters, and the
    first of them is its intercept.

    It starts in the user's units. Given units of its own, it sees centred and scaled columns and
    target, so that solvers meet numbers near 1 whatever the data. Without an intercept nothing is
    centred, and the gradient of that parameter is zero.
    """

    def __init__(self, Data data not None, double l2, bint fit_intercept, loss=SQUARED,
                 double l1=0):
        cdef Py_ssize_t j, size, width = data.n_cols + 1
        self.data, self.loss, self.l2, self.l1 = data, loss, l2, l1
        self.rows.loss, self.fit_intercept, self.outputs = data.rows.loss, fit_intercept, 1
        self.read(data)
        if loss is not SQUARED:
            name, self.outputs, delta, self.constant = loss
            self.rows.loss = Loss(NAMES.index(name), self.outputs, delta, 0)
            self.absolute_noise = self.relative_noise * fabs(self.constant)
        self.width, self.size = width, self.outputs * width
        size = self.size
        self.centre, self.scale = self.arena.vector(width), self.arena.vector(width)
        self.penalty, self.coef = self.arena.vector(size), self.arena.vector(size)
        self.sums = self.arena.block(size + 1)
        self.scaling = Scaling(self.centre, self.scale, NULL, 0, 1)
        self.shrinkage = self.arena.vector(size) if l1 else NULL
        for j in range(width):
            self.scale[j] = 1
        self.set_penalties()

    cdef void read(self, Data data) noexcept nogil:
        """Take in the rows, which may be new. Sums over parts come weighted by their shares."""
        cdef Loss loss = self.rows.loss
        self.rows, self.per_weight = data.rows, 1
        self.rows.loss = loss
        if data.is_in_memory:
            self.per_weight = data.share / (data.total_weight * data.rows.weight_scale)

    cdef void set_penalties(self) noexcept nogil:
        cdef double root = sqrt(self.l2)
        cdef Py_ssize_t c, j
        for c in range(self.outputs):
            for j in range(1, self.width):
                self.penalty[c * self.width + j] = self.l2 if not self.has_units else min(
                    (root * self.scale[j]) * (root * self.scale[j]), 1e300)
                if self.l1:
                    self.shrinkage[c * self.width + j] = min(
                        self.l1 * self.scale[j] * self.scaling.y_factor, 1e300)

    def like(self, Data data=None):
        """The same objective in the user's units, perhaps on other rows."""
        return RowObjective(data or self.data, self.l2, self.fit_intercept, self.loss, self.l1)

    def blueprint(self):
        """A function from other rows to this objective on them, in these units. It pickles."""
        settings = self.l2, self.fit_intercept, self.loss, self.l1
        return partial(rebuild, settings, self.units if self.has_units else None, self.softness)

    def gather(self, work, merge=add):
        """`work` of this objective on each part of the rows, merged."""
        if self.data.is_in_memory:
            return work(self)
        return self.data.gather(partial(work_on_part, self.blueprint(), work), merge)

    @property
    def units(self):
        """The columns' centres and scales, and the target's centre and factor."""
        return (to_array(self.centre + 1, self.width - 1),
                to_array(self.scale + 1, self.width - 1),
                self.scaling.y_centre, self.scaling.y_factor)

    @property
    def penalties(self):
        return to_array(self.penalty, self.size)

    def use_units(self, centre, spread, double y_centre, double y_spread):
        from_array(centre, self.centre + 1, self.width - 1)
        from_array(spread, self.scale + 1, self.width - 1)
        self.invert_spreads()
        self.adopt_units(y_centre, y_spread)

    def use_units_of(self, RowObjective other not None):
        cdef Py_ssize_t j
        for j in range(self.width):
            self.centre[j], self.scale[j] = other.centre[j], other.scale[j]
        self.adopt_units(other.scaling.y_centre, 1 / other.scaling.y_factor)

    @property
    def softness(self):
        return self.rows.loss.softness

    @softness.setter
    def softness(self, double softness):
        self.rows.loss.softness = softness

    def add_ridge(self, double strength):
        """Penalise every coefficient by this much more, in this objective's own units."""
        cdef Py_ssize_t j
        for j in range(self.size):
            self.penalty[j] += strength if j % self.width else 0

    def use_sample_units(self):
        """Take rough units from a few rows spread over the data."""
        if not self.data.is_in_memory:
            return self.use_units(*self.data.rough_units(self.fit_intercept))
        self.look_at_sample()
        self.invert_spreads()
        self.adopt_units(self.centre[0], self.scale[0])

    def sample_extent(self):
        """The rough centre and spread of the target and then each column. It spoils the units."""
        self.look_at_sample()
        return to_array(self.centre, self.width), to_array(self.scale, self.width)

    cdef int look_at_sample(self) except -1:
        cdef const Rows* rows = &self.data.rows
        cdef Py_ssize_t i = 0, j, k, taken = 0, d = self.width - 1, n = rows.X.n_rows
        cdef Py_ssize_t wanted = min(8 + n // 128, SAMPLE_ROWS)
        # The target rides along as entry 0. Differences from the first row are summed, which
        # gives a constant column its exact centre.
        cdef double* first = self.arena.block(self.width)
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
        if self.data.is_sparse:  # a Gram matrix cannot see what implicit centring has cost it
            self.store_centres()
            for j in range(1, d + 1):
                self.centre[j] = self.scaling.stored_centre[j] if self.scaling.stored_centre else 0
        return 0

    cdef void invert_spreads(self) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(1, self.width):
            self.scale[j] = 1 / max(usable_spread(self.scale[j], self.centre[j]),
                                    sqrt(self.l2) / LARGEST_ROOT_PENALTY)

    cdef void adopt_units(self, double y_centre, double y_spread) except *:
        self.set_units(y_centre, y_spread)
        if self.data.is_sparse and self.data.is_in_memory:
            self.store_centres()

    cdef void set_units(self, double y_centre, double y_spread) noexcept nogil:
        cdef int exponent
        self.centre[0], self.scale[0], self.has_units = 0, 1, True
        if self.rows.loss.kind == LossKind.SQUARED or self.rows.loss.kind == LossKind.HUBER:
            frexp(usable_spread(y_spread, y_centre), &exponent)
            self.rows.loss.delta *= ldexp(1, 1 - exponent) / self.scaling.y_factor
            self.scaling.y_centre, self.scaling.y_factor = y_centre, ldexp(1, 1 - exponent)
        self.set_penalties()

    cdef int store_centres(self) except -1:
        cdef double* stored = NULL
        cdef Py_ssize_t j
        for j in self.data.full_columns.tolist():
            if stored == NULL:
                stored = self.arena.vector(self.width)
            stored[1 + j] = self.centre[1 + j]
        self.scaling.stored_centre = stored
        return 0

    cdef int run(self, PassKind kind, double* result, double* per_row) except -1 nogil:
        cdef Pass task
        if not self.data.is_in_memory:
            with gil:
                return self.run_on_parts(kind, result)
        task.kind, task.single, task.rows, task.scaling = kind, self.single, self.rows, self.scaling
        task.coef, task.direction, task.per_row = self.coef, self.direction, per_row
        kernels.plan(&task)
        return self.data.reducer.run(&task, result)

    cdef Py_ssize_t result_size(self, PassKind kind) noexcept nogil:
        cdef Py_ssize_t square = (self.width + 1) * (self.width + 1)
        if kind == PassKind.MOMENTS:
            return 3 * self.width + 1
        if kind == PassKind.HESSIAN:
            return 1 + self.size + max(self.outputs * (self.outputs - 1) // 2, 1) * square
        return square if kind == PassKind.GRAM else 1 + self.size

    cdef int run_on_parts(self, PassKind kind, double* result) except -1:
        direction = to_array(self.direction, self.size) if kind == PassKind.HESSIAN_TIMES else None
        work = methodcaller("partial_sums", <int>kind, self.single, to_array(self.coef, self.size),
                            direction)
        return from_array(self.gather(work), result, self.result_size(kind))

    def partial_sums(self, PassKind kind, bint single, coef, direction):
        """This part's share of the result of a pass."""
        cdef double[::1] out
        out = result = empty(self.result_size(kind))
        self.single = single
        from_array(coef, self.coef, self.size)
        if direction is not None:
            self.direction = self.arena.vector(self.size)
            from_array(direction, self.direction, self.size)
        with nogil:
            self.run(kind, &out[0], NULL)
        result *= self.per_weight
        return result

    cdef void unscale(self, const double* x, double* coef) noexcept nogil:
        cdef Py_ssize_t c, j
        for c in range(self.outputs):
            for j in range(self.width):
                coef[c * self.width + j] = x[c * self.width + j] * self.scale[j]

    cdef double rescale(self, const double* x, double* gradient) noexcept nogil:
        """The gradient from the last pass's sums. It returns the penalties."""
        cdef double pull, total = 0
        cdef Py_ssize_t c, j, k
        for c in range(self.outputs):
            for j in range(self.width):
                k = c * self.width + j
                pull = self.penalty[k] * x[k]
                gradient[k] = self.sums[1 + k] * self.scale[j] * self.per_weight + pull
                total += pull * x[k] / 2
            if not self.fit_intercept:
                gradient[c * self.width] = 0
        for k in range(self.size if self.shrinkage != NULL else 0):
            total += self.shrinkage[k] * fabs(x[k])
        return total

    cdef int evaluate(self, Point* point) except -1 nogil:
        """If it `wants_hessian`, the squares of a HESSIAN pass are left after the gradient."""
        cdef PassKind kind = PassKind.EXACT_GRADIENT if self.exact else PassKind.GRADIENT
        if self.known.x != NULL and memcmp(point.x, self.known.x, self.size * sizeof(double)) == 0:
            copy_vector(self.known.gradient, point.gradient, self.size)
            point.value, self.known.x = self.known.value, NULL  # good for one first step only
            self.wants_hessian = False  # if the pass that made it known brought one, that holds
            return 0
        self.has_hessian, self.wants_hessian = self.wants_hessian, False
        self.unscale(point.x, self.coef)
        self.run(PassKind.HESSIAN if self.has_hessian else kind, self.sums, NULL)
        point.value = self.sums[0] * self.per_weight + self.constant
        point.value += self.rescale(point.x, point.gradient)
        return 0

    def start_value(self, user):
        """The value at the user's parameters, which a run from there need not compute again."""
        cdef Point point
        new_point(self.arena, self.size, &point)
        from_array(user, point.gradient, self.size)
        self.from_user(point.gradient, point.x)
        with nogil:
            self.evaluate(&point)
        self.known = point
        return point.value if is_finite(&point, self.size) else INFINITY

    cdef int make_room_for_hessians(self) except -1:
        self.sums = self.arena.block(self.result_size(PassKind.HESSIAN))
        return 0

    cdef int hessian_times(self, const Point* point, const double* v, double* out) except -1 nogil:
        if self.direction == NULL:
            with gil:
                self.direction = self.arena.vector(self.size)
        self.unscale(point.x, self.coef)
        self.unscale(v, self.direction)
        self.run(PassKind.HESSIAN_TIMES, self.sums, NULL)
        self.rescale(v, out)
        return 0

    def probe(self, direction):
        """v'Hv / 2 and Hv for the unpenalised least-squares Hessian H, from the rows themselves."""
        if not self.data.is_in_memory:
            return self.gather(methodcaller("probe", direction), add_each)
        cdef RowObjective blind = RowObjective(self.data, 0, self.fit_intercept)
        blind.centre, blind.scale, blind.rows.offset = self.centre, self.scale, NULL
        blind.scaling = self.scaling
        blind.scaling.y_centre = blind.scaling.y_factor = 0  # every target reads as zero
        return blind.at(direction)[:2]

    def margins(self, x):
        """A row of predictions per output, without the offset."""
        return self.planes(x, PassKind.PREDICTIONS, self.outputs)

    def row_terms(self, x):
        """Per output, each row's slope and curvature, times its share of the total weight.

        For classes, the second is the probability times the root of that share.
        """
        slopes, curvatures = self.planes(x, PassKind.ROW_TERMS, 2 * self.outputs).reshape(
            2, self.outputs, -1)
        slopes *= self.per_weight
        curvatures *= self.per_weight if self.outputs == 1 else sqrt(self.per_weight)
        return slopes, curvatures

    def planes(self, x, PassKind kind, Py_ssize_t count):
        cdef double total
        result = empty((count, self.data.n_rows))
        cdef double[:, ::1] out = result
        from_array(x, self.coef, self.size)
        self.unscale(self.coef, self.coef)
        with nogil:
            self.run(kind, &total, &out[0, 0])
        return result

    cdef void from_user(self, const double* user, double* x) noexcept nogil:
        cdef double high, low
        cdef Py_ssize_t _, j
        for _ in range(self.outputs):
            self.coef[0] = 0
            for j in range(1, self.width):
                self.coef[j] = user[j] * self.scaling.y_factor
                x[j] = self.coef[j] / self.scale[j]
            kernels.uncentre(&self.scaling, self.coef, self.width - 1, &high, &low)
            x[0] = (user[0] * self.scaling.y_factor - high) - low
            user += self.width
            x += self.width

    cdef void to_user(self, const double* x, const double* correction, double* user) noexcept nogil:
        cdef double high, low, change, y_scale = 1 / self.scaling.y_factor
        cdef Py_ssize_t c, j
        if not self.has_units:
            Objective.to_user(self, x, correction, user)
            return
        for c in range(self.outputs):
            for j in range(self.width):
                self.coef[j] = x[c * self.width + j] * self.scale[j]
            # The intercept is a difference of large terms, so the correction joins it unrounded.
            kernels.uncentre(&self.scaling, self.coef, self.width - 1, &high, &low)
            for j in range(self.width):
                change = 0 if correction == NULL else correction[c * self.width + j] * self.scale[j]
                user[c * self.width + j] = (self.coef[j] + change) * y_scale
                low += change if j == 0 else -change * self.centre[j]
            user[c * self.width] = (high + low) * y_scale

    cdef void gradient_to_user(self, const double* gradient, double* user) noexcept nogil:
        cdef double first, y_scale = 1 / self.scaling.y_factor
        cdef Py_ssize_t _, j
        if not self.has_units:
            Objective.gradient_to_user(self, gradient, user)
            return
        for _ in range(self.outputs):
            first = gradient[0]
            for j in range(self.width):
                user[j] = (gradient[j] / self.scale[j] + self.centre[j] * first) * y_scale
            gradient += self.width
            user += self.width

    cdef void gradient_from_user(self, const double* user, double* gradient) noexcept nogil:
        """For one output."""
        cdef Py_ssize_t j
        for j in range(self.width):
            gradient[j] = (
                (user[j] - self.centre[j] * user[0]) * self.scale[j] * self.scaling.y_factor)

    cdef double value_to_user(self, double value) noexcept nogil:
        return max(value, 0) / self.scaling.y_factor / self.scaling.y_factor
