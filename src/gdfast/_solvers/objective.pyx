"""The interface between solvers and whatever they minimise."""
from libc.math cimport fabs
from libc.string cimport memcpy

from gdfast._linalg.vectors cimport clear_vector
from gdfast._runtime.memory cimport Arena, from_array, to_array

from gdfast._types import Evaluation


cdef class Objective:
    """A function of `size` parameters, in coordinates of its own choice.

    The methods named `*to_user` convert to the user's units, which here are the same.
    Solvers keep the GIL if `holds_gil`, since taking it again for each call could be slow.
    An l1 penalty is part of the value, but not of the gradient.
    """

    def __cinit__(self):
        self.arena = Arena.__new__(Arena)
        self.relative_noise = 1e-12  # A sum over many rows may have this relative error.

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
        for j in range(self.size if self.l1 != NULL else 0):
            if x[j] != 0 and (x[j] > 0) == (x[j] + step[j] > 0):
                total += self.l1[j] * (step[j] if x[j] > 0 else -step[j])
            else:
                total += self.l1[j] * (fabs(x[j] + step[j]) - fabs(x[j]))
        return total

    cdef const double* subgradient(self, const Point* point, double* work) noexcept nogil:
        """The gradient, or under l1 or bounds the shortest subgradient, which goes to `work`."""
        cdef double x, rising, falling  # The slopes to the right and to the left of x.
        cdef Py_ssize_t j
        cdef double l1 = 0
        if self.l1 == NULL and self.lower == NULL:
            return point.gradient
        for j in range(self.size):
            x = point.x[j]
            if self.l1 != NULL:
                l1 = self.l1[j]
            rising = point.gradient[j] + (l1 if x >= 0 else -l1)
            falling = point.gradient[j] + (l1 if x > 0 else -l1)
            work[j] = 0
            if not rising >= 0 and (self.upper == NULL or x < self.upper[j]):
                work[j] = rising
            elif falling > 0 and (self.lower == NULL or x > self.lower[j]):
                work[j] = falling
        return work

    cdef double noise(self, double value) noexcept nogil:
        """A change of the value by less than this may be rounding."""
        return self.relative_noise * fabs(value) + self.absolute_noise

    cdef double least_noise(self, double value) noexcept nogil:
        """The noise to assume where too much of it would excuse a rise or hide a fall."""
        return self.noise(value)

    cdef Point point_at(self, parameters) except *:
        """A new point, not yet evaluated, at the user's parameters. None stands for zeros.

        It is moved to within any bounds.
        """
        cdef Point point
        cdef Py_ssize_t j
        new_point(self.arena, self.size, &point)
        if parameters is not None:
            from_array(parameters, point.gradient, self.size)
        self.from_user(point.gradient, point.x)
        clear_vector(point.gradient, self.size)
        for j in range(self.size if self.lower != NULL else 0):
            point.x[j] = min(max(point.x[j], self.lower[j]), self.upper[j])
        return point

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
        """The value and the gradient at x, all in this objective's coordinates."""
        cdef Arena arena = Arena.__new__(Arena)
        cdef Point point
        new_point(arena, self.size, &point)
        from_array(x, point.x, self.size)
        with nogil:
            self.evaluate(&point)
        gradient = to_array(point.gradient, self.size)
        return Evaluation(point.value, gradient, is_finite(&point, self.size))

    def value_at(self, parameters):
        """The value, in this objective's coordinates, at the user's parameters."""
        cdef Point point = self.point_at(parameters)
        with nogil:
            self.evaluate(&point)
        return point.value
