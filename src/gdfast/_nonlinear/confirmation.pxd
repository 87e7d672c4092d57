from gdfast._nonlinear.examiner cimport Examiner
from gdfast._nonlinear.function cimport Function
from gdfast._nonlinear.profiles cimport Profile
from gdfast._solvers.objective cimport Point


cdef enum Shape:  # of a profile; only the first three belong to a minimum
    NARROW, RISES, LEVEL, FADES, FALLS
    LOST  # not a shape: a minimisation failed, so that its height says nothing


cdef struct Sample:
    double distance, height


cdef class Confirmation:
    cdef Examiner examiner
    cdef Function function
    cdef Profile profile
    cdef const Point* point
    cdef const double* origin
    cdef double gained, margin
    cdef bint knows_noise

    cdef int run(self, const Point* point, const double* origin, double gained) except -1 nogil
    cdef void set_margin(self) noexcept nogil
    cdef int test_next_variable(self) except -1 nogil
    cdef double length_of(self, Py_ssize_t j) noexcept nogil
    cdef bint is_bowl(self, double left, double right, bint is_nearest) noexcept nogil
    cdef int set_out(self, double side, Sample* first) except -1 nogil
    cdef int walk(self, double side, Sample first, double reach, double far) except -1 nogil
    cdef int judge_rise(self, Sample* level, Sample top) except -1 nogil
    cdef int find_contour(self, double target, double unit, Sample* level,
                          Sample* top) except -1 nogil
