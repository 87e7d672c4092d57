"""Points along a line, and the shapes of profiles, for the tests of both minima and roots."""
from gdfast._linalg.vectors cimport add_scaled, copy_vector


cdef enum Shape:  # of a profile, from best to worst; the first three are those of a solution
    NARROW  # it rises on both sides, close to the point
    POWER  # it rises as a power of the distance
    LEVEL
    ASYMPTOTE  # it rises exponentially or like a reciprocal, so it keeps falling the other way
    FALLS
    UNKNOWN  # the free variables could not be minimised, so the height means nothing


cdef struct Sample:  # a point of a profile
    double distance, height


cdef inline void move_along(const double* x, double distance, const double* direction, double* out,
                            Py_ssize_t size) noexcept nogil:
    copy_vector(x, out, size)
    add_scaled(distance, direction, out, size)


cdef inline void aim_through(const double* x, double distance, const double* target,
                             double* direction, Py_ssize_t size) noexcept nogil:
    """Set the direction so that `x + distance * direction` is the target."""
    cdef Py_ssize_t j
    for j in range(size):  # Subtracting first gives exactly zero for a variable that has not moved.
        direction[j] = (target[j] - x[j]) / distance
