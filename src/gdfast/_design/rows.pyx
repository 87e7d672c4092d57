"""Rows in a solver's units, and the passes that sum a loss over them."""

from functools import partial
from operator import add, methodcaller
cimport cython
from libc.math cimport sqrt

from gdfast._data.data cimport Data
from gdfast._data.units cimport Units
from gdfast._kernels.dispatch cimport kernels
from gdfast._kernels.table cimport Layout, Loss, Matrix, Pass, PassKind, Traits
from gdfast._runtime.memory cimport Arena, from_array, to_array

from numpy import empty

from gdfast._data.merging import add_each
from gdfast._losses.family import RowTerms
from gdfast._losses.squared import SQUARED


cdef void find_slopes(void* owner, const double* y, double* z, Py_ssize_t n) noexcept with gil:
    """For sweeps with a user's loss. An error waits for the pass that follows the sweep."""
    cdef ScaledRows rows = <ScaledRows>owner
    cdef Py_ssize_t i
    if rows.error is None:
        try:
            from_array(rows.family.slopes(to_array(y, n), to_array(z, n)), z, n)
        except BaseException as error:
            rows.error = error
    for i in range(0 if rows.error is None else n):
        z[i] = 0


cdef Loss compiled(family):
    cdef Traits traits = Traits(
        family.is_quadratic, family.is_residual, family.is_robust, family.has_dispersion,
        family.has_classes, family.has_proportions, family.has_counts, family.has_unit_information,
        family.is_canonical, family.is_custom, family.lower_limit, family.upper_limit,
        family.curvature_span, family.variance_share)
    return Loss(family.kind, family.outputs, family.delta, 0, traits, family.parameter, NULL,
                find_slopes, NULL)


cdef Loss LEAST_SQUARES = compiled(SQUARED)


def rebuild(bint fit_intercept, units, family, double tail_curvature, Data data):
    cdef ScaledRows rows = ScaledRows(data, fit_intercept, units, family)
    rows.view.loss.tail_curvature = tail_curvature
    return rows


def work_on_part(blueprint, work, part):
    return work(blueprint(part))


@cython.final
@cython.no_gc
cdef class ScaledRows:
    """`data` as seen in `units`, by default the user's own. It may be in memory or in parts.

    Each of the family's outputs has `width` parameters, and the first of them is its intercept.
    Without `fit_intercept`, the gradient of that parameter is zero. y keeps the user's units unless
    the loss depends on the residual alone.
    """

    def __init__(self, Data data not None, bint fit_intercept, Units units=None, family=SQUARED):
        self.view.loss = LEAST_SQUARES if family is SQUARED else compiled(family)
        self.view.loss.owner = <void*>self
        if units is None:
            units = Units(data.n_cols)
        elif not (self.view.loss.traits.is_residual or units.is_identity):
            units = units.with_target(0, 1)
        self.data, self.fit_intercept, self.units, self.family = data, fit_intercept, units, family
        self.outputs, self.width = self.view.loss.outputs, data.n_cols + 1
        self.size, self.delta = self.outputs * self.width, self.view.loss.delta
        self.arena = Arena.__new__(Arena)
        self.coef, self.sums = self.arena.vector(self.size), self.arena.block(self.size + 1)
        self.read(data)
        if data.is_sparse and data.is_in_memory and not units.is_identity:
            self.centre_full_columns()

    cdef void read(self, Data data) noexcept nogil:
        """Take in these rows and the present units. Groups and streams change them in place."""
        cdef Loss loss = self.view.loss
        self.view, self.scaling = data.rows, self.units.scaling()
        self.view.loss = loss
        self.view.loss.delta = self.delta * self.units.y_factor
        self.per_weight = 1  # Sums over parts arrive already weighted by their shares.
        if data.is_in_memory:
            self.per_weight = data.share / (data.total_weight * data.rows.weight_scale)

    cdef int centre_full_columns(self) except -1:
        """Have the kernels centre each entry of the sparse columns that have no gaps."""
        cdef double* stored = NULL
        cdef Py_ssize_t j
        for j in self.data.full_columns.tolist():
            if stored == NULL:
                stored = self.arena.vector(self.width)
            stored[1 + j] = self.units.centres[1 + j]
        self.scaling.stored_centre = stored
        return 0

    def blueprint(self, Units units=None):
        """A function that reads other rows as these are read, or in other units. It pickles."""
        return partial(rebuild, self.fit_intercept, units or self.units, self.family,
                       self.view.loss.tail_curvature)

    def gather(self, work, merge=add):
        """`work` of the `ScaledRows` of each part, merged."""
        if self.data.is_in_memory:
            return work(self)
        return self.data.gather(partial(work_on_part, self.blueprint(), work), merge)

    cdef int run(self, PassKind kind, bint single, double* result, double* per_row) except -1 nogil:
        """One pass at `coef`. Its `result` times `per_weight` is a mean over the rows."""
        cdef Pass task
        if not self.data.is_in_memory:
            with gil:
                return self.run_on_parts(kind, single, result)
        if self.view.loss.traits.is_custom and kind in (
                PassKind.GRADIENT, PassKind.HESSIAN, PassKind.HESSIAN_TIMES, PassKind.ROW_TERMS):
            with gil:
                self.supply_terms(kind)
        task.kind, task.single, task.rows, task.scaling = kind, single, self.view, self.scaling
        task.coef, task.direction, task.per_row = self.coef, self.direction, per_row
        kernels.configure(&task)
        if task.table_size:
            self.supply_tables(&task)
        return self.data.reducer.run(&task, result)

    cdef int supply_terms(self, PassKind kind) except -1:
        """Have a user's loss compute its terms at `coef`, unless the last pass was there too."""
        cdef double total, damping = self.view.loss.tail_curvature
        cdef double[:, ::1] planes
        error, self.error = self.error, None
        if error is not None:
            raise error
        # Only standard errors and the test of a minimum can take negative curvatures.
        least = None if kind == PassKind.ROW_TERMS and not damping else damping
        place = self.data, least, self.view.X.n_cols, to_array(self.coef, self.size).tobytes()
        if place == self.given_at:
            return 0
        if self.given is None or self.given.shape[1] != self.data.n_rows:
            self.given = empty((4, self.data.n_rows))  # The last plane has the predictions.
        planes, self.given_at = self.given, None
        self.view.loss.given = &planes[0, 0]
        with nogil:
            self.run(PassKind.PREDICTIONS, False, &total, &planes[3, 0])
        self.family.fill_terms(self.data, self.given[3], least, self.given[:3])
        self.given_at = place
        return 0

    cdef int supply_tables(self, Pass* task) except -1 nogil:
        if self.tables == NULL:
            with gil:  # `intercept_loss` reads no sparse rows, so the size is always the same.
                self.tables = self.arena.block(2 * task.table_size)
        kernels.interleave(task, self.coef, self.tables)
        if task.kind == PassKind.HESSIAN_TIMES:
            kernels.interleave(task, self.direction, self.tables + task.table_size)
        task.coef, task.direction = self.tables, self.tables + task.table_size
        return 0

    cdef Py_ssize_t result_size(self, PassKind kind) noexcept nogil:
        cdef Py_ssize_t square = (self.width + 1) * (self.width + 1)
        if kind == PassKind.MOMENTS:
            return 3 * self.width + 1
        if kind == PassKind.HESSIAN or kind == PassKind.SCATTER:
            return 1 + self.size + max(self.outputs * (self.outputs - 1) // 2, 1) * square
        if kind == PassKind.CLASS_BLOCKS or kind == PassKind.POOLED_BLOCKS:
            return 1 + self.size + (self.outputs if kind == PassKind.CLASS_BLOCKS else 1) * square
        return square if kind == PassKind.GRAM else 1 + self.size

    cdef int run_on_parts(self, PassKind kind, bint single, double* result) except -1:
        direction = to_array(self.direction, self.size) if kind == PassKind.HESSIAN_TIMES else None
        work = methodcaller(
            "partial_sums", <int>kind, single, to_array(self.coef, self.size), direction)
        return from_array(self.gather(work), result, self.result_size(kind))

    def partial_sums(self, PassKind kind, bint single, coef, direction):
        """This part's share of the result of a pass."""
        cdef double[::1] out
        out = result = empty(self.result_size(kind))
        from_array(coef, self.coef, self.size)
        if direction is not None:
            self.direction = self.arena.vector(self.size)
            from_array(direction, self.direction, self.size)
        with nogil:
            self.run(kind, single, &out[0], NULL)
        result *= self.per_weight
        return result

    cdef void unscale(self, const double* x, double* coef) noexcept nogil:
        """Scaling the coefficients spares the kernels from scaling each entry of X."""
        cdef Py_ssize_t c, j
        for c in range(self.outputs):
            for j in range(self.width):
                coef[c * self.width + j] = x[c * self.width + j] * self.units.scales[j]

    cdef double evaluate(self, PassKind kind, bint single, const double* x, double* sums,
                         double* gradient) except? -1 nogil:
        """The mean loss at x and its gradient, by a kind of pass whose `sums` begin with those."""
        cdef Py_ssize_t c, j, k
        self.unscale(x, self.coef)
        self.run(kind, single, sums, NULL)
        for c in range(self.outputs):
            for j in range(self.width):
                k = c * self.width + j
                gradient[k] = sums[1 + k] * self.units.scales[j] * self.per_weight
            if not self.fit_intercept:
                gradient[c * self.width] = 0
        return sums[0] * self.per_weight

    cdef double intercept_loss(self, const double* x) except? -1 nogil:
        """The mean loss where all coefficients are zero. In memory, that needs no look at X."""
        cdef Matrix X = self.view.X
        cdef Py_ssize_t c
        self.unscale(x, self.coef)
        if self.data.is_in_memory:
            self.view.X.layout, self.view.X.n_cols, self.view.X.row_stride = Layout.CONVERTED, 0, 0
            for c in range(self.outputs):
                self.coef[c] = x[c * self.width]
        try:
            self.run(PassKind.GRADIENT, False, self.sums, NULL)
        finally:
            self.view.X = X
        return self.sums[0] * self.per_weight

    cdef int hessian_times(self, const double* x, const double* v, double* out) except -1 nogil:
        if self.direction == NULL:
            with gil:
                self.direction = self.arena.vector(self.size)
        self.unscale(v, self.direction)
        self.evaluate(PassKind.HESSIAN_TIMES, False, x, self.sums, out)
        return 0

    def loss_and_gradient(self, const double[::1] x):
        cdef double[::1] out
        cdef double value
        out = gradient = empty(self.size)
        from_array(x, &out[0], self.size)
        with nogil:
            value = self.evaluate(PassKind.GRADIENT, False, &out[0], self.sums, &out[0])
        return value, gradient

    def class_blocks(self, x, bint pooled, bint single):
        """The first row of each class's diagonal block of the Hessian, and the blocks or their sum.

        Without `fit_intercept`, they still have the intercept's row and column.
        """
        cdef PassKind kind = PassKind.POOLED_BLOCKS if pooled else PassKind.CLASS_BLOCKS
        cdef double[::1] out
        out = sums = empty(self.result_size(kind))
        from_array(x, self.coef, self.size)
        self.unscale(self.coef, self.coef)
        with nogil:
            self.run(kind, single, &out[0], NULL)
            self.unscale(&out[1], &out[1])
        sums *= self.per_weight
        squares = sums[1 + self.size:].reshape(-1, self.width + 1, self.width + 1)
        return sums[1:1 + self.size].reshape(self.outputs, -1), squares[:, :self.width, :self.width]

    def scatter(self, x):
        """The sum of g g' over the rows' gradients g, for a built-in loss with one output."""
        cdef double[::1] out
        out = sums = empty(self.result_size(PassKind.SCATTER))
        from_array(x, self.coef, self.size)
        self.unscale(self.coef, self.coef)
        with nogil:
            self.run(PassKind.SCATTER, False, &out[0], NULL)
        square = sums[1 + self.size:].reshape(self.width + 1, -1)[:self.width, :self.width]
        if not self.fit_intercept:
            square[0] = square[:, 0] = 0
        return square * self.per_weight ** 2

    def gram_times(self, v):
        """v'Gv / 2 and Gv for the Gram matrix G. They come from the rows, so no digits cancel."""
        if not self.data.is_in_memory:
            return self.gather(methodcaller("gram_times", v), add_each)
        # They are the loss and the gradient of least squares when every target reads as zero.
        cdef ScaledRows rows = ScaledRows(self.data, self.fit_intercept)
        rows.units, rows.scaling, rows.view.offset = self.units, self.scaling, NULL
        rows.scaling.y_centre = rows.scaling.y_factor = 0
        return rows.loss_and_gradient(v)

    def centre_in_place(self, double[:, ::1] X not None, const double[::1] means not None,
                        const double[::1] factors not None, const double[::1] roots not None):
        """Put a copy of some rows in these units, less `means`, and scale its columns and rows."""
        cdef const double* centres = self.units.centres + 1
        cdef const double* scales = self.units.scales + 1
        cdef double* row
        cdef double root
        cdef Py_ssize_t i, j, d = X.shape[1]
        with nogil:
            for i in range(X.shape[0]):
                row, root = &X[i, 0], roots[i]
                for j in range(d):
                    row[j] = ((row[j] - centres[j]) * scales[j] - means[j]) * root * factors[j]

    def margins(self, x):
        """A row of predictions per output, without the offset."""
        return self.per_row(x, PassKind.PREDICTIONS, self.outputs)

    def row_terms(self, x):
        """Per output, each row's slope and curvature, times its share of the total weight.

        With an output per class, the second is the probability times the root of that share.
        """
        slopes, curvatures = self.per_row(x, PassKind.ROW_TERMS, 2 * self.outputs).reshape(
            2, self.outputs, -1)
        slopes *= self.per_weight
        curvatures *= self.per_weight if self.outputs == 1 else sqrt(self.per_weight)
        return RowTerms(slopes, curvatures)

    def information(self, x):
        """The expected curvatures of a loss that is not canonical, weighted as in `row_terms`."""
        found = self.per_row(x, PassKind.INFORMATION, 1)
        found *= self.per_weight
        return found

    cdef object per_row(self, x, PassKind kind, Py_ssize_t count):
        cdef double total
        result = empty((count, self.data.n_rows))
        cdef double[:, ::1] out = result
        from_array(x, self.coef, self.size)
        self.unscale(self.coef, self.coef)
        with nogil:
            self.run(kind, False, &total, &out[0, 0])
        return result
