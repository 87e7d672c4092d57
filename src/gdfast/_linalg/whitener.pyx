"""Inverse Hessians, kept as a matrix W with inverse(H) = W'W."""
cimport cython
from libc.math cimport INFINITY, hypot, sqrt
from libc.string cimport memcpy, memset

from gdfast._kernels.dispatch cimport kernels
from gdfast._linalg.vectors cimport clear_vector, dot, norm
from gdfast._runtime.memory cimport Arena, from_array, to_array
from gdfast._runtime.signals cimport check_signals

from numpy import empty

# This share of the Hessian's diagonal, or of the objective if that is smaller, is added to the
# diagonal of every Newton system. It keeps rounding from causing long steps in flat directions. In
# return, the Newton decrement may miss a decrease of about this share of the objective.
DAMPING = 1e-13

cdef double LOST_PIVOT = 1e-11  # A pivot below this share of its diagonal entry is largely damping.
# For an objective below this share of that entry, the missed decrease can exceed the default tol.
cdef double SMALL_OBJECTIVE = 1e-2

cdef enum:
    LINE = 8  # A cache line holds this many doubles.
    BAND = 32  # This many rows of a triangle are handled as one rectangle.
    STEP = 64  # This many rows are eliminated for each reading of the finished ones.
    POWER_STEPS = 2  # These find the condition within a factor of about two, which is enough.


@cython.no_gc
cdef class Whitener:
    """W may have fewer rows than columns. Steps then stay within the span of its rows.

    `condition` is the largest eigenvalue of the inverse of H with its diagonal scaled to 1, and
    `contraction` is the share of an error that one Newton step with this W may leave.
    """

    def __init__(self, const double[:, ::1] W, double condition, double contraction):
        cdef Py_ssize_t i
        self.allocate(W.shape[0], W.shape[1])
        self.stride, self.condition, self.contraction = self.size, condition, contraction
        self.W = self.arena.block(self.n_rows * self.size)
        for i in range(self.n_rows):
            memcpy(self.W + i * self.stride, &W[i, 0], self.size * sizeof(double))
        self.find_variances()

    cdef void allocate(self, Py_ssize_t n_rows, Py_ssize_t size) except *:
        self.arena, self.n_rows, self.size = Arena.__new__(Arena), n_rows, size
        self.whitened, self.variances = self.arena.vector(n_rows), self.arena.vector(size)

    cdef double whiten(self, const double* gradient) noexcept nogil:
        """Put W g in `whitened`. Its norm, which is returned, is the Newton decrement."""
        cdef Py_ssize_t m, top = 0
        while top < self.n_rows:
            m = min(BAND, self.n_rows - top)
            kernels.multiply(self.W + top * self.stride, self.stride, m,
                             top + m if self.triangular else self.size, gradient,
                             self.whitened + top)
            top += m
        return norm(self.whitened, self.n_rows)

    cdef double newton_step(self, const double* gradient, double* step) noexcept nogil:
        """step = -inverse(H) g. It returns the Newton decrement."""
        cdef double decrement = self.whiten(gradient)
        cdef Py_ssize_t j, m, top = 0
        clear_vector(step, self.size)
        while top < self.n_rows:
            m = min(BAND, self.n_rows - top)
            kernels.add_rows(self.W + top * self.stride, self.stride, m,
                             top + m if self.triangular else self.size, self.whitened + top, step)
            top += m
        for j in range(self.size):
            step[j] = -step[j]
        return decrement

    cdef void find_variances(self) noexcept nogil:
        """The diagonal of inverse(H)."""
        cdef Py_ssize_t m, top = 0
        clear_vector(self.variances, self.size)
        while top < self.n_rows:
            m = min(BAND, self.n_rows - top)
            kernels.add_squares(self.W + top * self.stride, self.stride, m,
                                top + m if self.triangular else self.size, self.variances)
            top += m

    @property
    def matrix(self):
        result = empty((self.n_rows, self.size))
        cdef double[:, ::1] out = result
        cdef Py_ssize_t i
        for i in range(self.n_rows):
            memcpy(&out[i, 0], self.W + i * self.stride, self.size * sizeof(double))
        return result

    def solve(self, gradient):
        """inverse(H) @ gradient."""
        cdef Arena arena = Arena.__new__(Arena)
        cdef double* right = arena.vector(self.size)
        cdef double* step = arena.vector(self.size)
        from_array(gradient, right, self.size)
        for j in range(self.size):
            right[j] = -right[j]
        self.newton_step(right, step)
        return to_array(step, self.size)


@cython.final
@cython.no_gc
cdef class Cholesky(Whitener):
    """A Cholesky factor that skips each column which is nearly a combination of earlier ones.

    Each row of the workspace `A` holds a row of the factor, and then a row of its inverse W.
    """

    def __init__(self, Py_ssize_t size):
        cdef Py_ssize_t half = (size + LINE - 1) // LINE * LINE
        self.allocate(size, size)
        self.stride, self.triangular = 2 * half + LINE, True  # Odd, to avoid cache conflicts.
        self.A = self.arena.block(half * self.stride)
        self.W = self.A + half
        self.pivots, self.diagonal = self.arena.block(size), self.arena.block(size)
        self.probe, self.image = self.arena.vector(size), self.arena.vector(size)

    cdef void resize(self, Py_ssize_t size) noexcept nogil:
        """Prepare for a matrix of another size, which must not exceed the original size."""
        cdef Py_ssize_t i, half = (size + LINE - 1) // LINE * LINE
        self.size, self.n_rows, self.W = size, size, self.A + half
        for i in range(half):
            memset(self.A + i * self.stride, 0, 2 * half * sizeof(double))

    cdef int factor(self, const double* H, Py_ssize_t stride, const double* shift,
                    double floor) except -1 nogil:
        """Factor H + diag(shift), skipping pivots of at most `floor` times their diagonal entry.

        Only the upper triangle is read, and `shift` may be NULL.
        """
        cdef Py_ssize_t i, top = 0, size = self.size
        cdef double deadline = 0
        cdef double* row
        for i in range(size):
            row = self.A + i * self.stride
            memcpy(row + i, H + i * stride + i, (size - i) * sizeof(double))
            memset(self.W + i * self.stride, 0, (i // LINE + 1) * LINE * sizeof(double))
            self.W[i * self.stride + i] = 1
            if shift != NULL:
                row[i] += shift[i]
            self.diagonal[i] = row[i]
            self.pivots[i] = max(floor * row[i], 0)
        while top < size:
            kernels.eliminate(self.A, self.stride, size, top, min(top + STEP, size), self.pivots)
            top += STEP
            if size > 256:
                check_signals(&deadline)
        self.n_skipped = 0
        for i in range(size):
            if self.is_skipped(i):
                # This row of W is a null vector. Keep it in the unused lower triangle of the
                # factor, and zero it in W so that steps leave the column alone.
                self.n_skipped += 1
                memcpy(self.A + i * self.stride, self.W + i * self.stride, i * sizeof(double))
                memset(self.W + i * self.stride, 0, (i + 1) * sizeof(double))
        return 0

    cdef double append(self, const double* column, double diagonal) noexcept nogil:
        """Extend W for a last row and column of H, given as a padded vector. It returns the pivot.

        This and `remove` take n^2 operations and not n^3. They keep only W and `diagonal` right.
        """
        cdef Py_ssize_t i, n = self.size
        cdef double* row = self.W + n * self.stride
        cdef double pivot = diagonal - self.newton_step(column, self.image) ** 2
        cdef double scale = 1 / sqrt(pivot) if pivot > 0 else 0
        for i in range(n):
            row[i] = self.image[i] * scale
        for i in range(n // BAND * BAND, n):  # Products read each band as a whole rectangle.
            self.W[i * self.stride + n] = 0
        row[n], self.diagonal[n] = scale, diagonal
        self.size = self.n_rows = n + 1
        return pivot

    cdef void remove(self, Py_ssize_t place) noexcept nogil:
        """Take a row and a column out of H.

        Givens rotations gather that column of W in one row, which is dropped with the column.
        """
        cdef Py_ssize_t i, j, n = self.size
        cdef double* spare = self.image
        cdef double* row
        cdef double* above
        cdef double length, cosine, sine, entry
        clear_vector(spare, n)
        memcpy(spare, self.W + place * self.stride, (place + 1) * sizeof(double))
        for i in range(place + 1, n):
            row = self.W + i * self.stride
            above = row - self.stride
            length = hypot(spare[place], row[place])
            cosine, sine = spare[place] / length, row[place] / length
            for j in range(i + 1):
                entry = row[j]
                row[j] = cosine * entry - sine * spare[j]
                spare[j] = cosine * spare[j] + sine * entry
            memcpy(above, row, place * sizeof(double))
            memcpy(above + place, row + place + 1, (i - place) * sizeof(double))
            self.diagonal[i - 1] = self.diagonal[i]
        self.size = self.n_rows = n - 1

    cdef void drop_skipped(self) noexcept nogil:
        """Take the skipped rows and columns out of H. Like `remove`, it keeps only W right."""
        cdef Py_ssize_t i, j, length, count = 0
        cdef double* row
        for i in range(self.size):
            self.image[i] = self.is_skipped(i)
            if self.image[i]:
                continue
            row, length = self.W + count * self.stride, 0
            for j in range(i + 1):
                if not self.image[j]:
                    row[length] = self.W[i * self.stride + j]
                    length += 1
            self.diagonal[count] = self.diagonal[i]
            count += 1
        clear_vector(self.image, self.size)
        self.size = self.n_rows = count

    cdef bint is_skipped(self, Py_ssize_t i) noexcept nogil:
        return self.A[i * self.stride + i] == 0

    cpdef bint hides_gain(self, double value) noexcept nogil:
        """Whether damping dominates a pivot, and could hide a notable decrease of this value."""
        cdef Py_ssize_t i
        for i in range(self.size):
            if self.pivots[i] < LOST_PIVOT * self.diagonal[i] and (
                    value < SMALL_OBJECTIVE * self.diagonal[i]):
                return True
        return False

    cdef void estimate_condition(self, double enough) noexcept nogil:
        """Find the variances, then the condition by power iteration from the worst column.

        The trace is an upper bound on the condition. If it is below `enough`, it is used instead.
        """
        cdef Py_ssize_t _, j, worst = 0
        cdef double length
        self.find_variances()
        self.condition = max(dot(self.variances, self.diagonal, self.size), 1)
        if self.condition < enough:
            return
        for j in range(self.size):
            if self.variances[j] * self.diagonal[j] > self.variances[worst] * self.diagonal[worst]:
                worst = j
        self.condition = max(self.variances[worst] * self.diagonal[worst], 1)
        clear_vector(self.probe, self.size)
        self.probe[worst] = sqrt(self.diagonal[worst])
        for _ in range(POWER_STEPS):
            self.newton_step(self.probe, self.image)
            for j in range(self.size):
                self.probe[j] = self.diagonal[j] * self.image[j]
            length = sqrt(kernels.dot(self.probe, self.image, self.size))
            if length == 0:
                return
            if not length <= self.condition:
                self.condition = length
            for j in range(self.size):
                self.probe[j] /= length

    def decompose(self, const double[:, ::1] H, double floor=0):
        """Factor a symmetric matrix, and return this object."""
        if H.shape[0] != self.size or H.shape[1] != self.size:
            raise ValueError(f"expected a square matrix of size {self.size}")
        with nogil:
            self.factor(&H[0, 0] if self.size else NULL, self.size, NULL, floor)
        return self

    def find_condition(self):
        with nogil:
            self.estimate_condition(0)
        return self.condition

    def trace(self):
        """That of inverse(H), once the condition has been found."""
        cdef double total = 0
        cdef Py_ssize_t j
        for j in range(self.size):
            total += self.variances[j]
        return total


@cython.final
@cython.no_gc
cdef class Product(Whitener):
    """The whitener `inner.W @ outer.W`, applied in two steps so that the product is never formed.

    Its variances are not computed, and are set to infinity.
    """

    cdef Whitener inner, outer

    def __init__(self, Whitener inner not None, Whitener outer not None):
        cdef Py_ssize_t j
        self.allocate(0, outer.size)
        self.inner, self.outer, self.condition = inner, outer, 1
        self.whitened = self.arena.vector(inner.size)
        for j in range(self.size):
            self.variances[j] = INFINITY

    cdef double whiten(self, const double* gradient) noexcept nogil:
        self.outer.whiten(gradient)
        return self.inner.whiten(self.outer.whitened)

    cdef double newton_step(self, const double* gradient, double* step) noexcept nogil:
        cdef double decrement
        self.outer.whiten(gradient)
        decrement = self.inner.newton_step(self.outer.whitened, self.whitened)
        clear_vector(step, self.size)
        kernels.add_rows(self.outer.W, self.outer.stride, self.outer.n_rows, self.size,
                         self.whitened, step)
        return decrement

    cdef void find_variances(self) noexcept nogil:
        pass
