from gdfast._nonlinear.function cimport Function
from gdfast._solvers.objective cimport Objective, Point
from gdfast._solvers.systems cimport ConjugateGradients


cdef class CurvatureSearch:
    cdef Function function
    cdef ConjugateGradients conjugate
    cdef Objective scaled
    cdef double* root
    cdef double* random
    cdef double bend, typical

    cdef bint finds_negative(self, const Point* point, const double* diagonal,
                             double* direction) except -1 nogil
