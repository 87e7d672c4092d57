from gdfast._solvers.objective cimport Objective, Point


cdef struct Probe:  # the objective along the line; a slope of NaN is unknown
    double length, change, slope
    bint is_visible  # the change stands out from the rounding of the values


cdef class LineSearch:
    cdef Objective objective
    cdef double deadline, l1_slope
    cdef Point spare
    cdef readonly bint met_minus_infinity

    cdef double search(self, const Point* start, const double* step, Point* found) except -1 nogil
    cdef bint look(self, const Point* start, const double* step, double slope,
                   Probe* probe) except -1 nogil
