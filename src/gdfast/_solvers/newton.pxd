from gdfast._solvers.line_search cimport LineSearch
from gdfast._solvers.monitor cimport Monitor
from gdfast._solvers.objective cimport Objective, Point


cdef class Direction:
    cdef void restart(self) noexcept nogil
    cdef int propose(self, const Point* point, double* step) except -1 nogil
    cdef int learn(self, const Point* before, const Point* after) except -1 nogil
    cdef bint recover(self, const Point* point) except -1 nogil


cdef int iterate(Objective objective, Direction direction, LineSearch search, Monitor monitor,
                 Point* current, Point* trial, double* step) except -1 nogil
cdef int begin(Objective objective, Direction direction, Monitor monitor, Point* current,
               double* step) except -1 nogil
cdef int advance(Objective objective, Direction direction, LineSearch search, Monitor monitor,
                 Point* current, Point* trial, double* step) except -1 nogil
