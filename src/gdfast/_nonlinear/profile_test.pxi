# Is a stationary point a minimum, or is it far along an endless valley or an asymptote?
#
# Derivatives cannot tell, since all three are flat to rounding. So this test moves the least
# determined variable to both sides and minimises over the others, which gives its profile (see
# profile.pxi, and `Shape` in lines.pxd). At a minimum the profile never falls, and where it rises
# it does so as a power of the distance. An exponential or a reciprocal rise means that the function
# keeps falling the other way, by less than rounding, as exp(x) + 50 does.
#
# The kind of rise is read from the distances at which the profile reaches three heights, called
# contours, each 8 times the last. For distance ** p, the upper two are 8 ** (1 / p) times as far
# apart as the lower two. For an exponential they are equally far apart, and for a reciprocal less.
#
# In a box a profile ends at the bound. An asymptote that leads there is a minimum, to rounding.

cdef double CONTOUR_RATIO = 8
cdef double LEAST_WIDENING = 1.2  # just below 8 ** (1 / 10), so powers up to the tenth pass
# These are multiples of `margin`, the largest change of the value that could be mere error.
cdef double LOWEST_CONTOUR = 4, HIGHEST_CONTOUR = LOWEST_CONTOUR * CONTOUR_RATIO * CONTOUR_RATIO
cdef double CONTOUR_SLACK = 1.5  # a height within this factor of a contour counts as on it
cdef double SIMILAR = 3  # heights within this factor of each other are alike
cdef double X_ROUNDING = 1e-12  # the relative error that a long calculation can leave in x
# Where a function is zero, no noise can be measured and the margin may vanish. So the contours take
# it as at least the smaller of these shares of the run's whole decrease and of the highest sample.
cdef double SHARE_OF_GAIN = 1e-10, SHARE_OF_RISE = 1e-5

# Distances are in units of the variable's `length_of`. A reach is how far a profile is followed.
cdef double NEAREST = 1e-5  # nearer than this, cancellation in a function could hide its rise
cdef double NARROW_WITHIN = 1e-3  # after a rise this near, better determined variables need no test
cdef double FURTHEST_FIRST = 0.1  # the greatest distance of the first sample on a side
cdef double REACH = 0.9  # the usual reach stops short of zero, where many functions have a pole
cdef double FAR = 1e5  # the reach for a variable that has shown no effect, or has no known scale
cdef double SHORT_FALL = 0.01  # of the reach: no endless valley seems to turn up so near
cdef double STRIDE = 6  # each sample is this many times as far as the last
# Far from the point the flat directions have turned, and undamped steps would follow the old ones.
cdef double FAR_DAMPING = 1e-3

cdef enum:
    MAX_PROFILES = 32  # each costs a factorisation and some tens of evaluations
    ATTEMPTS = 3  # the tries at a sample whose minimisation fails
    MAX_BISECTIONS = 45  # these fix nearly all the digits of a distance


@cython.final
cdef class ProfileTest:
    cdef QuadraticModel model
    cdef Function function
    cdef Profile profile
    cdef const double* start  # of the run
    cdef double* is_determined  # for each variable, whether its profile rose on both sides
    cdef double gained, margin
    cdef bint knows_noise
    cdef bint leads_to_minimum  # the last fall has an end: it meets a bound or turns up again

    def __init__(self, QuadraticModel model not None):
        self.model, self.function, self.profile = model, model.function, Profile(model)
        self.is_determined = self.function.arena.vector(self.function.size)

    cdef int run(self, const double* start, double gained) except -1 nogil:
        """The worst `Shape` at the model's point, whose value is `gained` below that at `start`.

        A tested variable stays fixed, or the next profile would follow the same flat direction.
        """
        cdef Py_ssize_t k, j, first_held = 0, n_level = 0
        cdef int shape, worst = Shape.NARROW
        cdef bint is_curved = False
        cdef Sample first
        self.start, self.gained, self.knows_noise = start, fabs(gained), False
        self.set_margin()
        self.profile.free_all()
        clear_vector(self.is_determined, self.function.size)
        for k in range(min(self.function.size - self.profile.n_held,
                           MAX_PROFILES if self.model.is_dense else 1)):
            if k:
                self.profile.factor_free(0)
            j = self.profile.least_determined(-1)
            first_held = first_held if k else j
            shape = self.test_variable(j)
            worst, self.is_determined[j] = max(worst, shape), shape < Shape.LEVEL
            n_level += shape == Shape.LEVEL
            is_curved |= self.profile.is_curved and shape != Shape.NARROW
            if shape > Shape.LEVEL or shape == Shape.NARROW and self.speaks_for_others(j):
                break
        # Far out on a plateau, several variables may have to move together to reach the slope.
        if (worst == Shape.LEVEL or worst == Shape.POWER and not self.model.is_dense) and (
                self.profile.aim_at(start)):
            if n_level > 1:  # The others would rise as a power, and so hide that slope.
                self.profile.release(self.is_determined)
            self.profile.factor_free(FAR_DAMPING)
            self.first_sample(1, min(NARROW_WITHIN, self.profile.room(1)), &first)
            # The run's start is at distance 1. If every variable's own profile was level, even a
            # slight rise there shows an asymptote, so the search need go no further.
            shape = self.follow_side(1, first, 1, 1 if worst == Shape.LEVEL else FAR)
            if shape != Shape.ASYMPTOTE or not self.is_level_up_to_bound(-1, first.distance):
                worst = max(worst, shape)
        # A curved valley may turn back in one variable, whose profile then rises as at a minimum.
        if is_curved and worst <= Shape.LEVEL and self.model.is_dense:
            self.profile.free_all()
            self.profile.factor_free(0)
            if self.function.size - self.profile.n_held > 1:
                worst = max(worst, self.test_variable(self.profile.least_determined(first_held)))
        if worst <= Shape.LEVEL and self.model.face is not None:
            worst = max(worst, self.test_weak_variables())
        return worst

    cdef bint speaks_for_others(self, Py_ssize_t j) noexcept nogil:
        """Whether its narrow profile shows that the better determined variables have one too.

        They were ranked in units of their scales, so its samples must be near in those units. A
        variable that a bound hems in says little of them either.
        """
        return not self.function.scales.is_cramped(j, self.model.point.x[j]) and (
            NEAREST * self.length_of(j) <= NARROW_WITHIN * self.function.scales.of[j])

    cdef int test_weak_variables(self) except -1 nogil:
        """The worst `Shape` when those at a bound move inward: in turn, then together."""
        cdef Py_ssize_t j, n_tested = 0, n_level = 0
        cdef int shape = Shape.NARROW
        cdef Sample first
        for j in range(self.function.size):
            if not self.model.face.is_weak(j):
                continue
            if not self.model.face.is_held[j]:  # It lies just beside its bound, and was tested.
                n_level += not self.is_determined[j]
                continue
            shape = Shape.LEVEL
            if self.model.is_dense and n_tested < MAX_PROFILES:
                shape, n_tested = self.test_weak(j), n_tested + 1
            if shape > Shape.LEVEL:
                return shape
            n_level += shape != Shape.NARROW
        if n_level > self.model.is_dense:
            self.profile.free_all()
            self.profile.aim_inward()
            self.profile.factor_free(FAR_DAMPING)
            self.first_sample(1, NARROW_WITHIN, &first)
            shape, self.leads_to_minimum = self.follow_side(1, first, FAR, FAR), True
        return shape if shape == Shape.FALLS else Shape.NARROW

    cdef int test_weak(self, Py_ssize_t j) except -1 nogil:
        cdef int shape
        self.model.face.is_held[j] = False
        self.model.face.reduce(self.model.whole, self.model.H)
        self.profile.free_all()
        self.profile.factor_free(0)
        shape, self.leads_to_minimum = self.test_variable(j), True
        self.model.face.is_held[j] = True
        self.model.face.reduce(self.model.whole, self.model.H)
        return shape

    cdef void set_margin(self) noexcept nogil:
        """Add the noise of the value, what is left to gain, and the effect of rounding in x."""
        self.margin = (self.function.least_noise(self.model.point.value)
                       + GAIN_MARGIN * self.model.decrease
                       + X_ROUNDING * X_ROUNDING * self.model.scaled_trace())

    cdef int test_variable(self, Py_ssize_t j) except -1 nogil:
        """Hold variable j, and return the worse `Shape` of the two sides of its profile."""
        cdef double curvature = self.profile.hold(j), x = self.model.point.x[j]
        cdef double back = self.start[j] - x, length = self.length_of(j), distance
        cdef double scale = self.function.scales.of[j], far = FAR * max(length, scale)
        cdef double reach = REACH * length, via
        cdef double[2] sides = [copysign(1, back), -copysign(1, back)]  # towards the start first
        cdef Sample[2] first
        cdef double[2] heights
        cdef double[2] room = [self.profile.room(sides[0]), self.profile.room(sides[1])]
        cdef int k, found, shape = Shape.NARROW
        # The first samples lie where the model puts the middle contour.
        distance = sqrt(2 * LOWEST_CONTOUR * CONTOUR_RATIO * self.margin / curvature)
        if not distance < FURTHEST_FIRST * length:
            distance = FURTHEST_FIRST * length
        distance = max(distance, NEAREST * length)
        for k in range(2):
            self.first_sample(sides[k], min(distance, room[k]), &first[k])
        # Where a bound is nearer than the first sample, the other side has to speak for both.
        for k in range(2):
            heights[k] = first[1 - k if room[k] < distance else k].height
        if min(first[0].height, first[1].height) >= -self.margin and self.is_symmetric_rise(
                heights[0], heights[1], distance == NEAREST * length):
            if distance > NARROW_WITHIN * length or self.function.is_one_sided[j]:
                return Shape.POWER
            return Shape.NARROW
        if not self.knows_noise:
            self.function.measure_noise(self.model.point)
            self.knows_noise = True
            self.set_margin()
        if self.function.scales.own_size(j, x) < scale:  # its units are unknown
            reach = far
        self.profile.factor_free(FAR_DAMPING)
        for k in range(2):
            if room[k] < distance and first[k].height >= -self.margin:
                continue
            via = max(REACH * length, sides[k] * back)
            found = self.follow_side(
                sides[k], first[k], max(reach, via, self.distance_back(sides[k])), far, via)
            if found == Shape.ASYMPTOTE and self.is_level_up_to_bound(-sides[k], distance):
                found = Shape.LEVEL
            shape = max(shape, found)
            if shape > Shape.LEVEL:
                break
        return shape

    cdef double distance_back(self, double side) noexcept nogil:
        """How far this side goes until the variables that it mainly moves have passed their starts.

        The held variable alone may mislead, as it may have travelled across the valley.
        """
        cdef Py_ssize_t j, n = self.function.size
        cdef const double* tangent = self.profile.tangent
        cdef double* shares = self.model.work
        cdef double back, largest = 0, distance = 0
        for j in range(n):
            back = self.start[j] - self.model.point.x[j]
            shares[j] = fabs(tangent[j]) / max(self.function.scales.of[j], fabs(back))
            largest = max(largest, shares[j])
        for j in range(n):
            if shares[j] >= MAJOR_ENTRY * largest:
                back = self.start[j] - self.model.point.x[j]
                distance = max(distance, side * back / tangent[j])
        return distance

    cdef bint is_level_up_to_bound(self, double side, double distance) except -1 nogil:
        """Whether this side never falls, and ends at a bound or rises once it has met one."""
        cdef double room = self.profile.room(side)
        cdef double reach = room if room < INFINITY else FAR * distance / NEAREST
        cdef Sample first
        cdef int shape
        if self.model.face is None:
            return False
        self.first_sample(side, min(distance, room), &first)
        shape = self.follow_side(side, first, reach, reach)
        if room < INFINITY:
            return shape != Shape.FALLS
        return shape == Shape.POWER and self.profile.has_met_bound

    cdef double length_of(self, Py_ssize_t j) noexcept nogil:
        """A long distance for variable j: its size, or near zero the distance it has travelled."""
        cdef double x = self.model.point.x[j], travelled = fabs(self.start[j] - x)
        cdef double size = self.function.scales.of[j]
        if self.function.scales.rule[j] >= ScaleRule.MEASURED:  # it is not near zero on that scale
            return size
        if self.start[j]:
            size = self.function.scales.own_size(j, x) or size
        return max(size, travelled) if fabs(x) < NARROW_WITHIN * travelled else size

    cdef bint is_symmetric_rise(self, double left, double right, bint is_nearest) noexcept nogil:
        """Whether the two first samples are clearly raised and alike, as at an ordinary minimum.

        Heights far above the model's prediction do not count: two asymptotes could give them.
        """
        cdef double lower = min(left, right), higher = max(left, right)
        return LOWEST_CONTOUR * self.margin < lower and higher < SIMILAR * lower and (
            is_nearest or higher < HIGHEST_CONTOUR * self.margin)

    cdef int first_sample(self, double side, double distance, Sample* sample) except -1 nogil:
        """Take the sample at this distance, or a nearer one if the minimisation fails there."""
        cdef int _
        if not distance:
            sample[0] = Sample(0, 0)
            return 0
        for _ in range(ATTEMPTS):
            self.profile.choose_side(side)
            sample[0] = Sample(distance, self.profile.height(distance, self.margin, True))
            if not isnan(sample.height):
                return 0
            distance /= STRIDE
        sample.height = self.profile.probe.value - self.model.point.value  # an upper bound
        return 0

    cdef int follow_side(self, double side, Sample last, double reach, double far,
                         double via=0) except -1 nogil:
        """Go out from the `last` sample until the profile clearly rises or falls, or to `reach`.

        It goes on to `far` after a slight rise, or while the profile is level with only one
        variable moving. A rise that is still slight at `far` is an asymptote. It does not step over
        the distance `via`.
        """
        cdef Sample level = Sample(0, 0)  # the furthest sample below the contours
        cdef double stride = STRIDE, room = self.profile.room(side)
        cdef int shape, failures = 0
        far = max(far, reach)
        self.profile.choose_side(side)
        self.leads_to_minimum = room < INFINITY
        while True:
            if last.height < -self.margin:
                self.leads_to_minimum |= self.turns_up(last, min(SHORT_FALL * reach, room))
                return Shape.FALLS
            if not last.height <= HIGHEST_CONTOUR * self.margin:
                shape = Shape.UNKNOWN if isnan(last.height) else self.classify_rise(&level, last)
                if shape != Shape.UNKNOWN:
                    return shape
                failures += 1
                if failures == ATTEMPTS or not level.distance:
                    return Shape.LEVEL  # it was level for as far as the minimisations succeeded
                last, stride = level, sqrt(stride)
                self.profile.restore_direction()
            elif last.height <= LOWEST_CONTOUR / CONTOUR_SLACK * self.margin:
                level = last
                self.profile.save_direction()
                if last.distance >= min(far if self.profile.is_along_axis() else reach, room):
                    return Shape.LEVEL
            elif last.distance >= room:
                return Shape.POWER
            elif last.distance >= far:
                return Shape.ASYMPTOTE
            last.distance = min(stride * last.distance, room,
                                reach if last.distance < reach else INFINITY,
                                via if last.distance < via else INFINITY)
            last.height = self.profile.height(last.distance, self.margin, False)

    cdef bint turns_up(self, Sample low, double within) except -1 nogil:
        """Whether a falling profile soon rises above the point again. Its bottom is then sampled.

        That happens beside a minimum that is too ill-conditioned for its derivatives to find.
        """
        cdef Sample high = low
        cdef double slope, bend
        while not high.height > LOWEST_CONTOUR * self.margin:
            low, high.distance = high, 2 * high.distance
            if isnan(low.height) or high.distance > within:
                return False
            high.height = self.profile.height(high.distance, self.margin, False)
        slope = low.height / low.distance  # The parabola passes through the point and both samples.
        bend = (high.height / high.distance - slope) / low.distance
        if 0 < bend < INFINITY:
            self.profile.height((low.distance - slope / bend) / 2, self.margin, False)
        return True

    cdef int classify_rise(self, Sample* level, Sample top) except -1 nogil:
        """The `Shape`, from the three contours between a level sample and one above them all."""
        cdef Sample[3] contours
        cdef Sample foot = level[0]
        cdef double unit = min(SHARE_OF_RISE * top.height,
                               SHARE_OF_GAIN * (self.gained or top.height))
        cdef int k, shape
        unit = max(unit, self.margin)
        for k in range(2, -1, -1):
            shape = self.find_contour(LOWEST_CONTOUR * CONTOUR_RATIO ** k * unit, unit, level, &top)
            if shape != Shape.POWER or top.height == INFINITY:
                return shape
            contours[k] = top
        if log_slope(contours[0], contours[1]) > LEAST_WIDENING * log_slope(
                contours[1], contours[2]):
            return Shape.POWER
        # A bound can make an asymptote a minimum, so there must be no fall below the contours.
        if self.model.face is not None and unit > self.margin and self.find_contour(
                LOWEST_CONTOUR * self.margin, self.margin, &foot, &top) == Shape.FALLS:
            return Shape.FALLS
        return Shape.ASYMPTOTE

    cdef int find_contour(self, double target, double unit, Sample* level,
                          Sample* top) except -1 nogil:
        """Bisect until `top` is at the target height. Here POWER means only that nothing failed."""
        cdef Sample probe = top[0]
        cdef double below = level.distance
        cdef int _, n_low = 0
        cdef bint is_recheck
        for _ in range(MAX_BISECTIONS):
            if target / CONTOUR_SLACK <= probe.height <= target * CONTOUR_SLACK < INFINITY:
                top[0] = probe
                return Shape.POWER
            # Several low probes in a row suggest that the top was badly minimised, so it is redone.
            is_recheck = n_low == ATTEMPTS and self.profile.n_held < self.function.size
            probe.distance = top.distance if is_recheck else (below + top.distance) / 2
            self.profile.restore_direction()
            probe.height = self.profile.height(probe.distance, unit, False)
            if probe.height < -self.margin:
                return Shape.FALLS
            if isnan(probe.height) or is_recheck and probe.height < top.height / SIMILAR:
                return Shape.UNKNOWN
            if probe.height > target:
                top[0], n_low = probe, 0
            else:
                below, n_low = probe.distance, n_low + 1
            if probe.height < LOWEST_CONTOUR / CONTOUR_SLACK * unit:
                level[0] = probe
                self.profile.save_direction()
        # The profile jumps over the contour: at the edge of the domain, at a pole in the path of
        # the free variables, or where rounding cuts an asymptote into steps.
        if top.height == INFINITY:
            return Shape.POWER
        if not self.profile.is_curved:
            return Shape.ASYMPTOTE
        if level.height <= LOWEST_CONTOUR * self.margin and (
                top.height < SHARE_OF_GAIN * self.gained):  # So small a jump is a unit of rounding.
            self.margin = max(self.margin, top.height)
        return Shape.UNKNOWN


cdef double log_slope(Sample low, Sample high) noexcept nogil:
    return log(high.height / low.height) / (high.distance - low.distance)
