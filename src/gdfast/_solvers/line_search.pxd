from gdfast._solvers.objective cimport Objective, Point


cdef struct Probe:  # The objective at one length along the step. A slope of NaN is unknown.
    double length, change, slope
    bint is_visible  # The objective fell by more than its rounding.


cdef class LineSearch:
    cdef Objective objective
    cdef double deadline, l1_slope
    cdef double bend  # The least length at which a variable meets a bound, or infinity.
    cdef double predicted  # The change that the gradient predicts for the last probe.
    cdef Point spare
    cdef readonly bint met_minus_infinity

    cdef double search(self, const Point* start, const double* step, Point* found) except -1 nogil
    cdef double find_bend(self, const Point* start, const double* step) noexcept nogil
    cdef double slope_at_spare(self, const double* step) noexcept nogil
    cdef double change_by(self, const double* gradient, const Point* start) noexcept nogil
    cdef bint evaluate(self, const Point* start, const double* step, double slope,
                       Probe* probe) except -1 nogil
