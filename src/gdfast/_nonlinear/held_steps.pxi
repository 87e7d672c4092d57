# What is the step of a quasi-Newton method when some variables are held?
#
# The method learns a Hessian B of all the variables, so that nothing is lost when one meets or
# leaves a bound. The step minimises g's + s'Bs / 2 with each held variable making its given move.
# The slopes g + Bs at its end then tell the face which variables to free.

cdef enum:
    MAX_QUASI_FACES = 8


cdef class HeldSteps:
    cdef QuasiNewton quasi
    cdef Face face
    cdef double* slopes

    def __init__(self, QuasiNewton quasi not None, Face face not None):
        self.quasi, self.face, self.slopes = quasi, face, face.arena.vector(face.size)
        quasi.is_held = face.is_held

    cdef int propose(self, const Point* point, double* step) except -1 nogil:
        """The model's minimum in the box, or failing that its minimum on the present face."""
        cdef Point free = Point(point.x, self.face.gradient, point.value)
        cdef int count
        self.face.hold_blocked(point)
        if not self.quasi.n_updates:
            return self.quasi.propose(&free, step)
        for count in range(MAX_QUASI_FACES):
            self.solve(step, count == 0)
            if not self.face.revise(self.slopes, step, False):
                break
        if not self.face.slope_along(step) < 0:
            self.face.hold_blocked(point)
            self.solve(step, True)
        return 0

    cdef int solve(self, double* step, bint is_new) except -1 nogil:
        """Set the step and the held variables' `slopes`. `is_new` says that B may have changed."""
        if not self.face.count_held():
            self.quasi.apply(self.face.point.gradient, step)
            return self.forget()
        if is_new:
            self.forget()
        return self.solve_held(step)

    cdef int forget(self) except -1 nogil:
        return 0

    cdef int solve_held(self, double* step) except -1 nogil:
        with gil:
            raise NotImplementedError


@cython.final
cdef class DenseHeldSteps(HeldSteps):
    """For BFGS. The forces on the held variables solve a system with their block of the inverse."""
    cdef Dense dense
    cdef Cholesky factor
    cdef double* block
    cdef double* misses
    cdef double* forces
    cdef Py_ssize_t* places

    def __init__(self, Dense quasi not None, Face face not None):
        cdef Py_ssize_t n = face.size
        HeldSteps.__init__(self, quasi, face)
        self.dense, self.factor, self.block = quasi, Cholesky(n), face.arena.block(n * n)
        self.misses, self.forces = face.arena.vector(n), face.arena.vector(n)
        self.places = <Py_ssize_t*>face.arena.block(n)

    cdef int solve_held(self, double* step) except -1 nogil:
        cdef Py_ssize_t i, j, k, count = 0, n = self.face.size, stride = self.dense.stride
        cdef const double* gradient = self.face.point.gradient
        copy_vector(gradient, self.slopes, n)
        self.face.zero_held(self.slopes)
        self.dense.apply(self.slopes, step)
        clear_vector(self.misses, n)
        for j in range(n):
            if self.face.is_held[j]:
                self.places[count], self.misses[count] = j, step[j] - self.face.move[j]
                count += 1
        for i in range(count):
            for k in range(i, count):
                self.block[i * count + k] = self.dense.inverse[
                    self.places[i] * stride + self.places[k]]
        self.factor.resize(count)
        self.factor.factor(self.block, count, NULL, LEAST_PIVOT)
        self.factor.newton_step(self.misses, self.forces)
        for i in range(count):
            add_scaled(self.forces[i], self.dense.inverse + self.places[i] * stride, step, n)
        for i in range(count):
            j = self.places[i]
            step[j], self.slopes[j] = self.face.move[j], gradient[j] + self.forces[i]
        return 0


@cython.final
cdef class LimitedHeldSteps(HeldSteps):
    """For L-BFGS, by its compact form (Byrd, Lu, Nocedal and Zhu, 1995).

    With D for its `diagonal`, B = inverse(D) - W inverse(N) W', where W = [Y, inverse(D) S] holds
    the past pairs. The step needs one system with K = N - W'DW, summed over the free variables.
    """
    cdef Limited limited
    cdef LU lu
    cdef double* K  # the rows and columns of Y come first, each by its place in the memory
    cdef double* right
    cdef double* weights
    cdef double* norms  # they scale each pair to a curvature of 1
    cdef double* in_K  # which variables K takes as held
    cdef double* work
    cdef bint has_K

    def __init__(self, Limited quasi not None, Face face not None):
        cdef Py_ssize_t size = 2 * quasi.memory
        HeldSteps.__init__(self, quasi, face)
        self.limited, self.lu, self.K = quasi, LU(size), face.arena.block(size * size)
        self.right, self.weights = face.arena.block(size), face.arena.block(size)
        self.norms = face.arena.block(quasi.memory)
        self.in_K, self.work = face.arena.vector(face.size), face.arena.vector(face.size)

    cdef int forget(self) except -1 nogil:
        self.has_K = False
        return 0

    cdef Py_ssize_t n_pairs(self) noexcept nogil:
        return min(self.limited.n_updates, self.limited.memory)

    cdef void multiply(self, const double* pairs, double* out) noexcept nogil:
        """Each scaled s, or each scaled y, times `work`."""
        cdef Py_ssize_t k
        for k in range(self.n_pairs()):
            out[k] = self.norms[k] * dot(pairs + k * self.limited.stride, self.work, self.face.size)

    cdef void form_K(self) noexcept nogil:
        cdef Py_ssize_t i, j, k, m = self.n_pairs(), n = self.face.size, size = 2 * m
        cdef Py_ssize_t oldest = self.limited.n_updates % m
        cdef const double* held = self.face.is_held
        cdef const double* D = self.limited.diagonal
        cdef const double* s
        cdef const double* y
        for i in range(m):
            self.norms[i] = sqrt(self.limited.inverses[i])
        for i in range(m):
            s, y = self.limited.past_s + i * self.limited.stride, (
                self.limited.past_y + i * self.limited.stride)
            for j in range(n):
                self.work[j] = (held[j] - 1) * self.norms[i] * y[j] * D[j]
            self.multiply(self.limited.past_y, self.K + i * size)
            self.K[i * size + i] -= 1
            for j in range(n):
                self.work[j] = held[j] * self.norms[i] * s[j] / D[j]
            self.multiply(self.limited.past_s, self.K + (m + i) * size + m)
            # Against an older y it is the sum over the held variables, and else minus the rest.
            for j in range(n):
                self.work[j] = held[j] * s[j]
                self.slopes[j] = self.work[j] - s[j]
            for k in range(m):
                s = self.work if (k + m - oldest) % m < (i + m - oldest) % m else self.slopes
                self.K[(m + i) * size + k] = self.K[k * size + m + i] = (
                    self.norms[i] * self.norms[k]
                    * dot(s, self.limited.past_y + k * self.limited.stride, n))
        copy_vector(held, self.in_K, n)
        self.has_K = True

    cdef void update_K(self) noexcept nogil:
        """Each variable that has been held or freed since adds a matrix of rank one."""
        cdef Py_ssize_t j, k, m = self.n_pairs(), stride = self.limited.stride
        cdef double change, D
        for j in range(self.face.size):
            change, D = self.face.is_held[j] - self.in_K[j], self.limited.diagonal[j]
            if not change:
                continue
            for k in range(m):
                self.weights[k] = self.norms[k] * self.limited.past_y[k * stride + j]
                self.weights[m + k] = self.norms[k] * self.limited.past_s[k * stride + j] / D
            for k in range(2 * m):
                add_scaled(change * D * self.weights[k], self.weights, self.K + 2 * m * k, 2 * m)
            self.in_K[j] = self.face.is_held[j]

    cdef int solve_held(self, double* step) except -1 nogil:
        cdef Py_ssize_t j, k, m = self.n_pairs(), n = self.face.size, stride = self.limited.stride
        cdef const double* gradient = self.face.point.gradient
        cdef const double* D = self.limited.diagonal
        if self.has_K:
            self.update_K()
        else:
            self.form_K()
        for j in range(n):  # this is the step that D alone would give
            self.work[j] = self.face.move[j] if self.face.is_held[j] else -D[j] * gradient[j]
        self.multiply(self.limited.past_y, self.right)
        for j in range(n):
            self.work[j] /= D[j]
        self.multiply(self.limited.past_s, self.right + m)
        self.lu.size = 2 * m
        if not self.lu.factor(self.K):
            m = 0
        else:
            self.lu.solve(self.right, self.weights)
        clear_vector(step, n)
        copy_vector(gradient, self.slopes, n)
        for k in range(m):
            add_scaled(self.weights[k] * self.norms[k], self.limited.past_y + k * stride,
                       self.slopes, n)
            add_scaled(self.weights[m + k] * self.norms[k], self.limited.past_s + k * stride,
                       step, n)
        for j in range(n):
            self.slopes[j] += (step[j] + self.face.move[j]) / D[j]
            step[j] = self.face.move[j] if self.face.is_held[j] else -D[j] * self.slopes[j]
        return 0
