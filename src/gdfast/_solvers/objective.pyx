"""The interface between solvers and whatever they minimise."""
from libc.math cimport copysign, fabs
from libc.string cimport memcpy

from gdfast._runtime.memory cimport Arena, from_array, to_array

from gdfast._types import Evaluation


cdef class Objective:
    """A function of `size` parameters, in coordinates of its own choice.

    The `to_user` family converts to the coordinates that results report. Here they are the same.
    Solvers keep the GIL if `holds_gil`, since winning it back for each call could take long.
    An l1 penalty is part of the value, but not of the gradient.
    """

    def __cinit__(self):
        self.arena = Arena.__new__(Arena)
        self.relative_noise = 1e-12  # what sums over rows, or a cached expansion, can lose

    cdef int evaluate(self, Point* point) except -1 nogil:
        """Fill in the value and the gradient at `point.x`."""
        with gil:
            raise NotImplementedError

    cdef bint evaluate_below(self, Point* point, double ceiling) except -1 nogil:
        """Like `evaluate`, but above the ceiling it may leave out the gradient and return False."""
        self.evaluate(point)
        return True

    cdef int hessian_times(self, const Point* point, const double* v, double* out) except -1 nogil:
        with gil:
            raise NotImplementedError

    cdef double l1_change(self, const double* x, const double* step) noexcept nogil:
        """What a step adds to the l1 penalty, without the cancellation of two sums."""
        cdef double total = 0
        cdef Py_ssize_t j
        for j in range(self.size if self.shrinkage != NULL else 0):
            if x[j] != 0 and (x[j] > 0) == (x[j] + step[j] > 0):
                total += self.shrinkage[j] * (step[j] if x[j] > 0 else -step[j])
            else:
                total += self.shrinkage[j] * (fabs(x[j] + step[j]) - fabs(x[j]))
        return total

    cdef const double* steepest(self, const Point* point, double* work) noexcept nogil:
        """The gradient, or under an l1 penalty the shortest subgradient, which goes to `work`."""
        cdef double g, bound
        cdef Py_ssize_t j
        if self.shrinkage == NULL:
            return point.gradient
        for j in range(self.size):
            g, bound = point.gradient[j], self.shrinkage[j]
            if point.x[j]:
                work[j] = g + copysign(bound, point.x[j])
            else:
                work[j] = g - min(max(g, -bound), bound)
        return work

    cdef double noise(self, double value) noexcept nogil:
        """A change of the value by less than this may be rounding."""
        return self.relative_noise * fabs(value) + self.absolute_noise

    cdef void from_user(self, const double* user, double* x) noexcept nogil:
        memcpy(x, user, self.size * sizeof(double))

    cdef void to_user(self, const double* x, const double* correction, double* user) noexcept nogil:
        """Convert x, plus a small correction unless that is NULL."""
        cdef Py_ssize_t j
        for j in range(self.size):
            user[j] = x[j] if correction == NULL else x[j] + correction[j]

    cdef void gradient_to_user(self, const double* gradient, double* user) noexcept nogil:
        memcpy(user, gradient, self.size * sizeof(double))

    cdef double value_to_user(self, double value) noexcept nogil:
        return value

    def at(self, x):
        """The value and gradient at x, in this objective's coordinates, and if all is finite."""
        cdef Arena arena = Arena.__new__(Arena)
        cdef Point point
        new_point(arena, self.size, &point)
        from_array(x, point.x, self.size)
        with nogil:
            self.evaluate(&point)
        gradient = to_array(point.gradient, self.size)
        return Evaluation(point.value, gradient, is_finite(&point, self.size))

    def coordinates_of(self, user):
        cdef Arena arena = Arena.__new__(Arena)
        cdef double* source = arena.vector(self.size)
        cdef double* x = arena.vector(self.size)
        from_array(user, source, self.size)
        self.from_user(source, x)
        return to_array(x, self.size)
