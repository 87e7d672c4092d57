from gdfast._nonlinear.equations cimport Equations
from gdfast._solvers.systems cimport LU


cdef class Growth:
    cdef Equations system
    cdef double* first_scales
    cdef double* first_residuals
    cdef double* wanted
    cdef double* moved
    cdef double* found

    cdef bint hides_residuals(self, const double* levels, LU lu) except -1
    cdef bint responds_alone(self, Py_ssize_t i, const double* levels, LU lu) except -1
