from gdfast._nonlinear.callbacks cimport Callback
from gdfast._runtime.memory cimport Arena


cdef class Scales:
    cdef Arena arena
    cdef Py_ssize_t size, n_narrowed
    cdef double* of
    cdef double* reached
    cdef double* has_own_units
    cdef double* is_lowered
    cdef double* nearby
    cdef double* table
    cdef double largest, first_largest

    cdef void visit(self, const double* x) noexcept nogil
    cdef double own_size(self, Py_ssize_t j, double x) noexcept nogil
    cdef void stop_borrowing(self, Py_ssize_t j, double x) noexcept nogil
    cdef void lower(self, Py_ssize_t j, double scale) noexcept nogil
    cdef void widen(self, Py_ssize_t j, double scale) noexcept nogil
    cdef void narrow(self, Py_ssize_t j, double x) noexcept nogil
    cdef double size_of(self, const double* step) noexcept nogil
    cdef void nudge(self, const double* x, double share, double* out) noexcept nogil
    cdef bint ran_away(self) noexcept nogil
    cdef int estimate_noise(self, Callback fun, const double* x, Py_ssize_t count,
                            double* noise) except -1 nogil
    cdef bint sample(self, Callback fun, const double* x, double spacing,
                     Py_ssize_t count) except -1 nogil
    cdef double first_step(self, Callback fun, const double* x, double spacing) except -1 nogil
