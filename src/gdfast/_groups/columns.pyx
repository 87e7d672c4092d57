"""The rank of a group's columns, where one Gram matrix can settle it."""

cimport cython
from libc.math cimport INFINITY, fabs, isfinite, sqrt
from libc.string cimport memcpy, memset

from gdfast._data.data cimport Data
from gdfast._data.rounding cimport EXACT, HALF, Digits, coarsest_level, level_of, scan
from gdfast._data.units cimport Units
from gdfast._design.moments cimport Gram
from gdfast._design.rows cimport ScaledRows
from gdfast._kernels.dispatch cimport kernels
from gdfast._kernels.table cimport PassKind
from gdfast._linalg.vectors cimport add_scaled, dot, norm
from gdfast._linalg.whitener cimport Cholesky
from gdfast._linear.objective cimport RowObjective
from gdfast._runtime.memory cimport Arena
from gdfast._solvers.objective cimport Point

from gdfast._linear import huber

cdef double DOMINANT = huber.DOMINANT, WILDEST = huber.FAR_FOR_NEWTON
cdef double WORST_CONDITION = 1e8
# Rounding in a dependency reaches the coefficients times the condition and the squared ratio of
# the columns' spreads. Up to this it costs less than 1e-7.
cdef double WORST_MAGNIFICATION = 1e9
cdef double SHARED_CONDITION = 1e5  # up to this, sharing out moves no prediction by 1e-10
cdef double NEGLIGIBLE = 1e-9  # a column's part in a dependency


@cython.final
@cython.no_gc
cdef class Columns:
    """The `rows` that `data` shows, centred on the first of them.

    The `null` vectors change no prediction. They are in the user's units, with orthonormal
    coefficients.
    """

    def __init__(self, Data data not None, bint fit_intercept, Py_ssize_t capacity):
        self.arena, self.data, self.width = Arena.__new__(Arena), data, data.n_cols + 1
        self.units = Units(data.n_cols).with_target(0, 1)
        self.rows = ScaledRows(data, fit_intercept, self.units)
        self.gram, self.factor = Gram.__new__(Gram), Cholesky(self.width)
        self.gram.prepare(self.rows, False)
        self.null = self.arena.block(self.width * self.width)
        self.predictions, self.spreads = self.arena.block(capacity), self.arena.block(self.width)
        self.levels = self.arena.block(self.width)
        self.digits = <Digits*>self.arena.block(self.width * sizeof(Digits) // sizeof(double))

    cdef bint analyse(self) except -1 nogil:
        """False if the group needs more care. Else `factor` is that of the Gram matrix."""
        if self.rows.fit_intercept:
            kernels.read_row(&self.data.rows.X, 0, self.units.centres + 1)
            self.units.y_centre = self.data.rows.y[0]
        self.rows.read(self.data)
        self.gram.compute()
        self.has_levels = False
        if not (self.gram.factor_into(self.factor, NULL, WORST_CONDITION)
                and self.factor.condition < WORST_CONDITION and self.clears_rounding()):
            return False
        self.rank = self.width - self.factor.n_skipped - self.rows.fit_intercept
        self.n_null = 0
        return self.rank == self.width - 1 or self.find_null_space()

    cdef bint clears_rounding(self) noexcept nogil:
        """As `Gram.clears`, without the GIL."""
        cdef double closeness = self.gram.closeness(self.factor, NULL)
        return (closeness * HALF < 1
                or closeness * coarsest_level(&self.data.rows, self.digits, self.levels) < 1
                or self.gram.closeness(self.factor, self.rounding()) < 1)

    cdef const double* rounding(self) noexcept nogil:
        """Each column's level of rounding, found once per group."""
        cdef Py_ssize_t j
        if not self.has_levels:
            memset(self.digits, 0, self.width * sizeof(Digits))
            scan(&self.data.rows, self.data.n_rows, self.digits, self.levels)
            for j in range(self.width - 1):
                self.levels[j] = level_of(self.digits + j)
            self.has_levels = True
        return self.levels

    cdef bint find_null_space(self) except -1 nogil:
        cdef Py_ssize_t _, j, k, d = self.width - 1
        cdef double length, least = INFINITY, most = 0
        cdef bint is_shared = False
        cdef double* vector
        for j in range(1, self.width):
            self.spreads[j] = sqrt(self.gram.squares[j])
            if self.spreads[j]:
                least, most = min(least, self.spreads[j]), max(most, self.spreads[j])
            if not self.factor.is_skipped(j):
                continue
            vector = self.null + self.n_null * self.width
            if not self.confirm(j, vector):
                return False
            vector[0] -= dot(self.units.centres + 1, vector + 1, d)
            for _ in range(2):  # the second round removes what cancellation left
                self.project(vector)
            length = norm(vector + 1, d)
            for k in range(self.width):
                vector[k] /= length
            self.n_null, is_shared = self.n_null + 1, is_shared or self.spreads[j] > 0
        return not is_shared or self.factor.condition < SHARED_CONDITION and (
            self.factor.condition * (most / least) * (most / least) < WORST_MAGNIFICATION)

    cdef bint confirm(self, Py_ssize_t j, double* vector) except -1 nogil:
        """Fetch a skipped column's null vector, and check it on any rows to spare."""
        cdef Py_ssize_t k
        cdef double total, miss = 0, size = 0
        cdef const double* levels
        memset(vector, 0, self.width * sizeof(double))
        memcpy(vector, self.factor.A + j * self.factor.stride, j * sizeof(double))
        vector[j] = 1
        if self.rank + self.rows.fit_intercept == self.data.n_rows:
            return True
        for k in range(1, self.width):
            size = max(size, fabs(vector[k]) * self.gram.norms[k])
        memcpy(self.rows.coef, vector, self.width * sizeof(double))
        self.rows.run(PassKind.PREDICTIONS, False, &total, self.predictions)
        for k in range(self.data.n_rows):
            miss = max(miss, fabs(self.predictions[k]))
        if miss <= EXACT * size:
            return isfinite(total)
        levels, size = self.rounding(), 0
        for k in range(1, self.width):
            size = max(size, fabs(vector[k]) * self.gram.norms[k] * levels[k - 1])
        return miss <= size and isfinite(total)

    cdef void project(self, double* parameters) noexcept nogil:
        """Make the norm of the coefficients smallest, at the same predictions."""
        cdef const double* vector
        cdef Py_ssize_t k
        for k in range(self.n_null):
            vector = self.null + k * self.width
            add_scaled(-dot(vector + 1, parameters + 1, self.width - 1), vector, parameters,
                       self.width)

    cdef bint is_determined(self, Py_ssize_t j) noexcept nogil:
        """Whether parameter j takes part in no dependency."""
        cdef const double* vector
        cdef Py_ssize_t i, k
        cdef double size
        if j and self.factor.is_skipped(j):
            return False
        for k in range(self.n_null):
            vector, size = self.null + k * self.width, 0
            for i in range(1, self.width):
                size = max(size, fabs(vector[i]) * (self.spreads[i] if j else self.gram.norms[i]))
            if fabs(vector[j]) * (self.spreads[j] if j else 1) > NEGLIGIBLE * size:
                return False
        return True

    cdef bint has_dominant_outliers(self, RowObjective model, const Point* point) except -1 nogil:
        """Whether a Huber fit that ended here needs the care of `_linear/huber.py`."""
        cdef const double* weight = self.data.rows.weight
        cdef const double* offset = self.data.rows.offset
        cdef double total, residual, below = 0, delta = model.loss.delta
        cdef double size = point.value / delta / DOMINANT
        cdef Py_ssize_t i
        if size <= delta:
            return False
        if delta * WILDEST < 1:  # the targets have a spread near 1 in the model's units
            return True
        model.rows.unscale(point.x, model.rows.coef)
        model.rows.run(PassKind.PREDICTIONS, False, &total, self.predictions)
        for i in range(self.data.n_rows):
            residual = self.data.rows.y[i] - model.rows.scaling.y_centre
            residual -= 0 if offset == NULL else offset[i]
            if fabs(residual * model.rows.scaling.y_factor - self.predictions[i]) < size:
                below += 1 if weight == NULL else weight[i]
        return below > self.data.total_weight / 2
