"""A line search for the strong Wolfe conditions (Nocedal and Wright, 2006, section 3.5).

In a box it follows the step's projection, on which each variable stops when it meets its bound.
"""
cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, NAN, copysign, fabs, isfinite, isnan, sqrt
from libc.string cimport memcmp

from gdfast._linalg.vectors cimport add_scaled, copy_vector, dot
from gdfast._runtime.signals cimport check_signals
from gdfast._solvers.boxes cimport clip, has_plain_box, room_for
from gdfast._solvers.objective cimport Objective, Point, is_finite, new_point

cdef double SUFFICIENT = 1e-4  # A step must achieve this share of the predicted fall.
cdef double FLATNESS = 0.9  # It may leave this share of the first slope.
cdef double MARGIN = 0.1  # A trial stays this share of the bracket away from either end.
cdef double EXPANSION = 4
cdef double CLEAR_RISE = 1e6  # A rise of this many times the least noise is never rounding.

cdef enum:
    ENOUGH_TRIALS = 20  # After so many, any lower point is accepted.
    MAX_TRIALS = 100


cdef double interpolate(Probe low, Probe high, int trial) noexcept nogil:
    """A length inside the bracket, near the minimum of a cubic or a parabola through its ends."""
    cdef double width = high.length - low.length
    cdef double fall = low.slope * width, rise = high.change - low.change
    cdef double share, a, b, size
    if not isfinite(rise):  # There is nothing to interpolate, so each retreat is larger.
        return low.length + width * (0.5 if low.length else MARGIN ** (1 + trial // 4))
    share = -fall / (2 * (rise - fall))
    if not isnan(high.slope):
        size = max(fabs(fall), fabs(high.slope * width), fabs(rise))
        a = (fall + high.slope * width - 3 * rise) / size
        b = sqrt(a * a - fall / size * (high.slope * width / size))
        if b > 0:
            share = 1 - (high.slope * width / size + b - a) / (
                (high.slope * width - fall) / size + 2 * b)
    if isnan(share):
        share = 0.5
    return low.length + width * min(max(share, MARGIN), 1 - MARGIN)


@cython.final
@cython.no_gc
cdef class LineSearch:
    """Finds a step that lowers the objective and flattens it. A non-finite trial is too long."""

    def __init__(self, Objective objective not None):
        self.objective = objective
        new_point(objective.arena, objective.size, &self.spare)

    cdef double search(self, const Point* start, const double* step, Point* found) except -1 nogil:
        """The length that led to `found`, or 0 if there is no lower point along the step."""
        cdef double slope = dot(start.gradient, step, self.objective.size)
        cdef Probe low = Probe(0, 0, slope, False), high = Probe(INFINITY, 0, 0, False)
        cdef Probe probe = Probe(1, 0, 0, False)
        cdef int trial
        # The l1 penalty is convex, so its chord over the whole step is a safe bound on its slope.
        self.l1_slope = self.objective.l1_change(start.x, step)
        self.bend = INFINITY
        if has_plain_box(self.objective):
            slope = self.find_bend(start, step)
        low.slope = slope = slope + self.l1_slope
        if not -INFINITY < slope <= 0:
            return 0
        for trial in range(MAX_TRIALS):
            if not self.evaluate(start, step, slope, &probe):
                if high.length < INFINITY or self.objective.l1 != NULL:
                    break
                probe.length *= EXPANSION ** 4  # The step was too short to change x.
                continue
            if not probe.change < min(SUFFICIENT * self.predicted, low.change):
                if low.length >= self.bend:
                    return low.length
                high = probe
            else:
                found[0], self.spare = self.spare, found[0]
                if fabs(probe.slope) <= -FLATNESS * slope or self.objective.l1 != NULL:
                    return probe.length
                # Past a bend the slope jumps, so there may be no flat point to find.
                if probe.length >= self.bend and (probe.slope > 0 or high.length < INFINITY):
                    return probe.length
                if probe.slope * copysign(1, high.length - low.length) >= 0:
                    high = low
                low = probe
            # With no slope at the start, as on a maximum, none can be flatter.
            if low.length and (trial >= ENOUGH_TRIALS or slope == 0):
                break
            if high.length == INFINITY:
                probe.length = low.length * EXPANSION
            else:
                probe.length = interpolate(low, high, trial)
                # Without a trial at the bend, a variable could near its bound and never reach it.
                if probe.length < self.bend < high.length:
                    probe.length = self.bend
            if trial:
                check_signals(&self.deadline)
        # If neither the values fell nor the slope flattened, the gradient may simply be wrong.
        return low.length if low.is_visible else 0

    cdef double find_bend(self, const Point* start, const double* step) noexcept nogil:
        """Set `bend`, and return the slope over the variables that can move.

        A step that leaves a saddle may go slightly uphill at first, which counts as level.
        """
        cdef double room, slope = 0
        cdef Py_ssize_t j
        for j in range(self.objective.size):
            room = room_for(self.objective, j, start.x[j], step[j])
            if room > 0:
                slope += start.gradient[j] * step[j]
                if room < self.bend * fabs(step[j]):
                    self.bend = room / fabs(step[j])
        self.bend *= 1 + 4 * DBL_EPSILON  # so that rounding cannot stop short of the bound
        return min(slope, 0)

    cdef double slope_at_spare(self, const double* step) noexcept nogil:
        cdef double slope = 0
        cdef Py_ssize_t j
        if not has_plain_box(self.objective):
            return dot(self.spare.gradient, step, self.objective.size) + self.l1_slope
        for j in range(self.objective.size):
            if room_for(self.objective, j, self.spare.x[j], step[j]) > 0:
                slope += self.spare.gradient[j] * step[j]
        return slope

    cdef double change_by(self, const double* gradient, const Point* start) noexcept nogil:
        """The change that a gradient predicts for the move from the start to `spare`."""
        cdef double change = 0
        cdef Py_ssize_t j
        for j in range(self.objective.size):
            change += gradient[j] * (self.spare.x[j] - start.x[j])
        return change

    cdef bint evaluate(self, const Point* start, const double* step, double slope,
                       Probe* probe) except -1 nogil:
        """Evaluate `spare` at the probe's length. False if that is still the start."""
        cdef Py_ssize_t size = self.objective.size
        cdef double noise = self.objective.noise(start.value)
        cdef bint has_gradient, is_bent = probe.length >= self.bend
        copy_vector(start.x, self.spare.x, size)
        add_scaled(probe.length, step, self.spare.x, size)
        if has_plain_box(self.objective):
            clip(self.spare.x, self.objective.lower, self.objective.upper, self.spare.x, size)
        if memcmp(start.x, self.spare.x, size * sizeof(double)) == 0:
            return False
        self.predicted = probe.length * slope
        if is_bent and slope < 0:
            self.predicted = self.change_by(start.gradient, start)
            if not self.predicted < 0:  # The projection has turned the step uphill.
                probe.change, probe.slope = INFINITY, NAN
                return True
        has_gradient = self.objective.evaluate_below(&self.spare, start.value + noise)
        probe.change, probe.slope = self.spare.value - start.value, NAN
        probe.is_visible = probe.change < -noise
        self.met_minus_infinity |= self.spare.value == -INFINITY
        if not isfinite(probe.change) or (has_gradient and not is_finite(&self.spare, size)):
            probe.change = INFINITY
        elif has_gradient:
            if probe.change > 0:
                noise = min(noise, CLEAR_RISE * self.objective.least_noise(start.value))
            probe.slope = self.slope_at_spare(step)
            if fabs(probe.change) <= noise and fabs(self.predicted) <= 4 * noise:
                # The change is lost in rounding, so integrate the slopes by the trapezoid rule.
                probe.change = probe.length * (slope + probe.slope) / 2
                if is_bent:
                    probe.change = (self.predicted + self.change_by(self.spare.gradient, start)) / 2
            elif fabs(probe.change) <= noise:  # The slope predicted a visible fall, and none came.
                probe.change = 0
        return True
