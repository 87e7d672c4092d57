"""Points in a box. `lower` and `upper` hold a bound for every variable, which may be infinite."""
from gdfast._solvers.objective cimport Objective


cdef inline bint has_plain_box(Objective objective) noexcept nogil:
    """Whether it has bounds that the loops must keep. Under `l1`, proximal steps keep them."""
    return objective.lower != NULL and objective.l1 == NULL


cdef inline void clip(const double* x, const double* lower, const double* upper, double* out,
                      Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(size):
        out[j] = min(max(x[j], lower[j]), upper[j])


cdef inline double room_for(Objective objective, Py_ssize_t j, double x,
                            double move) noexcept nogil:
    """How far variable j may go from x, in the direction of the move."""
    return objective.upper[j] - x if move > 0 else x - objective.lower[j]


cdef inline double inward(Objective objective, Py_ssize_t j, double x) noexcept nogil:
    """1 or -1: the direction in which variable j has more room."""
    return 1 if objective.upper[j] - x >= x - objective.lower[j] else -1


cdef inline bint is_blocked(Objective objective, Py_ssize_t j, double x,
                            double slope) noexcept nogil:
    """Whether variable j is at a bound, and its slope does not lead into the box."""
    return x <= objective.lower[j] and slope >= 0 or x >= objective.upper[j] and slope <= 0
