from gdfast._solvers.objective cimport Objective, Point


cdef struct Probe:  # The objective at one length along the step. A slope of NaN is unknown.
    double length, change, slope
    bint is_visible  # The objective fell by more than its rounding.


cdef class LineSearch:
    cdef Objective objective
    cdef double deadline, l1_slope
    cdef Point spare
    cdef readonly bint met_minus_infinity

    cdef double search(self, const Point* start, const double* step, Point* found) except -1 nogil
    cdef bint evaluate(self, const Point* start, const double* step, double slope,
                       Probe* probe) except -1 nogil
