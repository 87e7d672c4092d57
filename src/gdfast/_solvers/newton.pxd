from gdfast._objectives.base cimport Point


cdef class Direction:
    cdef int propose(self, const Point* point, double* step) except -1 nogil
