"""Standard errors of a well-conditioned group with one output, as `fit` defines them."""

cimport cython
from libc.math cimport NAN, sqrt

from gdfast._groups.columns cimport Columns
from gdfast._kernels.table cimport LossKind, PassKind
from gdfast._objectives.base cimport clear_vector, dot
from gdfast._objectives.rows cimport RowObjective
from gdfast._objectives.whitener cimport Cholesky

cdef double WORST_CONDITION = 1e6  # it leaves nine digits


@cython.final
@cython.no_gc
cdef class Errors:
    def __init__(self, Columns columns not None, RowObjective model not None, bint is_robust,
                 Py_ssize_t capacity):
        self.columns, self.model, self.is_robust = columns, model, is_robust
        self.has_dispersion = model.rows.loss.kind in (LossKind.SQUARED, LossKind.GAMMA)
        self.factor, self.slopes = Cholesky(columns.width), columns.arena.block(2 * capacity)
        self.effect = columns.arena.vector(columns.width)
        self.image = columns.arena.vector(columns.width)

    cdef bint find(self, const double* parameters, double* errors) except -1 nogil:
        """False if the group needs more care. It uses up the columns' Gram matrix."""
        cdef Py_ssize_t j, width = self.columns.width, n = self.columns.data.n_rows
        cdef Py_ssize_t spare = n - self.columns.rank - self.model.fit_intercept
        cdef bint is_ridge = self.model.l2 > 0
        cdef Py_ssize_t skipped = 1 - self.model.fit_intercept + (
            0 if is_ridge else width - 1 - self.columns.rank)
        cdef double dispersion
        for j in range(width):
            errors[j] = NAN
        if spare <= 0 and (self.has_dispersion or self.is_robust):
            return True
        dispersion = self.read_terms(parameters) / spare
        if self.is_robust or not self.has_dispersion:
            dispersion = 1 if self.is_robust else (
                1 / (self.columns.data.total_weight * self.columns.data.weight_unit))
            self.multiply(self.slopes + n)
        if not self.columns.gram.factor_into(self.factor, is_ridge, WORST_CONDITION):
            return False
        if self.factor.condition >= WORST_CONDITION or self.factor.n_skipped != skipped:
            return False
        if self.is_robust:
            self.multiply(self.slopes)
        for j in range(width):
            if is_ridge or self.columns.is_determined(j):
                errors[j] = sqrt(dispersion * self.variance(j))
                if not errors[j] < 1e150:
                    return False
        return True

    cdef double read_terms(self, const double* parameters) except -1 nogil:
        """Leave each row's squared slope and then its curvature. Returns Pearson's statistic."""
        cdef const double* weight = self.columns.data.rows.weight
        cdef Py_ssize_t i, n = self.columns.data.n_rows
        cdef double total, pearson = 0, unit = self.model.per_weight / self.model.scaling.y_factor
        self.model.rows.loss.softness = 0
        self.model.from_user(parameters, self.effect)
        self.model.unscale(self.effect, self.model.coef)
        self.model.run(PassKind.ROW_TERMS, &total, self.slopes)
        for i in range(n):
            self.slopes[i] = (self.slopes[i] * unit) * (self.slopes[i] * unit)
            self.slopes[n + i] *= self.model.per_weight
            pearson += self.slopes[i] / (1 if weight == NULL else weight[i])
        return pearson * self.columns.data.total_weight

    cdef int multiply(self, const double* weights) except -1 nogil:
        """Replace the Gram matrix by the sum of the products under these weights."""
        self.columns.objective.rows.weight = weights
        self.columns.objective.rows.weight_scale = self.columns.objective.per_weight = 1
        return self.columns.gram.compute()

    cdef double variance(self, Py_ssize_t j) noexcept nogil:
        cdef Py_ssize_t k, width = self.columns.width
        cdef const double* scatter = self.columns.gram.square
        cdef double total = 0
        clear_vector(self.effect, width)
        self.effect[j] = 1
        for k in range(1, width if j == 0 else 0):
            self.effect[k] = -self.columns.objective.centre[k]
        if not self.is_robust:
            return self.factor.whiten(self.effect) ** 2
        self.factor.newton_step(self.effect, self.image)
        for k in range(width):
            total += self.image[k] * dot(scatter + k * (width + 1), self.image, width)
        return max(total, 0)
