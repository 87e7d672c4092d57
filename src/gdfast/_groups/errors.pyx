"""Standard errors of a well-conditioned group with one output, as `fit` defines them."""

cimport cython
from libc.math cimport INFINITY, NAN, pow, sqrt
from libc.string cimport memset

from gdfast._groups.columns cimport Columns
from gdfast._kernels.dispatch cimport kernels
from gdfast._kernels.table cimport PassKind, Rows
from gdfast._linalg.vectors cimport add_scaled, clear_vector, dot
from gdfast._linalg.whitener cimport Cholesky
from gdfast._linear.objective cimport RowObjective

from gdfast._inference import sandwich

cdef double WORST_CONDITION = 1e6  # it leaves nine digits
# A row of leverage one has no residual. So unless every leverage is needed, only rows with less
# than this share of the squared standardised residuals are examined. That allows for a loose tol.
cdef double SMALL_RESIDUAL = 1e-4
cdef double LEVERAGE_ROUNDING = sandwich.LEVERAGE_ROUNDING


@cython.final
@cython.no_gc
cdef class Errors:
    def __init__(self, Columns columns not None, RowObjective model not None, str kind,
                 bint counts_rows, Py_ssize_t capacity):
        self.columns, self.model, self.counts_rows = columns, model, counts_rows
        self.is_robust, self.is_hc1 = kind in sandwich.POWERS, kind == "HC1"
        self.power = sandwich.POWERS.get(kind, 0)
        self.ridge = columns.arena.block(columns.width)
        model.penalty.in_units(columns.units, 1, self.ridge, NULL)
        self.unchecked = columns.arena.block(columns.width)
        self.has_dispersion = model.loss.traits.has_dispersion
        self.factor, self.slopes = Cholesky(columns.width), columns.arena.block(2 * capacity)
        self.effect = columns.arena.vector(columns.width)
        self.image = columns.arena.vector(columns.width)

    cdef bint find(self, const double* parameters, double* errors) except -1 nogil:
        """False if the group needs more care. It uses up the columns' Gram matrix."""
        cdef Py_ssize_t j, width = self.columns.width, n = self.columns.data.n_rows
        cdef double total_weight = self.columns.data.total_weight * self.columns.data.weight_unit
        cdef double count = total_weight if self.counts_rows else n
        cdef double spare = count - self.columns.rank - self.model.rows.fit_intercept
        cdef bint is_ridge = self.model.penalty.has_ridge
        cdef Py_ssize_t skipped = 1 - self.model.rows.fit_intercept + (
            0 if is_ridge else width - 1 - self.columns.rank)
        cdef double dispersion, variance
        for j in range(width):
            errors[j] = NAN
        if spare <= 0 and (self.has_dispersion or self.is_robust):
            return True
        dispersion = self.read_terms(parameters) / spare
        if self.is_robust or not self.has_dispersion:
            dispersion = count / spare if self.is_hc1 else 1 if self.is_robust else 1 / total_weight
            self.multiply(self.slopes + n)
        if not self.columns.gram.factor_into(self.factor, self.ridge, WORST_CONDITION):
            return False
        if self.factor.condition >= WORST_CONDITION or self.factor.n_skipped != skipped:
            return False
        if self.is_robust:
            self.correct_squares()
            self.multiply(self.slopes)
        for j in range(width):
            if not (is_ridge or self.columns.is_determined(j)):
                continue
            variance = self.classical_variance(j)
            if self.is_robust and self.unchecked[j] > LEVERAGE_ROUNDING * variance:
                continue
            errors[j] = sqrt(dispersion * (self.robust_variance() if self.is_robust else variance))
            if not errors[j] < 1e150:
                return False
        return True

    cdef double read_terms(self, const double* parameters) except -1 nogil:
        """Leave each row's squared slope and then its curvature. Returns Pearson's statistic."""
        cdef const double* weight = self.columns.data.rows.weight
        cdef Py_ssize_t i, n = self.columns.data.n_rows
        cdef double total, pearson = 0
        cdef double unit = self.model.rows.per_weight / self.model.rows.scaling.y_factor
        self.model.loss.tail_curvature = 0
        self.model.from_user(parameters, self.effect)
        self.model.rows.unscale(self.effect, self.model.rows.coef)
        self.model.rows.run(PassKind.ROW_TERMS, False, &total, self.slopes)
        for i in range(n):
            self.slopes[i] = (self.slopes[i] * unit) * (self.slopes[i] * unit)
            self.slopes[n + i] *= self.model.rows.per_weight
            pearson += self.slopes[i] / (1 if weight == NULL else weight[i])
        return pearson * self.columns.data.total_weight

    cdef void correct_squares(self) noexcept nogil:
        """Correct the squared slopes for tallies and leverage, as `Sandwich` does.

        `unchecked` gets each parameter's classical variance from the rows of leverage one.
        """
        cdef const Rows* rows = &self.columns.data.rows
        cdef const double* centre = self.columns.units.centres
        cdef Py_ssize_t i, j, width = self.columns.width, n = self.columns.data.n_rows
        cdef double weight, share, copies, rest, bound = 0
        cdef bint is_needed
        for i in range(n):
            bound += SMALL_RESIDUAL * self.slopes[i] / (self.slopes[n + i] or INFINITY)
        memset(self.unchecked, 0, width * sizeof(double))
        for i in range(n):
            is_needed = self.power or self.slopes[i] <= bound * self.slopes[n + i]
            weight = 1 if rows.weight == NULL else rows.weight[i]
            copies = weight * self.columns.data.weight_unit if self.counts_rows else 1
            if self.counts_rows and self.model.loss.traits.has_proportions:
                share = weight / self.columns.data.total_weight
                self.slopes[i] += share * share * rows.y[i] * (1 - rows.y[i])
            self.slopes[i] /= copies
            if not is_needed:
                continue
            self.effect[0] = 1
            kernels.read_row(&rows.X, i, self.effect + 1)
            add_scaled(-1, centre + 1, self.effect + 1, width - 1)
            rest = 1 - self.slopes[n + i] * self.factor.whiten(self.effect) ** 2 / copies
            if rest <= LEVERAGE_ROUNDING:
                self.factor.newton_step(self.effect, self.image)
                self.image[0] -= dot(centre + 1, self.image + 1, width - 1)
                for j in range(width):
                    self.unchecked[j] += self.slopes[n + i] * self.image[j] * self.image[j]
            elif self.power:
                self.slopes[i] /= pow(rest, 2 * self.power)

    cdef int multiply(self, const double* weights) except -1 nogil:
        """Replace the Gram matrix by the sum of the products under these weights."""
        self.columns.rows.view.weight = weights
        self.columns.rows.view.weight_scale = self.columns.rows.per_weight = 1
        return self.columns.gram.compute()

    cdef double classical_variance(self, Py_ssize_t j) noexcept nogil:
        """It leaves the `effect` of each coordinate on parameter j, in the user's units."""
        cdef Py_ssize_t k, width = self.columns.width
        clear_vector(self.effect, width)
        self.effect[j] = 1
        for k in range(1, width if j == 0 else 0):
            self.effect[k] = -self.columns.units.centres[k]
        return self.factor.whiten(self.effect) ** 2

    cdef double robust_variance(self) noexcept nogil:
        """For the parameter whose `effect` was left."""
        cdef Py_ssize_t k, width = self.columns.width
        cdef const double* scatter = self.columns.gram.square
        cdef double total = 0
        self.factor.newton_step(self.effect, self.image)
        for k in range(width):
            total += self.image[k] * dot(scatter + k * (width + 1), self.image, width)
        return max(total, 0)
