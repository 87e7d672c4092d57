from gdfast._nonlinear.examiner cimport Examiner
from gdfast._nonlinear.function cimport Function
from gdfast._solvers.objective cimport Point


cdef class Shrinkage:
    cdef Examiner examiner
    cdef Function function
    cdef const Point* point
    cdef double stiffness
    cdef Py_ssize_t probes_left
    cdef bint takes_step

    cdef bint lowers_scales(self, const Point* point) except -1 nogil
    cdef bint raises_scales(self, const Point* point) except -1 nogil
    cdef double distance_to_fall(self, Py_ssize_t j) except -1 nogil
    cdef double stiffness_of_others(self) except? -1 nogil
    cdef bint is_tiny(self, Py_ssize_t j) noexcept nogil
    cdef double move_of(self, Py_ssize_t j) noexcept nogil
    cdef bint search(self, Py_ssize_t start, Py_ssize_t stop) except -1 nogil
    cdef double value_after(self, Py_ssize_t start, Py_ssize_t stop, double share) except? -1 nogil
    cdef bint is_level_at_zero(self, Py_ssize_t start, Py_ssize_t stop) except -1 nogil
    cdef bint lowers_scale(self, Py_ssize_t j, double value) except -1 nogil
    cdef bint is_smooth(self, Py_ssize_t j, bint is_downhill) except -1 nogil
    cdef double change_to(self, double value) noexcept nogil
