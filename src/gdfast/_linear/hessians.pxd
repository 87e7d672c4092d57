from gdfast._design.rows cimport ScaledRows
from gdfast._linalg.whitener cimport Cholesky, Whitener
from gdfast._linear.objective cimport RowObjective
from gdfast._solvers.objective cimport Point


cdef class Hessians:
    cdef RowObjective objective
    cdef ScaledRows rows
    cdef Whitener whitener
    cdef double* H
    cdef double* diagonal  # That of H, without the ridge.
    cdef Py_ssize_t* index
    cdef Py_ssize_t size, version  # The version changes whenever H does.
    cdef public double cost
    cdef double curvature, least_pivot
    cdef bint is_exact, is_ready

    cdef void request(self) noexcept nogil
    cdef int refresh(self, const Point* point) except -1 nogil
    cdef bint covers(self, const Point* point) noexcept nogil
    cdef void set_ridge(self) noexcept nogil
    cdef void correct(self, const Point* before, const Point* after) noexcept nogil
    cdef bint use_float64(self) noexcept nogil


cdef class DenseHessians(Hessians):
    cdef Cholesky factor
    cdef public object factor_rows
    cdef Point spare
    cdef double* shift
    cdef double* image  # This and `change` serve `correct`.
    cdef double* change

    cdef void assemble(self, const double* squares, const double* factors,
                       Py_ssize_t step) noexcept nogil
    cdef void complete(self) noexcept nogil
    cdef int sum_at(self, const Point* point) except -1 nogil
    cdef void add_block(self, Py_ssize_t a, Py_ssize_t b, const double* square,
                        double factor) noexcept nogil
    cdef int replace_factor(self, const Point* point) except -1 nogil
    cdef bint decompose(self) except -1 nogil
