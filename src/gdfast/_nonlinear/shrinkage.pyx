"""Whether a variable that is tiny for its scale is as good as zero, or has a tiny size of its own.

Steps, differences and noise are all measured on the scales, so none of them can tell. The values of
the function can: they change when a variable of the second kind moves by its own size.
"""
cimport cython
from libc.math cimport INFINITY, fabs, isfinite, sqrt

from gdfast._linalg.vectors cimport copy_vector

cdef double TINY = 1e-3  # of a scale; a larger variable is still found to 1000 tol of its own size
# Errors of 1e-9 in the other variables, which a converged run may have, change the function by
# this share of their stiffness.
cdef double NEGLIGIBLE = 1e-18
cdef double SHORT_MOVE = 1e-3, SHORTEST_MOVE = 1e-10  # of a whole move
cdef double ABSORBED = 1e-18  # of a scale: a move that is lost in a sum with a term of that size
cdef double BESIDE_ZERO = 1e-100  # of a move: so near zero that any slope outweighs the curvature
cdef double VISIBLE = 100  # times the rounding of a value
cdef double STEEPEST = 30  # times the mean slope: a short move that shows more has met noise
cdef double STRIDE = 30, FURTHEST_MOVE = 1e15  # of the search for a move that has any effect
cdef double WIDER = 1e4  # times that move: a scale on which differences can see the slope

cdef enum:
    LARGE_PROBES = 64  # without a dense Hessian, which would cost more than a probe per variable


@cython.final
cdef class Shrinkage:
    def __init__(self, Examiner examiner not None):
        self.examiner, self.function = examiner, examiner.function

    cdef bint lowers_scales(self, const Point* point) except -1 nogil:
        """Lower each scale that the function contradicts, at the examiner's point. True if any."""
        cdef Py_ssize_t n = self.function.size
        cdef int takes_step
        self.point = point
        self.stiffness = self.stiffness_of_others()
        if not isfinite(self.stiffness):
            self.stiffness = 0
        for takes_step in range(2):
            self.takes_step = takes_step
            self.probes_left = LARGE_PROBES if self.examiner.factor is None else 2 * n
            if self.search(0, n):
                return True
        return False

    cdef bint raises_scales(self, const Point* point) except -1 nogil:
        """Raise the scale of each variable that is still zero only because it was moved too little.

        A start of zero says nothing of a variable's units, so differences may see no slope at all.
        """
        cdef Py_ssize_t j
        cdef double distance
        cdef bint has_raised = False
        self.point = point
        for j in range(0 if self.function.has_gradient else self.function.size):
            if point.x[j] == 0 and point.gradient[j] == 0 and self.function.scales.reached[j] <= 0:
                distance = self.distance_to_fall(j)
                if distance:
                    self.function.scales.widen(j, WIDER * distance)
                    self.function.steps[j] = distance
                    has_raised = True
        return has_raised

    cdef double distance_to_fall(self, Py_ssize_t j) except -1 nogil:
        """The shortest move of variable j that changes the value, if that is a fall. Else 0."""
        cdef double* moved = self.examiner.work
        cdef double above, below, distance = self.function.scales.of[j]
        cdef double visible = VISIBLE * self.function.noise(self.point.value)
        while distance < FURTHEST_MOVE:
            copy_vector(self.point.x, moved, self.function.size)
            moved[j] = distance
            above = self.function.value_at(moved) - self.point.value
            moved[j] = -distance
            below = self.function.value_at(moved) - self.point.value
            if not (fabs(above) <= visible and fabs(below) <= visible):
                return distance if above < -visible or below < -visible else 0
            distance *= STRIDE
        return 0

    cdef double stiffness_of_others(self) except? -1 nogil:
        """That of the variables which are not tiny.

        Without a Hessian it is measured, as a tiny variable may dominate the guessed diagonal.
        """
        cdef Py_ssize_t j, n_tiny = 0, n = self.function.size
        cdef const double* x = self.point.x
        cdef double total = 0
        cdef int side
        for j in range(n):
            if self.is_tiny(j):
                n_tiny += 1
            else:
                total += self.examiner.stiffness_of(j)
        if self.examiner.factor is not None or n_tiny == 0 or n_tiny == n:
            return total
        total = 0
        for side in range(2):
            self.function.scales.nudge(x, SHORT_MOVE if side else -SHORT_MOVE, self.examiner.work)
            for j in range(n):
                if self.is_tiny(j):
                    self.examiner.work[j] = x[j]
            total += self.function.value_at(self.examiner.work) - self.point.value
        return fabs(total) / SHORT_MOVE / SHORT_MOVE

    cdef bint is_tiny(self, Py_ssize_t j) noexcept nogil:
        return fabs(self.point.x[j]) < TINY * self.function.scales.of[j]

    cdef double move_of(self, Py_ssize_t j) noexcept nogil:
        """A tiny variable goes to zero. One that is far below its own size `takes_step` instead."""
        cdef double x = self.point.x[j], step = self.examiner.step[j]
        cdef double limit = TINY * self.function.scales.of[j]
        if self.takes_step:
            return step if 2 * fabs(x) < fabs(step) < limit else 0
        return -x if self.is_tiny(j) else 0

    cdef bint search(self, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
        """Move a range of variables together, and if that matters, each half of it."""
        cdef Py_ssize_t middle
        cdef double value
        cdef bint has_lowered
        while start < stop and not self.move_of(start):
            start += 1
        while start < stop and not self.move_of(stop - 1):
            stop -= 1
        if start == stop or not self.probes_left:
            return False
        self.probes_left -= 1
        value = self.value_after(start, stop, 1)
        if self.change_to(value) <= (self.function.relative_noise * fabs(self.point.value)
                                     + NEGLIGIBLE * self.stiffness):
            return False
        # Beside a minimum of exactly zero every change is large, however near the point comes.
        if self.takes_step and self.point.value == 0 < value:
            return False
        if not self.takes_step and value == 0 and self.is_level_at_zero(start, stop):
            return False
        if stop - start == 1:
            return self.lowers_scale(start, value)
        middle = (start + stop) // 2
        has_lowered = self.search(start, middle)
        return self.search(middle, stop) or has_lowered

    cdef double value_after(self, Py_ssize_t start, Py_ssize_t stop, double share) except? -1 nogil:
        """The value after a range of variables has made this share of their moves."""
        cdef double* moved = self.examiner.work
        cdef Py_ssize_t j
        copy_vector(self.point.x, moved, self.function.size)
        for j in range(start, stop):
            moved[j] += share * self.move_of(j)
        return self.function.value_at(moved)

    cdef bint is_level_at_zero(self, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
        """Whether the function, which is zero after the last whole moves, has no slope there."""
        cdef double* moved = self.examiner.work
        cdef double share
        cdef Py_ssize_t j
        cdef int side
        if self.function.has_gradient:
            self.function.gradient_at(moved, self.function.ahead)
            for j in range(start, stop):
                if self.move_of(j) and self.function.ahead[j]:
                    return False
            return True
        for side in range(2):
            share = BESIDE_ZERO if side else -BESIDE_ZERO
            for j in range(start, stop):
                if self.move_of(j):
                    moved[j] = share * self.move_of(j)
            if self.function.value_at(moved) < 0:
                return False
        return True

    cdef bint lowers_scale(self, Py_ssize_t j, double value) except -1 nogil:
        """The new scale is the move that led to this value, or more if rounding calls for that."""
        cdef double change = self.change_to(value)
        cdef double for_value = sqrt(fabs(self.point.value) / change)
        cdef double for_others = min(sqrt(self.stiffness / change), 1 / TINY)
        cdef double scale = fabs(self.move_of(j)) * max(1, for_value, for_others)
        if scale < TINY * self.function.scales.of[j] and self.is_smooth(
                j, value < self.point.value):
            self.function.scales.lower(j, scale)
            return True
        return False

    cdef bint is_smooth(self, Py_ssize_t j, bint is_downhill) except -1 nogil:
        """Whether a short move, halfway along the whole one, changes the value in proportion.

        A variable on its way down may end far smaller still. If the function adds it to a term of
        its old scale, it would find only rounding there, so the move is short enough to show that.
        """
        cdef double middle = self.value_after(j, j + 1, 0.5), share = SHORT_MOVE
        cdef double half = fabs(middle - self.point.value), change
        if is_downhill:
            share = max(ABSORBED * self.function.scales.of[j] / fabs(self.move_of(j)),
                        VISIBLE * self.function.relative_noise * fabs(middle) / half)
            share = min(max(share, SHORTEST_MOVE), SHORT_MOVE)
        change = fabs(self.value_after(j, j + 1, 0.5 + share) - middle)
        return 0 < change < STEEPEST * share * half

    cdef double change_to(self, double value) noexcept nogil:
        """Leaving the domain counts as an infinite change."""
        return fabs(value - self.point.value) if isfinite(value) else INFINITY
