"""When a least-squares fit has converged, and the Newton direction that gets it there."""
cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, sqrt

from gdfast._design.moments cimport Moments
from gdfast._linalg.whitener cimport Whitener
from gdfast._linear.objective cimport RowObjective
from gdfast._runtime.memory cimport from_array, to_array
from gdfast._solvers.monitor cimport Criterion, Outcome
from gdfast._solvers.newton cimport Direction
from gdfast._solvers.objective cimport Objective, Point, new_point

# A near-perfect fit is judged against this share of the intercept-only objective, not its own.
cdef double BASELINE_SHARE = 1e-8
# Double-double gradients are used once float64 ones would cost a coefficient this relative error,
cdef double PLAIN_ERROR = 1e-14
# and always on data so small that they cost about a microsecond.
cdef double FREE_ENTRIES = 1000
# Residuals this small beside the terms that they come from are an exact fit, and no yardstick.
cdef double EXACT_FIT = 1e-10


@cython.no_gc
cdef class GapCriterion(Criterion):
    """The gap to the optimum, which is half the squared Newton decrement, is within `tol`."""
    cdef RowObjective rows
    cdef Moments moments
    cdef Whitener whitener
    cdef double tol

    def __init__(self, Moments moments not None, Whitener whitener not None, double tol):
        self.rows, self.moments, self.whitener, self.tol = moments.objective, moments, whitener, tol

    cdef bint accepts(self, const Point* point, double gap) noexcept nogil:
        cdef double allowed, terms
        cdef Py_ssize_t j
        terms = fabs(point.x[0] + self.rows.scaling.y_centre * self.rows.scaling.y_factor)
        for j in range(1, self.rows.size):
            terms += fabs(point.x[j]) * self.moments.norms[j]
        allowed = max(self.tol * max(point.value - gap, BASELINE_SHARE * self.moments.baseline),
                      DBL_EPSILON * point.value,
                      2 * (DBL_EPSILON * terms) ** 2)  # what rounding the coefficients may cost
        gap *= 1 + self.whitener.contraction
        self.measured, self.allowed = self.rows.value_to_user(gap), self.rows.value_to_user(allowed)
        return gap <= allowed


@cython.final
cdef class DescentCriterion(GapCriterion):
    """For first-order runs on `source`, which may have other units or cached sums.

    `null_gap(x)` is the penalty on the part of x that the whitener cannot see, if there is one.
    """
    cdef Objective source
    cdef object null_gap
    cdef Point point
    cdef double* user
    cdef Py_ssize_t next_look

    def __init__(self, Objective source not None, Moments moments, Whitener whitener, double tol,
                 null_gap):
        GapCriterion.__init__(self, moments, whitener, tol)
        self.source, self.null_gap = source, null_gap
        self.user = self.rows.arena.vector(self.rows.size)
        new_point(self.rows.arena, self.rows.size, &self.point)

    cdef int judge(self, const Point* point, const double* step, Py_ssize_t iteration,
                   bint last) except -1 nogil:
        cdef double gap, factor = self.rows.scaling.y_factor
        if iteration < self.next_look and not last:
            return Outcome.RUNNING
        self.next_look = iteration + 1 + iteration // 32  # so a run is at most 3% too long
        self.source.to_user(point.x, NULL, self.user)
        self.rows.from_user(self.user, self.point.x)
        self.source.gradient_to_user(point.gradient, self.user)
        self.rows.gradient_from_user(self.user, self.point.gradient)
        self.point.value = self.source.value_to_user(point.value) * factor * factor
        gap = self.whitener.whiten(self.point.gradient) ** 2 / 2
        if not last and not self.accepts(&self.point, gap):
            return Outcome.RUNNING
        # The run's own gradient only says when to look. The rows decide.
        self.rows.evaluate(&self.point)
        gap = self.whitener.whiten(self.point.gradient) ** 2 / 2
        if self.null_gap is not None:
            with gil:
                gap += self.null_gap(to_array(self.point.x, self.rows.size))
        return Outcome.CONVERGED if self.accepts(&self.point, gap) else Outcome.RUNNING


@cython.final
@cython.no_gc
cdef class Refinement(GapCriterion):
    """For Newton's method: also, the step about to be added leaves only rounding behind.

    It switches the objective to double-double gradients when float64 ones would be too noisy.
    Errors are measured by what they add to the predictions, in root mean square.
    """
    cdef double* work
    cdef double previous, intercept_variance
    cdef bint previous_exact

    def __init__(self, Moments moments, Whitener whitener, double tol):
        cdef Py_ssize_t j
        GapCriterion.__init__(self, moments, whitener, tol)
        self.work = self.rows.arena.vector(self.rows.size)
        for j in range(self.rows.size):
            self.work[j] = -self.rows.centre[j] * self.rows.scale[j] if j else 1
        self.intercept_variance = whitener.whiten(self.work) ** 2

    cdef int judge(self, const Point* point, const double* step, Py_ssize_t iteration,
                   bint last) except -1 nogil:
        cdef double decrement = self.whitener.whiten(point.gradient)
        cdef double gap = decrement * decrement / 2, contraction = self.whitener.contraction
        cdef double noise, resolution, previous
        cdef bint was_exact = self.rows.exact, comparable, small = self.accepts(point, gap)
        self.gauge(point, step, gap, &noise, &resolution)
        if noise > PLAIN_ERROR * resolution or (
                self.rows.data.n_rows * <double>self.rows.size <= FREE_ENTRIES):
            self.rows.exact = True
        comparable = iteration > 1 and was_exact == self.previous_exact
        previous, self.previous, self.previous_exact = self.previous, decrement, was_exact
        if not last and (iteration == 0 or self.rows.exact != was_exact):
            return Outcome.RUNNING
        if comparable and decrement > previous / 2:  # the corrections are rounding by now
            return Outcome.CONVERGED if small else Outcome.STALLED
        if comparable:
            contraction = max(contraction, decrement / previous)
        if small and iteration and contraction * decrement <= max(
                DBL_EPSILON * resolution, 0 if was_exact else noise):
            return Outcome.CONVERGED
        return Outcome.CONVERGED if small and last else Outcome.RUNNING

    cdef void gauge(self, const Point* point, const double* step, double gap, double* noise,
                    double* resolution) noexcept nogil:
        """The noise of a float64 gradient, and the least error that could double a coefficient.

        A coefficient counts as at least as large as its standard error.
        """
        cdef double x, sigma, terms = self.moments.y_square, intercept
        cdef double smallest = INFINITY, root_n = sqrt(self.rows.data.n_weighted)
        cdef Py_ssize_t j
        intercept = self.rows.scaling.y_centre * self.rows.scaling.y_factor
        for j in range(self.rows.size):
            x = point.x[j] + step[j]
            terms += x * x * self.moments.squares[j]
            intercept += x * self.work[j]
            if j and self.whitener.variances[j] > 0:
                smallest = min(smallest, x * x / self.whitener.variances[j])
        if self.intercept_variance > 0:
            smallest = min(smallest, intercept * intercept / self.intercept_variance)
        terms = sqrt(terms)
        sigma = max(sqrt(2 * max(point.value - gap, 0)), EXACT_FIT * terms)
        noise[0] = DBL_EPSILON / 2 * (terms + sigma * sqrt(self.whitener.condition)) / root_n
        resolution[0] = max(sqrt(smallest), sigma / root_n)


@cython.final
@cython.no_gc
cdef class FixedHessian(Direction):
    """Newton steps with one Hessian. The first also adds `shift`, unless that is None."""
    cdef Whitener whitener
    cdef double* shift

    def __init__(self, Whitener whitener not None, shift):
        self.whitener = whitener
        if shift is not None:
            self.shift = whitener.arena.vector(whitener.size)
            from_array(shift, self.shift, whitener.size)

    cdef int propose(self, const Point* point, double* step) except -1 nogil:
        cdef Py_ssize_t j
        self.whitener.newton_step(point.gradient, step)
        if self.shift != NULL:
            for j in range(self.whitener.size):
                step[j] += self.shift[j]
            self.shift = NULL
        return 0
