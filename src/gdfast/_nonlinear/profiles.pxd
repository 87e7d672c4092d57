from gdfast._nonlinear.examiner cimport Examiner
from gdfast._nonlinear.function cimport Function
from gdfast._solvers.line_search cimport LineSearch
from gdfast._solvers.objective cimport Point
from gdfast._solvers.quasi_newton cimport Limited


cdef class Profile:
    cdef Examiner examiner
    cdef Function function
    cdef Limited quasi
    cdef LineSearch search
    cdef const Point* centre
    cdef Point probe, trial
    cdef double* tangent
    cdef double* heading
    cdef double* kept_heading
    cdef double* step
    cdef double* is_held
    cdef Py_ssize_t n_held, first_held, passed_over
    cdef bint has_turned  # the heading has left the tangent
    cdef double deadline

    cdef void begin(self, const Point* centre) noexcept nogil
    cdef int begin_with_another(self) except -1 nogil
    cdef Py_ssize_t hold_next(self, double* curvature) except -1 nogil
    cdef int damp(self, double share) except -1 nogil
    cdef Py_ssize_t least_determined(self) noexcept nogil
    cdef bint aim_at(self, const double* target) noexcept nogil
    cdef bint is_along_axis(self) noexcept nogil
    cdef bint has_free_variables(self) noexcept nogil
    cdef void remember(self) noexcept nogil
    cdef void resume(self) noexcept nogil
    cdef void face(self, double side) noexcept nogil
    cdef double height(self, double distance, double margin,
                       bint is_near=*) except? -1 nogil
    cdef bint relax(self, double margin, bint is_near) except -1 nogil
    cdef int prepare_steps(self) except -1
    cdef void drop_held(self, double* vector) noexcept nogil
