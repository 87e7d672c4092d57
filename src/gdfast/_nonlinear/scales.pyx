"""What counts as small: the scale of each variable, and the noise of a function."""
cimport cython
from libc.math cimport INFINITY, fabs, hypot, isfinite, sqrt

from gdfast._nonlinear.callbacks cimport Callback
from gdfast._runtime.memory cimport Arena

# A variable that has only ever been tiny is still measured against this share of the largest.
cdef double LEAST_SHARE = 1e-4
cdef double RUNAWAY = 1e60  # times the start: there is no optimum to be found out there
cdef double SINGLE_PRECISION = 1e-7  # of a value: more noise than this needs a second look

cdef enum:
    STENCIL = 9
    BISECTIONS = 16


@cython.final
@cython.no_gc
cdef class Scales:
    """A variable's scale is its size, but no less than the largest size it has had, up to 1.

    The function may show that a scale is wrong, and then `lower`, `widen` or `narrow` corrects it.
    """

    def __init__(self, Py_ssize_t size, Py_ssize_t n_values):
        self.arena, self.size, self.first_largest = Arena.__new__(Arena), size, -1
        self.of, self.reached = self.arena.block(size), self.arena.block(size)
        self.has_own_units, self.is_lowered = self.arena.block(size), self.arena.block(size)
        self.nearby, self.table = self.arena.block(size), self.arena.block(STENCIL * n_values)

    cdef void visit(self, const double* x) noexcept nogil:
        cdef double least
        cdef Py_ssize_t j
        for j in range(self.size):
            if fabs(x[j]) > self.largest:
                self.largest = fabs(x[j])
        if self.first_largest < 0:
            self.first_largest = self.largest
        least = LEAST_SHARE * min(self.largest, 1) or 1
        for j in range(self.size):
            if self.reached[j] < 0:
                self.of[j] = fabs(x[j]) or least
            else:
                self.reached[j] = max(self.reached[j], min(fabs(x[j]), 1))
                self.of[j] = max(self.own_size(j, x[j]), 0 if self.has_own_units[j] else least)

    cdef double own_size(self, Py_ssize_t j, double x) noexcept nogil:
        """The scale that variable j would have, at the value x, if it were alone."""
        return max(fabs(x), self.reached[j])

    cdef void stop_borrowing(self, Py_ssize_t j, double x) noexcept nogil:
        """The function responds to variable j on its own scale, so the others do not count."""
        self.has_own_units[j], self.of[j] = 1, self.own_size(j, x)

    cdef void lower(self, Py_ssize_t j, double scale) noexcept nogil:
        """The function responds to variable j on this scale, so its past sizes do not count."""
        self.of[j], self.reached[j] = scale, min(scale, 1)
        self.has_own_units[j] = self.is_lowered[j] = 1

    cdef void widen(self, Py_ssize_t j, double scale) noexcept nogil:
        """The function responds to variable j only on this scale, which may be far above 1."""
        self.of[j] = self.reached[j] = scale
        self.has_own_units[j] = self.is_lowered[j] = 1

    cdef void narrow(self, Py_ssize_t j, double x) noexcept nogil:
        """The domain ends close by, most likely at zero, so only the variable's own size counts."""
        self.n_narrowed += self.reached[j] >= 0
        self.reached[j], self.of[j] = -1, fabs(x) or self.of[j]
        self.is_lowered[j] = 1

    cdef double size_of(self, const double* step) noexcept nogil:
        """The largest share of its scale by which the step moves a variable. NaN stays NaN."""
        cdef double share, size = 0
        cdef Py_ssize_t j
        for j in range(self.size):
            if not fabs(step[j]) <= size * self.of[j]:
                share = fabs(step[j]) / self.of[j]
                if share != share:
                    return share
                size = share
        return size

    cdef void nudge(self, const double* x, double share, double* out) noexcept nogil:
        """Move every variable by about this share of its scale, in no regular pattern."""
        cdef double weight = 0.3
        cdef Py_ssize_t j
        for j in range(self.size):
            weight += 0.6180339887498949  # the golden ratio's multiples spread most evenly
            weight -= weight >= 1
            out[j] = x[j] + share * self.of[j] * (weight if weight >= 0.5 else weight - 1.25)

    cdef bint ran_away(self) noexcept nogil:
        return self.largest > RUNAWAY * max(self.first_largest, 1) or self.largest > 1e300

    cdef int estimate_noise(self, Callback fun, const double* x, Py_ssize_t count,
                            double* noise) except -1 nogil:
        """The typical rounding error of each of a function's values near x.

        The points lie to one side, or a kink at x would pass for noise.
        """
        cdef double spacing = 1e-7, finer
        cdef Py_ssize_t i
        cdef bint has_fallen = True
        while not self.sample(fun, x, spacing, count) and spacing < 1e-3:
            spacing *= 30  # a coarsely rounded function looks constant up close
            has_fallen = False
        for i in range(count):
            noise[i] = roughness(self.table + i, count)
            if not isfinite(noise[i]):
                noise[i] = INFINITY
        if count == 1 and not has_fallen and noise[0] > SINGLE_PRECISION * fabs(self.table[0]):
            noise[0] = min(noise[0], self.first_step(fun, x, spacing))
        # The fine structure of a smooth function is rough too, but unlike noise it fades up close.
        while has_fallen and spacing > 1e-12:
            has_fallen, spacing = False, spacing / 1000
            for i in range(count):
                has_fallen |= noise[i] > 1e-14 * fabs(self.table[i])
            if not (has_fallen and self.sample(fun, x, spacing, count)):
                break
            has_fallen = False
            for i in range(count):
                finer = roughness(self.table + i, count)
                if 0 < finer < noise[i] / 100:
                    noise[i], has_fallen = finer, True
        for i in range(count):
            noise[i] = noise[i] if isfinite(noise[i]) else 0
        return 0

    cdef bint sample(self, Callback fun, const double* x, double spacing,
                     Py_ssize_t count) except -1 nogil:
        """Fill the table with values along a line. False if most repeat the one before."""
        cdef double* row
        cdef Py_ssize_t i, k, repeats = 0
        for k in range(STENCIL):
            row = self.table + k * count
            self.nudge(x, (k + 1) * spacing, self.nearby)
            fun.values_at(self.nearby, row)
            for i in range(count if k else 0):
                repeats += row[i] == row[i - count]
        return repeats < STENCIL // 2 * count

    cdef double first_step(self, Callback fun, const double* x, double spacing) except -1 nogil:
        """The height of the first change from the value at x along the table, by bisection.

        It is a whole step if the function is coarsely rounded, and tiny if a level stretch ends.
        """
        cdef Py_ssize_t _, k = 0
        cdef double low, high, level, value, step
        fun.values_at(x, &level)
        while k < STENCIL - 1 and self.table[k] == level:
            k += 1
        low, high, step = k * spacing, (k + 1) * spacing, fabs(self.table[k] - level)
        for _ in range(BISECTIONS):
            self.nudge(x, (low + high) / 2, self.nearby)
            fun.values_at(self.nearby, &value)
            if value == level:
                low = (low + high) / 2
            else:
                high, step = (low + high) / 2, fabs(value - level)
        return step if isfinite(step) else INFINITY


cdef double roughness(const double* values, Py_ssize_t stride) noexcept nogil:
    """The noise in STENCIL values at close, even spacing, from their sixth differences.

    Those cancel a smooth function, and multiply independent errors by sqrt(924) (More and Wild,
    2011).
    """
    cdef double[STENCIL] table
    cdef Py_ssize_t i, order
    for i in range(STENCIL):
        table[i] = values[i * stride]
    for order in range(1, 7):
        for i in range(STENCIL - order):
            table[i] = table[i + 1] - table[i]
    return hypot(hypot(table[0], table[1]), table[2]) / sqrt(3 * 924.0)
