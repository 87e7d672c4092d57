# How low can the function be when some variables are held at a given distance from the point?
#
# That height, as a function of the distance, is a profile, as in "profile likelihood". The held
# variables move along a line, and L-BFGS minimises over the free ones from the model's Hessian.

# A height is accurate enough once a step would gain less than this share of it. The first sample
# of a side needs less accuracy, since it is only compared with that of the other side.
cdef double HEIGHT_TOLERANCE = 0.02, FIRST_HEIGHT_TOLERANCE = 0.2
cdef double NEARLY_FLAT = 1e-3  # of the curvature that the Hessian's diagonal would give
cdef double MAJOR_ENTRY = 0.1  # of the largest entry of a direction
# A curvature near the Hessian's error may be far smaller, so its variables are tested first.
cdef double UNRESOLVED_SPREAD = 1e6

cdef enum:
    MAX_PROFILE_STEPS = 25  # for one height; a start on the tangent usually needs none
    PROFILE_MEMORY = 6


@cython.final
cdef class Profile:
    """Heights above the model's point. Holding a variable overwrites the model's factor."""
    cdef QuadraticModel model
    cdef Function function
    cdef Limited quasi
    cdef LineSearch search
    cdef Point probe, trial
    cdef double* tangent  # moves the held variables, and predicts how the free ones follow
    cdef double* direction  # from the point through the last probe; the next probe starts on it
    cdef double* saved_direction
    cdef double* step
    cdef double* is_held
    cdef double* is_still  # held, or stopped by a bound at the present probe
    cdef Py_ssize_t n_held
    cdef bint has_met_bound  # on this side
    cdef bint is_curved  # the direction has left the tangent
    cdef double deadline

    def __init__(self, QuadraticModel model not None):
        cdef Py_ssize_t n = model.function.size
        cdef Arena arena = model.function.arena
        self.model, self.function = model, model.function
        new_point(arena, n, &self.probe)
        self.tangent, self.step, self.is_held = arena.vector(n), arena.vector(n), arena.vector(n)
        self.direction, self.saved_direction = arena.vector(n), arena.vector(n)
        self.is_still = arena.vector(n)

    cdef void free_all(self) noexcept nogil:
        """Hold only the variables that the model holds at their bounds."""
        self.n_held = 0
        clear_vector(self.is_held, self.function.size)
        if self.model.face is not None:
            self.n_held = self.model.face.count_held()
            copy_vector(self.model.face.is_held, self.is_held, self.function.size)

    cdef void release(self, const double* is_chosen) noexcept nogil:
        """Let these held variables be minimised again."""
        cdef Py_ssize_t j
        for j in range(self.function.size):
            if is_chosen[j]:
                self.is_held[j], self.n_held = 0, self.n_held - 1

    cdef double room(self, double side) noexcept nogil:
        """The distance along the tangent, or against it, at which a held variable meets a bound."""
        cdef Py_ssize_t j
        cdef double room = INFINITY, move
        for j in range(0 if self.model.face is None else self.function.size):
            move = side * self.tangent[j]
            if self.is_held[j] and move:
                room = min(room,
                           room_for(self.function, j, self.model.point.x[j], move) / fabs(move))
        return room

    cdef int factor_free(self, double least_damping) except -1 nogil:
        """Factor the Hessian of the free variables, with more damping if that fails.

        Heavy damping in the model may be owed to a held variable, and would hide flat directions.
        """
        cdef double damping = max(
            min(self.model.damping, 10 * self.function.hessian_error), least_damping)
        if self.model.is_dense and self.n_held < self.function.size:
            self.model.choose_metric()
            while damping < MAX_DAMPING and (
                    self.model.factor_damped(damping, self.is_held) != self.n_held):
                damping = max(10 * damping, self.function.hessian_error)
        return 0

    cdef Py_ssize_t least_determined(self, Py_ssize_t excluded) noexcept nogil:
        """The free variable that can move furthest, in units of its scale, for a given rise.

        By the model, that distance is proportional to the root of its entry of diag(inverse(H)).
        """
        cdef Py_ssize_t j, n = self.function.size
        cdef double* spread = self.step
        if self.model.is_dense:
            self.model.factor.find_variances()
        for j in range(n):
            if not self.model.is_dense:
                spread[j] = fabs(self.model.flattest[j])
            elif self.model.H[j * n + j] > 0 and not self.function.is_one_sided[j]:
                spread[j] = sqrt(self.model.factor.variances[j])
                if self.model.factor.variances[j] * self.model.H[j * n + j] * (
                        CLEARLY_NEGATIVE * self.function.hessian_error) > 1:
                    spread[j] *= UNRESOLVED_SPREAD
            else:
                spread[j] = INFINITY
        return self.function.scales.largest_free(spread, self.is_held, excluded)

    cdef double hold(self, Py_ssize_t j) except? -1 nogil:
        """Hold variable j too, and make the tangent move it by 1. Return the model's curvature."""
        cdef Py_ssize_t n = self.function.size
        cdef double pivot, curvature
        if self.model.is_dense:  # the tangent is proportional to column j of inverse(H)
            clear_vector(self.step, n)
            self.step[j] = -1
            self.model.factor.newton_step(self.step, self.tangent)
            pivot = self.tangent[j]
            curvature = 1 / pivot if self.model.H[j * n + j] > 0 else 0
        else:
            copy_vector(self.model.flattest, self.tangent, n)
            pivot = self.tangent[j]
            curvature = self.model.least_curvature / pivot / pivot
            if self.model.relative_curvature() > NEARLY_FLAT:  # no direction is much flatter
                clear_vector(self.tangent, n)
                curvature = 1 / self.model.inverse_diagonal[j]
        divide(self.tangent, pivot, n)
        if not all_finite(self.tangent, n):
            clear_vector(self.tangent, n)
            curvature = 0
        self.tangent[j] = self.is_held[j] = 1
        self.n_held += 1
        self.factor_free(0)
        return curvature

    cdef bint aim_at(self, const double* target) noexcept nogil:
        """Make a distance of 1 take the held variables to the target. False if that is no new line.

        Without a Hessian, all are held, and those with major entries in `flattest` move.
        """
        cdef Py_ssize_t j, n = self.function.size, n_at_bounds = 0
        cdef double least = MAJOR_ENTRY * self.function.scales.size_of(self.model.flattest)
        cdef bint moves, has_move = False
        for j in range(n):
            moves = self.is_held[j] != 0
            if not self.model.is_dense:
                moves = fabs(self.model.flattest[j]) >= least * self.function.scales.of[j]
                self.is_held[j], self.n_held = 1, n
            if self.model.face is not None and self.model.face.is_held[j]:
                moves, n_at_bounds = False, n_at_bounds + 1
            self.tangent[j] = moves * (target[j] - self.model.point.x[j])
            has_move |= self.tangent[j] != 0
        return has_move and self.n_held > n_at_bounds + 1

    cdef void aim_inward(self) noexcept nogil:
        """Make a distance of 1 take each weak variable inward by about its scale, and hold it."""
        cdef Py_ssize_t j
        self.function.scales.perturb(NULL, 1, self.tangent)
        for j in range(self.function.size):
            self.tangent[j] = self.model.face.step_inward(j, fabs(self.tangent[j]))
            if not self.model.face.is_weak(j):
                self.tangent[j] = 0
            elif not self.is_held[j]:
                self.is_held[j], self.n_held = True, self.n_held + 1

    cdef bint is_along_axis(self) noexcept nogil:
        cdef Py_ssize_t j, count = 0
        for j in range(self.function.size):
            count += self.direction[j] != 0
        return count == 1

    cdef void save_direction(self) noexcept nogil:
        copy_vector(self.direction, self.saved_direction, self.function.size)

    cdef void restore_direction(self) noexcept nogil:
        copy_vector(self.saved_direction, self.direction, self.function.size)

    cdef void choose_side(self, double side) noexcept nogil:
        """Measure distances along the tangent if `side` is 1, and against it if that is -1."""
        clear_vector(self.direction, self.function.size)
        add_scaled(side, self.tangent, self.direction, self.function.size)
        self.save_direction()
        self.is_curved = self.has_met_bound = False

    cdef double height(self, double distance, double margin, bint is_first) except? -1 nogil:
        """The profile less the point's value. Below `margin` it is only an upper bound.

        It is infinite outside the domain, and NaN if the minimisation does not converge.
        """
        cdef const Point* centre = self.model.point
        cdef Py_ssize_t n = self.function.size
        cdef double value
        check_signals(&self.deadline)
        move_along(centre.x, distance, self.direction, self.probe.x, n)
        if self.model.face is not None:
            self.keep_probe_in_box()
        self.function.fun.call(self.probe.x, &self.probe.value, self.probe.gradient)
        value = self.probe.value
        if self.n_held < n and margin < value - centre.value < INFINITY:
            if not self.function.is_combined:
                self.function.gradient_at(self.probe.x, self.probe.gradient)
            if not self.minimise_free(margin, is_first):
                return NAN
        self.model.offer(self.probe.x, self.probe.value)
        if self.probe.value < value:
            self.is_curved = True
            aim_through(centre.x, distance, self.probe.x, self.direction, n)
        return self.probe.value - centre.value if isfinite(value) else INFINITY

    cdef void keep_probe_in_box(self) noexcept nogil:
        cdef Py_ssize_t j
        cdef double* x = self.probe.x
        for j in range(self.function.size):  # One that rests at its bound may cross it by rounding.
            self.has_met_bound |= self.function.scales.room_around(j, x[j]) < (
                -AT_BOUND * self.function.scales.of[j])
        clip(x, self.function.lower, self.function.upper, x, self.function.size)

    cdef bint minimise_free(self, double margin, bint is_first) except -1 nogil:
        """Minimise over the probe's free variables, and return whether that converged.

        Only at a first sample is the model near enough to be trusted that no step is needed.
        """
        cdef Py_ssize_t count, j, n = self.function.size
        cdef double tolerance = FIRST_HEIGHT_TOLERANCE if is_first else HEIGHT_TOLERANCE
        cdef double height, predicted, gained = 0 if is_first else INFINITY
        self.find_still(&self.probe)
        if self.model.is_dense:
            self.model.factor.newton_step(self.probe.gradient, self.step)
        else:
            for j in range(n):
                self.step[j] = -self.model.inverse_diagonal[j] * self.probe.gradient[j]
        for count in range(MAX_PROFILE_STEPS):
            self.zero_still(self.step)
            height = self.probe.value - self.model.point.value
            predicted = -dot(self.probe.gradient, self.step, n) / 2
            if height <= margin or not max(predicted, gained) > tolerance * height:
                return True
            if not count:
                with gil:
                    self.restart_lbfgs()
            if not self.search.search(&self.probe, self.step, &self.trial):
                return True
            gained = self.probe.value - self.trial.value
            self.find_still(&self.trial)
            self.quasi.learn(&self.probe, &self.trial)
            self.probe, self.trial = self.trial, self.probe
            self.quasi.apply(self.probe.gradient, self.step)
        return False

    cdef int restart_lbfgs(self) except -1:
        cdef Py_ssize_t n = self.function.size
        if self.search is None:  # most runs take no step on a profile, and need no workspace
            self.search = LineSearch(self.function)
            self.quasi = (Corrected if self.model.is_dense else Limited)(n, None, PROFILE_MEMORY)
            new_point(self.function.arena, n, &self.trial)
        if self.model.is_dense:
            self.quasi.adopt(self.model.factor)
        else:
            self.quasi.n_updates = 0
            copy_vector(self.model.inverse_diagonal, self.quasi.diagonal, n)
        return 0

    cdef void find_still(self, Point* point) noexcept nogil:
        """Mark the variables that cannot move from this point, and zero their slopes."""
        cdef Py_ssize_t j
        for j in range(self.function.size):
            self.is_still[j] = self.is_held[j] or self.model.face is not None and is_blocked(
                self.function, j, point.x[j], point.gradient[j])
        self.zero_still(point.gradient)

    cdef void zero_still(self, double* vector) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.function.size):
            if self.is_still[j]:
                vector[j] = 0
