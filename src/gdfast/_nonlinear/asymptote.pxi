# Where the Jacobian is singular, are the residuals zero, or do they only tend to zero?
#
# It is singular at a multiple root and on a curve of roots, but also far out on an asymptote, as
# for exp(x) = 0. A profile tells these apart: one variable moves, while the others keep the
# residuals as small as they can. The profile rises on both sides of a multiple root, and on neither
# side along a curve of roots. On an asymptote it stays level on one side, and on the other it rises
# exponentially or faster, or like a reciprocal.

# A height is the norm of the residuals, with each in units of its rounding. The kind of rise is
# read from the distances at which the profile reaches two heights, called contours.
cdef double LOW_CONTOUR = 1e2, HIGH_CONTOUR = 1e4
cdef double CONTOUR_SLACK = 2  # a height within this factor of a contour counts as on it
cdef double ABOVE_JUMP = 10  # this many jumps of rounding up, a profile looks smooth
# Over two equal distances, the logarithm of an exponential grows equally. That of a power up to the
# tenth grows at least 1.47 times as much between the contours as it does after them.
cdef double LEAST_SLOWING = 1.4
cdef double PROFILE_DAMPING = 1e-14  # of the largest curvature, so flat directions take no steps
cdef double HEIGHT_TOLERANCE = 0.05  # a height is known once a step would change this share of it
cdef double NEAREST = 1e-6, REACH = 4  # of a variable's scale: the first and last samples
cdef double STRIDE = 8  # each sample is this many times as far as the last

cdef enum:
    MAX_PROFILES = 8  # each costs two factorisations and some tens of evaluations
    MAX_PROFILE_STEPS = 20  # for one height
    MAX_BISECTIONS = 20  # a contour that takes more lies at a jump or a sharp edge


@cython.final
cdef class AsymptoteTest:
    cdef Equations system
    cdef const double* start  # of the run
    cdef double* units
    cdef double* is_held
    cdef double* direction  # from the point through the last low probe; the next one starts on it
    cdef double* step
    cdef int n_level, n_lost  # sides on which the last profile stayed level, or was not finite

    def __init__(self, Equations system not None):
        cdef Py_ssize_t n = system.size
        self.system = system
        self.direction, self.step = system.arena.vector(n), system.arena.vector(n)
        self.units, self.is_held = system.arena.block(n), system.arena.block(n)

    cdef bint finds_asymptote(self, const double* start, bint is_far_out) except -1:
        """Test the least determined variables in turn. Each stays held once it has been tested.

        The rise of a reciprocal, or of a sharply curved asymptote, cannot be followed. So if the
        search `is_far_out`, where those would have led it, an unclear profile counts as one.
        """
        cdef Equations system = self.system
        cdef Py_ssize_t j, count, n = system.size
        cdef int shape
        self.start = start
        system.scales.estimate_noise(system.fun, system.point.x, self.units)
        for j in range(n):
            self.units[j] = NOISE_MARGIN * self.units[j] + system.rounding[j]
        system.form_normal_matrix(self.units)
        self.factor_free()
        for count in range(min(n, MAX_PROFILES)):
            j = self.least_determined(-1)
            shape = self.test_variable(j)
            if shape == Shape.LEVEL and self.n_lost and not self.n_level and count + 1 < n:
                # A curve that turns back in one variable may still be followed in another.
                self.is_held[j] = 0
                self.factor_free()
                shape = self.test_variable(self.least_determined(j))
            if shape != Shape.LEVEL:
                return shape == Shape.ASYMPTOTE
            if is_far_out and self.n_level < 2:
                return True
        return False

    cdef int factor_free(self) except -1:
        """Factor the normal equations of the variables that are not held."""
        cdef Equations system = self.system
        cdef Py_ssize_t j, n = system.size
        cdef const double* scale = system.scales.of
        cdef double largest = 1
        for j in range(n):
            largest = max(largest, scale[j] * system.normal[j * n + j] * scale[j])
        for j in range(n):
            system.shift[j] = PROFILE_DAMPING * largest / scale[j] / scale[j]
            if self.is_held[j]:  # the factor skips a variable whose diagonal entry is not positive
                system.shift[j] = -system.normal[j * n + j]
        return system.factor.factor(system.normal, n, system.shift, 0)

    cdef Py_ssize_t least_determined(self, Py_ssize_t excluded) noexcept:
        """The free variable that can move furthest, in units of its scale, for a given rise."""
        cdef Py_ssize_t j
        self.system.factor.find_variances()
        for j in range(self.system.size):
            self.step[j] = sqrt(self.system.factor.variances[j])
        return self.system.scales.largest_free(self.step, self.is_held, excluded)

    cdef int test_variable(self, Py_ssize_t j) except -1:
        """Hold variable j. Its `Shape` is ASYMPTOTE, NARROW if it rises both ways, or LEVEL."""
        cdef Sample top
        cdef double level
        cdef int side
        cdef bint is_asymptote = False
        self.is_held[j], self.n_level, self.n_lost = 1, 0, 0
        self.factor_free()
        for side in (1, -1):
            level = self.follow_side(j, side, &top)
            self.n_level += top.height <= LOW_CONTOUR
            self.n_lost += not top.height < INFINITY
            if level and not top.height <= LOW_CONTOUR and not is_asymptote:
                is_asymptote = self.rises_as_asymptote(level, top)
        if is_asymptote:
            return Shape.ASYMPTOTE
        return Shape.LEVEL if self.n_level or self.n_lost else Shape.NARROW

    cdef double follow_side(self, Py_ssize_t j, double side, Sample* top) except -1:
        """Go out until `top` is above the low contour, and return the last distance below it."""
        cdef double unit = side * self.system.scales.of[j], level = 0
        cdef double back = (self.start[j] - self.system.point.x[j]) / unit
        clear_vector(self.direction, self.system.size)
        self.direction[j], top.distance = unit, NEAREST
        while True:
            top.height = self.height(top.distance)
            if not top.height <= LOW_CONTOUR or top.distance >= max(REACH, back):
                return level
            # One sample is at the run's start, so as not to step over a narrow peak there.
            level = top.distance
            top.distance = min(STRIDE * level, back if level < back else REACH)

    cdef bint rises_as_asymptote(self, double level, Sample top) except -1:
        """Whether the logarithm of the height grows as fast beyond the contours as between them."""
        cdef Sample low = top, high = top
        cdef double beyond, target = HIGH_CONTOUR
        if not self.finds_contour(LOW_CONTOUR, level, &low):
            # The profile jumps, as a coarsely rounded one does, so the contours move above that.
            target = ABOVE_JUMP * low.height * HIGH_CONTOUR / LOW_CONTOUR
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
        beyond = self.height(high.distance + (high.distance - low.distance))
        # A reciprocal rises so late that this sample is past its pole, while a power keeps rising.
        return beyond < high.height or (
            LEAST_SLOWING * log(beyond / high.height) > log(high.height / low.height))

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
        cdef double height, change, before = INFINITY
        check_signals(&system.deadline)
        move_along(system.point.x, distance, self.direction, system.trial, n)
        for _ in range(MAX_PROFILE_STEPS):
            system.evaluate_trial()
            height = system.norm_in(system.trial_residuals, self.units)
            if not height < before:
                break
            change = system.least_squares_step(system.trial_residuals, self.units, self.step)
            if height < LOW_CONTOUR / CONTOUR_SLACK or change < HEIGHT_TOLERANCE * height:
                if height <= LOW_CONTOUR:
                    aim_through(system.point.x, distance, system.trial, self.direction, n)
                return height
            add_scaled(1, self.step, system.trial, n)
            before = height
        return NAN
