"""The Newton step under an l1 penalty: the exact minimum of the quadratic model plus the penalty.

Coordinate descent finds the support quickly, but crawls on correlated columns. So it alternates
with a linear solve on the support, cut short where a coefficient would change sign.
"""
cimport cython
from libc.math cimport copysign, fabs

from gdfast._objectives.base cimport Point, add_scaled, clear_vector
from gdfast._objectives.hessians cimport Hessians
from gdfast._objectives.whitener cimport Cholesky
from gdfast._runtime.memory cimport Arena
from gdfast._runtime.signals cimport check_signals

cdef double DAMPING = 1e-13  # dependent columns then get a long step, which ends on a zero
cdef double SLACK = 1e-12  # a slope may exceed its penalty by this share, for rounding

cdef enum:
    SWEEPS = 10  # per round; they cost about as much as a solve
    MAX_ROUNDS = 2000


@cython.final
@cython.no_gc
cdef class ProximalStep:
    """`finished` says that the model's optimality conditions hold."""

    cdef int solve(self, Hessians hessians, const Point* point, double* step) except -1 nogil:
        cdef Py_ssize_t _, j, k, rounds = 0, size = hessians.size
        cdef double gain, first_gain
        cdef bint is_whole = True
        if size > self.capacity:
            with gil:
                self.reserve(size)
        self.H, self.size, self.least_pivot, self.finished = hessians.H, size, 1, False
        for k in range(size):
            j = k if hessians.index == NULL else hessians.index[k]
            self.x[k], self.slope[k] = point.x[j], point.gradient[j]
            self.l1[k] = hessians.rows.shrinkage[j]
        while not self.finished and rounds < MAX_ROUNDS:
            # Sweeps would undo the zero that a cut solve has just found, so mostly solve again.
            if is_whole or rounds % 4 == 0:
                first_gain = gain = self.sweep()
                for _ in range(SWEEPS - 1):
                    if gain > 1e-6 * first_gain:
                        gain = self.sweep()
            is_whole = self.solve_on_support()
            self.finished = is_whole and self.is_optimal()
            rounds += 1
            check_signals(&self.deadline)
        clear_vector(step, hessians.rows.size)
        for k in range(size):
            j = k if hessians.index == NULL else hessians.index[k]
            step[j] = self.x[k] - point.x[j]
        return 0

    cdef int reserve(self, Py_ssize_t size) except -1:
        self.arena, self.factor, self.capacity = Arena.__new__(Arena), Cholesky(size), size
        self.x, self.slope = self.arena.vector(size), self.arena.vector(size)
        self.right, self.change = self.arena.vector(size), self.arena.vector(size)
        self.l1, self.reduced = self.arena.block(size), self.arena.block(size * size)
        self.support = <Py_ssize_t*>self.arena.block(size)
        return 0

    cdef void move(self, Py_ssize_t j, double target) noexcept nogil:
        if target != self.x[j]:
            add_scaled(target - self.x[j], self.H + j * self.size, self.slope, self.size)
            self.x[j] = target

    cdef double sweep(self) noexcept nogil:
        """Minimise over each parameter in turn. It returns about twice the gain."""
        cdef double diagonal, pull, target, gain = 0
        cdef Py_ssize_t j
        for j in range(self.size):
            diagonal = self.H[j * (self.size + 1)]
            pull = diagonal * self.x[j] - self.slope[j]
            if fabs(pull) <= self.l1[j] * (1 + SLACK):
                target = 0 if self.l1[j] or diagonal > 0 else self.x[j]
            elif diagonal > 0:
                target = (pull - copysign(self.l1[j], pull)) / diagonal
            else:
                continue
            gain += diagonal * (target - self.x[j]) * (target - self.x[j])
            self.move(j, target)
        return gain

    cdef bint solve_on_support(self) except -1 nogil:
        """False if a coefficient reached zero on the way."""
        cdef Py_ssize_t a, b, j, count = 0, blocker = -1
        cdef double length = 1
        for j in range(self.size):
            if (self.x[j] or not self.l1[j]) and self.H[j * (self.size + 1)] > 0:
                self.support[count] = j
                count += 1
        clear_vector(self.right, self.capacity)
        for a in range(count):
            j = self.support[a]
            self.right[a] = self.slope[j] + copysign(self.l1[j], self.x[j])
            for b in range(a, count):
                self.reduced[a * count + b] = self.H[j * self.size + self.support[b]]
            self.reduced[a * (count + 1)] *= 1 + DAMPING
        self.factor.resize(count)
        self.factor.factor(self.reduced, count, NULL, 0)
        self.factor.newton_step(self.right, self.change)
        for a in range(count):
            j = self.support[a]
            self.least_pivot = min(self.least_pivot,
                                   self.factor.pivots[a] / self.factor.diagonal[a])
            if self.l1[j] and self.change[a] / self.x[j] * length < -1:
                length, blocker = -self.x[j] / self.change[a], a
        for a in range(count):
            j = self.support[a]
            self.move(j, 0 if a == blocker else self.x[j] + length * self.change[a])
        return blocker < 0

    cdef bint is_optimal(self) noexcept nogil:
        """The support is solved for, so only the zeros need a look."""
        cdef Py_ssize_t j
        for j in range(self.size):
            if (self.x[j] == 0 and self.l1[j] and self.H[j * (self.size + 1)] > 0
                    and fabs(self.slope[j]) > self.l1[j] * (1 + SLACK) + 1e-15):
                return False
        return True
