from gdfast._linalg.whitener cimport Cholesky
from gdfast._nonlinear.confirmation cimport Sample
from gdfast._nonlinear.equations cimport Equations
from gdfast._solvers.systems cimport LU


cdef class Tails:
    cdef Equations system
    cdef Cholesky factor
    cdef double* origin
    cdef double* units
    cdef double* normal
    cdef double* shift
    cdef double* is_held
    cdef double* heading
    cdef double* probe
    cdef double* residuals
    cdef double* gradient
    cdef double* step
    cdef bint is_lost  # whether the last profile could not be followed on some side
    cdef int level_sides  # on how many sides it stayed level

    cdef bint finds_tail(self, const double* levels, LU lu) except -1
    cdef bint is_far_out(self) noexcept
    cdef bint is_simple_root(self, const double* levels, LU lu) except -1
    cdef int prepare(self, const double* levels) except -1
    cdef int factor_free(self) except -1
    cdef Py_ssize_t hold_next(self, Py_ssize_t skipped) except -1
    cdef int test_variable(self, Py_ssize_t j) except -1
    cdef int walk(self, Py_ssize_t j, double side, double* level, Sample* top) except -1
    cdef bint rises_as_tail(self, double level, Sample top) except -1
    cdef bint finds_contour(self, double target, double below, Sample* top) except -1
    cdef double height(self, double distance) except? -1
