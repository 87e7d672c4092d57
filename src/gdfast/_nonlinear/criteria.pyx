"""When the minimisation of a user's function has converged, and which step to take until then.

Only a step computed from the Hessian can end a run. A quasi-Newton step may be short merely because
its matrix has not learned a direction, so it only says when to look.
"""
cimport cython
from libc.math cimport INFINITY, fabs, sqrt

from gdfast._linalg.vectors cimport add_scaled, all_finite, clear_vector, copy_vector, norm
from gdfast._nonlinear.confirmation cimport Confirmation, Shape
from gdfast._nonlinear.examiner cimport Examiner
from gdfast._nonlinear.function cimport Function
from gdfast._nonlinear.shrinkage cimport Shrinkage
from gdfast._solvers.monitor cimport Criterion, Outcome
from gdfast._solvers.newton cimport Direction
from gdfast._solvers.objective cimport Point
from gdfast._solvers.quasi_newton cimport QuasiNewton
from gdfast._solvers.systems cimport LU

cdef double NEAR_STATIONARY = 1e-3  # a repaired step this short gets help from negative curvature
cdef double LONGEST_STEP = 1e3  # in scales; the line search may still extend it
cdef double QUIET_GAIN = 1e-10  # cancellation in a function often makes this much noise
cdef double UNRESOLVED = 1e-13  # of the stiffness: a curvature below the error of any Hessian
cdef double FAR_OUT = 1e6  # times the size of the start
cdef double BOTTOM = -1e300

cdef enum:
    QUIET_STEPS = 3  # in a row that gain only rounding, before the Hessian is consulted

cpdef enum Finding:  # why a run ended as it did, for its message
    NOTHING, SHORT_STEP, ROUNDING, PLATEAU, VALLEY, BENDS_DOWN, LOWER_NEIGHBOUR, SINGULAR, KINK


cdef class StepCriterion(Criterion):
    """The Newton step is within `tol` of each variable's scale, or rounding allows no better."""
    cdef Function function
    cdef Examiner examiner
    cdef Confirmation confirmation
    cdef Shrinkage shrinkage
    cdef double tol, first_value, noise_factor
    cdef double* origin
    cdef bint has_started
    cdef bint is_finishing
    cdef bint has_rescaled
    cdef int verdict
    cdef readonly Finding finding

    def __init__(self, Examiner examiner not None, double tol):
        self.examiner, self.function, self.tol = examiner, examiner.function, tol
        self.allowed, self.measured = tol, INFINITY
        self.confirmation, self.shrinkage = Confirmation(examiner), Shrinkage(examiner)
        self.origin = self.function.arena.vector(self.function.size)
        # A gradient by differences has noise of its own, which adds to the predicted gain.
        self.noise_factor = 1 if self.function.has_gradient else 100

    cdef void visit(self, const Point* point) noexcept nogil:
        if not self.has_started:
            self.has_started, self.first_value = True, point.value
            copy_vector(point.x, self.origin, self.function.size)
        self.function.scales.visit(point.x)
        self.verdict, self.finding = Outcome.RUNNING, NOTHING
        if self.function.scales.ran_away() or point.value < BOTTOM:
            self.verdict = Outcome.DIVERGED

    cdef int conclude(self, const Point* point, bint is_stuck) except -1 nogil:
        """Judge the examiner's latest look. `is_stuck` says that its step leads nowhere."""
        cdef double decrease, gained = self.first_value - point.value
        self.has_rescaled = False
        # A step may be short, or lead nowhere, only because a scale is far too large or small.
        while (is_stuck or self.examiner.size <= self.tol) and (
                self.shrinkage.lowers_scales(point) or self.shrinkage.raises_scales(point)):
            self.examiner.examine_again(point)
            self.has_rescaled, is_stuck = True, False
        self.measured, decrease = self.examiner.size, self.examiner.decrease
        if self.verdict == Outcome.DIVERGED:
            return 0
        if self.examiner.bends_down and self.measured <= NEAR_STATIONARY:
            self.finding = BENDS_DOWN
        # The second test protects variables whose scale is far below that of the others.
        elif self.measured <= self.tol and decrease <= self.tol * sqrt(self.tol) * max(
                fabs(point.value), self.tol * gained):
            self.finding = SHORT_STEP
        elif is_stuck and (self.measured <= self.tol
                           or decrease <= self.noise_factor * self.function.noise(point.value)):
            self.finding = ROUNDING
        if self.tol and (self.finding == SHORT_STEP or self.finding == ROUNDING):
            self.finding = <Finding>self.confirm(point)
        if self.finding == SHORT_STEP or self.finding == ROUNDING:
            self.verdict = Outcome.CONVERGED
        elif is_stuck or self.finding != NOTHING and self.finding != BENDS_DOWN:
            self.verdict = Outcome.STALLED
        if self.has_run_off(point):
            self.finding, self.verdict = NOTHING, Outcome.DIVERGED
        return 0

    cdef int confirm(self, const Point* point) except -1 nogil:
        """The derivatives see a minimum. This is the finding once the values have been asked."""
        cdef int shape
        if self.examiner.finds_hidden_bend(point):
            return BENDS_DOWN
        if self.examiner.has_lower_neighbour(point):
            return LOWER_NEIGHBOUR
        if self.examiner.has_kink(point):
            return KINK
        shape = self.confirmation.run(point, self.origin, self.first_value - point.value)
        return VALLEY if shape == Shape.FALLS else PLATEAU if shape == Shape.FADES else self.finding

    cdef bint has_run_off(self, const Point* point) noexcept nogil:
        """Whether the run has gone so far out that rounding there outweighs all that it gained.

        No test can be trusted in such a place. A run that is still above zero may yet return.
        """
        if self.function.scales.largest < FAR_OUT * max(self.function.scales.first_largest, 1):
            return False
        if self.verdict != Outcome.CONVERGED and point.value >= min(self.first_value, 0):
            return False
        return self.first_value - point.value < UNRESOLVED * self.examiner.stiffness()

    cdef int judge(self, const Point* point, const double* step, Py_ssize_t iteration,
                   bint last) except -1 nogil:
        return Outcome.RUNNING if self.is_finishing and not last else self.verdict


@cython.final
cdef class DescentCriterion(StepCriterion):
    """For first-order runs. It consults the Hessian rarely, as that may cost many gradients."""
    cdef double* previous
    cdef double* step
    cdef double next_norm
    cdef Py_ssize_t next_look, last_iteration

    def __init__(self, Examiner examiner, double tol):
        StepCriterion.__init__(self, examiner, tol)
        self.previous = self.function.arena.vector(self.function.size)
        self.step = self.function.arena.vector(self.function.size)
        self.next_norm, self.next_look, self.last_iteration = INFINITY, 256, -1

    cdef int judge(self, const Point* point, const double* step, Py_ssize_t iteration,
                   bint last) except -1 nogil:
        cdef Py_ssize_t n = self.function.size
        cdef double moved, length = norm(point.gradient, n)
        cdef bint is_stuck
        self.visit(point)
        add_scaled(-1, point.x, self.previous, n)
        moved = self.function.scales.size_of(self.previous) if iteration else INFINITY
        copy_vector(point.x, self.previous, n)
        is_stuck = iteration == self.last_iteration
        self.last_iteration = iteration
        if self.verdict != Outcome.RUNNING or not (last or iteration >= self.next_look or (
                (moved <= 10 * self.tol or length == 0) and length < self.next_norm)):
            return self.verdict
        self.examiner.examine(point, NULL, self.step)
        is_stuck = is_stuck or (moved == 0 and self.examiner.size <= NEAR_STATIONARY)
        if is_stuck:
            self.examiner.measure_noise(point)
        self.conclude(point, is_stuck)
        # The step should be short enough once the gradient has shrunk in proportion.
        self.next_norm = length * min(2 * self.tol / self.examiner.size, 0.5)
        self.next_look = max(2 * iteration, 256) if moved > 10 * self.tol else 2 * iteration + 8
        return self.verdict


cdef enum Stage:  # what to try from the current point
    GUESS, EXAMINE, EXAMINE_AGAIN, DOWNHILL, EXHAUSTED


@cython.final
cdef class Guide(Direction):
    """Quasi-Newton steps while they work, and Newton steps otherwise or if `quasi` is None."""
    cdef StepCriterion criterion
    cdef Function function
    cdef Examiner examiner
    cdef QuasiNewton quasi
    cdef Stage stage
    cdef Py_ssize_t quiet, since_look, patience
    cdef double quiet_size, trigger

    def __init__(self, StepCriterion criterion not None, QuasiNewton quasi, Py_ssize_t patience):
        """After `patience` quasi-Newton steps in a row it consults the Hessian in any case."""
        self.criterion, self.quasi, self.patience = criterion, quasi, patience
        self.function, self.examiner = criterion.function, criterion.examiner
        self.stage, self.quiet_size = EXAMINE if quasi is None else GUESS, INFINITY
        # Conjugate gradients are dear, so ask them only when they are likely to agree.
        self.trigger = criterion.tol / (1 if self.examiner.factor is not None else 10)

    cdef int propose(self, const Point* point, double* step) except -1 nogil:
        cdef Py_ssize_t j, n = self.function.size
        cdef const double* scale = self.function.scales.of
        cdef double size
        if self.criterion.is_finishing:  # the step that was within tol has been tried
            self.criterion.is_finishing = False
            return 0
        self.criterion.visit(point)
        if self.stage == GUESS:
            self.quasi.propose(point, step)
            self.criterion.measured = self.function.scales.size_of(step)
            if not self.trigger < self.criterion.measured < INFINITY:
                self.stage = EXAMINE
        if self.stage == DOWNHILL:
            for j in range(n):
                step[j] = -point.gradient[j] * scale[j] * scale[j]
            shorten(step, n, self.function.scales.size_of(step) / 0.1)
        elif self.stage != GUESS:
            self.consult(point, step)
        size = self.criterion.measured
        if self.stage != GUESS:
            size = self.function.scales.size_of(step)
        if size > LONGEST_STEP and self.function.scales.largest > 1e-3:
            shorten(step, n, size / LONGEST_STEP)
        return 0

    cdef int consult(self, const Point* point, double* step) except -1 nogil:
        cdef bint is_stuck = False
        if self.quiet >= QUIET_STEPS and self.stage == EXAMINE:
            self.examiner.measure_noise(point)
        self.examiner.examine(point, NULL if self.quasi is None else self.quasi.diagonal, step)
        self.since_look = 0
        if self.quiet:  # Newton steps that gain nothing visible must at least get shorter
            is_stuck = self.examiner.size > 0.9 * self.quiet_size and not self.examiner.bends_down
            self.quiet_size = self.examiner.size
            is_stuck = is_stuck and self.examiner.decrease <= self.function.noise(point.value)
        if is_stuck or self.stage == EXAMINE_AGAIN:  # the last chance to leave a saddle
            is_stuck &= not self.examiner.finds_hidden_bend(point)
        self.conclude(point, is_stuck)
        if self.criterion.finding == NOTHING and self.examiner.size <= self.criterion.tol:
            self.examiner.measure_noise(point)  # the gains of steps this short may be noise
        # The Hessian is paid for, and one more evaluation often doubles the correct digits.
        self.criterion.is_finishing = (
            self.criterion.finding == SHORT_STEP
            and self.examiner.decrease > self.function.noise(point.value))
        if self.criterion.finding == BENDS_DOWN or (
                self.examiner.bends_down and self.examiner.factor is None):
            self.examiner.add_escape(point, step)
        if (self.quasi is not None and self.examiner.factor is not None
                and self.examiner.is_usable and self.criterion.verdict == Outcome.RUNNING):
            self.quasi.adopt(self.examiner.factor)
        return 0

    cdef int conclude(self, const Point* point, bint is_stuck) except -1 nogil:
        """Steps that failed on the old scales say nothing about those on new ones."""
        self.criterion.conclude(point, is_stuck)
        if self.criterion.has_rescaled:
            self.stage, self.quiet, self.quiet_size = EXAMINE, 0, INFINITY
        return 0

    cdef int learn(self, const Point* before, const Point* after) except -1 nogil:
        self.since_look += 1
        if before.value - after.value <= max(self.function.noise(after.value),
                                             QUIET_GAIN * fabs(after.value)):
            self.quiet += 1
        else:
            self.quiet, self.quiet_size = 0, INFINITY
            # The noise that was measured belongs to the values of that time.
            if fabs(after.value) < fabs(before.value):
                self.function.absolute_noise *= fabs(after.value / before.value)
        self.stage = EXAMINE
        if self.quasi is not None:
            self.quasi.learn(before, after)
            if self.since_look < self.patience and not (
                    self.quiet and self.quiet % QUIET_STEPS == 0 and self.since_look >= min(
                        self.function.size, 50)):
                self.stage = GUESS
        return 0

    cdef bint recover(self, const Point* point) except -1 nogil:
        if self.criterion.is_finishing or self.stage == EXHAUSTED:
            return self.criterion.is_finishing
        if self.stage == GUESS or self.stage == EXAMINE:
            self.examiner.measure_noise(point)
            self.stage = EXAMINE_AGAIN
            return True
        if self.stage == EXAMINE_AGAIN and (
                self.examiner.decrease > self.function.noise(point.value)):
            # A visible gain was promised and did not come, so the gradient or the Hessian errs.
            if self.function.has_gradient or self.function.is_fourth_order:
                self.stage = DOWNHILL
            self.function.is_fourth_order = True
            return True
        self.stage = EXHAUSTED
        if self.function.hess is None:
            self.examiner.bends_down = False  # no lower value bore it out, so the differences erred
        self.criterion.finding = NOTHING
        self.conclude(point, True)
        return self.criterion.has_rescaled


cdef void shorten(double* step, Py_ssize_t size, double factor) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(size):
        step[j] /= factor


@cython.final
cdef class Textbook(Direction):
    """x -= solve(H, g), whatever the signs of H."""
    cdef StepCriterion criterion
    cdef LU system
    cdef double* repaired
    cdef double previous_size

    def __init__(self, StepCriterion criterion not None):
        self.criterion, self.system = criterion, LU(criterion.function.size)
        self.repaired = criterion.function.arena.vector(criterion.function.size)
        self.previous_size = INFINITY

    cdef int propose(self, const Point* point, double* step) except -1 nogil:
        cdef Py_ssize_t n = self.criterion.function.size
        cdef double size
        cdef bint is_stuck, is_singular
        self.criterion.visit(point)
        self.criterion.examiner.examine(point, NULL, self.repaired)
        is_singular = not self.system.factor(self.criterion.examiner.H)
        if not is_singular:
            self.system.solve(point.gradient, step)
        if is_singular or not all_finite(step, n):
            is_singular = True
            clear_vector(step, n)
        size = self.criterion.function.scales.size_of(step)
        is_stuck = is_singular or (0.9 * self.previous_size < size <= NEAR_STATIONARY
                                   and not self.criterion.examiner.bends_down)
        if is_stuck:
            self.criterion.examiner.measure_noise(point)
        self.criterion.conclude(point, is_stuck or (
            self.criterion.examiner.bends_down and size <= self.criterion.tol))
        if self.criterion.verdict == Outcome.STALLED and self.criterion.finding == NOTHING:
            if is_singular:
                self.criterion.finding = SINGULAR
            else:
                self.criterion.verdict = Outcome.RUNNING
        self.previous_size = size
        return 0
