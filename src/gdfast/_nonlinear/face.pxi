# Which variables stay at a bound? The others span a face of the box, on which the model works.
#
# A variable is held if it is at a bound and its slope does not lead into the box. It is firm if
# that slope also outweighs all curvature nearby. A firm variable needs no second derivatives. The
# others at a bound are weak: their slope may be rounding, so the function could still fall.

cdef double FIRM_PROBE = 1e-6  # of the scales: a firm slope changes little over this distance
cdef double FIRM_REACH = 1e-3  # of a scale or a finite width: over this it raises the value visibly
cdef double AT_BOUND = 1e-7  # of a scale: less room than this is of no use for leaving a saddle
# Bounds that are this share of a variable apart leave no room for differences, of a given gradient
# and of values. They fix it.
cdef double NO_WIDTH = 1e-14, NO_WIDTH_FOR_VALUES = 1e-11


@cython.final
cdef class Face(Objective):
    """As an `Objective`, it gives products with the Hessian of the free variables."""
    cdef Function function
    cdef const Point* point
    cdef double* is_firm
    cdef double* is_held  # the firm variables are among these
    cdef double* move  # takes each held variable to its bound
    cdef double* gradient  # of the free variables, after that move
    cdef Point probe

    def __init__(self, Function function not None):
        cdef Py_ssize_t n = function.size
        self.function, self.size = function, n
        self.is_firm, self.is_held = self.arena.vector(n), self.arena.vector(n)
        self.move, self.gradient = self.arena.vector(n), self.arena.vector(n)
        new_point(self.arena, n, &self.probe)

    cdef bint is_fixed(self, Py_ssize_t j) noexcept nogil:
        cdef double width = self.function.upper[j] - self.function.lower[j]
        return width <= fabs(self.point.x[j]) * (
            NO_WIDTH if self.function.has_gradient else NO_WIDTH_FOR_VALUES)

    cdef bint is_weak(self, Py_ssize_t j) noexcept nogil:
        return not self.is_firm[j] and self.function.scales.room_around(j, self.point.x[j]) <= (
            AT_BOUND * self.function.scales.of[j])

    cdef bint has_weak(self) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.size):
            if self.is_weak(j):
                return True
        return False

    cdef Py_ssize_t count_held(self) noexcept nogil:
        return <Py_ssize_t>dot(self.is_held, self.is_held, self.size)

    cdef double step_inward(self, Py_ssize_t j, double length) noexcept nogil:
        """A move of variable j away from its nearer bound: this long, or half way to the other."""
        cdef double side = inward(self.function, j, self.point.x[j])
        return side * min(length, room_for(self.function, j, self.point.x[j], side) / 2)

    cdef void hold_blocked(self, const Point* point) noexcept nogil:
        """Hold each variable whose slope does not lead away from the bound that it is at."""
        cdef Py_ssize_t j
        self.point = point
        for j in range(self.size):
            self.is_held[j] = self.is_fixed(j) or is_blocked(
                self.function, j, point.x[j], point.gradient[j])
            self.move[j], self.gradient[j] = 0, 0 if self.is_held[j] else point.gradient[j]

    cdef int find_firm(self, const Point* point) except -1 nogil:
        """Compare the slopes of the held variables with those a little way into the box."""
        cdef Py_ssize_t j, n_pressing = 0
        cdef double reach
        self.hold_blocked(point)
        self.function.scales.perturb(NULL, FIRM_PROBE, self.probe.x)
        for j in range(self.size):
            reach = self.function.upper[j] - self.function.lower[j]
            reach = FIRM_REACH * max(self.function.scales.of[j], reach if reach < INFINITY else 0)
            if not self.function.has_gradient:
                reach = self.function.steps[j] / VISIBLE
            self.is_firm[j] = self.is_held[j] and not self.is_fixed(j) and (
                fabs(point.gradient[j]) * reach > self.function.noise(point.value))
            n_pressing += self.is_firm[j] != 0
            self.probe.x[j] = point.x[j] + self.step_inward(j, fabs(self.probe.x[j]))
        if n_pressing:
            self.function.gradient_at(self.probe.x, self.probe.gradient)
        for j in range(self.size):
            self.is_firm[j] = self.is_fixed(j) or (
                self.is_firm[j] and 0 < self.probe.gradient[j] / point.gradient[j] < 2)
        return 0

    cdef void reduce(self, const double* whole, double* H) noexcept nogil:
        """Set H to the Hessian of the free variables, with unit rows for the others."""
        cdef Py_ssize_t j, k, n = self.size
        for j in range(n):
            for k in range(n):
                H[j * n + k] = j == k if self.is_held[j] or self.is_held[k] else whole[j * n + k]
            self.gradient[j] = 0
            if not self.is_held[j]:
                self.gradient[j] = self.point.gradient[j] + dot(whole + j * n, self.move, n)

    cdef bint revise(self, const double* slopes, const double* step,
                     bint knows_firm) noexcept nogil:
        """One round of the primal-dual active set method. False if the step solves the model.

        It holds the variables that the step takes out of the box, and frees those that the model's
        `slopes` at the end of the step lead back in.
        """
        cdef Py_ssize_t j, n = self.size
        cdef const double* x = self.point.x
        cdef double room
        cdef bint has_changed = False
        for j in range(n):
            if knows_firm and self.is_firm[j] or self.is_fixed(j):
                continue
            if self.is_held[j]:
                if slopes[j] * (-self.move[j] or inward(self.function, j, x[j])) < 0:
                    self.is_held[j], self.move[j], has_changed = False, 0, True
                continue
            room = room_for(self.function, j, x[j], step[j])
            if fabs(step[j]) > room:  # the move is a little longer, so that it ends on the bound
                self.is_held[j], has_changed = True, True
                self.move[j] = copysign(room * (1 + 4 * DBL_EPSILON), step[j])
        return has_changed

    cdef double slope_along(self, const double* step) noexcept nogil:
        """The slope at the start of the step's projection on the box."""
        cdef Py_ssize_t j
        cdef double slope = 0
        for j in range(self.size):
            if room_for(self.function, j, self.point.x[j], step[j]) > 0:
                slope += self.point.gradient[j] * step[j]
        return slope

    cdef void zero_held(self, double* vector) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.size):
            if self.is_held[j]:
                vector[j] = 0

    cdef int hessian_times(self, const Point* point, const double* v, double* out) except -1 nogil:
        self.function.hessian_times(self.point, v, out)
        self.zero_held(out)
        return 0
