from gdfast._design.rows cimport ScaledRows
from gdfast._kernels.table cimport Loss
from gdfast._linear.objective cimport RowObjective
from gdfast._losses.penalty cimport Penalty
from gdfast._solvers.newton cimport Direction
from gdfast._solvers.objective cimport Point


cdef class NewtonStep(Direction):
    cdef RowObjective objective
    cdef ScaledRows rows
    cdef Loss* loss
    cdef bint textbook  # Each step is Newton's own, from a new Hessian and with no line search.
    cdef double target  # The criterion sets this to the decrement at which it would stop.

    # These describe the step that was last proposed. Lengths are in the Hessian's norm.
    cdef double decrement  # Its length.
    cdef double move  # An estimate of its change to the predictions, over delta if there is one.
    cdef double contraction  # The share of the error that it should leave.
    cdef double observed  # The share that the step before it did leave.
    cdef double expected  # What `observed` is taken to be at the start of a run.
    cdef double curvature  # The mean curvature of the rows.
    cdef double variance  # Twice the value, which estimates the mean squared slope over that.
    cdef double rounding  # The decrement that rounding the predictions would cause.
    cdef double resolution  # The shortest error that could double a coefficient, or 0 if unknown.
    cdef double residual  # The part of the gradient that an inexact solve left over.
    cdef double hidden_gain  # What a ridge may still gain from that part.
    cdef bint is_reliable  # The decrement is accurate enough to show convergence.
    cdef bint is_stuck  # The line search failed, and a new Hessian would not help.
    cdef bint may_be_flat  # Some direction is so flat that separation along it may not show.

    cdef void measure(self, const Point* point, const double* step) noexcept nogil
    cdef double choose_tolerance(self, double safety) noexcept nogil
    cdef int resume(self, Penalty penalty, Point* last, Point* guess, double* x) except -1


cdef inline double typical_prediction(const Loss* loss) noexcept nogil:
    """The size of z in a solver's units. Only a user's loss keeps those of its targets."""
    return loss.parameter if loss.traits.is_custom else 1
