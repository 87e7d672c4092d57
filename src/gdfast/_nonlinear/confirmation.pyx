"""The test that tells a minimum from an endless valley or a fading slope, by profiles.

Derivatives cannot: all three are stationary to rounding. So the least determined variable is moved
both ways while the others are minimised again. At a minimum that profile never falls, and where it
rises it does so as a power of the distance, whose contours close in on a point. An exponential or
a reciprocal rise is the tail of a slope that goes on falling below rounding.
"""
cimport cython
from libc.math cimport INFINITY, copysign, fabs, isnan, log, sqrt

from gdfast._nonlinear.examiner cimport Examiner
from gdfast._nonlinear.profiles cimport Profile
from gdfast._solvers.objective cimport Point

# Heights, in margins. A margin is the largest change of the value that proves nothing.
cdef double LOWEST_CONTOUR = 4
cdef double CONTOUR_RATIO = 8
cdef double HIGHEST_CONTOUR = LOWEST_CONTOUR * CONTOUR_RATIO * CONTOUR_RATIO
cdef double CONTOUR_SLACK = 1.5  # a height within this factor of a contour stands in for it
cdef double EVEN = 3  # the two sides of a bowl are within this factor of each other
# The upper two contours of distance ** p lie 8 ** (1 / p) times as far apart as the lower two,
# and those of an exponential equally far. This ratio admits powers up to the tenth.
cdef double WIDENING = 1.2

# Distances, in the variable's scale.
cdef double NEAREST = 1e-5  # nearer than this, cancellation in a function could hide its rise
cdef double NARROW_WITHIN = 1e-3  # a variable pinned this well vouches for the better determined
cdef double FURTHEST_START = 0.1
cdef double REACH = 0.9  # it stops short of zero, where many functions have a pole or an edge
cdef double FAR = 1e5  # for a variable that has shown no effect at all, or has no scale
cdef double STRIDE = 6  # each probe of a walk is this many times as far as the last

# Flat directions turn along a walk, and undamped steps would run off along the old ones.
cdef double DAMPING = 1e-3
cdef double BLUR = 1e-12  # of a variable: what a long calculation can lose of it to rounding
# Where a function is zero no noise can be measured, so contours stay above these shares of the
# run's gain or of the rise that was met, whichever is less.
cdef double RESOLUTION = 1e-10, TAIL = 1e-5

cdef enum:
    MAX_VARIABLES = 32  # each costs a factorisation and some tens of evaluations
    ATTEMPTS = 3  # at something that a failed minimisation may have spoiled
    MAX_BISECTIONS = 45  # nearly all the digits of a distance


@cython.final
cdef class Confirmation:
    def __init__(self, Examiner examiner not None):
        self.examiner, self.function, self.profile = examiner, examiner.function, Profile(examiner)

    cdef int run(self, const Point* point, const double* origin, double gained) except -1 nogil:
        """The worst `Shape` at the examiner's point, which lies `gained` below the `origin`."""
        cdef Py_ssize_t _, count = min(self.function.size, MAX_VARIABLES)
        cdef int shape, worst = NARROW
        cdef bint is_plateau, is_curved = False
        cdef Sample first = Sample(NARROW_WITHIN, 0)
        self.point, self.origin, self.gained = point, origin, fabs(gained)
        self.knows_noise = False
        self.set_margin()
        self.profile.begin(point)
        for _ in range(1 if self.examiner.factor is None else count):
            shape = self.test_next_variable()
            worst = max(worst, shape)
            is_curved |= self.profile.has_turned and shape != NARROW
            if shape == NARROW or shape > LEVEL:
                break
        # Far out on a plateau, it may take several variables at once to reach the slope again.
        is_plateau = worst == LEVEL or worst == RISES and self.examiner.factor is None
        if is_plateau and self.profile.aim_at(origin):
            self.profile.damp(DAMPING)
            self.set_out(1, &first)
            # Variables that were each level, and rise only slightly by the start, are on a tail.
            worst = max(worst, self.walk(1, first, 1, 1 if worst == LEVEL else FAR))
        # A curved floor may fold back in one variable, and that profile then rises as at a minimum.
        if is_curved and worst <= LEVEL and self.examiner.factor is not None:
            self.profile.begin_with_another()
            worst = max(worst, self.test_next_variable())
        return worst

    cdef void set_margin(self) noexcept nogil:
        """The noise of the value and of x, and a multiple of what the Newton step would gain."""
        self.margin = (self.function.noise(self.point.value) + 4 * self.examiner.decrease
                       + BLUR * BLUR * self.examiner.stiffness())

    cdef int test_next_variable(self) except -1 nogil:
        """The shape of the profile of the least determined variable that is still free."""
        cdef double curvature, distance
        cdef Py_ssize_t j = self.profile.hold_next(&curvature)
        cdef double back = self.origin[j] - self.point.x[j], length = self.length_of(j)
        cdef double scale = self.function.scales.of[j], far = FAR * max(length, scale)
        cdef double reach = REACH * length
        cdef double[2] sides = [copysign(1, back), -copysign(1, back)]  # towards the start first
        cdef Sample[2] first
        cdef int k, shape = NARROW
        # The first samples lie where the Hessian puts the middle contour.
        distance = sqrt(2 * LOWEST_CONTOUR * CONTOUR_RATIO * self.margin / curvature)
        if not distance < FURTHEST_START * length:
            distance = FURTHEST_START * length
        distance = max(distance, NEAREST * length)
        for k in range(2):
            first[k].distance = distance
            self.set_out(sides[k], &first[k])
        if self.is_bowl(first[0].height, first[1].height, distance == NEAREST * length):
            if distance > NARROW_WITHIN * length or self.function.is_lopsided[j]:
                return RISES
            return NARROW
        if not self.knows_noise:
            self.examiner.measure_noise(self.point)
            self.knows_noise = True
            self.set_margin()
        if self.function.scales.own_size(j, self.point.x[j]) < scale:  # its units are unknown
            reach = far
        self.profile.damp(DAMPING)
        for k in range(2):
            shape = max(shape, self.walk(sides[k], first[k], max(reach, sides[k] * back), far))
            if shape > LEVEL:
                break
        return shape

    cdef double length_of(self, Py_ssize_t j) noexcept nogil:
        """A long way for variable j: its size, or near zero the way that it has come."""
        cdef double x = self.point.x[j], way = fabs(self.origin[j] - x)
        cdef double size = self.function.scales.of[j]
        if self.function.scales.is_lowered[j]:  # it only seems to be near zero
            return size
        if self.origin[j]:
            size = self.function.scales.own_size(j, x) or size
        return max(size, way) if fabs(x) < NARROW_WITHIN * way else size

    cdef bint is_bowl(self, double left, double right, bint is_nearest) noexcept nogil:
        """Whether two heights at one distance are visible and alike, which needs no contours.

        High up, the tails of two slopes could be alike too.
        """
        cdef double lower = min(left, right), higher = max(left, right)
        return LOWEST_CONTOUR * self.margin < lower and higher < EVEN * lower and (
            is_nearest or higher < HIGHEST_CONTOUR * self.margin)

    cdef int set_out(self, double side, Sample* first) except -1 nogil:
        """Find the height of the first sample of a side, which comes nearer if that is too hard."""
        cdef int attempt
        for attempt in range(ATTEMPTS):
            first.distance /= STRIDE if attempt else 1
            self.profile.face(side)
            first.height = self.profile.height(first.distance, self.margin, True)
            if not isnan(first.height):
                return 0
        first.height = self.profile.probe.value - self.point.value  # an upper bound
        return 0

    cdef int walk(self, double side, Sample first, double reach, double far) except -1 nogil:
        """Follow one side of the profile until it has clearly risen or fallen, or up to `reach`.

        It goes on to `far` after a slight rise, or if one variable alone has changed nothing.
        """
        cdef Sample last = first, level = Sample(0, 0)
        cdef double stride = STRIDE
        cdef int shape, losses = 0
        self.profile.face(side)
        while True:
            if last.height < -self.margin:
                return FALLS
            if not last.height <= HIGHEST_CONTOUR * self.margin:
                shape = LOST if isnan(last.height) else self.judge_rise(&level, last)
                if shape != LOST:
                    return shape
                losses += 1
                if losses == ATTEMPTS or not level.distance:
                    return LEVEL  # as far as a floor this crooked can be followed
                last, stride = level, sqrt(stride)
                self.profile.resume()
            elif last.height <= LOWEST_CONTOUR / CONTOUR_SLACK * self.margin:
                level = last
                self.profile.remember()
                if last.distance >= (far if self.profile.is_along_axis() else reach):
                    return LEVEL
            elif last.distance >= max(far, reach):
                return FADES
            last.distance = min(stride * last.distance,
                                reach if last.distance < reach else INFINITY)
            last.height = self.profile.height(last.distance, self.margin)

    cdef int judge_rise(self, Sample* level, Sample top) except -1 nogil:
        """The shape, from three contours between a level sample and one above them all."""
        cdef Sample[3] contours
        cdef double unit = TAIL * top.height, lower_rate, upper_rate
        cdef int k, shape
        unit = max(min(unit, RESOLUTION * (self.gained or top.height)), self.margin)
        for k in range(2, -1, -1):
            shape = self.find_contour(LOWEST_CONTOUR * CONTOUR_RATIO ** k * unit, unit, level, &top)
            if shape != RISES or top.height == INFINITY:
                return shape
            contours[k] = top
        lower_rate = log(contours[1].height / contours[0].height) / (
            contours[1].distance - contours[0].distance)
        upper_rate = log(contours[2].height / contours[1].height) / (
            contours[2].distance - contours[1].distance)
        return RISES if lower_rate > WIDENING * upper_rate else FADES

    cdef int find_contour(self, double target, double unit, Sample* level,
                          Sample* top) except -1 nogil:
        """Bisect until `top` is at the target height, and return RISES, or what prevents it."""
        cdef Sample probe = top[0]
        cdef double below = level.distance
        cdef int _, misses = 0
        cdef bint is_check
        for _ in range(MAX_BISECTIONS):
            if target / CONTOUR_SLACK <= probe.height <= target * CONTOUR_SLACK < INFINITY:
                top[0] = probe
                return RISES
            # After a few low probes in a row, the top is minimised again from the last of them.
            is_check = misses == ATTEMPTS and self.profile.has_free_variables()
            probe.distance = top.distance if is_check else (below + top.distance) / 2
            self.profile.resume()
            probe.height = self.profile.height(probe.distance, unit)
            if probe.height < -self.margin:
                return FALLS
            if isnan(probe.height) or is_check and probe.height < top.height / EVEN:
                return LOST
            if probe.height > target:
                top[0], misses = probe, 0
            else:
                below, misses = probe.distance, misses + 1
            if probe.height < LOWEST_CONTOUR / CONTOUR_SLACK * unit:
                level[0] = probe
                self.profile.remember()
        # The profile jumps: at the edge of the domain, at a pole of the free variables' path, or
        # where rounding cuts a tail into steps.
        return RISES if top.height == INFINITY else LOST if self.profile.has_turned else FADES
