"""Sources of Hessians for a linear objective whose curvature changes from point to point."""
cimport cython
from libc.math cimport INFINITY, fabs
from libc.string cimport memcpy, memset

from gdfast._design.moments cimport Gram
from gdfast._design.rows cimport ScaledRows
from gdfast._kernels.table cimport PassKind
from gdfast._linalg.vectors cimport add_scaled, all_finite, copy_vector, dot, norm
from gdfast._linalg.whitener cimport Cholesky, Whitener
from gdfast._linear.objective cimport RowObjective
from gdfast._runtime.memory cimport Arena, from_array, to_array
from gdfast._solvers.objective cimport Point, new_point

cdef double FLOAT32_CONDITION = 1e4  # A worse condition leaves float32 products too few digits.
cdef double FLOAT32_CURVATURE = 1e-15  # With a smaller mean, float32 products could underflow.
cdef double READING = 10  # A pass from disk or over a cluster costs about so many in memory.
cdef double CUSTOM_PASS = 3  # A pass of a user's loss reads X twice, and runs NumPy in between.
cdef double SINGULAR = 1e-14  # A pivot this small beside its diagonal entry is rounding.


@cython.no_gc
cdef class Hessians:
    """After a `refresh` it has a `whitener`, or under l1 or bounds the matrix H.

    H covers `size` parameters: those in `index`, or all if that is NULL. `cost` is that of a
    refresh, in passes, and `curvature` is the mean over the rows; `least_pivot` is relative to
    that, or 0 if unknown. One that `is_exact` comes from every row and covers every parameter that
    could move. One that `is_ready` may be used at once.
    """

    cdef void request(self) noexcept nogil:
        """Say that a `refresh` will probably follow at the next point to be evaluated."""
        pass

    cdef int refresh(self, const Point* point) except -1 nogil:
        with gil:
            raise NotImplementedError

    cdef bint covers(self, const Point* point) noexcept nogil:
        """Whether H has every parameter that could move from this point."""
        return True

    cdef void set_ridge(self) noexcept nogil:
        cdef Py_ssize_t k
        self.version += 1
        for k in range(self.size):
            self.H[k * (self.size + 1)] = self.diagonal[k] + self.objective.ridge[
                k if self.index == NULL else self.index[k]]

    cdef void correct(self, const Point* before, const Point* after) noexcept nogil:
        """Bring H nearer to the Hessian between these points, if that costs less than a pass."""
        pass

    cdef bint use_float64(self) noexcept nogil:
        """Use float64 products from now on. True if that is a change."""
        cdef bint was_single = self.objective.single
        self.objective.single = self.objective.has_hessian = False
        return was_single


@cython.final
@cython.no_gc
cdef class DenseHessians(Hessians):
    """From the kernels, in the same pass as the gradient.

    Where rounding in H would hide a ridge, `factor_rows(x, value)` supplies the whitener. If that
    is None, such a Hessian is not exact.
    """

    def __init__(self, RowObjective objective not None, bint single):
        cdef ScaledRows rows = objective.rows
        cdef Py_ssize_t size = rows.size
        self.objective, self.rows, self.size, objective.single = objective, rows, size, single
        # These costs were measured. Sparse rows add a factorisation, since their passes are cheap.
        self.cost = 0.8 + size / (70.0 if single else 35.0)
        if rows.data.is_sparse:
            self.cost = 0.8 + rows.outputs * rows.data.entries_per_row / 5 + (
                size ** 3 / (100 * rows.data.n_rows * (1 + rows.data.entries_per_row)))
        if rows.view.loss.traits.is_custom:
            self.cost /= CUSTOM_PASS
        if not rows.data.is_in_memory:
            self.cost = max(self.cost - 0.8, 0) / READING
        self.H, self.shift = objective.arena.block(size * size), objective.arena.block(size)
        self.diagonal, self.image = objective.arena.block(size), objective.arena.block(size)
        self.change = objective.arena.block(size)
        objective.sums = objective.arena.block(rows.result_size(PassKind.HESSIAN))
        new_point(objective.arena, size, &self.spare)
        if objective.l1 == NULL:
            self.whitener = self.factor = Cholesky(size)

    def seed(self, Gram gram not None, list factors):
        """Start as if every row had the same curvature, or product for each pair of classes."""
        cdef double* values = self.objective.arena.block(len(factors))
        cdef Py_ssize_t k
        for k in range(len(factors)):
            values[k] = factors[k]
        self.assemble(gram.square, values, 0)
        self.complete()
        self.is_ready = self.decompose()

    def borrow(self, DenseHessians other not None):
        """Start from the last Hessian of a sample."""
        memcpy(self.H, other.H, self.size * self.size * sizeof(double))
        memcpy(self.diagonal, other.diagonal, self.size * sizeof(double))
        self.curvature, self.is_ready = other.curvature, self.decompose()

    def matrix_at(self, x):
        from_array(x, self.spare.x, self.size)
        self.objective.has_hessian = False
        with nogil:
            self.refresh(&self.spare)
        return to_array(self.H, self.size * self.size).reshape(self.size, -1), self.curvature

    cdef void request(self) noexcept nogil:
        self.objective.wants_hessian = True

    cdef int refresh(self, const Point* point) except -1 nogil:
        while True:
            self.sum_at(point)
            self.complete()
            if self.decompose() or not self.use_float64():
                break
        self.is_exact = self.is_ready = True
        if self.factor is not None and self.objective.penalty.has_ridge:
            self.replace_factor(point)
        return 0

    cdef void correct(self, const Point* before, const Point* after) noexcept nogil:
        """BFGS's update of the loss's part. That of the ridge is exact."""
        cdef Py_ssize_t j, n = self.size
        cdef double* step = self.shift
        cdef const double* ridge = self.objective.ridge
        cdef double expected, met
        if n * n > 8 * self.rows.data.n_rows:  # The new factor would cost more than it saves.
            return
        for j in range(n):
            step[j] = after.x[j] - before.x[j]
            self.change[j] = after.gradient[j] - before.gradient[j] - ridge[j] * step[j]
        for j in range(n):
            self.image[j] = dot(self.H + j * n, step, n) - ridge[j] * step[j]
        expected, met = dot(step, self.image, n), dot(step, self.change, n)
        # Over a very short step the change is rounding, and over a long one it is no local measure.
        if not (expected > 1e-20 * fabs(after.value) and 0.5 < met / expected < 2):
            return
        for j in range(n):
            self.H[j * (n + 1)] = self.diagonal[j]
            add_scaled(self.change[j] / met, self.change, self.H + j * n, n)
            add_scaled(-self.image[j] / expected, self.image, self.H + j * n, n)
            self.diagonal[j] = self.H[j * (n + 1)]
        self.set_ridge()

    cdef int replace_factor(self, const Point* point) except -1 nogil:
        if not self.factor.hides_gain(fabs(point.value)):
            if self.whitener is not self.factor:
                with gil:
                    self.whitener = self.factor
        elif self.factor_rows is None:
            self.is_exact = False
        else:
            with gil:
                self.whitener = self.factor_rows(to_array(point.x, self.size), fabs(point.value))
        return 0

    cdef int sum_at(self, const Point* point) except -1 nogil:
        """H from the rows. It takes a pass unless the last one brought their products."""
        cdef Py_ssize_t side = self.rows.width + 1
        if not self.objective.has_hessian:
            if point != &self.spare:
                copy_vector(point.x, self.spare.x, self.size)
            self.objective.wants_hessian = True
            self.objective.evaluate(&self.spare)
        self.assemble(self.objective.sums + 1 + self.size, NULL, side * side)
        self.objective.has_hessian = False
        return 0

    cdef void assemble(self, const double* squares, const double* factors,
                       Py_ssize_t step) noexcept nogil:
        """H from the squares of a pass, or from one square times each of the factors."""
        cdef Py_ssize_t a, b, k = 0, n = self.size
        cdef Py_ssize_t outputs = self.rows.outputs
        cdef double factor
        memset(self.H, 0, n * n * sizeof(double))
        self.curvature = 0
        for a in range(outputs):
            for b in range(a if outputs > 1 else 1):
                factor = self.rows.per_weight if factors == NULL else factors[k]
                self.curvature += factor * (squares[k * step] if factors == NULL else 1)
                self.add_block(a, a, squares + k * step, factor)
                if outputs > 1:
                    self.add_block(b, b, squares + k * step, factor)
                    self.add_block(a, b, squares + k * step, -factor)
                    self.add_block(b, a, squares + k * step, -factor)
                k += 1

    cdef void complete(self) noexcept nogil:
        """Add to H what the rows do not supply."""
        cdef Py_ssize_t a, b, j, n = self.size, outputs = self.rows.outputs, width = self.rows.width
        cdef double mean
        # Adding the same to every class changes no probability. The gradient has no part in that
        # direction, so any curvature will do there. But l1 and bounds do tell such shifts apart.
        for j in range(0 if outputs == 1 else 1 if self.objective.l1 != NULL else width):
            mean = 0
            for a in range(outputs):
                mean += self.H[(a * width + j) * (n + 1)] / (outputs * outputs)
            for a in range(outputs):
                for b in range(outputs):
                    self.H[(a * width + j) * n + b * width + j] += mean
        for j in range(n):
            self.diagonal[j] = self.H[j * (n + 1)]
        self.set_ridge()

    cdef void add_block(self, Py_ssize_t a, Py_ssize_t b, const double* square,
                        double factor) noexcept nogil:
        cdef Py_ssize_t i, width = self.rows.width, first = not self.rows.fit_intercept
        for i in range(first, width):
            add_scaled(factor, square + i * (width + 1) + first,
                       self.H + (a * width + i) * self.size + b * width + first, width - first)

    cdef bint decompose(self) except -1 nogil:
        """Whether the factor can be trusted. If not, a damped one is left."""
        cdef Py_ssize_t j, unused = 0 if self.rows.fit_intercept else self.rows.outputs
        if self.factor is None:
            return all_finite(self.H, self.size * self.size) and not (
                self.objective.single and self.curvature < FLOAT32_CURVATURE)
        self.factor.factor(self.H, self.size, NULL, SINGULAR)
        self.least_pivot = INFINITY
        for j in range(self.size):
            if j % self.rows.width or self.rows.fit_intercept:
                self.least_pivot = min(
                    self.least_pivot,
                    self.factor.pivots[j] / max(self.factor.diagonal[j], self.curvature))
        if self.factor.n_skipped > unused:
            for j in range(self.size):
                self.shift[j] = 100 * SINGULAR * self.H[j * (self.size + 1)]
            self.factor.factor(self.H, self.size, self.shift, 0)
            self.factor.contraction = 0.5
            return False
        if not self.objective.single:
            self.factor.contraction = 0
            return True
        self.factor.estimate_condition(0)
        self.factor.contraction = 4e-7 * self.factor.condition
        return self.factor.condition < FLOAT32_CONDITION


@cython.final
cdef class PythonHessians(Hessians):
    """From `source(x, value, gradient)`, which returns the curvature and the Hessian.

    That is a whitener, or else the indices of a working set of parameters, their matrix without
    the ridge, and its cost in passes.
    """
    cdef object source
    cdef Arena arena
    cdef double* slopes

    def __init__(self, RowObjective objective not None, source):
        self.objective, self.rows, self.source = objective, objective.rows, source
        self.slopes = objective.arena.vector(objective.size)

    cdef int refresh(self, const Point* point) except -1 nogil:
        with gil:
            self.take(*self.source(to_array(point.x, self.rows.size), fabs(point.value),
                                   to_array(point.gradient, self.rows.size)))
        self.is_exact, self.is_ready = self.covers(point), True
        return 0

    cdef bint covers(self, const Point* point) noexcept nogil:
        cdef Py_ssize_t k
        if self.index == NULL:
            return True
        self.objective.subgradient(point, self.slopes)
        for k in range(self.size):
            self.slopes[self.index[k]] = 0
        return norm(self.slopes, self.rows.size) == 0

    def take(self, double curvature, found):
        cdef Py_ssize_t k
        self.curvature = curvature
        if isinstance(found, Whitener):
            self.whitener = found
            return
        index, H, self.cost = found
        self.arena, self.size = Arena.__new__(Arena), len(index)
        self.H, self.index = self.arena.block(H.size), <Py_ssize_t*>self.arena.block(self.size)
        self.diagonal = self.arena.block(self.size)
        from_array(H.ravel(), self.H, H.size)
        for k, j in enumerate(index.tolist()):
            self.index[k], self.diagonal[k] = j, self.H[k * (self.size + 1)]
        self.set_ridge()
