# The Newton step under an l1 penalty: the exact minimum of the quadratic model plus the penalty.
#
# Coordinate descent finds the support, which is the set of coefficients that are not zero, but it
# converges slowly on correlated columns. So it alternates with a linear solve on the support, whose
# step is cut short where a coefficient would change sign.
#
# A Hessian squares the condition of the columns. Where a direction is then lost in its rounding,
# conjugate gradients on the rows themselves finish the solve.

cdef double SLACK = 1e-12  # A slope may exceed its l1 strength by this share, for rounding.
cdef double LOST_PIVOT = 1e-10  # At a smaller pivot, the damping shortens the step noticeably.
cdef double NOISE = 1e-17  # Rounding in the slopes may predict a gain of this share of the value.
cdef double LEAST_CLASS_CURVATURE = 1e-4  # With less, products with a Hessian of classes cancel.
cdef double LONGEST = 1e10  # Along a step of so many damped ones, the curvature is only rounding.
cdef double LEAST_L1 = 1e-18  # A strength of this share of a slope's terms is lost in its rounding.

cdef enum:
    SWEEPS = 10  # So many cost about as much as a solve.
    MAX_ROUNDS = 2000
    MIXED_ROUNDS = 64  # By then, sweeps add coefficients as fast as cut solves drop them.
    MAX_ROW_ROUNDS = 50
    MAX_ROW_STEPS = 30


cdef inline Py_ssize_t place(Hessians hessians, Py_ssize_t k) noexcept nogil:
    """The parameter that row k of the Hessian stands for."""
    return k if hessians.index == NULL else hessians.index[k]


@cython.final
@cython.no_gc
cdef class ProximalStep:
    """`finished` says that the model's optimality conditions hold."""
    cdef Arena arena
    cdef Cholesky factor  # It is that of `reduced`, which is H on the `count` in the `support`.
    cdef Py_ssize_t* support
    cdef const double* H
    # Of the `size` parameters that H covers: their values, the model's slopes, and their penalties.
    cdef double* x
    cdef double* slope
    cdef double* l1
    cdef double* ridge
    cdef double* reduced
    cdef double* right  # This and the next two have an entry for each member of the support.
    cdef double* change
    cdef double* heading
    cdef double* direction  # This and the next two serve the products with the rows.
    cdef double* image
    cdef double* shift
    cdef Py_ssize_t size, outputs, count, capacity
    cdef double least_pivot, last_pivot, value, deadline
    cdef bint finished

    cdef int solve(self, Hessians hessians, const Point* point, double* step) except -1 nogil:
        cdef Py_ssize_t _, j, k, rounds = 0, size = hessians.size
        cdef double gain, first_gain
        cdef bint is_whole = True
        if size > self.capacity:
            with gil:
                self.reserve(size)
        self.H, self.size, self.least_pivot, self.finished = hessians.H, size, 1, False
        self.outputs, self.value = hessians.rows.outputs, point.value
        for k in range(size):
            j = place(hessians, k)
            self.x[k], self.slope[k] = point.x[j], point.gradient[j]
            self.l1[k], self.ridge[k] = hessians.objective.l1[j], hessians.objective.ridge[j]
            if self.l1[k] < LEAST_L1 * sqrt(self.H[k * (size + 1)]) * sqrt(point.value):
                self.l1[k] = 0
        while not self.finished and rounds < MAX_ROUNDS:
            # Sweeps would undo the zero that a cut solve has just found, so mostly solve again.
            if is_whole or rounds % 4 == 0 and rounds < MIXED_ROUNDS:
                first_gain = gain = self.sweep()
                for _ in range(SWEEPS - 1):
                    if gain > 1e-6 * first_gain:
                        gain = self.sweep()
            is_whole = self.solve_on_support()
            self.finished = is_whole and self.is_optimal()
            rounds += 1
            check_signals(&self.deadline)
        # Where a direction is lost in H, the rounds may also cycle without finishing.
        if (self.last_pivot < LOST_PIVOT and not hessians.objective.single
                and (self.outputs == 1 or hessians.curvature > LEAST_CLASS_CURVATURE)
                and (not self.finished or self.predict() > NOISE * point.value)):
            self.refine(hessians, point)
        clear_vector(step, hessians.rows.size)
        for k in range(size):
            j = place(hessians, k)
            step[j] = self.x[k] - point.x[j]
        return 0

    cdef int reserve(self, Py_ssize_t size) except -1:
        self.arena, self.factor, self.capacity = Arena.__new__(Arena), Cholesky(size), size
        self.x, self.slope = self.arena.vector(size), self.arena.vector(size)
        self.right, self.change = self.arena.vector(size), self.arena.vector(size)
        self.heading, self.image = self.arena.vector(size), NULL
        self.l1, self.reduced = self.arena.block(size), self.arena.block(size * size)
        self.ridge = self.arena.block(size)
        self.support = <Py_ssize_t*>self.arena.block(size)
        return 0

    cdef void move(self, Py_ssize_t j, double target) noexcept nogil:
        if target != self.x[j]:
            add_scaled(target - self.x[j], self.H + j * self.size, self.slope, self.size)
            self.x[j] = target

    cdef double sweep(self) noexcept nogil:
        """Minimise over each parameter in turn. It returns about twice the gain."""
        cdef double diagonal, pull, target, gain = 0
        cdef Py_ssize_t j
        for j in range(self.size):
            diagonal = self.H[j * (self.size + 1)]
            pull = diagonal * self.x[j] - self.slope[j]
            if fabs(pull) <= self.l1[j] * (1 + SLACK):
                target = 0 if self.l1[j] or diagonal > 0 else self.x[j]
            elif diagonal > 0:
                target = (pull - copysign(self.l1[j], pull)) / diagonal
            else:
                continue
            gain += diagonal * (target - self.x[j]) * (target - self.x[j])
            self.move(j, target)
        return gain

    cdef bint is_redundant(self, Py_ssize_t j) noexcept nogil:
        """Whether this is the last class of a column whose classes can all shift at no cost.

        It is then left out of the solve, which would otherwise take a long step along that shift.
        """
        cdef Py_ssize_t c, k, width = self.size // self.outputs
        cdef double pull = 0, largest = 0
        if j < self.size - width or j % width == 0:  # H already fixes the intercepts' shift.
            return False
        for c in range(self.outputs):
            k = j - c * width
            if self.l1[k] and not self.x[k]:
                return False
            pull += copysign(self.l1[k], self.x[k]) + self.ridge[k] * self.x[k]
            largest = max(largest, fabs(self.x[k]))
        return fabs(pull) * largest <= NOISE * self.value and (
            self.ridge[j] < LOST_PIVOT * self.H[j * (self.size + 1)])

    cdef int factor_support(self) except -1 nogil:
        cdef Py_ssize_t a, b, j, count = 0
        for j in range(self.size):
            if (self.x[j] or not self.l1[j]) and self.H[j * (self.size + 1)] > 0 and not (
                    self.outputs > 1 and self.is_redundant(j)):
                self.support[count] = j
                count += 1
        for a in range(count):
            j = self.support[a]
            for b in range(a, count):
                self.reduced[a * count + b] = self.H[j * self.size + self.support[b]]
            self.reduced[a * (count + 1)] *= 1 + DIAGONAL_DAMPING
        self.factor.resize(count)
        self.factor.factor(self.reduced, count, NULL, 0)
        self.count, self.last_pivot = count, 1
        for a in range(count):
            self.last_pivot = min(self.last_pivot, self.factor.pivots[a] / self.factor.diagonal[a])
        self.least_pivot = min(self.least_pivot, self.last_pivot)
        clear_vector(self.right, self.capacity)
        return 0

    cdef double predict(self) noexcept nogil:
        """Put the factor's step on the support in `change`. It returns about twice the gain."""
        cdef Py_ssize_t a, j
        for a in range(self.count):
            j = self.support[a]
            self.right[a] = self.slope[j] + copysign(self.l1[j], self.x[j])
        return self.factor.newton_step(self.right, self.change) ** 2

    cdef Py_ssize_t find_blocker(self, const double* change, double* length) noexcept nogil:
        """Cut the length where a coefficient first reaches zero, and return its place, or -1."""
        cdef Py_ssize_t a, j, blocker = -1
        for a in range(self.count):
            j = self.support[a]
            if self.l1[j] and change[a] / self.x[j] * length[0] < -1:
                length[0], blocker = -self.x[j] / change[a], a
        return blocker

    cdef bint solve_on_support(self) except -1 nogil:
        """False if a coefficient reached zero on the way."""
        cdef Py_ssize_t a, j, blocker
        cdef double length = 1
        self.factor_support()
        self.predict()
        blocker = self.find_blocker(self.change, &length)
        for a in range(self.count):
            j = self.support[a]
            self.move(j, 0 if a == blocker else self.x[j] + length * self.change[a])
        return blocker < 0

    cdef int refine(self, Hessians hessians, const Point* point) except -1 nogil:
        """Go on with the same rounds, but take the slopes and the solves from the rows."""
        cdef Py_ssize_t _, j, k
        if self.image == NULL:
            with gil:
                self.direction = self.arena.vector(hessians.rows.size)
                self.image = self.arena.vector(hessians.rows.size)
                self.shift = self.arena.block(hessians.rows.width)
        clear_vector(self.direction, hessians.rows.size)
        for k in range(self.size):
            j = place(hessians, k)
            self.direction[j] = self.x[k] - point.x[j]
        self.multiply(hessians, point)
        for k in range(self.size):
            j = place(hessians, k)
            self.slope[k] = point.gradient[j] + self.image[j]
        self.finished = False
        for _ in range(MAX_ROW_ROUNDS):
            self.factor_support()
            if self.solve_on_rows(hessians, point):
                self.finished = self.is_optimal()
                if self.finished:
                    break
                self.sweep()
        return 0

    cdef bint solve_on_rows(self, Hessians hessians, const Point* point) except -1 nogil:
        """Conjugate gradients on the support, preconditioned by its factor. False if cut short."""
        cdef Py_ssize_t _, a, j, blocker
        cdef double square, curvature, length, previous = INFINITY
        clear_vector(self.heading, self.capacity)
        for _ in range(MAX_ROW_STEPS):
            square = self.predict()
            if square <= NOISE * point.value:
                break
            clear_vector(self.direction, hessians.rows.size)
            for a in range(self.count):
                self.heading[a] = self.change[a] + square / previous * self.heading[a]
                self.direction[place(hessians, self.support[a])] = self.heading[a]
            curvature = self.multiply(hessians, point)
            length, previous = square / curvature if curvature > 0 else INFINITY, square
            blocker = self.find_blocker(self.heading, &length)
            if length > LONGEST:
                break
            for a in range(self.count):
                j = self.support[a]
                self.x[j] = 0 if a == blocker else self.x[j] + length * self.heading[a]
            for j in range(self.size):
                self.slope[j] += length * self.image[place(hessians, j)]
            if blocker >= 0:
                return False
        return True

    cdef double multiply(self, Hessians hessians, const Point* point) except? -1 nogil:
        """Put the Hessian times `direction` in `image`, and return the curvature along it.

        What all classes share is taken out first, since it would cancel only up to rounding.
        """
        cdef Py_ssize_t j, width = hessians.rows.width, size = hessians.rows.size
        cdef Py_ssize_t shared = size if self.outputs > 1 else 0
        cdef double curvature, pull
        for j in range(shared):
            if j < width:
                self.shift[j] = self.direction[j]
            self.direction[j] -= self.shift[j % width]
        hessians.objective.hessian_times(point, self.direction, self.image)
        curvature = dot(self.direction, self.image, size)
        for j in range(shared):
            pull = hessians.objective.ridge[j] * self.shift[j % width]
            self.image[j] += pull
            curvature += pull * (2 * self.direction[j] + self.shift[j % width])
        return curvature

    cdef bint is_optimal(self) noexcept nogil:
        """The support is solved for, so only the zeros need a look."""
        cdef Py_ssize_t j
        for j in range(self.size):
            if (self.x[j] == 0 and self.l1[j] and self.H[j * (self.size + 1)] > 0
                    and fabs(self.slope[j]) > self.l1[j] * (1 + SLACK) + 1e-15):
                return False
        return True
