from gdfast._runtime.memory cimport Arena


cdef class DampedLeastSquares:
    cdef Arena arena
    cdef Py_ssize_t m, n
    cdef double* Q  # the columns of each matrix are contiguous
    cdef double* R  # of the scaled columns J / units
    cdef double* units
    cdef double* lower  # the limits of u
    cdef double* upper
    cdef double* u  # the step times the units
    cdef int* side  # -1 or 1 for an unknown that is held at its lower or upper limit, or else 0
    cdef bint is_bounded
    cdef Py_ssize_t* free  # the unknowns that are not held
    cdef Py_ssize_t n_free, rank
    cdef double damping  # that of T, or -1 once T is out of date
    cdef double* T  # the triangular factor of the free columns of R, with their damping rows
    cdef double* triangle  # the memory of T, unless T is R itself
    cdef double* basis  # the orthonormal columns that go with T
    cdef double* rest
    cdef double* image
    cdef double* work

    cdef void factor(self, const double* columns, const double* negligible, const double* r,
                     double* z) noexcept nogil
    cdef void project(self, const double* values, double* z) noexcept nogil
    cdef void limit(self, const double* x, const double* lower, const double* upper) noexcept nogil
    cdef void solve(self, const double* z, double damping) noexcept nogil
    cdef void shorten(self, const double* z, double radius) noexcept nogil
    cdef double gain(self, const double* z, double size) noexcept nogil
    cdef void invert(self, double factor, double* out) noexcept nogil
    cdef void scale_unit(self, Py_ssize_t j, double factor) noexcept nogil
    cdef void factor_free(self, double damping) noexcept nogil
    cdef void solve_free(self, const double* z) noexcept nogil
    cdef void solve_with_growth(self, const double* z) noexcept nogil
    cdef bint change_sides(self, const double* z, bint only_first) noexcept nogil
    cdef void multiply(self) noexcept nogil
    cdef void substitute_back(self, double* v) noexcept nogil
    cdef void substitute_forward(self, double* v, Py_ssize_t first) noexcept nogil
