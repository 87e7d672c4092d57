"""Newton steps for any loss. The gradient must be exact, but the Hessian may be old or rough.

For a likelihood, moving a prediction by m changes its row's curvature by a factor of at most about
exp(m), if m is counted in the family's `curvature_span`. So a Hessian that was summed a distance m
away is wrong by a share of about m, and a step with it leaves about that share of the error. Most
constants below are such distances or shares.
"""
cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, copysign, fabs, log, sqrt
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from gdfast._linalg.vectors cimport add_scaled, clear_vector, copy_vector, dot, norm
from gdfast._linalg.whitener cimport Cholesky, Whitener
from gdfast._linear.hessians cimport Hessians
from gdfast._linear.objective cimport RowObjective
from gdfast._losses.penalty cimport Penalty
from gdfast._runtime.memory cimport Arena, from_array, to_array
from gdfast._runtime.signals cimport check_signals
from gdfast._solvers.newton cimport Direction
from gdfast._solvers.objective cimport Point
from gdfast._solvers.quasi_newton cimport Corrected
from gdfast._solvers.systems cimport ConjugateGradients

import numpy as np

from gdfast._design.by_columns import compress_columns
from gdfast._linalg.whitener import DAMPING

include "proximal.pxi"
include "coordinates.pxi"

cdef double DIAGONAL_DAMPING = DAMPING
cdef double STALE = 0.3  # A Hessian from further away than this may not confirm convergence.
cdef double NEAR = 0.03  # A Hessian from this near the optimum is the last one that a run needs.
cdef double CHEAP = 1.6  # A Hessian that costs no more passes than this is not worth putting off.
cdef double SLOW = 0.3  # Steps that leave more of the error than this are held back by the Hessian.
cdef double MARGIN = 2  # The next step may leave this many times the share that the last one left.
cdef double FLOAT32_ERROR = 4e-7  # The relative error of a Hessian that was summed in float32.
cdef double FLOAT32_PIVOT = 1e-4  # A smaller pivot would magnify that error too much.
cdef double FLAT = 1e-7  # A direction with this share of the mean curvature may be separated.
cdef double LEAST_TAIL_CURVATURE = 1e-8  # See `Loss.tail_curvature` in `_kernels/table.pxd`.
cdef double FIRST_DAMPING = 0.1  # The same for a user's loss; see `Custom.fill_terms`.
cdef double LARGEST_TERMS = 1e12  # With larger terms, no prediction would have four digits.

cdef enum:
    CORRECTIONS = 12  # The steps that an old Hessian learns from, as in L-BFGS.
    MANY_IN_USE = 1000  # A Hessian of fewer parameters is always worth factoring, for dense rows.
    MANY_SPARSE_IN_USE = 300
    LEAST_SWEEPS = 500  # Coordinate descent is allowed the time of a factor, within these limits.
    MOST_SWEEPS = 20000
    MOST_FACTORED = 6000  # A Hessian of more would take gigabytes.
    MAX_CG_STEPS = 3000
    LONG_SOLVE = 20  # A solve of so many steps is worth a preconditioner, which costs about five.


@cython.no_gc
cdef class NewtonStep(Direction):
    """A direction that also tells `NewtonCriterion` how good its step is; see the .pxd file."""

    def __init__(self, RowObjective objective not None):
        self.objective, self.rows, self.loss = objective, objective.rows, objective.loss
        NewtonStep.restart(self)

    cdef void restart(self) noexcept nogil:
        self.decrement, self.target, self.resolution, self.is_stuck = INFINITY, 1e-10, 0, False
        self.may_be_flat, self.expected = self.objective.penalty.has_free_columns, 1
        self.loss.tail_curvature = (
            FIRST_DAMPING if self.loss.traits.is_custom else self.loss.traits.is_robust)
        self.objective.allow_for_rounding(0)

    cdef void measure(self, const Point* point, const double* step) noexcept nogil:
        cdef double before = self.decrement
        cdef double unit = self.loss.delta or self.loss.traits.curvature_span
        cdef double one = typical_prediction(self.loss)
        cdef double terms = one + fabs(self.rows.units.y_centre * self.rows.units.y_factor)
        cdef Py_ssize_t j
        self.decrement = sqrt(fabs(
            dot(point.gradient, step, self.rows.size) + self.objective.l1_change(point.x, step)))
        self.observed = min(self.decrement / before, 1) if 0 < before < INFINITY else self.expected
        self.move = 0
        if not self.loss.traits.is_quadratic and self.decrement:
            # A robust loss changes its curvature over moves of delta, and others over their span.
            self.move = self.decrement / sqrt(self.curvature) / unit
            for j in range(self.rows.size):  # A rare column hardly shows in the mean.
                self.move = max(self.move, fabs(step[j]) / unit / 2)
        for j in range(self.rows.size):
            terms += fabs(point.x[j])
        self.rounding = 2 * DBL_EPSILON * min(terms, LARGEST_TERMS * one) * sqrt(self.curvature)
        self.variance = 2 * fabs(point.value)
        if self.loss.traits.is_robust:  # No slope exceeds delta.
            self.variance = min(self.variance, self.loss.delta ** 2)
        # Large coefficients that cancel make the value noisy, which the line search must know.
        self.objective.allow_for_rounding(self.rounding * sqrt(self.variance))

    cdef double choose_tolerance(self, double safety) noexcept nogil:
        """The share of the gradient that the next iterative solve may leave, from 1e-6 to 0.1.

        There is no gain in solving much more finely than the curvature is known over the coming
        move, or than it takes to reach the target. The factors are margins of safety.
        """
        cdef double uncertainty = self.contraction * self.move
        cdef double enough = self.target / (safety * self.contraction * self.decrement)
        if self.loss.traits.is_quadratic:
            uncertainty = 0
        # Where the objective is flat, steps stay long while gains shrink, and a rough solve would
        # miss some of what is left.
        uncertainty = min(uncertainty, 100 * self.decrement / sqrt(self.curvature))
        if self.hidden_gain > self.decrement * self.decrement:
            enough = 0
        return min(max(uncertainty / 10, enough, self.loss.tail_curvature / 10, 1e-6), 0.1)

    cdef int resume(self, Penalty penalty, Point* last, Point* guess, double* x) except -1:
        """Prepare for a run under another penalty, and move x to a good start for it.

        The `last` run ended at x. `guess` is a point near the next optimum, with an estimate of its
        gradient. Neither has a penalty in its value or gradient, and both may be overwritten.
        """
        raise NotImplementedError


cdef class FactoredStep(NewtonStep):
    """Steps from a factored Hessian, which is summed again only when that pays.

    In between, each step corrects it as in L-BFGS. If the first one comes from a sample, it is
    wrong by the share `sampling_error`.
    """
    cdef Hessians hessians
    cdef Corrected corrected
    cdef ProximalStep proximal
    cdef bint is_due, is_fresh
    cdef Py_ssize_t age  # The steps since the Hessian was summed.
    cdef double distance  # The sum of their moves.
    cdef double sampling_error
    # Along a path: the runs that this Hessian has served, their passes, and those of the last.
    cdef double n_runs, passes, last_passes
    cdef double* proposed

    def __init__(self, Hessians hessians not None, bint textbook, double sampling_error):
        NewtonStep.__init__(self, hessians.objective)
        self.hessians, self.textbook, self.sampling_error = hessians, textbook, sampling_error
        self.is_due = not hessians.is_ready
        self.proposed = self.objective.arena.vector(self.rows.size)
        if textbook:  # What is left only keeps the Hessian from being zero.
            self.loss.tail_curvature *= 1e-14
        if self.objective.l1 != NULL:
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
        cdef double error  # The share by which the Hessian is wrong even where it was summed.
        self.is_fresh = self.is_due = self.is_due or not self.hessians.covers(point)
        if self.is_due:
            self.hessians.refresh(point)
            self.age, self.distance, self.sampling_error = 0, 0, 0
            self.n_runs, self.passes, self.last_passes = 0, self.hessians.cost, 0
            if self.corrected is not None:
                self.corrected.adopt(self.hessians.whitener)
        self.last_passes += 1
        self.is_reliable = self.hessians.is_exact and self.distance <= STALE
        if self.proximal is None:
            self.corrected.apply(point.gradient, step)
            error = self.hessians.whitener.contraction
        else:
            self.proximal.solve(self.hessians, point, step)
            if self.proximal.least_pivot < FLOAT32_PIVOT and self.hessians.use_float64():
                self.is_due = True
                return self.propose(point, step)
            self.is_reliable &= self.proximal.finished
            error = FLOAT32_ERROR / self.proximal.least_pivot if self.objective.single else 0
        self.curvature = self.hessians.curvature
        self.may_be_flat = (
            self.objective.penalty.has_free_columns and self.hessians.least_pivot < FLAT)
        self.measure(point, step)
        if self.proximal is None and self.is_reliable and self.rows.outputs == 1:
            self.resolution = self.find_resolution(point)
        error += self.loss.tail_curvature
        if self.loss.traits.is_robust:
            # However short the step, a row may cross the threshold and take its curvature along.
            error += self.rows.size / (self.rows.data.n_weighted * max(self.curvature, 1e-300))
        if self.age:  # One lucky step must not hide that the Hessian is a `distance` away.
            self.contraction = max(MARGIN * self.observed, min(self.distance, 1) / 10, error)
        else:  # Along the step, the Hessian is on average half the move away.
            self.contraction = max(self.move / 2 + error, self.sampling_error)
        self.contraction = min(max(self.contraction, 1e-12), 1)
        copy_vector(step, self.proposed, self.rows.size)
        self.is_due = self.needs_new_hessian(error)
        if self.is_due:
            self.hessians.request()
        return 0

    cdef double find_resolution(self, const Point* point) noexcept nogil:
        """An error of length e moves parameter j by at most e * sqrt(variances[j])."""
        cdef double least = INFINITY, intercept
        cdef double* weights = self.proposed
        cdef Py_ssize_t j
        self.hessians.whitener.find_variances()
        for j in range(1, self.rows.size):
            least = min(least, fabs(point.x[j]) / sqrt(self.hessians.whitener.variances[j] or 1))
        self.rows.units.intercept_weights(weights)
        intercept = dot(weights, point.x, self.rows.size) + (
            self.rows.units.y_centre * self.rows.units.y_factor)
        return min(least, fabs(intercept) / (self.hessians.whitener.whiten(weights) or 1))

    cdef bint needs_new_hessian(self, double error) noexcept nogil:
        """Whether the next pass should also sum a Hessian, which costs `cost` passes more.

        After this step the decrement is about share * decrement. Steps that each leave the share r
        of it need log(target / that) / log(r) passes to finish. With the old Hessian, r is `share`.
        It is twice that for one just summed, as later steps are a whole move from it and not half
        of one. With a new Hessian, r is the next move. The caps keep log(r) away from zero, and
        `error` is only a bound, of which a tenth is typical.
        """
        cdef double cost = self.hessians.cost
        # The contraction is at most 1, so without its margin it would hide steps that stagnate.
        cdef double share = (
            max(self.contraction / MARGIN, self.observed) if self.age else self.contraction)
        cdef double next_move = share * self.move
        cdef double to_go = log(self.target / (share * self.decrement))
        cdef double with_old = to_go / log(min(share if self.age else 2 * share, 0.9))
        cdef double with_new = to_go / log(min(max(next_move, error / 10, 1e-12), 0.5))
        cdef bint can_finish = self.hessians.is_exact and self.distance + self.move <= STALE
        if self.textbook or cost == 0:
            return True
        if can_finish and (self.move == 0 or not with_old > with_new + cost):
            return False
        # A new Hessian is needed, or would save passes. Far from the optimum it would soon be stale
        # too, so it is summed now only if the next move is short or it is cheap. Otherwise it waits
        # for a number of steps in proportion to its cost, and for fewer if they are slow.
        # The moves of a user's loss are overstated, so they never count as short in time.
        if next_move < NEAR or cost <= CHEAP and (
                self.loss.traits.is_custom or not self.sampling_error):
            return True
        return self.age >= (cost / 2 if share > SLOW else 2 * cost + 2)

    cdef int learn(self, const Point* before, const Point* after) except -1 nogil:
        cdef Py_ssize_t j
        cdef double taken = 0, length
        for j in range(self.rows.size):
            taken += (after.x[j] - before.x[j]) * self.proposed[j]
        length = taken / dot(self.proposed, self.proposed, self.rows.size)
        self.age += 1
        self.distance += self.move * length
        if self.corrected is not None and not self.is_due:
            self.corrected.rescales = self.distance > 1
            self.corrected.learn(before, after)
        # Rounding in a correction would tilt the flat directions of dependent columns.
        elif not self.is_due and self.move and self.proximal.least_pivot >= FLOAT32_PIVOT:
            self.hessians.correct(before, after)
        # Curvature in the tails damps the steps, as in Levenberg-Marquardt. It falls after a whole
        # step, and rises after one that the line search had to cut.
        if self.loss.tail_curvature and not self.textbook and self.is_due:
            self.loss.tail_curvature = min(max(
                self.loss.tail_curvature * (0.03 if length > 0.9 else 3), LEAST_TAIL_CURVATURE), 1)
        return 0

    cdef bint recover(self, const Point* point) except -1 nogil:
        self.objective.has_hessian = self.objective.wants_hessian = False
        self.is_stuck = not self.hessians.use_float64() and self.is_fresh
        self.is_due = True
        return not self.is_stuck

    cdef int resume(self, Penalty penalty, Point* last, Point* guess, double* x) except -1:
        cdef bint has_new_ridge = penalty.has_ridge and penalty is not self.objective.penalty
        cdef bint is_worn
        cdef Py_ssize_t j
        self.objective.penalty, self.is_stuck = penalty, False
        self.objective.scale_penalty()
        if not self.hessians.is_ready:
            return 0
        if has_new_ridge:
            self.hessians.set_ridge()
        with nogil:
            self.objective.add_penalty(last)
            self.objective.add_penalty(guess)
            self.proximal.solve_from(self.hessians, guess, x)
            for j in range(self.rows.size):
                self.proposed[j] = x[j] - last.x[j]
            self.curvature = self.hessians.curvature
            self.measure(last, self.proposed)
        self.age, self.distance = self.age + 1, self.distance + self.move
        self.decrement, self.expected = INFINITY, min(self.distance / 4, 1)
        # Runs take more passes as the Hessian ages. The mean over its life, with its own cost, is
        # least if it is replaced as soon as a run takes more than that mean.
        self.n_runs, self.passes = self.n_runs + 1, self.passes + self.last_passes
        is_worn = self.move > 0 and self.last_passes > self.passes / self.n_runs
        self.is_due, self.last_passes = self.is_due or is_worn or self.distance > STALE, 0
        if self.is_due:
            self.hessians.request()
        return 0

    @property
    def least_pivot(self):
        """That of the last proximal step's factor, over its diagonal entry; 0 after a failure."""
        return self.proximal.last_pivot if self.proximal.finished else 0.0


@cython.final
cdef class WorkingSetStep(FactoredStep):
    """For l1 or bounds on many columns in memory. It uses coordinate descent while that is quicker.

    If coordinate descent fails, as it can on nearly dependent columns, Hessians take over. It gets
    another try once the working set has doubled, when a factor costs eight times as much.
    """
    cdef CoordinateDescent descent
    cdef bint uses_descent
    cdef Py_ssize_t failed_at  # The size of the working set at the last failure, or 0.

    def __init__(self, Hessians hessians not None):
        FactoredStep.__init__(self, hessians, False, 0)
        self.descent, self.contraction, self.move = CoordinateDescent(self.objective), 1, 1
        self.curvature = 1

    cdef bint descent_pays(self, const Point* point) except -1 nogil:
        cdef double count = self.descent.find_working_set(point)
        cdef double n = self.rows.data.n_weighted * <double>self.rows.outputs
        cdef double sweeps = 0  # A factor takes as long as so many.
        if count <= MANY_SPARSE_IN_USE or count <= min(2 * self.failed_at, MOST_FACTORED):
            return False
        if self.rows.data.is_sparse:
            with gil:  # A factor takes about count^3 / 25 ns, and a sweep 1.5 ns for each entry.
                sweeps = count ** 3 / 25 / (1.5 * n * self.rows.data.entries_per_row + 1)
        self.descent.most_sweeps = <Py_ssize_t>min(max(sweeps, LEAST_SWEEPS), MOST_SWEEPS)
        if not self.rows.data.is_sparse:  # Dense columns are as costly to sweep as to multiply.
            return count - self.descent.n_joining > max(2 * n, MANY_IN_USE)
        return sweeps > 10

    cdef int propose(self, const Point* point, double* step) except -1 nogil:
        cdef double tolerance
        self.uses_descent = self.descent_pays(point)
        if not self.uses_descent:
            return FactoredStep.propose(self, point, step)
        # No block of a preconditioner stands in for nearly dependent columns here, so the last
        # solve is finer than that of `TruncatedStep`. One on an incomplete set need not be fine.
        tolerance = max(self.choose_tolerance(3000), 0.01 if self.descent.n_joining else 0)
        self.descent.solve(point, tolerance, step)
        self.curvature, self.is_reliable = self.descent.curvature, self.descent.finished
        if not self.descent.finished:
            self.failed_at = self.descent.n_working
        self.measure(point, step)
        self.contraction = min(10 * tolerance + self.move / 2 + self.loss.tail_curvature, 1)
        self.is_due, self.hessians.is_ready = True, False
        copy_vector(step, self.proposed, self.rows.size)
        return 0

    cdef bint recover(self, const Point* point) except -1 nogil:
        if not self.uses_descent:
            return FactoredStep.recover(self, point)
        self.is_stuck = self.descent.n_working <= 2 * self.failed_at
        self.failed_at = self.descent.n_working
        return not self.is_stuck

    cdef int resume(self, Penalty penalty, Point* last, Point* guess, double* x) except -1:
        cdef Py_ssize_t k
        FactoredStep.resume(self, penalty, last, guess, x)
        if self.uses_descent:
            self.decrement, self.expected, self.contraction = INFINITY, 1, 1
            for k in range(self.rows.size):
                if not self.descent.is_held(k, x[k]) and x[k] * guess.x[k] > 0:
                    x[k] = min(max(guess.x[k], self.descent.lower(k)), self.descent.upper(k))
        return 0


class TooManyProducts(Exception):
    """Conjugate gradients have used up their allowance."""


cdef class TruncatedStep(NewtonStep):
    """Steps by conjugate gradients, solved only as finely as is useful. It forms no Hessian.

    Once the solves get long, `scaling(x)` preconditions them, unless it is None. It returns the
    columns' means and variances, with the rows weighted by their curvatures at x. A dense
    `block`, if there is one, preconditions its own columns from the start. A run that needs more
    than `products` with the Hessian raises `TooManyProducts`.
    """
    cdef ConjugateGradients conjugate
    cdef object scaling
    cdef double* means
    cdef double* diagonal
    cdef double damping_share, products_left
    cdef Py_ssize_t most_steps

    def __init__(self, RowObjective objective not None, double curvature, scaling, block,
                 double products):
        NewtonStep.__init__(self, objective)
        self.products_left = products
        self.conjugate, self.curvature, self.move = ConjugateGradients(objective), curvature, 1
        self.contraction, self.scaling = 1, scaling
        self.damping_share, self.most_steps = DIAGONAL_DAMPING, MAX_CG_STEPS
        self.conjugate.width = self.rows.width
        if block is not None:
            self.conjugate.use_block(block.places, block.whitener())

    cdef int propose(self, const Point* point, double* step) except -1 nogil:
        cdef double tolerance = self.choose_tolerance(30)
        self.conjugate.damping = self.damping_share * self.curvature
        if self.objective.penalty.has_ridge:
            self.conjugate.damping = min(
                self.conjugate.damping, self.damping_share * fabs(point.value))
        if self.scaling is not None and (
                self.diagonal != NULL or self.conjugate.n_steps > LONG_SOLVE):
            with gil:
                self.precondition(point)
        self.conjugate.solve(point, self.diagonal, tolerance,
                             <Py_ssize_t>min(self.most_steps, self.products_left + 1), step)
        self.products_left -= self.conjugate.n_steps
        if self.products_left < 0:
            with gil:
                raise TooManyProducts
        self.measure(point, step)
        self.residual, self.is_reliable = self.conjugate.residual_norm, self.conjugate.finished
        if self.objective.penalty.has_ridge:
            self.hidden_gain = self.find_hidden_gain(point, step)
        # Where the curvature is low, the error of a solve is larger than its residual.
        self.contraction = min(10 * tolerance + self.move / 2 + self.loss.tail_curvature, 1)
        if self.loss.tail_curvature:
            self.loss.tail_curvature = max(self.loss.tail_curvature / 5, 1e-6)
        return 0

    cdef double find_hidden_gain(self, const Point* point, const double* step) noexcept nogil:
        """A bound on what the unsolved part of the gradient is worth.

        The ridge is the least curvature that any coefficient has, and it draws none further than
        to zero.
        """
        cdef const double* ridge = self.objective.ridge
        cdef double slope, total = 0, length = norm(point.gradient, self.rows.size)
        cdef Py_ssize_t j
        for j in range(self.rows.size if length else 0):
            if ridge[j]:
                slope = fabs(length * self.conjugate.residual[j] + self.conjugate.damping * step[j])
                total += slope * min(slope / ridge[j] / 2, fabs(point.x[j] + step[j]))
        return total

    cdef int precondition(self, const Point* point) except -1:
        cdef Py_ssize_t size = self.rows.size
        if self.diagonal == NULL:
            self.means = self.conjugate.means = self.objective.arena.vector(size)
            self.diagonal = self.objective.arena.vector(size)
        means, variances = self.scaling(to_array(point.x, size))
        from_array(means, self.means, size)
        from_array(1 / (variances + self.conjugate.damping), self.diagonal, size)
        return 0

    cdef bint recover(self, const Point* point) except -1 nogil:
        self.is_stuck = True
        return False


include "class_step.pxi"
