# Is this a regular minimum: one with a clearly positive definite Hessian that fits the function?
#
# Most are, and they need few calls. A Hessian is estimated from one gradient per variable shortly
# before the end, and its Newton steps finish the run. Two probes, on opposite sides of the last
# point, then test that estimate there. They move along every axis of its ellipsoid equally far in
# the Hessian's norm, so a flat direction counts as much as a steep one. If their gradients and
# values are those of the model, the point is in a bowl: that rules out a saddle, a kink, a valley,
# an asymptote, a wrong gradient and a random function at once.
#
# This test can only accept a point. Any doubt leaves it to the full tests in minimum.pyx.

cdef double CLEAR_PIVOT = 1e-7  # the relative error of a forward difference
cdef double CONTRACTION = 0.2  # the estimate serves while each step is below this share of the last
cdef double MISFIT = 0.2  # of the change of the gradient along one axis
# The two probes' misfits cancel, but for third derivatives. These may add so much per unit of the
# probes' distance over the scales. Any more shows a curvature that differs from side to side.
cdef double ASYMMETRY = 300
cdef double VALUE_MISFIT = 0.02  # of the second difference along one axis


@cython.final
cdef class RegularTest:
    cdef QuadraticModel model
    cdef Function function
    cdef Point probe
    cdef double* offset
    cdef double* misfits  # the sum over the probes
    cdef double* was_held

    def __init__(self, QuadraticModel model not None):
        cdef Py_ssize_t n = model.function.size
        cdef Arena arena = model.function.arena
        self.model, self.function = model, model.function
        self.offset, self.was_held = arena.vector(n), arena.vector(n)
        self.misfits = arena.vector(n)
        new_point(arena, n, &self.probe)

    cdef bint estimate(self, const Point* point, double* step) except -1 nogil:
        """Give the model an estimated Hessian and its step. False if it is not clearly definite."""
        cdef Py_ssize_t n = self.function.size
        self.model.may_reuse_hessian = False
        if self.model.face is not None:
            self.model.face.hold_blocked(point)
            copy_vector(self.model.face.is_held, self.was_held, n)
        self.function.forward_hessian(point, self.model.held(), self.model.whole)
        if self.model.face is not None:
            self.model.face.reduce(self.model.whole, self.model.H)
        if not all_finite(self.model.H, n * n):
            return False
        self.model.factor.factor(self.model.H, n, NULL, CLEAR_PIVOT)
        if self.model.factor.n_skipped:
            return False
        self.model.damping, self.model.step_size = 0, INFINITY
        self.model.is_usable, self.model.is_indefinite = True, False
        return self.continues(point, step)

    cdef bint continues(self, const Point* point, double* step) except -1 nogil:
        """Find the estimate's step from a new point. False if the estimate has not served well."""
        cdef Py_ssize_t n = self.function.size
        cdef double decrement, previous = self.model.step_size
        self.model.point, self.model.step = point, step
        if self.model.face is not None:
            self.model.face.hold_blocked(point)
            if memcmp(self.model.face.is_held, self.was_held, n * sizeof(double)):
                return False
        decrement = self.model.factor.newton_step(self.model.free_gradient(), step)
        self.model.decrease = decrement * decrement / 2
        self.model.step_size = self.function.scales.size_of(step)
        return self.model.step_size < CONTRACTION * previous

    cdef bint passes(self) except -1 nogil:
        """Test the estimate at the model's point, whose Newton step is short."""
        cdef double length = self.choose_offset()
        clear_vector(self.misfits, self.function.size)
        if not length or not (self.fits_model(1, length) and self.fits_model(-1, length)):
            return False
        if self.model.factor.whiten(self.misfits) > (
                ASYMMETRY * self.function.scales.size_of(self.offset) * length):
            return False
        if self.model.face is None:
            return True
        self.model.face.find_firm(self.model.point)
        return not self.model.face.has_weak() and (
            fall_from_bounds(self.model) <= self.model.noise())

    cdef double choose_offset(self) noexcept nogil:
        """Set `offset`, and return its length along each axis, or 0 if there is no suitable one.

        It must raise the value well above both the noise and what is left to gain.
        """
        cdef Py_ssize_t j, n = self.function.size
        cdef const double* scale = self.function.scales.of
        cdef double size, length, margin = self.model.noise() + GAIN_MARGIN * self.model.decrease
        self.function.scales.perturb(NULL, 1, self.model.work)
        clear_vector(self.offset, n)
        for j in range(n):  # the rows of the whitener are the axes, each of unit length
            if not self.was_held[j]:
                add_scaled(self.model.work[j] / scale[j],
                           self.model.factor.W + j * self.model.factor.stride, self.offset, j + 1)
        size = self.function.scales.size_of(self.offset)
        length = min(max(VISIBLE * sqrt(margin), NEIGHBOUR / size), NARROW_WITHIN / size)
        if not VISIBLE * margin <= length * length < INFINITY:
            return 0
        for j in range(n):
            self.offset[j] *= length
            if fabs(self.offset[j]) > self.function.scales.room_around(j, self.model.point.x[j]):
                return 0
        return length

    cdef bint fits_model(self, double side, double length) except -1 nogil:
        """Whether the gradient on this side fits the Hessian, and the value fits the gradients."""
        cdef const Point* point = self.model.point
        cdef Py_ssize_t j, n = self.function.size
        cdef double* move = self.model.shift
        cdef double* misfit = self.model.work
        cdef double expected = 0
        move_along(point.x, side, self.offset, self.probe.x, n)
        if not self.function.evaluate_below(&self.probe, INFINITY):
            return False
        for j in range(n):
            move[j] = self.probe.x[j] - point.x[j]
        for j in range(n):
            misfit[j] = 0
            if not self.was_held[j]:
                expected += (point.gradient[j] + self.probe.gradient[j]) / 2 * move[j]
                misfit[j] = (self.probe.gradient[j] - point.gradient[j]
                             - dot(self.model.H + j * n, move, n))
        add_scaled(1, misfit, self.misfits, n)
        return self.model.factor.whiten(misfit) <= MISFIT * length and (
            fabs(self.probe.value - point.value - expected) <= VALUE_MISFIT * length * length)
