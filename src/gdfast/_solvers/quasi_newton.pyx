"""BFGS and L-BFGS (Nocedal and Wright, 2006, chapters 6 and 7).

They learn the inverse Hessian from each step's change s in x and change y in the gradient.
"""
cimport cython
from libc.math cimport fabs, isfinite, sqrt
from libc.string cimport memcpy, memset

from gdfast._kernels.dispatch cimport kernels
from gdfast._linalg.vectors cimport add_scaled, copy_vector, dot
from gdfast._linalg.whitener cimport Whitener
from gdfast._runtime.memory cimport Arena, from_array
from gdfast._solvers.newton cimport Direction
from gdfast._solvers.objective cimport Point

cdef double FIRST_MOVE = 0.1  # With no curvature known, x moves by this share of its scale.


@cython.no_gc
cdef class QuasiNewton(Direction):
    """Until it has learned something, it goes downhill in units of `scale` (None or 0: ones)."""

    def __init__(self, Py_ssize_t size, scale):
        cdef Py_ssize_t j
        self.arena, self.size = Arena.__new__(Arena), size
        self.diagonal = self.arena.vector(size)
        self.s, self.y = self.arena.vector(size), self.arena.vector(size)
        if scale is not None:
            from_array(scale, self.diagonal, size)
        for j in range(size):
            self.diagonal[j] = self.diagonal[j] * self.diagonal[j] or 1

    cdef int propose(self, const Point* point, double* step) except -1 nogil:
        cdef double largest = 0
        cdef Py_ssize_t j
        if self.n_updates:
            self.apply(point.gradient, step)
            return 0
        for j in range(self.size):
            largest = max(largest, fabs(point.gradient[j]) * sqrt(self.diagonal[j]))
        for j in range(self.size):
            step[j] = -FIRST_MOVE * self.diagonal[j] * (point.gradient[j] / (largest or 1))
        return 0

    cdef int learn(self, const Point* before, const Point* after) except -1 nogil:
        cdef double curvature
        cdef Py_ssize_t j
        for j in range(self.size):
            self.s[j] = after.x[j] - before.x[j]
            self.y[j] = after.gradient[j] - before.gradient[j]
        curvature = dot(self.s, self.y, self.size)
        if curvature > 0 and isfinite(1 / curvature):  # Otherwise no definite matrix fits s and y.
            self.update(curvature)
            self.n_updates += 1
        return 0

    cdef bint recover(self, const Point* point) except -1 nogil:
        cdef bint had_learned = self.n_updates > 0
        self.n_updates = 0
        return had_learned

    cdef void apply(self, const double* gradient, double* step) noexcept nogil:
        """step = -inverse(H) @ gradient."""
        pass

    cdef void update(self, double curvature) noexcept nogil:
        """Take in `s` and `y`, whose product is the curvature."""
        pass

    cdef void adopt(self, Whitener inverse) noexcept nogil:
        """Start again from an inverse Hessian that was really computed."""
        pass

    cdef bint has_moved(self, Py_ssize_t j) noexcept nogil:
        """False if a bound kept variable j still, so that the step says nothing of its scale."""
        return self.is_held == NULL or self.s[j] != 0

    cdef double weighted_square(self, const double* v) noexcept nogil:
        cdef double total = 0
        cdef Py_ssize_t j
        for j in range(self.size):
            total += self.diagonal[j] * v[j] * v[j] if self.has_moved(j) else 0
        return total


@cython.final
@cython.no_gc
cdef class Dense(QuasiNewton):
    """BFGS on the whole inverse."""

    def __init__(self, Py_ssize_t size, scale):
        QuasiNewton.__init__(self, size, scale)
        self.stride = (size + 7) // 8 * 8
        self.inverse, self.image = self.arena.block(size * self.stride), self.arena.vector(size)

    cdef void apply(self, const double* gradient, double* step) noexcept nogil:
        cdef Py_ssize_t j
        kernels.multiply(self.inverse, self.stride, self.size, self.size, gradient, step)
        for j in range(self.size):
            step[j] = -step[j]

    cdef void update(self, double curvature) noexcept nogil:
        cdef Py_ssize_t i, size = self.size
        cdef double gain
        if not self.n_updates:
            gain = curvature / self.weighted_square(self.y)
            memset(self.inverse, 0, size * self.stride * sizeof(double))
            for i in range(size):
                self.inverse[i * self.stride + i] = gain * self.diagonal[i]
        kernels.multiply(self.inverse, self.stride, size, size, self.y, self.image)
        gain = 1 + dot(self.y, self.image, size) / curvature
        for i in range(size):
            add_scaled((gain * self.s[i] - self.image[i]) / curvature, self.s,
                       self.inverse + i * self.stride, size)
            add_scaled(-self.s[i] / curvature, self.image,
                       self.inverse + i * self.stride, size)

    cdef void adopt(self, Whitener inverse) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.size):
            if self.is_held != NULL and self.is_held[j]:  # The given inverse knows nothing of it.
                self.diagonal[j] = self.inverse[j * self.stride + j] or self.diagonal[j]
                memset(self.inverse + j * self.stride, 0, self.size * sizeof(double))
                self.inverse[j * self.stride + j] = self.diagonal[j]
                continue
            memset(self.y, 0, self.size * sizeof(double))
            self.y[j] = -1
            inverse.newton_step(self.y, self.image)
            copy_row(self.image, self.inverse + j * self.stride, self.size)
        self.n_updates = 1


@cython.no_gc
cdef class Limited(QuasiNewton):
    """L-BFGS, with an initial diagonal that is also learned (Gilbert and Lemarechal, 1989)."""

    def __init__(self, Py_ssize_t size, scale, Py_ssize_t memory):
        QuasiNewton.__init__(self, size, scale)
        self.memory, self.stride = memory, (size + 7) // 8 * 8
        self.past_s = self.arena.block(memory * self.stride)
        self.past_y = self.arena.block(memory * self.stride)
        self.inverses, self.shares = self.arena.block(memory), self.arena.block(memory)

    cdef void apply(self, const double* gradient, double* step) noexcept nogil:
        cdef Py_ssize_t _, size = self.size, kept = min(self.n_updates, self.memory)
        cdef Py_ssize_t k = self.n_updates % self.memory
        cdef double share
        copy_vector(gradient, step, size)
        for _ in range(kept):
            k = (k or self.memory) - 1
            self.shares[k] = dot(self.past_s + k * self.stride, step, size) * self.inverses[k]
            add_scaled(-self.shares[k], self.past_y + k * self.stride, step, size)
        self.apply_initial(step)
        for _ in range(kept):
            share = dot(self.past_y + k * self.stride, step, size) * self.inverses[k]
            add_scaled(-self.shares[k] - share, self.past_s + k * self.stride, step, size)
            k = k + 1 if k + 1 < self.memory else 0

    cdef void apply_initial(self, double* step) noexcept nogil:
        """Multiply by minus the initial inverse Hessian."""
        cdef Py_ssize_t j
        for j in range(self.size):
            step[j] *= -self.diagonal[j]

    cdef void update(self, double curvature) noexcept nogil:
        cdef Py_ssize_t k = self.n_updates % self.memory
        copy_row(self.s, self.past_s + k * self.stride, self.size)
        copy_row(self.y, self.past_y + k * self.stride, self.size)
        self.inverses[k] = 1 / curvature
        self.update_initial(curvature)

    cdef void update_initial(self, double curvature) noexcept nogil:
        cdef double gain = curvature / self.weighted_square(self.y)
        cdef double per_curvature = 1 / curvature, per_move, old, change, total = 0
        # One step says little about each of many variables.
        cdef double trust = min(max(20.0 / self.size, 0.25), 1)
        cdef Py_ssize_t j
        if not 0 < gain < 1e300:
            return
        # Rescale, then move towards the diagonal of the BFGS update of the Hessian itself.
        for j in range(self.size):
            self.diagonal[j] *= gain
            self.s[j] *= self.s[j] / self.diagonal[j]
            total += self.s[j]
        per_move = 1 / total
        for j in range(self.size):
            old = self.diagonal[j]
            change = old * self.y[j] * self.y[j] * per_curvature - self.s[j] * per_move
            self.diagonal[j] = old / max(1 + trust * change, 1e-8) if self.has_moved(j) else old

    cdef void adopt(self, Whitener inverse) noexcept nogil:
        cdef Py_ssize_t j
        inverse.find_variances()
        for j in range(self.size):
            if self.is_held == NULL or not self.is_held[j]:
                self.diagonal[j] = inverse.variances[j] or self.diagonal[j]
        self.n_updates = 0


@cython.final
cdef class Corrected(Limited):
    """An inverse Hessian from an earlier point or from a sample, corrected by the steps since.

    While it `rescales`, the latest step also sets its overall size.
    """

    cdef void apply_initial(self, double* step) noexcept nogil:
        cdef Py_ssize_t j
        copy_vector(step, self.y, self.size)
        self.base.newton_step(self.y, step)
        for j in range(self.size):
            step[j] *= self.gain

    cdef void update_initial(self, double curvature) noexcept nogil:
        cdef double length = self.base.whiten(self.y) if self.rescales else 0
        if length:
            self.gain = curvature / length / length

    cdef void adopt(self, Whitener inverse) noexcept nogil:
        self.n_updates, self.gain = 0, 1
        if inverse is not self.base:
            with gil:
                self.base = inverse


cdef inline void copy_row(const double* source, double* target, Py_ssize_t size) noexcept nogil:
    memcpy(target, source, size * sizeof(double))
