"""The step of Levenberg and Marquardt: minimise |r + J s|^2 + damping |units * s|^2 in a box.

J is factored once as Q R. Every damping and every set of held unknowns then needs only R and
z = Q'r. Both factorisations are modified Gram-Schmidt, which is backward stable for least squares
if the right side is treated as one more column (Bjorck, 1967).
"""
cimport cython
from libc.math cimport copysign, fabs, sqrt
from libc.string cimport memcpy, memset

from gdfast._linalg.vectors cimport add_scaled, dot, norm
from gdfast._runtime.memory cimport to_array

cdef double ROUNDING = 1e-15  # of a column: a smaller remainder makes it dependent
cdef double SMALLEST_PIVOT = 1e-300  # its reciprocal must be finite
cdef double RADIUS_SLACK = 0.1  # a damped step may miss the radius by this share
cdef double LEAST_DAMPING = 1e-28  # less would change no singular value that R resolves

cdef enum:
    BLOCK_ROUNDS = 5  # after these, one unknown changes sides per round, which cannot cycle
    DAMPING_ROUNDS = 30


cdef inline double normalise(double* column, Py_ssize_t size, double negligible) noexcept nogil:
    """Give the column length 1 and return its old length, or make both zero if it is negligible."""
    cdef Py_ssize_t i
    cdef double length = norm(column, size), factor = 1 / length
    if not length > max(negligible, SMALLEST_PIVOT):
        memset(column, 0, size * sizeof(double))
        return 0
    for i in range(size):
        column[i] *= factor
    return length


cdef inline double remove(const double* direction, double* vector, Py_ssize_t size) noexcept nogil:
    """Take the component along a unit vector out of the vector, and return it."""
    cdef double component = dot(direction, vector, size)
    add_scaled(-component, direction, vector, size)
    return component


@cython.final
@cython.no_gc
cdef class DampedLeastSquares:
    """For m residuals and n unknowns. Set the positive `units`, and call `factor` first."""

    def __init__(self, Py_ssize_t m, Py_ssize_t n):
        cdef Arena arena = Arena.__new__(Arena)
        self.arena, self.m, self.n = arena, m, n
        self.units, self.lower, self.upper = arena.block(n), arena.block(n), arena.block(n)
        self.u, self.image, self.work = arena.block(n), arena.block(n), arena.block(n)
        self.side, self.free = <int*>arena.block(n), <Py_ssize_t*>arena.block(n)
        self.R, self.triangle = arena.block(n * n), arena.block(n * n)
        self.basis, self.rest = arena.block(2 * n * n), arena.block(max(m, 2 * n))
        self.Q = arena.block((n + 1) * m)

    cdef void factor(self, const double* columns, const double* negligible, const double* r,
                     double* z) noexcept nogil:
        """Factor J, and find z. A column is dependent if a `negligible` length is left of it."""
        cdef Py_ssize_t j, k, m = self.m, n = self.n
        cdef double* direction
        memcpy(self.Q, columns, n * m * sizeof(double))
        memcpy(self.Q + n * m, r, m * sizeof(double))
        for k in range(n):
            direction = self.Q + k * m
            self.R[k * n + k] = normalise(direction, m, negligible[k]) / self.units[k]
            # No product waits for another, so the processor overlaps them.
            for j in range(k + 1, n + 1):
                self.rest[j] = dot(direction, self.Q + j * m, m)
            for j in range(k + 1, n):
                add_scaled(-self.rest[j], direction, self.Q + j * m, m)
                self.R[j * n + k] = self.rest[j] / self.units[j]
            z[k] = self.rest[n]
            if k + 1 < n:
                add_scaled(-z[k], direction, self.Q + n * m, m)
        self.damping = -1

    cdef void project(self, const double* values, double* z) noexcept nogil:
        """z = Q' values."""
        cdef Py_ssize_t k, m = self.m
        memcpy(self.rest, values, m * sizeof(double))
        for k in range(self.n):
            z[k] = remove(self.Q + k * m, self.rest, m)

    cdef void limit(self, const double* x, const double* lower, const double* upper) noexcept nogil:
        """Keep x + s in this box. The first guess is that an unknown at a bound stays there."""
        cdef Py_ssize_t j
        for j in range(self.n):
            self.lower[j] = (lower[j] - x[j]) * self.units[j]
            self.upper[j] = (upper[j] - x[j]) * self.units[j]
            self.side[j] = -1 if x[j] == lower[j] else x[j] == upper[j]
        self.is_bounded, self.damping = True, -1

    cdef void solve(self, const double* z, double damping) noexcept nogil:
        """Find u. Block principal pivoting (Judice and Pires, 1994) decides which are held."""
        cdef Py_ssize_t j, rounds
        for rounds in range(BLOCK_ROUNDS + 10 * self.n):
            if damping != self.damping:
                self.factor_free(damping)
            for j in range(self.n):
                self.u[j] = self.lower[j] if self.side[j] < 0 else self.upper[j]
            self.solve_free(z)
            if not (self.is_bounded and self.change_sides(z, rounds >= BLOCK_ROUNDS)):
                return
            self.damping = -1
        self.factor_free(damping)  # Only rounding can keep an unknown changing sides.
        for j in range(self.n):
            self.u[j] = min(max(self.u[j], self.lower[j]), self.upper[j])

    cdef void shorten(self, const double* z, double radius) noexcept nogil:
        """From the undamped solution, find the damping that brings |u| within the radius.

        This is Newton's method on 1 / |u|, which is nearly linear in the damping (More, 1978).
        """
        cdef Py_ssize_t _, k
        cdef double length = norm(self.u, self.n), damping = 0, low = 0, high
        if length <= (1 + RADIUS_SLACK) * radius:
            return
        high = norm(self.R, self.n * self.n) * norm(z, self.n) / radius
        for _ in range(DAMPING_ROUNDS):
            for k in range(self.n_free):
                self.work[k] = self.u[self.free[k]] / length
            self.substitute_forward(self.work, 0)
            damping += (length - radius) / radius / dot(self.work, self.work, self.n_free)
            if not low < damping < high:
                damping = max(high / 1000, sqrt(low) * sqrt(high))
            self.solve(z, damping)
            length = norm(self.u, self.n)
            if fabs(length - radius) <= RADIUS_SLACK * radius:
                return
            if not length < radius:
                low = damping
            elif damping > LEAST_DAMPING:
                high = damping
            else:
                return
        self.solve(z, high)

    cdef double gain(self, const double* z, double size) noexcept nogil:
        """(|z|^2 - |z + R u|^2) / size^2: the share of a sum of squares that u should remove."""
        cdef Py_ssize_t i
        cdef double change, total = 0
        self.multiply()
        for i in range(self.n if size else 0):
            change = self.image[i] / size
            total -= change * (2 * z[i] / size + change)
        return total

    cdef void invert(self, double factor, double* out) noexcept nogil:
        """An L for which L L' is factor^2 inverse(J'J), with rows of zeros for held unknowns."""
        cdef Py_ssize_t a, n = self.n
        cdef double* row
        memset(out, 0, n * n * sizeof(double))
        for a in range(self.n_free):
            row = out + self.free[a] * n
            row[a] = factor / self.units[self.free[a]]
            self.substitute_forward(row, a)

    cdef void scale_unit(self, Py_ssize_t j, double factor) noexcept nogil:
        """Make a change of unknown j count this many times as much in the length of a step."""
        cdef Py_ssize_t k
        for k in range(j + 1):
            self.R[j * self.n + k] /= factor
        self.units[j] *= factor
        self.lower[j] *= factor
        self.upper[j] *= factor
        self.damping = -1

    cdef void factor_free(self, double damping) noexcept nogil:
        """Row i of R and damping row i alternate, so column j ends after 2 j + 2 entries."""
        cdef Py_ssize_t i, j, k, n = self.n, count = 0
        cdef double negligible
        cdef double* column
        for j in range(n):
            if not self.side[j]:
                self.free[count] = j
                count += 1
        self.n_free, self.damping, self.rank = count, damping, 0
        self.T = self.R if count == n and damping == 0 else self.triangle
        for k in range(count):
            if self.T != self.R:
                j, column = self.free[k], self.basis + 2 * n * k
                for i in range(j + 1):
                    column[2 * i], column[2 * i + 1] = self.R[j * n + i], 0
                negligible = 0 if damping else ROUNDING * norm(self.R + j * n, j + 1)
                column[2 * j + 1] = sqrt(damping)
                for i in range(k):
                    self.T[k * n + i] = remove(self.basis + 2 * n * i, column, 2 * self.free[i] + 2)
                self.T[k * n + k] = normalise(column, 2 * j + 2, negligible)
            self.rank += self.T[k * n + k] != 0

    cdef void solve_free(self, const double* z) noexcept nogil:
        """Find the free entries of u, given the held ones. That of a dependent column is zero."""
        cdef Py_ssize_t i, j, k, n = self.n
        if self.T == self.R:
            memcpy(self.work, z, n * sizeof(double))
        else:
            for i in range(n):
                self.rest[2 * i], self.rest[2 * i + 1] = z[i], 0
            for j in range(n):
                for i in range(j + 1 if self.side[j] else 0):
                    self.rest[2 * i] += self.R[j * n + i] * self.u[j]
            for k in range(self.n_free):
                self.work[k] = remove(self.basis + 2 * n * k, self.rest, 2 * self.free[k] + 2)
        self.substitute_back(self.work)
        for k in range(self.n_free):
            self.u[self.free[k]] = -self.work[k]

    cdef void solve_with_growth(self, const double* z) noexcept nogil:
        """Find free entries of u whose image has entries of the sizes in z, and that are long.

        Each sign is chosen so that nothing cancels, as in LINPACK's estimate of a condition number.
        So u cannot miss the direction that the columns determine least.
        """
        cdef Py_ssize_t k, n = self.n
        cdef double* v = self.work
        memset(v, 0, n * sizeof(double))
        for k in range(self.n_free - 1, -1, -1):
            v[k] += copysign(z[k], v[k] or z[k])
            v[k] = v[k] / self.T[k * n + k] if self.T[k * n + k] else 0
            add_scaled(-v[k], self.T + k * n, v, k)
            self.u[self.free[k]] = -v[k]

    cdef bint change_sides(self, const double* z, bint only_first) noexcept nogil:
        """Hold the unknowns that passed a limit, and free those that pull away from theirs."""
        cdef Py_ssize_t j, n = self.n
        cdef int side
        cdef bint has_changed = False
        if self.n_free < n:
            self.multiply()
            add_scaled(1, z, self.image, n)
        for j in range(n):
            side = self.side[j]
            if not side:
                side = -1 if self.u[j] < self.lower[j] else self.u[j] > self.upper[j]
            elif self.lower[j] < self.upper[j] and side * (
                    dot(self.R + j * n, self.image, j + 1) + self.damping * self.u[j]) > 0:
                side = 0
            if side != self.side[j]:
                self.side[j], has_changed = side, True
                if only_first:
                    break
        return has_changed

    cdef void multiply(self) noexcept nogil:
        """image = R u."""
        cdef Py_ssize_t j
        for j in range(self.n):
            self.image[j] = 0
            add_scaled(self.u[j], self.R + j * self.n, self.image, j + 1)

    cdef void substitute_back(self, double* v) noexcept nogil:
        """v = solve(T, v)."""
        cdef Py_ssize_t k, n = self.n
        for k in range(self.n_free - 1, -1, -1):
            v[k] = v[k] / self.T[k * n + k] if self.T[k * n + k] else 0
            add_scaled(-v[k], self.T + k * n, v, k)

    cdef void substitute_forward(self, double* v, Py_ssize_t first) noexcept nogil:
        """v = solve(T', v), for a v that is zero before the first entry."""
        cdef Py_ssize_t k, n = self.n
        for k in range(first, self.n_free):
            v[k] -= dot(self.T + k * n + first, v + first, k - first)
            v[k] = v[k] / self.T[k * n + k] if self.T[k * n + k] else 0


def bounded_step(const double[:, ::1] columns, const double[::1] residuals,
                 const double[::1] lower, const double[::1] upper, double damping):
    """The s between the limits that minimises |residuals + s @ columns|^2 + damping |s|^2."""
    cdef Py_ssize_t j, n = columns.shape[0], m = columns.shape[1]
    cdef DampedLeastSquares problem = DampedLeastSquares(m, n)
    cdef double* zeros = problem.arena.block(n)
    cdef double* z = problem.arena.block(n)
    for j in range(n):
        problem.units[j] = 1
    problem.factor(&columns[0, 0], zeros, &residuals[0], z)
    problem.limit(zeros, &lower[0], &upper[0])
    problem.solve(z, damping)
    return to_array(problem.u, n)
