"""Least squares on its cached Hessian: the same values at d^2 a step instead of n * d."""
cimport cython
from libc.string cimport memcpy

from gdfast._kernels.dispatch cimport kernels
from gdfast._linalg.vectors cimport copy_vector
from gdfast._linear.objective cimport RowObjective
from gdfast._solvers.objective cimport Point, new_point

# The expansion is taken afresh once its terms are this much larger than their sum. Cancellation
# then never costs more than three digits, and a run needs about one pass per three digits gained.
cdef double MAX_CANCELLATION = 1e3


@cython.final
@cython.no_gc
cdef class Quadratic(RowObjective):
    """A quadratic objective, expanded about a recent point where its rows were really summed."""
    cdef double* hessian
    cdef double* offset
    cdef Py_ssize_t stride
    cdef Point origin
    cdef bint has_origin

    def __init__(self, rows, penalty, const double[:, ::1] hessian):
        RowObjective.__init__(self, rows, penalty)
        cdef Py_ssize_t i, size = self.size
        self.stride = (size + 7) // 8 * 8
        self.hessian = self.arena.block(size * self.stride)
        self.offset = self.arena.vector(size)
        new_point(self.arena, size, &self.origin)
        for i in range(size):
            memcpy(self.hessian + i * self.stride, &hessian[i, 0], size * sizeof(double))

    cdef int evaluate(self, Point* point) except -1 nogil:
        cdef Py_ssize_t j, size = self.size
        cdef double change, terms
        if self.has_origin:
            for j in range(size):
                self.offset[j] = point.x[j] - self.origin.x[j]
            kernels.multiply(self.hessian, self.stride, size, size, self.offset, point.gradient)
            terms = self.origin.value
            for j in range(size):
                point.gradient[j] += self.origin.gradient[j]
                terms += self.hessian[j * self.stride + j] * self.offset[j] * self.offset[j]
            change = (kernels.dot(point.gradient, self.offset, size)
                      + kernels.dot(self.origin.gradient, self.offset, size)) / 2
            point.value = self.origin.value + change + self.l1_change(self.origin.x, self.offset)
            if terms <= MAX_CANCELLATION * point.value:
                return 0
        RowObjective.evaluate(self, point)
        copy_vector(point.x, self.origin.x, size)
        copy_vector(point.gradient, self.origin.gradient, size)
        self.origin.value, self.has_origin = point.value, True
        return 0

    def exact_value_at(self, parameters):
        """From the rows and in the user's units, since the expansion may lose three digits."""
        self.has_origin = False
        return self.value_to_user(self.value_at(parameters))
