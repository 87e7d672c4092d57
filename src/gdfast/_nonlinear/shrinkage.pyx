"""Whether a variable that is tiny for its scale is as good as zero, or has a tiny size of its own.

Steps, differences and noise are all measured on the scales, so none of them can tell. The values of
the function can: they change when a variable of the second kind moves by its own size.
"""
cimport cython
from libc.math cimport INFINITY, fabs, isfinite, sqrt

from gdfast._objectives.base cimport copy_vector

cdef double TINY = 1e-3  # of a scale; a larger variable is still found to 1000 tol of its own size
# Errors of 1e-9 in the other variables, which a converged run may have, change the function by
# this share of their stiffness.
cdef double NEGLIGIBLE = 1e-18
cdef double SHORT_MOVE = 1e-3  # of a whole move
cdef double SMOOTH = 0.03  # of the whole move's change: a short move that does more has met noise

cdef enum:
    LARGE_PROBES = 64  # without a dense Hessian, which would cost more than a probe per variable


@cython.final
cdef class Shrinkage:
    def __init__(self, Examiner examiner not None):
        self.examiner, self.function = examiner, examiner.function

    cdef bint lowers_scales(self, const Point* point) except -1 nogil:
        """Lower each scale that the function contradicts, at the examiner's point. True if any."""
        cdef Py_ssize_t j, n = self.function.size
        self.point, self.stiffness = point, 0
        for j in range(n):
            if fabs(point.x[j]) >= TINY * self.function.scales.of[j]:
                self.stiffness += self.examiner.stiffness_of(j)
        if not isfinite(self.stiffness):
            self.stiffness = 0
        self.probes_left = LARGE_PROBES if self.examiner.factor is None else 2 * n
        return self.search(0, n)

    cdef double move_of(self, Py_ssize_t j) noexcept nogil:
        """The way to zero, or the Newton step if that is longer. Only a tiny variable moves."""
        cdef double x = self.point.x[j], step = self.examiner.step[j]
        cdef double limit = TINY * self.function.scales.of[j]
        if fabs(x) >= limit:
            return 0
        return step if fabs(x) < fabs(step) < limit else -x

    cdef bint search(self, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
        """Move a range of variables together, and if that matters, each half of it."""
        cdef Py_ssize_t middle
        cdef double value, change
        cdef bint has_lowered
        while start < stop and not self.move_of(start):
            start += 1
        while start < stop and not self.move_of(stop - 1):
            stop -= 1
        if start == stop or not self.probes_left:
            return False
        self.probes_left -= 1
        value = self.value_after(start, stop, 1)
        change = fabs(value - self.point.value) if isfinite(value) else INFINITY
        if change <= (self.function.relative_noise * fabs(self.point.value)
                      + NEGLIGIBLE * self.stiffness):
            return False
        # Beside a minimum of exactly zero every change is large, however near the point comes.
        if isfinite(value) and min(value, self.point.value) == 0:
            return False
        if stop - start == 1:
            return self.lowers_scale(start, change)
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

    cdef bint lowers_scale(self, Py_ssize_t j, double change) except -1 nogil:
        """The new scale is the move that made this change, or more if rounding calls for that."""
        cdef double for_value = sqrt(fabs(self.point.value) / change)
        cdef double for_others = min(sqrt(self.stiffness / change), 1 / TINY)
        cdef double scale = fabs(self.move_of(j)) * max(1, for_value, for_others)
        if not scale < TINY * self.function.scales.of[j]:
            return False
        if not 0 < fabs(self.value_after(j, j + 1, SHORT_MOVE) - self.point.value) < (
                SMOOTH * change):
            return False
        self.function.lower_scale(j, scale)
        return True
