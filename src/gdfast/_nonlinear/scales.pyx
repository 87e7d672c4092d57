"""What counts as a small step, and as a small change of a function?

Steps are measured against a scale for each variable. By default that is the variable's size, with a
floor at the largest size it has had, up to 1, so that a run can converge to zero. Changes are
measured against the function's rounding noise, which is estimated from a table of differences.
"""
cimport cython
from libc.math cimport INFINITY, copysign, fabs, hypot, isfinite, sqrt

cdef double LEAST_SHARE = 1e-4  # of the largest variable: the least scale under the SHARED rule
cdef double DIVERGENCE = 1e60  # a run whose variables grow by this factor will find no solution
cdef double SINGLE_PRECISION = 1e-7  # relative noise above this is suspect, and is checked
cdef double LAST_DIGITS = 1e-13  # relative noise below this needs no cancellation to explain it
cdef double ROOMY = 1e-4  # of a scale: the room that a variable needs for an ordinary perturbation

cdef enum:
    STENCIL = 9  # values in the table, which gives three sixth differences
    BISECTIONS = 20
    CLEARANCE = 200  # spacings between a table and a bound, where the function may be singular


@cython.final
@cython.no_gc
cdef class Scales:
    """The scales of `size` variables, for a function that returns `n_values` numbers."""

    def __init__(self, Py_ssize_t size, Py_ssize_t n_values):
        self.arena, self.size, self.n_values = Arena.__new__(Arena), size, n_values
        self.of, self.floor = self.arena.block(size), self.arena.block(size)
        self.rule, self.first_largest = <ScaleRule*>self.arena.block(size), -1
        self.nearby, self.table = self.arena.block(size), self.arena.block(STENCIL * n_values)

    cdef void update(self, const double* x) noexcept nogil:
        """Find the scales at a new iterate."""
        cdef double least
        cdef Py_ssize_t j
        for j in range(self.size):
            if fabs(x[j]) > self.largest:
                self.largest = fabs(x[j])
        if self.first_largest < 0:
            self.first_largest = self.largest
        least = LEAST_SHARE * min(self.largest, 1) or 1
        for j in range(self.size):
            if self.rule[j] == RELATIVE:
                self.of[j] = fabs(x[j]) or least
            else:
                self.floor[j] = max(self.floor[j], min(fabs(x[j]), 1))
                self.of[j] = max(self.own_size(j, x[j]), least if self.rule[j] == SHARED else 0)
        # A narrow box shows a variable's units.
        for j in range(self.size if self.lower != NULL else 0):
            self.of[j] = min(self.of[j], max(self.upper[j] - self.lower[j], fabs(x[j])) or 1)

    cdef double own_size(self, Py_ssize_t j, double x) noexcept nogil:
        """The scale that variable j would have at the value x, if there were no other variables."""
        return max(fabs(x), self.floor[j])

    cdef void set_rule(self, Py_ssize_t j, ScaleRule rule, double scale) noexcept nogil:
        """Replace a scale that the function has shown to be wrong. A `scale` of 0 keeps it."""
        self.n_relative += rule == RELATIVE and self.rule[j] != RELATIVE
        if rule == RELATIVE:
            self.floor[j] = 0
        elif rule == MEASURED:  # only a scale that had to be raised keeps a floor above 1
            self.floor[j] = scale if scale > self.of[j] else min(scale, 1)
        self.rule[j], self.of[j] = rule, scale or self.of[j]

    cdef double size_of(self, const double* step) noexcept nogil:
        """The largest |step| / scale of any variable, or NaN if the step has one."""
        cdef double share, size = 0
        cdef Py_ssize_t j
        for j in range(self.size):
            if not fabs(step[j]) <= size * self.of[j]:
                share = fabs(step[j]) / self.of[j]
                if share != share:
                    return share
                size = share
        return size

    cdef Py_ssize_t largest_free(self, const double* sizes, const double* is_held,
                                 Py_ssize_t excluded) noexcept nogil:
        """The variable with the largest size / scale, of those neither held nor excluded."""
        cdef Py_ssize_t j, best = 0
        cdef double largest = -1
        for j in range(self.size):
            if not is_held[j] and j != excluded and not sizes[j] / self.of[j] <= largest:
                best, largest = j, sizes[j] / self.of[j]
        return best

    cdef double room_around(self, Py_ssize_t j, double x) noexcept nogil:
        """The distance from x to variable j's nearer bound."""
        return INFINITY if self.lower == NULL else min(x - self.lower[j], self.upper[j] - x)

    cdef bint is_cramped(self, Py_ssize_t j, double x) noexcept nogil:
        """Whether `perturb` moves variable j less than usual, because a bound is near."""
        return self.room_around(j, x) < ROOMY * self.of[j]

    cdef void perturb(self, const double* x, double share, double* out) noexcept nogil:
        """Move every variable by about this share of its scale, from zero if x is NULL.

        The signs and sizes are irregular, so that no symmetry of the function cancels the effect.
        """
        cdef double unit, weight = 0.3
        cdef Py_ssize_t j
        for j in range(self.size):
            weight += 0.6180339887498949  # the golden ratio's multiples spread most evenly
            weight -= weight >= 1
            unit = self.of[j]
            if x != NULL and self.is_cramped(j, x[j]):
                unit = self.room_around(j, x[j]) / ROOMY
            out[j] = (0 if x == NULL else x[j]) + share * unit * (
                weight if weight >= 0.5 else weight - 1.25)

    cdef bint has_diverged(self) noexcept nogil:
        return self.largest > DIVERGENCE * max(self.first_largest, 1) or self.largest > 1e300

    cdef int estimate_noise(self, Callback fun, const double* x, double* noise) except -1 nogil:
        """The standard deviation of the rounding error in each of a function's values near x."""
        cdef double spacing = 1e-7, finer
        cdef Py_ssize_t i, count = self.n_values
        cdef bint try_finer = True
        while not fill_table(self, fun, x, spacing) and spacing < 1e-3:
            spacing *= 30  # a coarsely rounded function is constant over short distances
            try_finer = False
        for i in range(count):
            noise[i] = noise_in(self.table + i, count)
        if count == 1 and not try_finer and noise[0] > SINGLE_PRECISION * fabs(self.table[0]):
            noise[0] = min(noise[0], first_jump(self, fun, x, spacing))
        # A smooth function that varies over less than the spacing looks like noise too. Unlike
        # noise, that estimate falls sharply when the spacing is reduced.
        while try_finer and spacing > 1e-12:
            try_finer, spacing = False, spacing / 1000
            for i in range(count):
                try_finer |= noise[i] > 1e-14 * fabs(self.table[i])
            if not (try_finer and fill_table(self, fun, x, spacing)):
                break
            try_finer = False
            for i in range(count):
                finer = noise_in(self.table + i, count)
                if 0 < finer < noise[i] / 100:
                    noise[i], try_finer = finer, True
        for i in range(count):
            noise[i] = noise[i] if isfinite(noise[i]) else 0
        return 0

    cdef double value_that_explains(self, double noise) noexcept nogil:
        """The size of the last table's values, if the noise is in their last digits, or else 0."""
        cdef double highest = fabs(self.table[STENCIL - 1])
        return highest if noise < LAST_DIGITS * highest < INFINITY else 0


cdef bint fill_table(Scales scales, Callback fun, const double* x, double spacing) except -1 nogil:
    """Tabulate the function along a line, and return False if most values equal the one before.

    All the points lie to one side of x, because a kink at x would look like noise.
    """
    cdef double* row
    cdef Py_ssize_t i, k, repeats = 0, count = scales.n_values
    for k in range(STENCIL):
        row = scales.table + k * count
        place_point(scales, x, k, spacing)
        fun.values_at(scales.nearby, row)
        for i in range(count if k else 0):
            repeats += row[i] == row[i - count]
    return repeats < STENCIL // 2 * count


cdef void place_point(Scales scales, const double* x, Py_ssize_t k, double spacing) noexcept nogil:
    """Set `nearby` to point k of a table. Variables that lack room leave their nearer bound."""
    cdef double below, above, unit
    cdef Py_ssize_t j
    scales.perturb(x, (k + 1) * spacing, scales.nearby)
    for j in range(scales.size if scales.lower != NULL else 0):
        below, above, unit = x[j] - scales.lower[j], scales.upper[j] - x[j], spacing * scales.of[j]
        if min(below, above) < STENCIL * unit:
            unit = min(unit, max(below, above) / (CLEARANCE + STENCIL))
            scales.nearby[j] = x[j] + (CLEARANCE + k) * copysign(unit, above - below)


cdef double first_jump(Scales scales, Callback fun, const double* x,
                       double spacing) except -1 nogil:
    """The size of the first change from the value at x on the way to the table, by bisection.

    It is a unit of rounding if the function is coarsely rounded. It is tiny if the function is
    truly constant up to some point and continuous there, as max(x, 0) ** 2 is.
    """
    cdef Py_ssize_t _, j, k = 0
    cdef double low = 0, high = 1, middle, at_x, value, jump
    fun.values_at(x, &at_x)
    while k < STENCIL - 1 and scales.table[k] == at_x:
        k += 1
    jump = fabs(scales.table[k] - at_x)
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        place_point(scales, x, k, spacing)
        for j in range(scales.size):
            scales.nearby[j] = x[j] + middle * (scales.nearby[j] - x[j])
        fun.values_at(scales.nearby, &value)
        if value == at_x:
            low = middle
        else:
            high, jump = middle, fabs(value - at_x)
    return jump if isfinite(jump) else INFINITY


cdef double noise_in(const double* values, Py_ssize_t stride) noexcept nogil:
    """The noise in STENCIL values at close, even spacing, or infinity if one is not finite.

    Sixth differences cancel a smooth function, and multiply the standard deviation of independent
    errors by sqrt(924), the norm of the binomial coefficients (More and Wild, 2011).
    """
    cdef double[STENCIL] table
    cdef double noise
    cdef Py_ssize_t i, order
    for i in range(STENCIL):
        table[i] = values[i * stride]
    for order in range(1, 7):
        for i in range(STENCIL - order):
            table[i] = table[i + 1] - table[i]
    noise = hypot(hypot(table[0], table[1]), table[2]) / sqrt(3 * 924.0)
    return noise if isfinite(noise) else INFINITY
