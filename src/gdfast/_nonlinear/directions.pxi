# Which step should Newton's loop try next?
#
# A quasi-Newton step may be short merely because its matrix has not learned some direction. So it
# never ends a run: it only says when to build the quadratic model, which the criterion then tests.

cdef double LONGEST_STEP = 1e3  # in units of the scales; the line search may still extend it
cdef double DESCENT_STEP = 0.1  # the size of a step of steepest descent, in the same units
cdef double IDLE_GAIN = 1e-10  # of the value: cancellation often makes this much noise
cdef double NOT_SHRINKING = 0.9  # converging Newton steps shrink by at least this factor
# A quasi-Newton step this short calls for an estimated Hessian. If that does not finish the run,
# the next estimate waits for a step that is shorter by the second factor.
cdef double ESTIMATE_WITHIN = 1e-2, ESTIMATE_AGAIN = 1e-3
# With more variables the estimate waits longer. Its misfits add up over more axes, and a failed
# test then costs more gradients than the further quasi-Newton steps do.
cdef double FEW_VARIABLES = 20
cdef double NEEDLESS = 0.1  # of tol: at a regular minimum, so short a last step is not taken

cdef enum:
    IDLE_STEPS = 3  # after this many in a row, the model is built
    LEVEL_STEPS = 100  # after this many in a row, whatever gain the model predicts is noise
    MAX_FALLS = 30  # so many falling profiles are followed


cdef enum Stage:  # the steps to try from one point, in order
    ESTIMATED_NEWTON, QUASI_NEWTON, NEWTON, NEWTON_RETRY, STEEPEST_DESCENT, FALL, EXHAUSTED


@cython.final
cdef class SafeguardedNewton(Direction):
    """Quasi-Newton steps while they work, and Newton steps otherwise or if `quasi` is None.

    If it `may_estimate` the last Hessian, that is cheaper, but too rough to be shown.
    """
    cdef MinimumCriterion criterion
    cdef Function function
    cdef QuadraticModel model
    cdef QuasiNewton quasi
    cdef Stage stage
    cdef Py_ssize_t n_idle  # steps in a row whose gain may have been rounding
    cdef Py_ssize_t n_level  # Newton steps since the value last fell
    cdef double idle_size  # the size of the last Newton step among them
    cdef Py_ssize_t model_age, max_model_age  # in steps
    cdef double trigger  # a quasi-Newton step this short calls for the model
    cdef RegularTest regular
    cdef double estimate_trigger  # the same for an estimated Hessian, or -1 for never
    cdef HeldSteps held_steps  # None without bounds
    cdef int n_falls

    def __init__(self, MinimumCriterion criterion not None, QuasiNewton quasi,
                 bint may_estimate):
        self.criterion, self.quasi = criterion, quasi
        self.function, self.model = criterion.function, criterion.model
        self.stage, self.idle_size = NEWTON if quasi is None else QUASI_NEWTON, INFINITY
        # A Hessian costs 2n gradients, so at this interval it adds less than half to a long run.
        self.max_model_age = 30 + 5 * self.function.size
        # Conjugate gradients are expensive, so they wait until their step is likely to pass.
        self.trigger = criterion.allowed / (1 if self.model.is_dense else 10)
        self.estimate_trigger = -1
        if may_estimate and quasi is not None and self.model.is_dense and criterion.allowed and (
                self.function.has_gradient and self.function.hess is None):
            self.regular = RegularTest(self.model)
            share = min(FEW_VARIABLES / self.function.size, 1)
            self.estimate_trigger = max(ESTIMATE_WITHIN * share * share, criterion.allowed)
        if self.model.face is not None and quasi is not None:
            kind = DenseHeldSteps if isinstance(quasi, Dense) else LimitedHeldSteps
            self.held_steps = kind(quasi, self.model.face)

    cdef int propose(self, const Point* point, double* step) except -1 nogil:
        cdef Py_ssize_t j, n = self.function.size
        cdef const double* scale = self.function.scales.of
        cdef const double* gradient
        cdef double size = 0
        if self.criterion.wants_last_step:  # that step has now been tried
            self.criterion.wants_last_step = False
            return 0
        self.criterion.update(point)
        if self.stage == ESTIMATED_NEWTON:
            self.use_estimate(self.regular.continues(point, step))
        if self.stage == QUASI_NEWTON:
            size = self.propose_quasi_newton(point, step)
            if size <= self.estimate_trigger:
                self.estimate_trigger = ESTIMATE_AGAIN * size if size > self.trigger else -1
                self.use_estimate(self.regular.estimate(point, step))
                size = self.function.scales.size_of(step)
                if self.stage == QUASI_NEWTON:
                    size = self.propose_quasi_newton(point, step)
        if self.stage == QUASI_NEWTON and not self.trigger < size < INFINITY:
            self.stage = NEWTON
        if self.stage == STEEPEST_DESCENT:
            gradient = self.function.subgradient(point, step)
            for j in range(n):
                step[j] = -gradient[j] * scale[j] * scale[j]
            divide(step, self.function.scales.size_of(step) / DESCENT_STEP, n)
        elif self.stage > QUASI_NEWTON and self.stage != FALL:
            self.propose_newton(point, step)
            size = self.function.scales.size_of(step)
        if self.stage == FALL:
            move_along(self.model.lowest.x, -1, point.x, step, n)
            return 0
        # While all the variables are tiny, their scales say little about how far they must go. Nor
        # do they at a saddle, where a shorter step would gain nothing visible.
        if size > LONGEST_STEP and self.function.scales.largest > 1e-3 and (
                self.criterion.reason != Reason.NEGATIVE_CURVATURE):
            divide(step, size / LONGEST_STEP, n)
        return 0

    cdef double propose_quasi_newton(self, const Point* point, double* step) except? -1 nogil:
        """It returns the size of the step."""
        if self.held_steps is None:
            self.quasi.propose(point, step)
        else:
            self.held_steps.propose(point, step)
        self.criterion.measured = self.function.scales.size_of(step)
        return self.criterion.measured

    cdef int use_estimate(self, bint has_step) except -1 nogil:
        """Choose the stage, given whether the estimated Hessian has supplied a step."""
        self.stage = ESTIMATED_NEWTON if has_step else QUASI_NEWTON
        if has_step and not self.criterion.test_estimate(self.regular):
            self.stage, self.estimate_trigger = NEWTON, -1
        self.ask_for_last_step()
        return 0

    cdef void ask_for_last_step(self) noexcept nogil:
        """When the run has converged, one more evaluation often doubles the correct digits."""
        self.criterion.wants_last_step = (
            self.criterion.reason == Reason.SHORT_STEP and self.model.decrease > self.model.noise()
            and not (self.criterion.is_regular
                     and self.model.step_size <= NEEDLESS * self.criterion.allowed))

    cdef bint follows_fall(self, const Point* point) noexcept nogil:
        """Whether to step to a lower point that a test found.

        That is no use if the point is on a valley that may have no end.
        """
        cdef Reason reason = self.criterion.reason
        if self.n_falls == MAX_FALLS or not (
                reason == Reason.LOWER_NEIGHBOUR and self.model.face is not None
                and self.model.lowest.value < point.value
                or reason == Reason.VALLEY and self.criterion.profile_test.leads_to_minimum):
            return False
        self.criterion.outcome, self.stage, self.n_falls = Outcome.RUNNING, FALL, self.n_falls + 1
        return True

    cdef int propose_newton(self, const Point* point, double* step) except -1 nogil:
        cdef bint is_stuck = False
        if self.n_idle >= IDLE_STEPS and self.stage == NEWTON:
            self.function.measure_noise(point)
        self.model.build(point, NULL if self.quasi is None else self.quasi.diagonal, step)
        self.model_age = 0
        if self.n_idle:  # Newton steps that gain nothing visible must at least get shorter
            is_stuck = (self.model.step_size > NOT_SHRINKING * self.idle_size
                        and self.model.decrease <= self.model.noise()
                        and not self.model.is_indefinite)
            self.idle_size = self.model.step_size
        if is_stuck or self.stage == NEWTON_RETRY:  # the last chance to leave a saddle
            is_stuck &= not self.model.finds_negative_curvature()
        self.test_model(is_stuck)
        if self.n_level >= LEVEL_STEPS and self.criterion.outcome == Outcome.RUNNING:
            self.criterion.outcome, self.criterion.reason = Outcome.STALLED, Reason.NONE
            return 0
        if self.criterion.reason == Reason.NONE and self.model.step_size <= self.criterion.allowed:
            self.function.measure_noise(point)  # the gains of steps this short may be noise
        self.ask_for_last_step()
        if self.follows_fall(point):
            return 0
        if self.criterion.reason == Reason.NEGATIVE_CURVATURE or (
                self.model.is_indefinite and not self.model.is_dense):
            self.model.add_escape()
        if (self.quasi is not None and self.model.is_dense and self.model.is_usable
                and self.criterion.outcome == Outcome.RUNNING):
            self.quasi.adopt(self.model.factor)
        return 0

    cdef bint test_model(self, bint is_stuck) except -1 nogil:
        """Run the criterion's tests. If they rebuild the model, forget past failures and say so."""
        if not self.criterion.test_model(is_stuck):
            return False
        self.stage, self.n_idle, self.idle_size = NEWTON, 0, INFINITY
        return True

    cdef int learn(self, const Point* before, const Point* after) except -1 nogil:
        self.model_age += 1
        self.n_level = 0 if after.value < before.value else self.n_level + (self.stage >= NEWTON)
        if before.value - after.value <= max(self.function.noise(after.value),
                                             IDLE_GAIN * fabs(after.value)):
            self.n_idle += 1
        else:
            self.n_idle, self.idle_size = 0, INFINITY
            if fabs(after.value) < fabs(before.value):  # noise shrinks with the value
                self.function.absolute_noise *= fabs(after.value / before.value)
        if self.quasi is not None:
            self.quasi.learn(before, after)
        if self.stage == ESTIMATED_NEWTON:
            return 0
        self.stage = NEWTON
        # Idle steps call for the model only once enough steps have passed to justify its cost.
        if self.quasi is not None and self.model_age < self.max_model_age and not (
                self.n_idle and self.n_idle % IDLE_STEPS == 0
                and self.model_age >= min(self.function.size, 50)):
            self.stage = QUASI_NEWTON
        return 0

    cdef bint recover(self, const Point* point) except -1 nogil:
        if self.criterion.wants_last_step or self.stage >= FALL:
            return self.criterion.wants_last_step
        if self.stage <= NEWTON:
            self.function.measure_noise(point)
            self.stage = NEWTON_RETRY
            return True
        if self.stage == NEWTON_RETRY and self.model.decrease > self.model.noise():
            # A visible gain was predicted and did not come, so a derivative is inaccurate.
            if self.function.has_gradient or self.function.is_fourth_order:
                self.stage = STEEPEST_DESCENT
            self.function.is_fourth_order = True
            return True
        self.stage = EXHAUSTED
        if self.function.hess is None:  # no value was lower, so any negative curvature was an error
            self.model.is_indefinite = False
        self.criterion.reason = Reason.NONE
        return self.test_model(True) or self.follows_fall(point)


@cython.final
cdef class PlainNewton(Direction):
    """x -= solve(H, g), whatever the signs of H. The model's own step serves only the criterion."""
    cdef MinimumCriterion criterion
    cdef QuadraticModel model
    cdef LU lu
    cdef double* model_step
    cdef double previous_size

    def __init__(self, MinimumCriterion criterion not None):
        self.criterion, self.model, self.previous_size = criterion, criterion.model, INFINITY
        self.lu = LU(criterion.function.size)
        self.model_step = criterion.function.arena.vector(criterion.function.size)

    cdef int propose(self, const Point* point, double* step) except -1 nogil:
        cdef Py_ssize_t n = self.lu.size
        cdef double size
        cdef bint is_stuck, is_singular
        self.criterion.update(point)
        self.model.build(point, NULL, self.model_step)
        is_singular = not self.lu.factor(self.model.H)
        if not is_singular:
            self.lu.solve(self.model.free_gradient(), step)
            if self.model.face is not None:
                add_scaled(1, self.model.face.move, step, n)
        if is_singular or not all_finite(step, n):
            is_singular = True
            clear_vector(step, n)
        size = self.model.function.scales.size_of(step)
        is_stuck = is_singular or (NOT_SHRINKING * self.previous_size < size <= NEAR_STATIONARY
                                   and not self.model.is_indefinite)
        if is_stuck:
            self.model.function.measure_noise(point)
        self.criterion.test_model(
            is_stuck or self.model.is_indefinite and size <= self.criterion.allowed)
        if self.criterion.outcome == Outcome.STALLED and self.criterion.reason == Reason.NONE:
            if is_singular:
                self.criterion.reason = Reason.SINGULAR
            else:
                self.criterion.outcome = Outcome.RUNNING
        self.previous_size = size
        return 0
