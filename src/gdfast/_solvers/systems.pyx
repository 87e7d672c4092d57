"""Linear systems that a Cholesky factor cannot serve: unsymmetric ones, and those too large."""
cimport cython
from libc.math cimport fabs, isfinite
from libc.string cimport memcpy, memset

from gdfast._linalg.vectors cimport add_scaled, all_finite, clear_vector, copy_vector, dot, norm
from gdfast._linalg.whitener cimport Whitener
from gdfast._runtime.memory cimport Arena, from_array, to_array
from gdfast._runtime.signals cimport check_signals
from gdfast._solvers.objective cimport Objective, Point

from numpy.linalg import LinAlgError, inv

cdef enum:
    LARGE = 400  # From this size, LAPACK's inverse is quicker than plain elimination.
    CENTRED_AT_ONCE = 512  # So many columns of all the classes stay in the cache.


@cython.final
@cython.no_gc
cdef class LU:
    """Gaussian elimination with rows scaled to unit size and partial pivoting."""

    def __init__(self, Py_ssize_t size):
        self.arena, self.size = Arena.__new__(Arena), size
        self.factors, self.row_scales = self.arena.block(size * size), self.arena.block(2 * size)
        self.pivots = <Py_ssize_t*>self.arena.block(size)

    cdef bint factor(self, const double* A) except -1 nogil:
        """False if the matrix is singular or not finite."""
        cdef Py_ssize_t i, j, k, best, n = self.size
        cdef double* F = self.factors
        for i in range(n):
            self.row_scales[i] = 1 / norm(A + i * n, n)
            if not 0 < self.row_scales[i] < 1e308:
                return False
            for j in range(n):
                F[i * n + j] = A[i * n + j] * self.row_scales[i]
        if n >= LARGE:
            with gil:
                return self.invert()
        for k in range(n):
            best = k
            for i in range(k + 1, n):
                if fabs(F[i * n + k]) > fabs(F[best * n + k]):
                    best = i
            self.pivots[k] = best
            for j in range(n):
                F[k * n + j], F[best * n + j] = F[best * n + j], F[k * n + j]
            if not isfinite(1 / F[k * n + k]):
                return False
            for i in range(k + 1, n):
                if F[i * n + k]:
                    F[i * n + k] /= F[k * n + k]
                    add_scaled(-F[i * n + k], F + k * n + k + 1, F + i * n + k + 1, n - k - 1)
        return True

    cdef bint invert(self) except -1:
        cdef Py_ssize_t n = self.size
        try:
            inverse = inv(to_array(self.factors, n * n).reshape(n, n))
        except LinAlgError:
            return False
        from_array(inverse.ravel(), self.factors, n * n)
        return all_finite(self.factors, n * n)

    cdef void solve(self, const double* right, double* x) noexcept nogil:
        """x = -inverse(A) @ right, which is a Newton step."""
        cdef Py_ssize_t i, n = self.size
        cdef const double* F = self.factors
        cdef double* scaled = self.row_scales + n
        for i in range(n):
            scaled[i] = -right[i] * self.row_scales[i]
        if n >= LARGE:
            for i in range(n):
                x[i] = dot(F + i * n, scaled, n)
            return
        memcpy(x, scaled, n * sizeof(double))
        for i in range(n):
            x[i], x[self.pivots[i]] = x[self.pivots[i]], x[i]
        for i in range(n):
            x[i] -= dot(F + i * n, x, i)
        for i in range(n - 1, -1, -1):
            x[i] = (x[i] - dot(F + i * n + i + 1, x + i + 1, n - i - 1)) / F[i * n + i]


cdef void centre_classes(double* vector, Py_ssize_t outputs, Py_ssize_t width) noexcept nogil:
    """Take out what all classes share. It has next to no curvature, which would slow the solve."""
    cdef double[CENTRED_AT_ONCE] means
    cdef Py_ssize_t c, count, first = 0
    while first < width and outputs > 1:
        count = min(width - first, CENTRED_AT_ONCE)
        memset(means, 0, count * sizeof(double))
        for c in range(outputs):
            add_scaled(1.0 / outputs, vector + c * width + first, means, count)
        for c in range(outputs):
            add_scaled(-1, means, vector + c * width + first, count)
        first += count


@cython.final
@cython.no_gc
cdef class ConjugateGradients:
    """The Newton step from products with the Hessian alone.

    It stops early at a `direction` whose `curvature` is not positive. `image` is work space.
    For a linear model, the `means` of each output's `width`
    columns may be given. The diagonal preconditioner is then that of the centred columns. A
    few nearly dependent columns may also have a whitener of their own, as a `block`.
    Instead of all these, there may be an approximate `inverse` of the whole Hessian.
    """

    def __init__(self, Objective objective not None):
        self.objective, self.residual = objective, objective.arena.vector(objective.size)
        self.direction = objective.arena.vector(objective.size)
        self.image = objective.arena.vector(objective.size)

    cdef int use_block(self, places, Whitener block) except -1:
        cdef Arena arena = self.objective.arena
        cdef Py_ssize_t k
        self.block, self.places = block, <Py_ssize_t*>arena.block(block.size)
        self.block_residual, self.block_step = arena.vector(block.size), arena.vector(block.size)
        for k in range(block.size):
            self.places[k] = places[k]
        return 0

    cdef int solve(self, const Point* point, const double* diagonal, double tolerance,
                   Py_ssize_t max_steps, double* step) except -1 nogil:
        """`finished` once the residual is `tolerance` of the gradient. `diagonal` may be NULL."""
        cdef Py_ssize_t j, size = self.objective.size
        cdef double share = 0, first, previous, square, length = norm(point.gradient, size)
        clear_vector(step, size)
        clear_vector(self.direction, size)
        self.curvature, self.n_steps, self.finished, self.residual_norm = 1, 0, length == 0, length
        for j in range(size):  # The residual starts at unit length, so that no product overflows.
            self.residual[j] = -point.gradient[j] / length
        first = square = self.precondition(diagonal)
        while not self.finished and self.n_steps < max_steps:
            for j in range(size):
                self.direction[j] = self.image[j] + share * self.direction[j]
            self.objective.hessian_times(point, self.direction, self.image)
            if self.damping:
                self.damp()
            self.curvature = dot(self.direction, self.image, size)
            self.n_steps += 1
            if not self.curvature > 0:
                break
            add_scaled(length * (square / self.curvature), self.direction, step, size)
            add_scaled(-square / self.curvature, self.image, self.residual, size)
            previous, square = square, self.precondition(diagonal)
            share, self.residual_norm = square / previous, length * norm(self.residual, size)
            if self.means == NULL and self.block is None and self.inverse is None:
                self.finished = self.residual_norm <= tolerance * length
            else:  # The preconditioned norm does not overlook the columns with little curvature.
                self.finished = square <= tolerance * tolerance * first
            check_signals(&self.deadline)
        return 0

    cdef void damp(self) noexcept nogil:
        """Add the damping to `image`, but not in the block, whose true curvatures are smaller."""
        cdef Py_ssize_t c, j, k
        add_scaled(self.damping, self.direction, self.image, self.objective.size)
        for c in range(0 if self.block is None else self.objective.size // self.width):
            for k in range(self.block.size):
                j = c * self.width + self.places[k]
                self.image[j] -= self.damping * self.direction[j]

    cdef double precondition(self, const double* diagonal) noexcept nogil:
        """Put the preconditioned residual in `image`, and return its product with the residual."""
        cdef Py_ssize_t c, j, first, width = self.width, size = self.objective.size
        cdef Py_ssize_t outputs = 0 if self.means == NULL and self.block is None else size // width
        cdef double* image = self.image
        if self.inverse is not None:
            centre_classes(self.residual, size // width, width)
            self.inverse.newton_step(self.residual, image)
            for j in range(size):
                image[j] = -image[j]
            centre_classes(image, size // width, width)
            return dot(self.residual, image, size)
        copy_vector(self.residual, image, size)
        centre_classes(image, outputs, width)
        for c in range(outputs):
            first = c * width
            if self.means != NULL:
                add_scaled(-image[first], self.means + first + 1, image + first + 1, width - 1)
            if self.block is not None:
                self.whiten_block(image + first)
        for j in range(size if diagonal != NULL else 0):
            image[j] *= diagonal[j]
        for c in range(0 if self.means == NULL else outputs):
            first = c * width
            image[first] -= dot(self.means + first + 1, image + first + 1, width - 1)
        centre_classes(image, outputs, width)
        return dot(self.residual, image, size)

    cdef void whiten_block(self, double* image) noexcept nogil:
        """Multiply one output's entries in the block by the inverse of the columns' products."""
        cdef Py_ssize_t k
        for k in range(self.block.size):
            self.block_residual[k] = -image[self.places[k]]
        self.block.newton_step(self.block_residual, self.block_step)
        for k in range(self.block.size):
            image[self.places[k]] = self.block_step[k]
