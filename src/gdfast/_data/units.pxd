from gdfast._kernels.table cimport Scaling
from gdfast._runtime.memory cimport Arena


cdef class Units:
    cdef Arena arena
    cdef Py_ssize_t width
    cdef double* centres  # Both are padded vectors, whose entry 0 belongs to the intercept.
    cdef double* scales
    cdef readonly double y_centre, y_factor
    cdef readonly bint is_identity

    cdef void from_spreads(self, double least_spread) noexcept nogil
    cdef void set_target(self, double centre, double spread) noexcept nogil
    cdef Scaling scaling(self) noexcept nogil
    cdef void intercept_weights(self, double* weights) noexcept nogil
    cdef void from_user(self, const double* user, double* x, double* work) noexcept nogil
    cdef void to_user(self, const double* x, const double* correction, double* user,
                      double* work) noexcept nogil
    cdef void gradient_from_user(self, const double* user, double* gradient) noexcept nogil
    cdef void gradient_to_user(self, const double* gradient, double* user) noexcept nogil
