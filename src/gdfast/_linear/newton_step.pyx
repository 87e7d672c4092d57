"""Newton steps for any loss. Only the gradient must be exact; the Hessian merely steers."""
cimport cython
from libc.math cimport INFINITY, fabs, log, sqrt

from gdfast._kernels.table cimport LossKind
from gdfast._linalg.vectors cimport copy_vector, dot, norm
from gdfast._linear.hessians cimport Hessians
from gdfast._linear.objective cimport RowObjective
from gdfast._linear.proximal cimport ProximalStep
from gdfast._runtime.memory cimport from_array, to_array
from gdfast._solvers.newton cimport Direction
from gdfast._solvers.objective cimport Point
from gdfast._solvers.quasi_newton cimport Corrected
from gdfast._solvers.systems cimport ConjugateGradients

from gdfast._linalg.whitener import DAMPING

# A move of the predictions by m changes each row's curvature by a factor of at most exp(m).
cdef double STALE = 0.3  # a Hessian from further away than this may not judge convergence
cdef double RIPE = 0.03  # a dear Hessian waits until the point is this near the optimum
cdef double CHEAP = 1.6  # passes
cdef double SLOW = 0.6  # a contraction at which steps are wasted on an old Hessian
cdef double FLOAT32_PIVOT = 1e-4
cdef double MARGIN = 2  # the next contraction may be this much worse than the last
cdef double FLAT = 1e-7  # of the mean curvature
cdef double LEAST_SOFTNESS = 1e-8

cdef enum:
    CORRECTIONS = 12
    MAX_CG_STEPS = 3000
    LONG_SOLVE = 20  # steps; a preconditioner costs about five


@cython.no_gc
cdef class NewtonStep(Direction):
    """What the criterion needs to know of the step that was last proposed.

    `decrement` is its length in the Hessian's norm, and `move` about what it does to the
    predictions. `contraction` is the share of the error that it should leave, and `observed` the
    share that the step before did leave. The criterion sets the `target` decrement, and may use the
    coefficients' `resolution`, which is 0 if unknown. Where the objective `may_be_flat`, a
    direction of separation could be too far gone to show in the step. `residual` is the length of
    the part of the gradient that an inexact solve left over, and `hidden_gain` what a ridge may
    still gain from that part.
    """

    def __init__(self, RowObjective rows not None):
        self.rows = rows
        NewtonStep.restart(self)

    cdef void restart(self) noexcept nogil:
        self.decrement, self.target, self.resolution, self.is_stuck = INFINITY, 1e-10, 0, False
        self.may_be_flat = not (self.rows.l2 or self.rows.l1)
        self.unit = self.rows.rows.loss.delta or 1  # the move over which the curvature changes
        self.rows.rows.loss.softness = self.rows.rows.loss.kind == LossKind.HUBER

    cdef void measure(self, const Point* point, const double* step) noexcept nogil:
        cdef double before = self.decrement
        cdef Py_ssize_t j
        self.decrement = sqrt(fabs(
            dot(point.gradient, step, self.rows.size) + self.rows.l1_change(point.x, step)))
        self.observed = min(self.decrement / before, 1) if 0 < before < INFINITY else 1
        self.move = 0
        if self.rows.rows.loss.kind != LossKind.SQUARED and self.decrement:
            self.move = self.decrement / sqrt(self.curvature) / self.unit
            for j in range(self.rows.size):  # a rare column hardly shows in the mean
                self.move = max(self.move, fabs(step[j]) / self.unit / 2)


@cython.final
cdef class FactoredStep(NewtonStep):
    """Steps from a Hessian that is renewed only when that saves more passes than it costs.

    In between, each step corrects it as in L-BFGS. A `sampling_error` says how far off the first
    one is. The `textbook` rule renews it at every step.
    """
    cdef Hessians hessians
    cdef Corrected corrected
    cdef ProximalStep proximal
    cdef bint is_due, is_fresh
    cdef Py_ssize_t age
    cdef double sampling_error
    cdef double* proposed

    def __init__(self, Hessians hessians not None, bint textbook, double sampling_error):
        NewtonStep.__init__(self, hessians.rows)
        self.hessians, self.textbook, self.sampling_error = hessians, textbook, sampling_error
        self.is_due, self.proposed = not hessians.is_ready, self.rows.arena.vector(self.rows.size)
        if textbook:
            self.rows.rows.loss.softness *= 1e-14
        if self.rows.shrinkage != NULL:
            self.proximal = ProximalStep()
        else:
            self.corrected = Corrected(self.rows.size, None, CORRECTIONS)
            self.corrected.adopt(hessians.whitener)
        if self.is_due:
            hessians.request()

    cdef void restart(self) noexcept nogil:
        NewtonStep.restart(self)
        self.is_due = True
        self.hessians.request()

    cdef int propose(self, const Point* point, double* step) except -1 nogil:
        cdef double error = 0
        self.is_fresh = self.is_due
        if self.is_due:
            self.hessians.refresh(point)
            self.age, self.staleness, self.sampling_error = 0, 0, 0
            if self.corrected is not None:
                self.corrected.adopt(self.hessians.whitener)
        self.is_reliable = self.hessians.is_exact and self.staleness <= STALE
        if self.proximal is None:
            self.corrected.apply(point.gradient, step)
            error = self.hessians.whitener.contraction
        else:
            self.proximal.solve(self.hessians, point, step)
            if self.proximal.least_pivot < FLOAT32_PIVOT and self.hessians.distrust():
                self.is_due = True
                return self.propose(point, step)
            self.is_reliable &= self.proximal.finished
            error = 4e-7 / self.proximal.least_pivot if self.rows.single else 0
        self.curvature = self.hessians.curvature
        self.may_be_flat = not (self.rows.l2 or self.rows.l1) and self.hessians.least_pivot < FLAT
        self.measure(point, step)
        if self.proximal is None and self.is_reliable and self.rows.outputs == 1:
            self.resolution = self.find_resolution(point)
        error += self.rows.rows.loss.softness
        if self.rows.rows.loss.kind == LossKind.HUBER:
            # However short the step, a row may cross the threshold and take its curvature along.
            error += self.rows.size / (self.rows.data.n_weighted * max(self.curvature, 1e-300))
        if self.age:
            self.contraction = max(MARGIN * self.observed, min(self.staleness, 1) / 10, error)
        else:
            self.contraction = max(self.move / 2 + error, self.sampling_error)
        self.contraction = min(max(self.contraction, 1e-12), 1)
        copy_vector(step, self.proposed, self.rows.size)
        self.is_due = self.should_renew(error)
        if self.is_due:
            self.hessians.request()
        return 0

    cdef double find_resolution(self, const Point* point) noexcept nogil:
        """The shortest error, in the Hessian's norm, that could double some coefficient."""
        cdef double least = INFINITY, intercept = point.x[0]
        cdef double* weights = self.proposed
        cdef Py_ssize_t j
        self.hessians.whitener.find_variances()
        weights[0] = 1
        for j in range(1, self.rows.size):
            weights[j] = -self.rows.centre[j] * self.rows.scale[j]
            intercept += weights[j] * point.x[j]
            least = min(least, fabs(point.x[j]) / sqrt(self.hessians.whitener.variances[j] or 1))
        intercept += self.rows.scaling.y_centre * self.rows.scaling.y_factor
        return min(least, fabs(intercept) / (self.hessians.whitener.whiten(weights) or 1))

    cdef bint should_renew(self, double error) noexcept nogil:
        """Whether to have the next pass bring a Hessian."""
        cdef double usual = self.contraction / (MARGIN if self.age else 1)
        cdef double next_move = usual * self.move
        cdef double digits = log(self.target / (usual * self.decrement))
        cdef double with_old = digits / log(min(2 * usual if not self.age else usual, 0.9))
        cdef double with_new = digits / log(min(max(next_move, error / 10, 1e-12), 0.5))
        if self.textbook or self.hessians.cost == 0:
            return True
        if self.hessians.is_exact and self.staleness + self.move <= STALE and (
                not with_old > with_new + self.hessians.cost or self.move == 0):
            return False
        return (self.hessians.cost <= CHEAP and not self.sampling_error or next_move < RIPE
                or self.age >= 2 * self.hessians.cost + 2
                or usual > SLOW / 2 and self.age >= self.hessians.cost / 2)

    cdef int learn(self, const Point* before, const Point* after) except -1 nogil:
        cdef Py_ssize_t j
        cdef double taken = 0, length
        for j in range(self.rows.size):
            taken += (after.x[j] - before.x[j]) * self.proposed[j]
        length = taken / dot(self.proposed, self.proposed, self.rows.size)
        self.age += 1
        self.staleness += self.move * length
        if self.corrected is not None and not self.is_due:
            self.corrected.rescales = self.staleness > 1
            self.corrected.learn(before, after)
        # Huber's loss has no curvature in its tails, so they keep some while steps overshoot.
        if self.rows.rows.loss.softness and not self.textbook and self.is_due:
            self.rows.rows.loss.softness = min(max(
                self.rows.rows.loss.softness * (0.03 if length > 0.9 else 3), LEAST_SOFTNESS), 1)
        return 0

    cdef bint recover(self, const Point* point) except -1 nogil:
        self.rows.has_hessian = self.rows.wants_hessian = False
        self.is_stuck = not self.hessians.distrust() and self.is_fresh
        self.is_due = True
        return not self.is_stuck


@cython.final
cdef class TruncatedStep(NewtonStep):
    """Steps by conjugate gradients, solved only as finely as is useful. It forms no Hessian.

    Once the solves get long, `scaling(x)` preconditions them, unless it is None. It returns the
    columns' means and variances, with the rows weighted by their curvatures at x. A dense
    `block`, if there is one, preconditions its own columns from the start.
    """
    cdef ConjugateGradients conjugate
    cdef object scaling
    cdef double damping
    cdef double* means
    cdef double* diagonal

    def __init__(self, RowObjective rows not None, double curvature, scaling, block):
        NewtonStep.__init__(self, rows)
        self.conjugate, self.curvature, self.move = ConjugateGradients(rows), curvature, 1
        self.contraction, self.scaling, self.damping = 1, scaling, DAMPING
        self.conjugate.width = rows.width
        if block is not None:
            self.conjugate.use_block(block.places, block.whitener())

    cdef int propose(self, const Point* point, double* step) except -1 nogil:
        cdef double useful = self.contraction * self.move  # the curvature itself is that uncertain
        cdef double enough = self.target / (30 * self.contraction * self.decrement)
        cdef double tolerance
        if self.rows.rows.loss.kind == LossKind.SQUARED:
            useful = 0
        # Where the objective is flat, steps stay long while gains shrink, and a rough solve would
        # miss some of what is left.
        useful = min(useful, 100 * self.decrement / sqrt(self.curvature))
        if self.hidden_gain > self.decrement * self.decrement:
            enough = 0
        self.conjugate.damping = self.damping * self.curvature
        if self.rows.l2:
            self.conjugate.damping = min(self.conjugate.damping, self.damping * point.value)
        tolerance = min(max(useful / 10, enough, self.rows.rows.loss.softness / 10, 1e-6), 0.1)
        if self.scaling is not None and (
                self.diagonal != NULL or self.conjugate.n_steps > LONG_SOLVE):
            with gil:
                self.precondition(point)
        self.conjugate.solve(point, self.diagonal, tolerance, MAX_CG_STEPS, step)
        self.measure(point, step)
        self.residual = self.conjugate.left_over
        if self.rows.l2:
            self.hidden_gain = self.find_hidden_gain(point, step)
        self.is_reliable = self.conjugate.finished
        # A residual understates the error where the curvature is low.
        self.contraction = min(10 * tolerance + self.move / 2 + self.rows.rows.loss.softness, 1)
        if self.rows.rows.loss.softness:
            self.rows.rows.loss.softness = max(self.rows.rows.loss.softness / 5, 1e-6)
        return 0

    cdef double find_hidden_gain(self, const Point* point, const double* step) noexcept nogil:
        """A bound on what the unsolved part of the gradient is worth.

        The ridge is the least curvature that any coefficient has, and it draws none further than
        to zero.
        """
        cdef double slope, total = 0, length = norm(point.gradient, self.rows.size)
        cdef Py_ssize_t j
        for j in range(self.rows.size if length else 0):
            if self.rows.penalty[j]:
                slope = fabs(length * self.conjugate.residual[j] + self.conjugate.damping * step[j])
                total += slope * min(slope / self.rows.penalty[j] / 2, fabs(point.x[j] + step[j]))
        return total

    cdef int precondition(self, const Point* point) except -1:
        cdef Py_ssize_t size = self.rows.size
        if self.diagonal == NULL:
            self.means, self.diagonal = self.rows.arena.vector(size), self.rows.arena.vector(size)
            self.conjugate.means = self.means
        means, variances = self.scaling(to_array(point.x, size))
        from_array(means, self.means, size)
        from_array(1 / (variances + self.conjugate.damping), self.diagonal, size)
        return 0

    cdef bint recover(self, const Point* point) except -1 nogil:
        self.is_stuck = True
        return False
