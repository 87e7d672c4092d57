# The Newton step under l1 or bounds: the exact minimum of the quadratic model plus the penalty.
#
# The support is the set of coefficients that are neither at a bound nor held at zero by l1.
# Coordinate descent finds it, but converges slowly on correlated columns. So it alternates with a
# linear solve on the support, whose step is cut short where a coefficient would leave it. The
# factor for that solve is updated as coefficients come and go, and is kept from call to call.
#
# Under l1, a member that depends on the factored ones is kept out of the factor, and the solves
# leave it alone. If it still has a slope after them, it is exchanged as in the simplex method.
#
# A Hessian squares the condition of the columns. Where a direction is then lost in its rounding,
# conjugate gradients on the rows themselves finish the solve.

cdef double SLACK = 1e-12  # A slope may exceed its l1 strength by this share, for rounding.
cdef double LOST_PIVOT = 1e-10  # At a smaller pivot, the damping shortens the step noticeably.
cdef double UPDATED_PIVOT = 1e-6  # Updates of a factor with a smaller pivot would lose digits.
cdef double NOISE = 1e-17  # Rounding in the slopes may predict a gain of this share of the value.
# The rounding in the slopes grows with the step, and the rows would take it for a lost direction.
# So a step that gains more than this share of the value is taken as it is. No objective is
# negative, so refining could not have gained many times as much.
cdef double LARGE_GAIN = 0.1
cdef double LEAST_CLASS_CURVATURE = 1e-4  # With less, products with a Hessian of classes cancel.
cdef double EXACT_FIT = 1e-12  # of the mean curvature; the residuals are then below 1e-6
cdef double LONGEST = 1e10  # Along a step of so many damped ones, the curvature is only rounding.
cdef double LEAST_L1 = 1e-18  # A strength of this share of a slope's terms is lost in its rounding.

cdef enum:
    SWEEPS = 10  # So many cost about as much as a solve.
    MAX_ROUNDS = 2000
    MIXED_ROUNDS = 64  # By then, sweeps add coefficients as fast as cut solves drop them.
    MAX_ROW_ROUNDS = 50
    MAX_ROW_STEPS = 30

cdef enum Role:  # A parameter is outside the support, or in its factor, or depends on that.
    OUTSIDE, FACTORED, DEPENDENT


cdef inline Py_ssize_t place(Hessians hessians, Py_ssize_t k) noexcept nogil:
    """The parameter that row k of the Hessian stands for."""
    return k if hessians.index == NULL else hessians.index[k]


cdef inline bint is_held_at(double x, double l1, double lower, double upper) noexcept nogil:
    return l1 and not x or not lower < x < upper


cdef inline double coordinate_minimum(double x, double slope, double curvature, double l1,
                                      double lower, double upper) noexcept nogil:
    """Where one parameter's model is least, given its slope and its curvature at x."""
    cdef double pull = curvature * x - slope
    if fabs(pull) <= l1 * (1 + SLACK):
        x = 0 if l1 or curvature > 0 else x
    elif curvature > 0:
        x = (pull - copysign(l1, pull)) / curvature
    return min(max(x, lower), upper)


cdef inline double limit_of(double x, double change, double l1, double lower,
                            double upper) noexcept nogil:
    """The first bound or kink that x meets if it moves in the direction of `change`."""
    if change > 0:
        return min(upper, 0) if l1 and x < 0 else upper
    return max(lower, 0) if l1 and x > 0 else lower


@cython.final
@cython.no_gc
cdef class ProximalStep:
    """`finished` says that the model's optimality conditions hold, or that little is left."""
    cdef Arena arena
    cdef Cholesky factor  # It is that of `reduced`, which is H on the `count` in `support`.
    cdef Py_ssize_t* support
    cdef const double* H
    # Of the `size` parameters that H covers: their values, the model's slopes, and their penalties.
    cdef double* x
    cdef double* slope
    cdef double* l1
    cdef double* ridge
    cdef double* lower
    cdef double* upper
    cdef Role* roles
    cdef double* reduced
    cdef double* right  # This and the next two have an entry for each member of the support.
    cdef double* change
    cdef double* heading
    cdef double* direction  # This and the next two serve the products with the rows.
    cdef double* image
    cdef double* shift
    cdef Py_ssize_t size, outputs, count, capacity, version
    cdef double least_pivot, last_pivot, value, typical_z, deadline
    cdef double largest_move  # It is that of one parameter, squared and in the Hessian's norm.
    cdef bint fits_counts_exactly
    cdef double limit  # Where the coefficient that `find_blocker` found has to stop.
    cdef bint is_damped  # Dependent members are factored too, which only the damping allows.
    cdef bint finished

    cdef int solve(self, Hessians hessians, const Point* point, double* step) except -1 nogil:
        cdef double gain
        self.load(hessians, point)
        self.minimise()
        self.write_step(hessians, point, step)
        # Where a direction is lost in H, the rounds may also cycle without finishing.
        if (self.last_pivot < LOST_PIVOT and not hessians.objective.single
                and (self.outputs == 1 or hessians.curvature > LEAST_CLASS_CURVATURE)
                and (not self.finished or self.predict() > NOISE * self.value)):
            gain = -dot(point.gradient, step, hessians.rows.size) - (
                hessians.objective.l1_change(point.x, step))
            self.finished = gain > LARGE_GAIN * self.value
            if not self.finished:
                self.refine(hessians, point, step)
                self.write_step(hessians, point, step)
        return 0

    cdef void write_step(self, Hessians hessians, const Point* point, double* step) noexcept nogil:
        cdef Py_ssize_t k
        clear_vector(step, hessians.rows.size)
        for k in range(self.size):
            step[place(hessians, k)] = self.x[k] - point.x[place(hessians, k)]

    cdef int solve_from(self, Hessians hessians, const Point* centre, double* x) except -1 nogil:
        """Move the feasible x to the minimum of the model about `centre`. It takes no pass."""
        cdef Py_ssize_t k
        self.load(hessians, centre)
        for k in range(self.size):
            self.move(k, x[place(hessians, k)])
        self.minimise()
        for k in range(self.size):
            x[place(hessians, k)] = self.x[k]
        return 0

    cdef int load(self, Hessians hessians, const Point* point) except -1 nogil:
        cdef Py_ssize_t j, k, size = hessians.size
        cdef bint is_bounded = hessians.objective.lower != NULL
        if size > self.capacity:
            with gil:
                self.reserve(size)
        if self.version != hessians.version:
            self.version, self.last_pivot, self.is_damped = hessians.version, 0, False
        self.is_damped &= self.last_pivot < UPDATED_PIVOT
        self.is_damped |= not hessians.objective.penalty.has_lasso
        self.H, self.size, self.least_pivot, self.finished = hessians.H, size, 1, False
        self.outputs, self.value = hessians.rows.outputs, fabs(point.value)
        self.typical_z, self.largest_move = typical_prediction(hessians.objective.loss), 0
        self.fits_counts_exactly = hessians.objective.loss.traits.has_counts and (
            self.value <= EXACT_FIT * hessians.curvature)
        for k in range(size):
            j = place(hessians, k)
            self.x[k], self.slope[k] = point.x[j], point.gradient[j]
            self.l1[k], self.ridge[k] = hessians.objective.l1[j], hessians.objective.ridge[j]
            self.lower[k] = hessians.objective.lower[j] if is_bounded else -INFINITY
            self.upper[k] = hessians.objective.upper[j] if is_bounded else INFINITY
            if self.l1[k] < LEAST_L1 * sqrt(self.H[k * (size + 1)]) * sqrt(self.value):
                self.l1[k] = 0
        return 0

    cdef int minimise(self) except -1 nogil:
        cdef Py_ssize_t _, rounds = 0
        cdef double gain, first_gain
        # With a factor from the last call the support is nearly right. One sweep then finds the few
        # coefficients that should join it, where more sweeps would add some that must leave again.
        cdef bint is_warm = self.last_pivot >= UPDATED_PIVOT, is_whole = not is_warm
        while not self.finished and rounds < MAX_ROUNDS:
            # Sweeps would undo the zero that a cut solve has just found, so mostly solve again.
            if is_whole or not is_warm and rounds % 4 == 0 and rounds < MIXED_ROUNDS:
                first_gain = gain = self.sweep()
                for _ in range(0 if is_warm else SWEEPS - 1):
                    if gain > 1e-6 * first_gain:
                        gain = self.sweep()
            is_whole = self.solve_on_support() and self.settle_dependent()
            self.finished = is_whole and self.is_optimal()
            rounds += 1
            check_signals(&self.deadline)
        return 0

    cdef int reserve(self, Py_ssize_t size) except -1:
        self.arena, self.factor, self.capacity = Arena.__new__(Arena), Cholesky(size), size
        self.x, self.slope = self.arena.vector(size), self.arena.vector(size)
        self.right, self.change = self.arena.vector(size), self.arena.vector(size)
        self.heading, self.image = self.arena.vector(size), NULL
        self.l1, self.reduced = self.arena.block(size), self.arena.block(size * size)
        self.lower, self.upper = self.arena.block(size), self.arena.block(size)
        self.ridge, self.roles = self.arena.block(size), <Role*>self.arena.block(size)
        self.support, self.last_pivot = <Py_ssize_t*>self.arena.block(size), 0
        return 0

    cdef void move(self, Py_ssize_t j, double target) noexcept nogil:
        target = min(max(target, self.lower[j]), self.upper[j])
        if target != self.x[j]:
            add_scaled(target - self.x[j], self.H + j * self.size, self.slope, self.size)
            self.largest_move = max(
                self.largest_move, (target - self.x[j]) ** 2 * self.H[j * (self.size + 1)])
            self.x[j] = target

    cdef double sweep(self) noexcept nogil:
        """Minimise over each parameter in turn. It returns about twice the gain."""
        cdef double diagonal, target, gain = 0
        cdef Py_ssize_t j
        for j in range(self.size):
            diagonal = self.H[j * (self.size + 1)]
            target = coordinate_minimum(
                self.x[j], self.slope[j], diagonal, self.l1[j], self.lower[j], self.upper[j])
            gain += diagonal * (target - self.x[j]) * (target - self.x[j])
            self.move(j, target)
        return gain

    cdef inline bint is_held(self, Py_ssize_t j) noexcept nogil:
        return is_held_at(self.x[j], self.l1[j], self.lower[j], self.upper[j])

    cdef inline double total_slope(self, Py_ssize_t j) noexcept nogil:
        return self.slope[j] + copysign(self.l1[j], self.x[j])

    cdef inline double slack(self, Py_ssize_t j) noexcept nogil:
        """A total slope of this size is rounding.

        That of the predictions cancels once the support is solved for. So in an exact fit of
        counts, whose zeros have slopes far below it, only the residuals and the moves count.
        """
        cdef double diagonal = self.H[j * (self.size + 1)]
        cdef double terms = self.typical_z * min(diagonal, 1)
        if self.fits_counts_exactly:
            terms = min(terms, sqrt(diagonal) * sqrt(self.value + self.largest_move))
        return self.l1[j] * SLACK + 1e-15 * terms

    cdef inline bint is_in_support(self, Py_ssize_t j) noexcept nogil:
        return not self.is_held(j) and self.H[j * (self.size + 1)] > 0 and not (
            self.outputs > 1 and self.is_redundant(j))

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
            if self.is_held(k):
                return False
            pull += copysign(self.l1[k], self.x[k]) + self.ridge[k] * self.x[k]
            largest = max(largest, fabs(self.x[k]))
        return fabs(pull) * largest <= NOISE * self.value and (
            self.ridge[j] < LOST_PIVOT * self.H[j * (self.size + 1)])

    cdef int factor_support(self) except -1 nogil:
        if not (self.last_pivot >= UPDATED_PIVOT and self.update_factor()):
            self.factor_afresh()
        self.least_pivot = min(self.least_pivot, self.last_pivot)
        clear_vector(self.right, self.capacity)
        return 0

    cdef bint update_factor(self) noexcept nogil:
        """False if a new factor would be quicker, or is needed for accuracy."""
        cdef Py_ssize_t a, j, changes = 0
        for j in range(self.size):
            if self.roles[j] == DEPENDENT and not self.is_in_support(j):
                self.roles[j] = OUTSIDE
            changes += self.is_in_support(j) != (self.roles[j] != OUTSIDE)
        if changes > 1 + self.count // 16:
            return False
        for a in range(self.count - 1, -1, -1):
            if not self.is_in_support(self.support[a]):
                self.leave(a)
        for j in range(self.size):
            if self.roles[j] == OUTSIDE and self.is_in_support(j):
                self.join(j)
                if self.roles[j] == DEPENDENT and self.is_damped:
                    return False
        return True

    cdef double read_column(self, Py_ssize_t j) noexcept nogil:
        """Put its entries for the factored members in `right`, and return its damped diagonal."""
        cdef Py_ssize_t a
        clear_vector(self.right, self.count)
        for a in range(self.count):
            self.right[a] = self.H[j * self.size + self.support[a]]
        return self.H[j * (self.size + 1)] * (1 + DIAGONAL_DAMPING)

    cdef void join(self, Py_ssize_t j) noexcept nogil:
        cdef double diagonal = self.read_column(j)
        cdef double pivot = self.factor.append(self.right, diagonal) / diagonal
        if not pivot >= UPDATED_PIVOT:
            self.factor.remove(self.count)
            self.roles[j] = DEPENDENT
            return
        self.support[self.count], self.roles[j] = j, FACTORED
        self.count, self.last_pivot = self.count + 1, min(self.last_pivot, pivot)

    cdef void leave(self, Py_ssize_t place) noexcept nogil:
        cdef Py_ssize_t a
        self.factor.remove(place)
        self.count, self.roles[self.support[place]] = self.count - 1, OUTSIDE
        for a in range(place, self.count):
            self.support[a] = self.support[a + 1]

    cdef int factor_afresh(self) except -1 nogil:
        cdef Py_ssize_t a, b, j, count = 0
        for j in range(self.size):
            self.roles[j] = FACTORED if self.is_in_support(j) else OUTSIDE
            if self.roles[j] == FACTORED:
                self.support[count] = j
                count += 1
        for a in range(count):
            j = self.support[a]
            for b in range(a, count):
                self.reduced[a * count + b] = self.H[j * self.size + self.support[b]]
            self.reduced[a * (count + 1)] *= 1 + DIAGONAL_DAMPING
        self.factor.resize(count)
        self.factor.factor(self.reduced, count, NULL, 0 if self.is_damped else UPDATED_PIVOT)
        self.count, self.last_pivot = 0, 1
        for a in range(count):
            if self.factor.is_skipped(a) and not self.is_damped:
                self.roles[self.support[a]] = DEPENDENT
                continue
            self.last_pivot = min(self.last_pivot, self.factor.pivots[a] / self.factor.diagonal[a])
            self.support[self.count] = self.support[a]
            self.count += 1
        if self.count < count:
            self.factor.drop_skipped()
        return 0

    cdef double predict(self) noexcept nogil:
        """Put the factor's step on the support in `change`. It returns about twice the gain."""
        cdef Py_ssize_t a
        for a in range(self.count):
            self.right[a] = self.total_slope(self.support[a])
        return self.factor.newton_step(self.right, self.change) ** 2

    cdef Py_ssize_t find_blocker(self, const double* change, double* length) noexcept nogil:
        """Cut the length where a coefficient first leaves the support. Return its place, or -1."""
        cdef Py_ssize_t a, j, blocker = -1
        cdef double limit
        for a in range(self.count):
            j = self.support[a]
            limit = limit_of(self.x[j], change[a], self.l1[j], self.lower[j], self.upper[j])
            if fabs(change[a]) * length[0] > fabs(limit - self.x[j]):
                length[0], blocker, self.limit = (limit - self.x[j]) / change[a], a, limit
        return blocker

    cdef bint solve_on_support(self) except -1 nogil:
        """False if a coefficient left the support on the way."""
        self.factor_support()
        return self.step_on_support()

    cdef bint step_on_support(self) noexcept nogil:
        cdef double length = 1
        self.predict()
        cdef Py_ssize_t blocker = self.find_blocker(self.change, &length)
        self.take_change(length, blocker)
        return blocker < 0

    cdef void take_change(self, double length, Py_ssize_t blocker) noexcept nogil:
        cdef Py_ssize_t a, j
        for a in range(self.count):
            j = self.support[a]
            self.move(j, self.limit if a == blocker else self.x[j] + length * self.change[a])

    cdef bint settle_dependent(self) noexcept nogil:
        """Follow a whole solve. True if the dependent members are at their minimum too."""
        cdef Py_ssize_t j
        cdef bint is_first = True, has_changed = False, is_stuck = False
        cdef double pivot
        for j in range(self.size):
            if self.roles[j] != DEPENDENT:
                continue
            self.least_pivot = min(self.least_pivot, DIAGONAL_DAMPING)
            # What the damping has left of the last solve would pass for a slope of their own.
            if is_first and not self.step_on_support():
                return False
            is_first = False
            if self.l1[j] and fabs(self.total_slope(j)) <= self.slack(j):
                continue
            pivot = self.read_column(j)
            pivot -= self.factor.newton_step(self.right, self.change) ** 2
            if pivot >= UPDATED_PIVOT * self.H[j * (self.size + 1)]:  # Another member has left.
                self.join(j)
                has_changed = True
            elif not self.is_tied(j):
                if self.exchange(j, pivot):
                    has_changed = True
                else:
                    is_stuck = True
        if is_stuck and not has_changed:  # It is only nearly dependent, and needs a solve.
            self.is_damped, self.last_pivot = True, 0
        return not (has_changed or is_stuck)

    # In the next three, `change` has the factored members' moves that offset a unit move of j.

    cdef double dependent_slope(self, Py_ssize_t j) noexcept nogil:
        cdef double slope = self.total_slope(j)
        cdef Py_ssize_t a
        for a in range(self.count):
            slope += self.change[a] * self.total_slope(self.support[a])
        return slope

    cdef bint is_tied(self, Py_ssize_t j) noexcept nogil:
        """Whether that move gains nothing. Without l1 it could go far, and so gain much."""
        cdef double slack = self.slack(j)
        cdef Py_ssize_t a
        for a in range(self.count):
            slack += fabs(self.change[a]) * self.slack(self.support[a])
        return self.l1[j] > 0 and fabs(self.dependent_slope(j)) <= slack

    cdef bint exchange(self, Py_ssize_t j, double curvature) noexcept nogil:
        """Move downhill until a member leaves the support. False if the minimum comes first."""
        cdef double slope = self.dependent_slope(j)
        cdef double length = fabs(slope) / max(
            curvature, DIAGONAL_DAMPING * self.H[j * (self.size + 1)])
        cdef Py_ssize_t a, blocker
        self.support[self.count], self.change[self.count] = j, 1
        self.count += 1
        for a in range(self.count if slope > 0 else 0):
            self.change[a] = -self.change[a]
        blocker = self.find_blocker(self.change, &length)
        if blocker >= 0:
            self.take_change(length, blocker)
        self.count -= 1
        if blocker == self.count:
            self.roles[j] = OUTSIDE
        elif blocker >= 0:
            self.leave(blocker)
            self.join(j)
        return blocker >= 0

    cdef int refine(self, Hessians hessians, const Point* point, double* step) except -1 nogil:
        """Go on with the same rounds, but take the slopes and the solves from the rows."""
        cdef Py_ssize_t _, j, k
        if self.image == NULL:
            with gil:
                self.direction = self.arena.vector(hessians.rows.size)
                self.image = self.arena.vector(hessians.rows.size)
                self.shift = self.arena.block(hessians.rows.width)
        copy_vector(step, self.direction, hessians.rows.size)
        self.multiply(hessians, point)
        for k in range(self.size):
            j = place(hessians, k)
            self.slope[k] = point.gradient[j] + self.image[j]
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
            if square <= NOISE * self.value:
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
                self.x[j] = self.limit if a == blocker else self.x[j] + length * self.heading[a]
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
        """The support is solved for, so only the other coefficients need a look."""
        cdef Py_ssize_t j
        cdef double x, l1, slack
        for j in range(self.size):
            if self.is_held(j) and self.H[j * (self.size + 1)] > 0:
                x, l1, slack = self.x[j], self.l1[j], self.slack(j)
                if x < self.upper[j] and self.slope[j] + (l1 if x >= 0 else -l1) < -slack:
                    return False
                if x > self.lower[j] and self.slope[j] + (l1 if x > 0 else -l1) > slack:
                    return False
        return True
