from gdfast._design.moments cimport Gram
from gdfast._design.rows cimport ScaledRows
from gdfast._kernels.table cimport Loss
from gdfast._losses.penalty cimport Penalty
from gdfast._solvers.objective cimport Objective, Point


cdef class RowObjective(Objective):
    cdef readonly ScaledRows rows
    cdef readonly Penalty penalty
    cdef Loss* loss  # It points into `rows`.
    cdef double* ridge  # The l2 strength of each parameter, in a padded vector.
    cdef double* sums  # The result of the last pass.
    cdef double constant
    cdef Gram gram  # Unless it is None, it stands in for the rows of least squares.
    cdef bint exact  # Gradients are summed in double-double arithmetic.
    cdef bint single  # Hessians are summed in float32.
    cdef bint wants_hessian  # The next pass is to bring a Hessian.
    cdef bint has_hessian  # The last pass left one in `sums`, after the gradient.
    cdef Point known  # The start of the coming run, if it has been evaluated already.

    cdef void scale_penalty(self) noexcept nogil
    cdef void add_penalty(self, Point* point) noexcept nogil
    cdef void allow_for_rounding(self, double noise) noexcept nogil
