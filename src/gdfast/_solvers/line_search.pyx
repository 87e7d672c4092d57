"""A line search for the strong Wolfe conditions (Nocedal and Wright, 2006, section 3.5)."""
cimport cython
from libc.math cimport INFINITY, NAN, copysign, fabs, isfinite, isnan, sqrt
from libc.string cimport memcmp

from gdfast._linalg.vectors cimport add_scaled, copy_vector, dot
from gdfast._runtime.signals cimport check_signals
from gdfast._solvers.objective cimport Objective, Point, is_finite, new_point

cdef double SUFFICIENT = 1e-4  # A step must achieve this share of the predicted fall.
cdef double FLATNESS = 0.9  # It may leave this share of the first slope.
cdef double MARGIN = 0.1  # A trial stays this share of the bracket away from either end.
cdef double EXPANSION = 4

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
        low.slope = slope = slope + self.l1_slope
        if not -INFINITY < slope <= 0:
            return 0
        for trial in range(MAX_TRIALS):
            if not self.evaluate(start, step, slope, &probe):
                if high.length < INFINITY or self.objective.l1 != NULL:
                    break
                probe.length *= EXPANSION ** 4  # The step was too short to change x.
                continue
            if not probe.change < min(SUFFICIENT * probe.length * slope, low.change):
                high = probe
            else:
                found[0], self.spare = self.spare, found[0]
                if fabs(probe.slope) <= -FLATNESS * slope or self.objective.l1 != NULL:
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
            if trial:
                check_signals(&self.deadline)
        # If neither the values fell nor the slope flattened, the gradient may simply be wrong.
        return low.length if low.is_visible else 0

    cdef bint evaluate(self, const Point* start, const double* step, double slope,
                       Probe* probe) except -1 nogil:
        """Evaluate `spare` at the probe's length. False if that is still the start."""
        cdef Py_ssize_t size = self.objective.size
        cdef double noise = self.objective.noise(start.value)
        cdef bint has_gradient
        copy_vector(start.x, self.spare.x, size)
        add_scaled(probe.length, step, self.spare.x, size)
        if memcmp(start.x, self.spare.x, size * sizeof(double)) == 0:
            return False
        has_gradient = self.objective.evaluate_below(&self.spare, start.value + noise)
        probe.change, probe.slope = self.spare.value - start.value, NAN
        probe.is_visible = probe.change < -noise
        self.met_minus_infinity |= self.spare.value == -INFINITY
        if not isfinite(probe.change) or (has_gradient and not is_finite(&self.spare, size)):
            probe.change = INFINITY
        elif has_gradient:
            probe.slope = dot(self.spare.gradient, step, size) + self.l1_slope
            if fabs(probe.change) <= noise and fabs(probe.length * slope) <= 4 * noise:
                # The change is lost in rounding, so integrate the slopes by the trapezoid rule.
                probe.change = probe.length * (slope + probe.slope) / 2
            elif fabs(probe.change) <= noise:  # The slope predicted a visible fall, and none came.
                probe.change = 0
        return True
