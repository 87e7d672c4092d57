# The standard errors of `_inference/covariance.py`, for a well-conditioned group with one output.

from gdfast._inference import sandwich

cdef double ERRORS_CONDITION = 1e6  # Up to this, the errors keep nine digits.
# A row of leverage one has no residual. So unless every leverage is needed, only rows with less
# than this share of the squared standardised residuals are examined. That allows for a loose tol.
cdef double SMALL_RESIDUAL = 1e-4
cdef double LEVERAGE_ROUNDING = sandwich.LEVERAGE_ROUNDING


@cython.final
@cython.no_gc
cdef class GroupErrors:
    """It overwrites the design's Gram matrix and its factor, so it must come after the fit."""
    cdef GroupDesign design
    cdef RowObjective objective
    cdef Data data
    cdef bint is_sandwich, is_hc1, counts_rows
    cdef double power
    cdef double* ridge  # NULL if there is none.
    cdef double* squares  # Each row's squared slope. The rows' curvatures follow these.
    cdef double* unchecked  # Each parameter's classical variance from the rows of leverage one.
    cdef double* vector
    cdef double* solved  # The inverse Hessian times `vector`, up to its sign.

    def __init__(self, GroupDesign design, RowObjective objective, options, Py_ssize_t most_rows):
        self.design, self.objective, self.data = design, objective, design.rows.data
        self.is_sandwich = options.covariance in sandwich.POWERS
        self.is_hc1 = options.covariance == "HC1"
        self.power = sandwich.POWERS.get(options.covariance, 0)
        self.counts_rows = options.weight_type == "frequency"
        if objective.penalty.has_ridge:
            self.ridge = objective.arena.block(design.width)
            objective.penalty.in_units(design.rows.units, 1, self.ridge, NULL)
        self.squares = objective.arena.block(2 * most_rows)
        self.unchecked = objective.arena.block(design.width)
        self.vector = objective.arena.vector(design.width)
        self.solved = objective.arena.vector(design.width)

    cdef bint find(self, const double* parameters, double* errors) except -1 nogil:
        """Fill in the errors that exist. False if they cannot be found accurately here."""
        cdef Py_ssize_t j, n = self.data.n_rows
        cdef double total_weight = self.data.total_weight * self.data.weight_unit
        cdef double count = total_weight if self.counts_rows else n
        cdef double spare = count - self.design.rank - self.design.rows.fit_intercept
        cdef bint has_dispersion = self.objective.loss.traits.has_dispersion
        cdef bint is_factored = self.ridge == NULL and (
            self.design.factor.condition < ERRORS_CONDITION)
        cdef double scale, variance
        if spare <= 0 and (has_dispersion or self.is_sandwich):
            return True
        scale = self.read_terms(parameters) / spare
        if self.is_sandwich or not has_dispersion:
            scale = count / spare if self.is_hc1 else 1 if self.is_sandwich else 1 / total_weight
        if self.is_sandwich or not self.objective.loss.traits.has_unit_information:
            self.reweight_gram(self.squares + n)
            is_factored = False
        if not (is_factored or self.refactor()):
            return False
        if self.is_sandwich:
            if not self.correct_squares():
                return False
            self.reweight_gram(self.squares)
        for j in range(self.design.width):
            if self.ridge == NULL and self.design.nullity and self.design.undetermined[j]:
                continue
            variance = self.classical_variance(j)
            if self.is_sandwich and self.unchecked[j] > LEVERAGE_ROUNDING * variance:
                continue
            errors[j] = sqrt(scale * (self.sandwich_variance() if self.is_sandwich else variance))
            if not errors[j] < 1e150:  # Its square may have overflowed.
                return False
        return True

    cdef bint refactor(self) except -1 nogil:
        """Factor the Hessian. False if it is badly conditioned, or of another rank than X."""
        cdef Py_ssize_t n_skipped = self.design.factor.n_skipped
        return self.design.gram.factor_into(self.design.factor, self.ridge, ERRORS_CONDITION) and (
            self.ridge != NULL or self.design.factor.n_skipped == n_skipped)

    cdef double read_terms(self, const double* parameters) except -1 nogil:
        """Fill in the squared slopes and the curvatures. Returns Pearson's statistic.

        For classical errors, the curvatures are the expected ones.
        """
        cdef bint is_unit = self.objective.loss.traits.has_unit_information
        cdef const double* weight = self.data.rows.weight
        cdef Py_ssize_t i, n = self.data.n_rows
        cdef double total, pearson = 0, per_weight = self.objective.rows.per_weight
        cdef double unit = per_weight / self.objective.rows.scaling.y_factor
        self.objective.loss.tail_curvature = 0
        self.objective.from_user(parameters, self.vector)
        self.objective.rows.unscale(self.vector, self.objective.rows.coef)
        self.objective.rows.run(PassKind.ROW_TERMS, False, &total, self.squares)
        if not (self.is_sandwich or is_unit or self.objective.loss.traits.is_canonical):
            self.objective.rows.run(PassKind.INFORMATION, False, &total, self.squares + n)
        for i in range(n):
            self.squares[i] = (self.squares[i] * unit) * (self.squares[i] * unit)
            self.squares[n + i] *= per_weight
            pearson += self.squares[i] / ((self.squares[n + i] or INFINITY) if not is_unit
                                          else 1 if weight == NULL else weight[i])
        return pearson * (self.data.total_weight if is_unit else 1)

    cdef bint correct_squares(self) noexcept nogil:
        """Correct them for frequency weights and leverage, as `Sandwich` does.

        False for HC3 beside a leverage of one, which needs the finer test of `negligible_share`.
        """
        cdef const Rows* rows = &self.data.rows
        cdef const double* centres = self.design.rows.units.centres
        cdef const double* curvatures = self.squares + self.data.n_rows
        cdef Py_ssize_t i, j, width = self.design.width
        cdef double weight, share, copies, rest, bound = 0
        cdef bint needs_leverage
        for i in range(self.data.n_rows):
            bound += SMALL_RESIDUAL * self.squares[i] / (curvatures[i] or INFINITY)
        memset(self.unchecked, 0, width * sizeof(double))
        for i in range(self.data.n_rows):
            needs_leverage = self.power or self.squares[i] <= bound * curvatures[i]
            weight = 1 if rows.weight == NULL else rows.weight[i]
            copies = weight * self.data.weight_unit if self.counts_rows else 1
            if self.counts_rows and self.objective.loss.traits.has_proportions:
                share = weight / self.data.total_weight
                self.squares[i] += share * share * rows.y[i] * (1 - rows.y[i])
            self.squares[i] /= copies
            if not needs_leverage:
                continue
            self.vector[0] = 1
            kernels.read_row(&rows.X, i, self.vector + 1)
            add_scaled(-1, centres + 1, self.vector + 1, width - 1)
            rest = 1 - curvatures[i] * self.design.factor.whiten(self.vector) ** 2 / copies
            if rest <= LEVERAGE_ROUNDING:
                if self.power == 1:
                    return False
                self.design.factor.newton_step(self.vector, self.solved)
                self.solved[0] -= dot(centres + 1, self.solved + 1, width - 1)
                for j in range(width):
                    self.unchecked[j] += curvatures[i] * self.solved[j] * self.solved[j]
            elif self.power:
                self.squares[i] /= pow(rest, 2 * self.power)
        return True

    cdef int reweight_gram(self, const double* weights) except -1 nogil:
        """Replace the Gram matrix by X' diag(weights) X."""
        self.design.rows.view.weight = weights
        self.design.rows.view.weight_scale = self.design.rows.per_weight = 1
        return self.design.gram.compute()

    cdef double classical_variance(self, Py_ssize_t j) noexcept nogil:
        """a' inverse(H) a, where the user's parameter j is a'x. It leaves a in `vector`."""
        cdef Py_ssize_t k
        clear_vector(self.vector, self.design.width)
        self.vector[j] = 1
        for k in range(1, self.design.width if j == 0 else 0):
            self.vector[k] = -self.design.rows.units.centres[k]
        return self.design.factor.whiten(self.vector) ** 2

    cdef double sandwich_variance(self) noexcept nogil:
        """a' inverse(H) S inverse(H) a, for that same a and the scatter S of the gradients."""
        cdef Py_ssize_t k, width = self.design.width
        cdef const double* scatter = self.design.gram.square
        cdef double total = 0
        self.design.factor.newton_step(self.vector, self.solved)
        for k in range(width):
            total += self.solved[k] * dot(scatter + k * (width + 1), self.solved, width)
        return max(total, 0)
