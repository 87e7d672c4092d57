"""The least curvature of a function whose Hessian is too large to form.

Conjugate gradients solve H y = r for a random r. They cannot shrink the part of r that lies along
negative curvature without meeting that curvature. If they meet
none, y leans towards the directions of least curvature, as in inverse iteration.
"""
cimport cython
from libc.math cimport copysign, fabs, sqrt
from libc.stdint cimport uint64_t

from gdfast._linalg.vectors cimport dot, norm
from gdfast._nonlinear.function cimport Function
from gdfast._solvers.objective cimport Objective, Point
from gdfast._solvers.systems cimport ConjugateGradients

# A direction holds about 1 / sqrt(n) of a random vector, and less than this share of that only
# once in a thousand times.
cdef double RARELY_LESS = 1e-3
cdef double PRODUCT_ERROR = 1e-6  # of a typical curvature; a product is a forward difference

cdef enum:
    # The limit on products is WORK / n within these bounds. The upper one is half the cost of the
    # largest Hessian that is formed, and the lower one a fraction of a typical large run.
    WORK = 1000000
    LEAST_STEPS = 20
    MOST_STEPS = 200


@cython.final
cdef class ScaledHessian(Objective):
    """Products with the Hessian at `point`, in units of `root`, lifted by their own error."""
    cdef Function function
    cdef const Point* point
    cdef const double* root
    cdef double* move
    cdef double lift

    def __init__(self, Function function not None):
        self.function, self.size = function, function.size
        self.move = self.arena.vector(self.size)

    cdef int hessian_times(self, const Point* point, const double* v, double* out) except -1 nogil:
        cdef Py_ssize_t j
        for j in range(self.size):
            self.move[j] = self.root[j] * v[j]
        self.function.hessian_times(self.point, self.move, out)
        for j in range(self.size):
            out[j] = self.root[j] * out[j] + self.lift * v[j]
        if not self.lift:  # the first product, which is with the random vector
            self.lift = PRODUCT_ERROR * norm(out, self.size) / norm(v, self.size)
        return 0


@cython.final
cdef class CurvatureSearch:
    def __init__(self, Function function not None):
        cdef uint64_t state = 0  # a fixed seed, so that runs repeat
        cdef Py_ssize_t j, n = function.size
        self.function, self.scaled = function, ScaledHessian(function)
        self.conjugate = ConjugateGradients(self.scaled)
        self.root, self.random = function.arena.vector(n), function.arena.vector(n)
        for j in range(n):  # Knuth's 64-bit congruential generator, mapped to (-1, 1)
            state = state * 6364136223846793005ULL + 1442695040888963407ULL
            self.random[j] = (state >> 11) * 2.0 ** -52 - 1
            self.random[j] += copysign(1, self.random[j])  # so that no single variable is left out

    cdef bint finds_negative(self, const Point* point, const double* diagonal,
                             double* direction) except -1 nogil:
        """Store a direction of negative curvature, or else of small curvature, and its `bend`.

        `diagonal` guesses that of the inverse Hessian, and is too large by the factor `typical`.
        """
        cdef Py_ssize_t j, n = self.function.size
        cdef Point right = Point(NULL, self.random, 0)
        cdef const double* found = direction
        for j in range(n):
            self.root[j] = sqrt(diagonal[j])
        (<ScaledHessian>self.scaled).point = point
        (<ScaledHessian>self.scaled).root = self.root
        (<ScaledHessian>self.scaled).lift = 0
        self.conjugate.solve(&right, NULL, RARELY_LESS / sqrt(n),
                             min(max(WORK // n, LEAST_STEPS), MOST_STEPS), direction)
        self.typical = (<ScaledHessian>self.scaled).lift / PRODUCT_ERROR
        self.bend = fabs(dot(direction, self.random, n))
        if not self.conjugate.bend > 0:
            self.bend, found = self.conjugate.bend, self.conjugate.heading
        for j in range(n):
            direction[j] = self.root[j] * found[j]
        return self.bend < 0
