from gdfast._runtime.memory cimport Arena


cdef class Whitener:
    cdef Arena arena
    cdef double* W
    cdef Py_ssize_t stride, n_rows
    cdef readonly Py_ssize_t size
    cdef bint triangular
    cdef double* whitened
    cdef double* variances
    cdef public double condition, contraction

    cdef void allocate(self, Py_ssize_t n_rows, Py_ssize_t size) except *
    cdef double whiten(self, const double* gradient) noexcept nogil
    cdef double newton_step(self, const double* gradient, double* step) noexcept nogil
    cdef void find_variances(self) noexcept nogil


cdef class Cholesky(Whitener):
    cdef double* A
    cdef double* pivots
    cdef double* diagonal
    cdef double* probe
    cdef double* image
    cdef readonly Py_ssize_t n_skipped

    cdef void resize(self, Py_ssize_t size) noexcept nogil
    cdef int factor(self, const double* H, Py_ssize_t stride, const double* shift,
                    double floor) except -1 nogil
    cdef double append(self, const double* column, double diagonal) noexcept nogil
    cdef void remove(self, Py_ssize_t place) noexcept nogil
    cdef void drop_skipped(self) noexcept nogil
    cdef bint is_skipped(self, Py_ssize_t i) noexcept nogil
    cpdef bint hides_gain(self, double value) noexcept nogil
    cdef void estimate_condition(self, double enough) noexcept nogil
