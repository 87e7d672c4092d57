# Is there negative curvature, when the Hessian H is too large to form?
#
# Conjugate gradients solve H y = r for a random r. They cannot reduce the part of r that lies along
# negative curvature without meeting that curvature. If they meet none, y is dominated by the
# directions of least curvature, as after a step of inverse iteration.

# A given direction makes up about 1 / sqrt(n) of a random vector, and less than this share of that
# only once in a thousand times. So a residual this small leaves no direction unexplored.
cdef double SEARCH_TOLERANCE = 1e-3
cdef double PRODUCT_ERROR = 1e-6  # the relative error of a product, which is a forward difference

cdef enum:
    # The limit on products is SEARCH_WORK / n within these bounds. The upper one is half the cost
    # of the largest Hessian that is formed, and the lower one a fraction of a typical large run.
    SEARCH_WORK = 1000000
    MIN_PRODUCTS = 20
    MAX_PRODUCTS = 200


@cython.final
cdef class ScaledHessian(Objective):
    """Products with S H S + shift * I, where S is diagonal and the shift covers their own error."""
    cdef Objective source
    cdef const Point* point
    cdef double* S
    cdef double* move
    cdef double shift

    def __init__(self, Objective source not None):
        self.source, self.size = source, source.size
        self.S, self.move = self.arena.vector(self.size), self.arena.vector(self.size)

    cdef int hessian_times(self, const Point* point, const double* v, double* out) except -1 nogil:
        cdef Py_ssize_t j
        for j in range(self.size):
            self.move[j] = self.S[j] * v[j]
        self.source.hessian_times(self.point, self.move, out)
        for j in range(self.size):
            out[j] = self.S[j] * out[j] + self.shift * v[j]
        if not self.shift:  # the first product is with r, so it shows a typical curvature
            self.shift = PRODUCT_ERROR * norm(out, self.size) / norm(v, self.size)
        return 0


@cython.final
cdef class CurvatureSearch:
    cdef ScaledHessian hessian
    cdef ConjugateGradients conjugate
    cdef double* random

    def __init__(self, Objective source not None):
        self.hessian, self.random = ScaledHessian(source), source.arena.vector(source.size)
        self.conjugate = ConjugateGradients(self.hessian)

    cdef double run(self, const Point* point, const double* inverse_diagonal, const double* is_held,
                    double* direction) except? -1 nogil:
        """Store a direction v of negative or else of small curvature, and return v'Hv."""
        cdef uint64_t state = 0  # a fixed seed, so that runs repeat
        cdef Py_ssize_t j, n = self.hessian.size
        cdef Point right = Point(NULL, self.random, 0)
        cdef const double* found = direction
        cdef double curvature
        for j in range(n):  # Knuth's 64-bit congruential generator, mapped to (-1, 1)
            state = state * 6364136223846793005ULL + 1442695040888963407ULL
            self.random[j] = (state >> 11) * 2.0 ** -52 - 1
            self.random[j] += copysign(1, self.random[j])  # so that no single variable is left out
            if is_held != NULL and is_held[j]:
                self.random[j] = 0
            self.hessian.S[j] = sqrt(inverse_diagonal[j])
        self.hessian.point, self.hessian.shift = point, 0
        self.conjugate.solve(&right, NULL, SEARCH_TOLERANCE / sqrt(n),
                             min(max(SEARCH_WORK // n, MIN_PRODUCTS), MAX_PRODUCTS), direction)
        curvature = fabs(dot(direction, self.random, n))
        if not self.conjugate.curvature > 0:
            curvature, found = self.conjugate.curvature, self.conjugate.direction
        for j in range(n):
            direction[j] = self.hessian.S[j] * found[j]
        return curvature
