from gdfast._nonlinear.callbacks cimport Callback
from gdfast._runtime.memory cimport Arena


cdef enum ScaleRule:  # how a variable's scale is found
    SHARED  # max(|x|, floor), and at least a small share of the largest variable
    OWN_UNITS  # max(|x|, floor)
    MEASURED  # the same, but the floor was measured from the function's values
    RELATIVE  # |x| alone, because the domain ends at zero


cdef class Scales:
    cdef Arena arena
    cdef Py_ssize_t size, n_values, n_relative
    cdef double* of  # the scale of each variable
    cdef double* floor  # the largest size that each has had, up to 1, unless it was measured
    cdef ScaleRule* rule
    cdef double* nearby
    cdef double* table
    cdef double largest, first_largest  # of any variable: in the whole run, and at its start
    cdef const double* lower  # NULL, or the bounds
    cdef const double* upper

    cdef void update(self, const double* x) noexcept nogil
    cdef double own_size(self, Py_ssize_t j, double x) noexcept nogil
    cdef void set_rule(self, Py_ssize_t j, ScaleRule rule, double scale) noexcept nogil
    cdef double size_of(self, const double* step) noexcept nogil
    cdef Py_ssize_t largest_free(self, const double* sizes, const double* is_held,
                                 Py_ssize_t excluded) noexcept nogil
    cdef double room_around(self, Py_ssize_t j, double x) noexcept nogil
    cdef bint is_cramped(self, Py_ssize_t j, double x) noexcept nogil
    cdef void perturb(self, const double* x, double share, double* out) noexcept nogil
    cdef bint has_diverged(self) noexcept nogil
    cdef int estimate_noise(self, Callback fun, const double* x, double* noise) except -1 nogil
    cdef double value_that_explains(self, double noise) noexcept nogil
