# What do the derivatives say about a point? This is the local model f + g's + s'Hs / 2.
#
# It gives the Newton step, the decrease that the step predicts, and any negative curvature. A dense
# model factors H, and adds a multiple of a diagonal metric if H is not positive definite. Otherwise
# conjugate gradients work with products alone.
#
# In a box, H is that of the free variables, and the step minimises the model within the bounds.

cdef double LEAST_PIVOT = 1e-15  # a pivot this small beside its diagonal entry is rounding
cdef double CLEARLY_NEGATIVE = 100  # negative curvature must exceed the Hessian's error this much
cdef double SAME_HESSIAN = 1e-5  # of each variable: about the step of the Hessian's differences
cdef double MAX_DAMPING = 1e20  # no finite Hessian needs a larger multiple of the metric
cdef double CG_TOLERANCE = 1e-2
# The usual and the least length of a step along negative curvature, in units of the scales.
cdef double ESCAPE_LENGTH = 0.1, SHORTEST_ESCAPE = 1e-5

cdef enum:
    CHEAP_HESSIAN_UP_TO = 10  # variables
    INVERSE_ITERATIONS = 6
    MAX_CG_STEPS = 50
    MAX_FACES_PER_STEP = 12  # the active set method nearly always ends in a few rounds, or cycles


@cython.final
cdef class QuadraticModel:
    cdef Function function
    cdef const Point* point
    cdef double* step
    cdef double step_size, decrease  # in units of the scales, and the predicted -g's / 2
    cdef double* flattest  # a direction v of negative or small curvature, where one was sought
    cdef double least_curvature  # v'Hv
    cdef bint is_usable, is_indefinite
    cdef readonly bint is_dense
    cdef const double* guess
    cdef double* work
    cdef Point lowest  # of the points that the tests of the values have met
    # For a dense model, `factor` is that of H + damping * diag(metric).
    cdef Cholesky factor
    cdef double* H
    cdef double* metric
    cdef double* shift
    cdef double* last_x
    cdef double damping
    cdef bint may_reuse_hessian
    # For the other kind:
    cdef ConjugateGradients conjugate
    cdef CurvatureSearch curvature_search
    cdef double* inverse_diagonal  # the preconditioner: an estimate of 1 / diag(H)
    cdef bint has_searched
    # In a box:
    cdef Face face  # None without bounds
    cdef ConeSearch cone
    cdef double* whole  # the Hessian of all but the firm variables
    cdef bint is_one_way  # only the given sign of `flattest` stays in the box

    def __init__(self, Function function not None, bint is_dense):
        cdef Py_ssize_t n = function.size
        cdef Objective source = function
        self.function, self.is_dense, self.step_size = function, is_dense, INFINITY
        self.flattest, self.work = function.arena.vector(n), function.arena.vector(n)
        self.lowest = Point(function.arena.vector(n), NULL, INFINITY)
        if function.lower != NULL:
            source = self.face = Face(function)
            self.cone = ConeSearch(function)
        if is_dense:
            self.factor, self.H = Cholesky(n), function.arena.block(n * n)
            self.whole = self.H if self.face is None else function.arena.block(n * n)
            self.last_x = function.arena.block(n)
            self.metric, self.shift = function.arena.block(n), function.arena.block(n)
        else:
            self.conjugate = ConjugateGradients(source)
            self.curvature_search = CurvatureSearch(source)
            self.inverse_diagonal = function.arena.vector(n)

    cdef int build(self, const Point* point, const double* guess, double* step) except -1 nogil:
        """Find the Newton step at a point. `guess` is for `inverse_diagonal`, and may be NULL."""
        cdef Py_ssize_t n = self.function.size, n_relative = self.function.scales.n_relative
        cdef double undamped_size = 0
        self.point, self.guess, self.step, self.is_indefinite = point, guess, step, False
        self.has_searched = self.is_one_way = False
        if not self.function.has_gradient:
            self.function.measure_noise(point)
        if self.face is not None:
            self.face.find_firm(point)
        if not self.is_dense:
            self.solve_by_products()
        else:
            if not self.can_reuse_hessian():
                self.function.hessian(point, NULL if self.face is None else self.face.is_firm,
                                      self.whole)
            if self.function.scales.n_relative > n_relative:
                return self.rebuild()
            self.is_usable = all_finite(self.whole, n * n)
            if self.is_usable:
                undamped_size = self.solve_face() if self.face is None else self.solve_in_box()
        self.is_usable = self.is_usable and all_finite(step, n)
        self.step_size = self.decrease = INFINITY
        if self.is_usable:
            self.step_size = max(self.function.scales.size_of(step), undamped_size)
            self.decrease = -dot(point.gradient, step, n) / 2
        else:
            clear_vector(step, n)
        if self.is_dense and self.is_indefinite and self.is_near_stationary():
            self.search_cone()
        return 0

    cdef bint is_near_stationary(self) noexcept nogil:
        """A step that gains nothing visible is short too, however tiny the scales may be."""
        return self.step_size <= NEAR_STATIONARY or 0 <= self.decrease <= self.noise()

    cdef const double* free_gradient(self) noexcept nogil:
        return self.point.gradient if self.face is None else self.face.gradient

    cdef const double* held(self) noexcept nogil:
        return NULL if self.face is None else self.face.is_held

    cdef double solve_face(self) except? -1 nogil:
        """Find the step for the present held variables, and return its size before any damping."""
        cdef double size
        if self.face is not None:
            self.face.reduce(self.whole, self.H)
        self.is_indefinite = False
        size = self.solve_by_factor(LEAST_PIVOT)
        if not size <= 1 and not self.is_indefinite:
            # So long a step may come from a curvature that is only the Hessian's error.
            self.solve_by_factor(self.function.hessian_error)
        if self.face is not None:
            add_scaled(1, self.face.move, self.step, self.function.size)
        return size

    cdef double solve_in_box(self) except? -1 nogil:
        """If the best face is not found, the line search keeps the first face's step in the box."""
        cdef Py_ssize_t _, n = self.function.size
        cdef double size
        for _ in range(MAX_FACES_PER_STEP):
            size = self.solve_face()
            kernels.multiply(self.whole, n, n, n, self.step, self.work)
            add_scaled(1, self.point.gradient, self.work, n)
            if not self.face.revise(self.work, self.step, True):
                if self.face.slope_along(self.step) <= 0:
                    return size
                break
        self.face.hold_blocked(self.point)
        return self.solve_face()

    cdef bint face_bends_down(self) except -1 nogil:
        """Whether the free variables have negative curvature, which is then along `flattest`."""
        if self.is_dense:
            self.solve_face()
            return self.is_indefinite
        self.least_curvature = self.curvature_search.run(
            self.point, self.inverse_diagonal, self.held(), self.flattest)
        return self.least_curvature < 0

    cdef bint search_cone(self) except -1 nogil:
        """If any variable is weak, let only negative curvature that stays in the box count."""
        if self.face is None or not self.is_usable or not self.face.has_weak():
            return False
        self.is_one_way = self.cone.run(self)
        if self.is_dense:
            self.solve_face()
        if self.is_one_way:
            copy_vector(self.cone.direction, self.flattest, self.function.size)
            self.least_curvature = self.cone.curvature
        self.is_indefinite, self.has_searched = self.is_one_way, True
        return True

    cdef int rebuild(self) except -1 nogil:
        """Build the model at the same point, because the scales have changed."""
        self.function.absolute_noise = 0  # it was measured over the old scales
        return self.build(self.point, self.guess, self.step)

    cdef bint can_reuse_hessian(self) noexcept nogil:
        """An expensive, undamped Hessian serves a second time if the point has hardly moved."""
        cdef Py_ssize_t j, n = self.function.size
        cdef const double* x = self.point.x
        cdef bint has_moved = False, can = self.may_reuse_hessian and self.is_usable
        for j in range(n):
            has_moved |= x[j] != self.last_x[j]
            can &= fabs(x[j] - self.last_x[j]) <= SAME_HESSIAN * fabs(x[j])
            self.last_x[j] = x[j]
        can &= has_moved and self.damping == 0
        for j in range(n if self.face is not None else 0):  # it has no row for a firm variable
            can &= self.face.is_firm[j] != 0 or self.whole[j * n + j] != 0
        self.may_reuse_hessian = not can and n > CHEAP_HESSIAN_UP_TO and self.function.hess is None
        return can

    cdef double solve_by_factor(self, double least_pivot) except? -1 nogil:
        """Find the step and return its size. H is damped if a relative pivot is below the least."""
        cdef double damping = max(10 * least_pivot, self.damping / 1000)
        cdef bint is_final = False
        self.factor.factor(self.H, self.function.size, NULL, least_pivot)
        if not self.factor.n_skipped:
            damping = 0
        else:
            self.choose_metric()
        while 0 < damping < MAX_DAMPING:
            if self.factor_damped(damping, NULL):
                damping *= 10
            elif is_final:
                break
            else:
                self.find_flattest()
                self.is_indefinite = (
                    self.least_curvature < -CLEARLY_NEGATIVE * self.function.hessian_error)
                # Adding twice the size of the lowest eigenvalue reverses its sign.
                damping, is_final = max(-2 * self.least_curvature, 10 * least_pivot), True
        self.damping = damping
        self.factor.newton_step(self.free_gradient(), self.step)
        return self.function.scales.size_of(self.step)

    cdef Py_ssize_t factor_damped(self, double damping, const double* is_held) except -1 nogil:
        """Factor the damped H without any held variables. Return how many the factor skipped."""
        cdef Py_ssize_t j, n = self.function.size
        for j in range(n):
            self.shift[j] = damping * self.metric[j]
            if is_held != NULL and is_held[j]:  # a diagonal entry that is not positive is skipped
                self.shift[j] = -fabs(self.H[j * n + j])
        self.factor.factor(self.H, n, self.shift, LEAST_PIVOT)
        return self.factor.n_skipped

    cdef void choose_metric(self) noexcept nogil:
        """The metric is |diag(H)|, so that damping does not depend on the variables' units.

        An entry is raised to H[j, k]^2 / |H[k, k]|, which a definite matrix would need. As H[k, k]
        may be zero, that is capped by |H[j, k]| in the units of variable j.
        """
        cdef Py_ssize_t j, k, n = self.function.size
        cdef const double* scale = self.function.scales.of
        cdef double entry, largest = 0
        for j in range(n):
            self.metric[j] = fabs(self.H[j * n + j])
            for k in range(n):
                entry = fabs(self.H[j * n + k])
                if entry:
                    self.metric[j] = max(self.metric[j], entry * min(
                        entry / fabs(self.H[k * n + k]), scale[k] / scale[j]))
            if self.face is None or not self.face.is_held[j]:
                largest = max(largest, scale[j] * self.metric[j] * scale[j])
        for j in range(n):
            if self.metric[j] == 0:  # a damping of the Hessian's error gives a step of one scale
                entry = fabs(self.free_gradient()[j]) / self.function.hessian_error
                # With no slope either, the variable must not dominate the flattest direction.
                entry = (entry or largest / scale[j]) / scale[j]
                self.metric[j] = entry if 0 < entry < INFINITY else 1

    cdef void find_flattest(self) noexcept nogil:
        """Inverse iteration with the damped factor. The result has unit length in the metric."""
        cdef Py_ssize_t _, j, n = self.function.size
        cdef double* v = self.flattest
        cdef double square
        self.function.scales.perturb(NULL, 1, v)
        for j in range(n):
            v[j] /= self.function.scales.of[j] * sqrt(self.metric[j])
        if self.face is not None:
            self.face.zero_held(v)
        for _ in range(INVERSE_ITERATIONS):
            for j in range(n):
                self.work[j] = self.metric[j] * v[j]
            self.factor.newton_step(self.work, v)
            square = 0
            for j in range(n):
                square += self.metric[j] * v[j] * v[j]
            divide(v, sqrt(square), n)
        kernels.multiply(self.H, n, n, n, v, self.work)
        self.least_curvature = dot(v, self.work, n)

    cdef int solve_by_products(self) except -1 nogil:
        cdef Py_ssize_t j, n = self.function.size
        cdef Point free = Point(self.point.x, <double*>self.free_gradient(), self.point.value)
        self.conjugate.solve(&free, self.guess, CG_TOLERANCE, MAX_CG_STEPS, self.step)
        copy_vector(self.conjugate.direction, self.flattest, n)
        self.least_curvature = self.conjugate.curvature
        self.has_searched = self.is_indefinite = self.least_curvature < 0
        self.is_usable = self.conjugate.n_steps != 1 or fabs(self.least_curvature) > 0
        for j in range(n):
            self.inverse_diagonal[j] = 1 if self.guess == NULL else self.guess[j]
        self.calibrate_diagonal(self.relative_curvature())
        return 0

    cdef bint finds_negative_curvature(self) except -1 nogil:
        """Search the directions that the gradient has no part in, which the solve cannot see."""
        cdef bint has_tried_cone
        if self.has_searched:
            return False
        has_tried_cone = self.search_cone()
        if self.is_dense or self.is_one_way:
            return self.is_one_way
        self.is_indefinite, self.has_searched = self.face_bends_down() and not has_tried_cone, True
        self.calibrate_diagonal(self.curvature_search.hessian.shift / PRODUCT_ERROR)
        return self.is_indefinite

    cdef double relative_curvature(self) noexcept nogil:
        """The curvature along `flattest`, divided by what the estimated diagonal predicts."""
        cdef Py_ssize_t j
        cdef double predicted = 0
        for j in range(self.function.size):
            predicted += self.flattest[j] / self.inverse_diagonal[j] * self.flattest[j]
        return self.least_curvature / predicted

    cdef void calibrate_diagonal(self, double ratio) noexcept nogil:
        """Correct the estimate's overall size, given a ratio of measured to predicted curvature."""
        if 0 < ratio < INFINITY:
            divide(self.inverse_diagonal, ratio, self.function.size)

    cdef double scaled_curvature(self, Py_ssize_t j) noexcept nogil:
        """|H[j, j]| scale^2: about what the value changes when variable j moves by its scale."""
        cdef double scale = self.function.scales.of[j]
        if self.face is not None and self.face.is_held[j]:
            return 0
        if not self.is_dense:
            return scale / self.inverse_diagonal[j] * scale
        if self.function.is_one_sided[j]:
            return 0
        return scale * fabs(self.H[j * self.function.size + j]) * scale

    cdef double scaled_trace(self) noexcept nogil:
        cdef Py_ssize_t j
        cdef double total = 0
        for j in range(self.function.size):
            total += self.scaled_curvature(j)
        return total

    cdef double noise(self) noexcept nogil:
        """A change of the value by less than this may be rounding."""
        return self.function.noise(self.point.value)

    cdef void offer(self, const double* x, double value) noexcept nogil:
        if value < self.lowest.value:
            copy_vector(x, self.lowest.x, self.function.size)
            self.lowest.value = value

    cdef void add_escape(self) noexcept nogil:
        """Add a move along negative curvature to the step, to leave a saddle or a maximum."""
        cdef Py_ssize_t n = self.function.size
        cdef double length = ESCAPE_LENGTH
        if self.is_dense and self.decrease > 100 * self.noise():
            length = max(self.step_size, SHORTEST_ESCAPE)  # more would spoil a step that gains
        length /= self.function.scales.size_of(self.flattest)
        # The decrease, -length^2 v'Hv / 2, must be 100 times the noise even if a scale is wrong.
        length = max(length, sqrt(-200 * self.noise() / self.least_curvature))
        if not self.is_one_way:
            length = copysign(length, -dot(self.point.gradient, self.flattest, n))
        add_scaled(length, self.flattest, self.step, n)

    def hessian_at(self, x, bint is_current):
        """The dense Hessian at x, which the model has already if it `is_current`."""
        cdef Py_ssize_t n = self.function.size
        if not is_current or self.face is not None and self.face.count_held():
            return self.function.hessian_at(x)
        return to_array(self.H, n * n).reshape(n, n)

    def is_maximum(self):
        """Whether the last Hessian is negative definite. This overwrites it."""
        cdef Py_ssize_t n = self.function.size
        if self.is_dense:
            divide(self.H, -1, n * n)
            self.factor.factor(self.H, n, NULL, LEAST_PIVOT)
        return self.is_dense and not self.factor.n_skipped


cdef void divide(double* values, double divisor, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(size):
        values[j] /= divisor
