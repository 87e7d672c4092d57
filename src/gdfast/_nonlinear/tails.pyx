"""Whether residuals that are all rounding belong to a root, or to a tail that only tends to zero.

Along a tail the Jacobian is singular, as it is at a multiple root and on a line of roots. A profile
tells them apart: one variable moves, while the others keep the residuals as small as they can. It
rises on both sides of a multiple root, and on neither side along a line. A tail stays level on one
side, and on the other it rises exponentially or faster, or like a reciprocal.
"""
cimport cython
from libc.math cimport INFINITY, NAN, fabs, log, sqrt

from gdfast._linalg.vectors cimport add_scaled, clear_vector, copy_vector, dot
from gdfast._nonlinear.confirmation cimport Shape
from gdfast._runtime.signals cimport check_signals

# Heights are norms of the residuals, with each in units of its rounding.
cdef double LOW_CONTOUR = 1e2, HIGH_CONTOUR = 1e4
cdef double CONTOUR_SLACK = 2  # a height within this factor of a contour lies on it
cdef double STEPS_UP = 10  # steps of rounding, above which a profile looks smooth
cdef double MISMATCH = 1e-3  # of a change that the Jacobian predicts at a simple root
cdef double NOISE_MARGIN = 4  # standard deviations
cdef double DAMPING = 1e-14  # of the largest curvature, so that flat directions take no steps
cdef double SETTLED = 0.05  # a height is known once a step would change this share of it
cdef double NEAREST = 1e-6, REACH = 4  # of a variable's scale: the ends of a walk
cdef double STRIDE = 8  # each probe of a walk is this many times as far as the last
cdef double FAR_OUT = 10  # times the size of a variable's start
cdef double WIDENING = 1.4  # the logarithm of a power up to the tenth slows by more than this

cdef enum:
    MAX_VARIABLES = 8  # each costs two factorisations and some tens of evaluations
    MAX_STEPS = 20  # for one height
    MAX_BISECTIONS = 20  # a contour that takes more lies at a jump or a sharp edge


@cython.final
cdef class Tails:
    """It remembers the system's current point, which must be the start."""

    def __init__(self, Equations system not None):
        cdef Py_ssize_t n = system.size
        self.system, self.origin = system, system.arena.vector(n)
        copy_vector(system.point.x, self.origin, n)
        self.probe, self.residuals = system.arena.vector(n), system.arena.vector(n)
        self.gradient, self.step = system.arena.vector(n), system.arena.vector(n)

    cdef bint finds_tail(self, const double* levels, LU lu) except -1:
        """`levels` is the rounding of each equation at the system's point. It spoils `lu`."""
        cdef Py_ssize_t j, count
        cdef int shape = Shape.NARROW
        if self.is_simple_root(levels, lu):
            return False
        self.prepare(levels)
        for count in range(min(self.system.size, MAX_VARIABLES)):
            j = self.hold_next(-1)
            shape = self.test_variable(j)
            if shape == Shape.LEVEL and self.is_lost and not self.level_sides and (
                    count + 1 < self.system.size):
                # A curve that turns back in one variable may still be followed in another.
                self.is_held[j] = 0
                self.factor_free()
                shape = self.test_variable(self.hold_next(j))
            if shape == Shape.LEVEL and self.level_sides < 2 and self.is_far_out():
                return True
            if shape == Shape.NARROW or shape == Shape.FADES:
                break
        return shape == Shape.FADES

    cdef bint is_far_out(self) noexcept:
        """Whether the search has gone as far as a tail would have led it.

        Out there a profile must show a multiple root or a line of roots, since the rise of a
        reciprocal, or of a sharply curved tail, cannot be followed.
        """
        cdef Py_ssize_t j
        for j in range(self.system.size):
            if self.system.scales.of[j] > FAR_OUT * max(fabs(self.origin[j]), 1):
                return True
        return False

    cdef bint is_simple_root(self, const double* levels, LU lu) except -1:
        """Whether the Jacobian's step towards some small, irregular residuals arrives at them."""
        cdef Equations system = self.system
        cdef Py_ssize_t i, n = system.size
        cdef double* wanted = self.gradient
        if not lu.factor(system.J):
            return False
        clear_vector(self.step, n)
        system.scales.nudge(self.step, HIGH_CONTOUR, wanted)
        for i in range(n):
            wanted[i] = wanted[i] / system.scales.of[i] * levels[i]
        lu.solve(wanted, self.probe)
        if not system.scales.size_of(self.probe) < 1:
            return False
        add_scaled(1, system.point.x, self.probe, n)
        system.residual_at(self.probe, self.residuals)
        for i in range(n):
            if not fabs(self.residuals[i] - system.residuals[i] + wanted[i]) <= (
                    MISMATCH * HIGH_CONTOUR * levels[i]):
                return False
        return True

    cdef int prepare(self, const double* levels) except -1:
        cdef Equations system = self.system
        cdef Py_ssize_t i, n = system.size
        self.factor, self.normal = Cholesky(n), system.arena.block(n * n)
        self.units, self.shift = system.arena.block(n), system.arena.block(n)
        self.is_held, self.heading = system.arena.block(n), system.arena.vector(n)
        system.scales.estimate_noise(system.fun, system.point.x, n, self.units)
        for i in range(n):
            self.units[i] = NOISE_MARGIN * self.units[i] + levels[i]
        system.normal_matrix(self.units, self.normal)
        return self.factor_free()

    cdef int factor_free(self) except -1:
        """Factor the normal equations of the variables that are not held."""
        cdef Py_ssize_t j, n = self.system.size
        cdef const double* scale = self.system.scales.of
        cdef double largest = 1
        for j in range(n):
            largest = max(largest, scale[j] * self.normal[j * n + j] * scale[j])
        for j in range(n):
            self.shift[j] = DAMPING * largest / scale[j] / scale[j]
            if self.is_held[j]:  # the factor skips a variable whose diagonal entry is not positive
                self.shift[j] = -self.normal[j * n + j]
        return self.factor.factor(self.normal, n, self.shift, 0)

    cdef Py_ssize_t hold_next(self, Py_ssize_t skipped) except -1:
        """Hold and return the least determined of the free variables, but for one to be skipped."""
        cdef Py_ssize_t j, best = 0
        cdef double spread, widest = -1
        self.factor.find_variances()
        for j in range(self.system.size):
            spread = sqrt(self.factor.variances[j]) / self.system.scales.of[j]
            if not self.is_held[j] and j != skipped and not spread <= widest:
                best, widest = j, spread
        self.is_held[best] = 1
        self.factor_free()
        return best

    cdef int test_variable(self, Py_ssize_t j) except -1:
        """The profile's `Shape`: NARROW if it rises both ways, FADES on a tail, and else LEVEL."""
        cdef Sample top
        cdef double level
        cdef int side, rises = 0
        cdef bint is_tail = False
        self.is_lost, self.level_sides = False, 0
        for side in (1, -1):
            self.walk(j, side, &level, &top)
            rises += LOW_CONTOUR < top.height < INFINITY
            self.is_lost |= not top.height < INFINITY
            self.level_sides += top.height <= LOW_CONTOUR
            if level and not top.height <= LOW_CONTOUR and not is_tail:
                is_tail = self.rises_as_tail(level, top)
        return Shape.FADES if is_tail else Shape.NARROW if rises == 2 else Shape.LEVEL

    cdef int walk(self, Py_ssize_t j, double side, double* level, Sample* top) except -1:
        """Go out until `top` is above the low contour. `level` is the last distance below it."""
        cdef double unit = side * self.system.scales.of[j]
        cdef double back = (self.origin[j] - self.system.point.x[j]) / unit
        clear_vector(self.heading, self.system.size)
        self.heading[j] = unit
        level[0], top.distance = 0, NEAREST
        while True:
            top.height = self.height(top.distance)
            if not top.height <= LOW_CONTOUR or top.distance >= max(REACH, back):
                return 0
            # It stops at the start on its way, or it might step over a narrow hill there.
            level[0] = top.distance
            top.distance = min(STRIDE * level[0], back if level[0] < back else REACH)

    cdef bint rises_as_tail(self, double level, Sample top) except -1:
        """Whether the logarithm of the height keeps its pace beyond two contours."""
        cdef Sample low = top, high = top
        cdef double gap, beyond, target = HIGH_CONTOUR
        if not self.finds_contour(LOW_CONTOUR, level, &low):
            # The profile jumps, as a coarsely rounded one does, so the contours lie above that.
            target = STEPS_UP * low.height * HIGH_CONTOUR / LOW_CONTOUR
            if not target < INFINITY:
                return False
        while high.height < target / CONTOUR_SLACK:
            if high.distance > max(REACH, STRIDE * level):
                return False
            high.distance *= 2
            high.height = self.height(high.distance)
        if not self.finds_contour(target, level, &high):
            return False
        if target > HIGH_CONTOUR:
            low = high
            if not self.finds_contour(target * LOW_CONTOUR / HIGH_CONTOUR, level, &low):
                return False
        gap = high.distance - low.distance
        beyond = self.height(high.distance + gap)
        # A reciprocal rises so late that this step passes its peak, whereas a power keeps rising.
        if beyond < high.height:
            return True
        return WIDENING * log(beyond / high.height) > log(high.height / low.height)

    cdef bint finds_contour(self, double target, double below, Sample* top) except -1:
        """Bisect between the distance `below` and `top`, until `top` is at the target height."""
        cdef Sample probe = top[0]
        cdef int _
        for _ in range(MAX_BISECTIONS):
            if target / CONTOUR_SLACK <= probe.height <= target * CONTOUR_SLACK:
                top[0] = probe
                return True
            if probe.height < target:
                below = probe.distance
            else:
                top[0] = probe
            probe.distance = (below + top.distance) / 2
            probe.height = self.height(probe.distance)
        return False

    cdef double height(self, double distance) except? -1:
        """The profile, by Gauss-Newton steps with the point's Jacobian, or NaN if they fail."""
        cdef Equations system = self.system
        cdef Py_ssize_t _, n = system.size
        cdef double height, before = INFINITY
        check_signals(&system.deadline)
        copy_vector(system.point.x, self.probe, n)
        add_scaled(distance, self.heading, self.probe, n)
        for _ in range(MAX_STEPS):
            system.residual_at(self.probe, self.residuals)
            height = system.weighted_norm(self.residuals, self.units)
            if not height < before:
                return NAN
            system.weighted_gradient(self.residuals, self.units, self.gradient)
            self.factor.newton_step(self.gradient, self.step)
            if height < LOW_CONTOUR / CONTOUR_SLACK or (
                    sqrt(fabs(dot(self.gradient, self.step, n))) < SETTLED * height):
                break
            add_scaled(1, self.step, self.probe, n)
            before = height
        else:
            return NAN
        if height <= LOW_CONTOUR:  # the next probe starts on the line through this one
            clear_vector(self.heading, n)
            add_scaled(1 / distance, self.probe, self.heading, n)
            add_scaled(-1 / distance, system.point.x, self.heading, n)
        return height
