from gdfast._objectives.base cimport Point


cdef class Direction:
    cdef int propose(self, const Point* point, double* step) except -1 nogil
    cdef int learn(self, const Point* before, const Point* after) except -1 nogil
    cdef bint recover(self, const Point* point) except -1 nogil
