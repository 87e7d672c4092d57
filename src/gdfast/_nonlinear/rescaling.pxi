# Is a short step short only because a variable's scale is wrong?
#
# A variable that is tiny for its scale may be zero for all purposes, or may have a tiny size of its
# own, as a variance can. Steps, differences and noise are all measured on the scales, so they
# cannot tell. The values can: they change when a variable of the second kind moves by its own size.

cdef double TINY = 1e-3  # of a scale; a larger variable is still found to 1000 tol of its own size
# Errors of 1e-9 in the other variables, which a converged run may have, change the function by
# this share of their scaled curvature.
cdef double NEGLIGIBLE = 1e-18
cdef double SHORT_MOVE = 1e-3, SHORTEST_MOVE = 1e-10  # of a whole move
cdef double ABSORBED = 1e-18  # of a scale: a move that is lost in a sum with a term of that size
cdef double BESIDE_ZERO = 1e-100  # of a move: so near zero that any slope outweighs the curvature
cdef double STEEPEST = 30  # a slope over a short move that is this many times the mean is noise
cdef double MOVE_GROWTH = 30, LONGEST_MOVE = 1e15  # in the search for a move that has any effect
cdef double SCALE_PER_MOVE = 1e4  # so that differences on the new scale can see the slope

cdef enum:
    MATRIX_FREE_PROBES = 64  # where no dense Hessian is formed, a probe per variable is too costly


@cython.final
cdef class Rescaling:
    cdef QuadraticModel model
    cdef Function function
    cdef double others_curvature  # the scaled curvature of the variables that are not tiny
    cdef Py_ssize_t probes_left
    cdef bint takes_step  # probes move variables by their Newton steps, and not to zero

    def __init__(self, QuadraticModel model not None):
        self.model, self.function = model, model.function

    cdef bint lowers_scales(self) except -1 nogil:
        """Lower each scale that the values contradict at the model's point. True if any was."""
        cdef Py_ssize_t n = self.function.size
        cdef int takes_step
        self.others_curvature = self.curvature_of_others()
        if not isfinite(self.others_curvature):
            self.others_curvature = 0
        for takes_step in range(2):
            self.takes_step = takes_step
            self.probes_left = 2 * n if self.model.is_dense else MATRIX_FREE_PROBES
            if self.search(0, n):
                return True
        return not self.function.has_gradient and self.finds_dip()

    cdef bint finds_dip(self) except -1 nogil:
        """Differences from zero, or from very near it, can step over a minimum with a tiny size."""
        cdef Py_ssize_t j, n = self.function.size
        self.probes_left = 8 * n + MATRIX_FREE_PROBES
        copy_vector(self.model.point.x, self.model.work, n)
        for j in range(n):
            if self.is_tiny(j) and (self.finds_dip_towards(j, 1) or self.finds_dip_towards(j, -1)):
                return True
        return False

    cdef bint finds_dip_towards(self, Py_ssize_t j, double side) except -1 nogil:
        """Move variable j ever less far to this side, until the rise is in proportion or unseen.

        A fall within the variable's own size is left to `search`, as zero may be the minimum.
        """
        cdef const Point* point = self.model.point
        cdef double move = NEIGHBOUR * self.function.scales.of[j], rise = NAN, before
        cdef double shortest = max(BESIDE_ZERO, 2 * SHORT_MOVE * fabs(point.x[j]))
        cdef double visible = (self.function.relative_noise * fabs(point.value)
                               + NEGLIGIBLE * self.others_curvature)
        if self.model.face is not None:
            move = min(move, room_for(self.function, j, point.x[j], side) / 2)
        if self.model.face is None or not self.model.face.is_held[j]:
            visible += GAIN_MARGIN * self.model.decrease  # The model explains a fall of this size.
        while self.probes_left and move > shortest:
            self.model.work[j], self.probes_left = point.x[j] + side * move, self.probes_left - 1
            before, rise = rise, self.function.value_at(self.model.work) - point.value
            self.model.work[j] = point.x[j]
            # Noise would not fall in proportion to the move.
            if before < -visible and SHORT_MOVE / 2 < rise / before < 100 * SHORT_MOVE:
                self.function.scales.set_rule(j, ScaleRule.MEASURED, move / SHORT_MOVE)
                self.function.steps[j] = 0
                return True
            if not fabs(rise) > visible or 0.5 < rise / (SHORT_MOVE * before) < 2:
                break
            move *= SHORT_MOVE
        return False

    cdef double curvature_of_others(self) except? -1 nogil:
        """Without a Hessian it is measured, since a tiny variable may distort the estimate."""
        cdef Py_ssize_t j, n_tiny = 0, n = self.function.size
        cdef const Point* point = self.model.point
        cdef double total = 0
        cdef int side
        for j in range(n):
            if self.is_tiny(j):
                n_tiny += 1
            else:
                total += self.model.scaled_curvature(j)
        if self.model.is_dense or n_tiny == 0 or n_tiny == n:
            return total
        total = 0
        for side in range(-1, 2, 2):
            self.function.scales.perturb(point.x, side * SHORT_MOVE, self.model.work)
            for j in range(n):
                if self.is_tiny(j):
                    self.model.work[j] = point.x[j]
            total += self.function.value_at(self.model.work) - point.value
        return fabs(total) / SHORT_MOVE / SHORT_MOVE

    cdef bint is_tiny(self, Py_ssize_t j) noexcept nogil:
        return fabs(self.model.point.x[j]) < TINY * self.function.scales.of[j]

    cdef double move_of(self, Py_ssize_t j) noexcept nogil:
        """A tiny variable moves to zero, or by its Newton step if that is tiny but far larger."""
        cdef double x = self.model.point.x[j], step = self.model.step[j]
        if self.takes_step:
            return step if 2 * fabs(x) < fabs(step) < TINY * self.function.scales.of[j] else 0
        if self.model.face is None or not self.is_tiny(j):
            return -x if self.is_tiny(j) else 0
        if self.model.face.is_held[j] and not self.model.face.move[j]:  # it is at its bound
            return 0
        return min(max(0, self.function.lower[j]), self.function.upper[j]) - x

    cdef bint search(self, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
        """Move a range of variables together, and if the value changes, each half of the range."""
        cdef Py_ssize_t middle
        cdef double value, change, before = self.model.point.value
        cdef bint has_lowered
        while start < stop and not self.move_of(start):
            start += 1
        while start < stop and not self.move_of(stop - 1):
            stop -= 1
        if start == stop or not self.probes_left:
            return False
        self.probes_left -= 1
        value = self.value_after(start, stop, 1)
        change = fabs(value - before) if isfinite(value) else INFINITY
        if change <= (self.function.relative_noise * fabs(before)
                      + NEGLIGIBLE * self.others_curvature):
            return False
        # Beside a minimum whose value is zero, every change is relatively large and proves nothing.
        if self.takes_step and before == 0 < value:
            return False
        if not self.takes_step and value == 0 and self.is_stationary_at_zero(start, stop):
            return False
        if stop - start == 1:
            return self.lowers_scale(start, change, value < before)
        middle = (start + stop) // 2
        has_lowered = self.search(start, middle)
        return self.search(middle, stop) or has_lowered

    cdef double value_after(self, Py_ssize_t start, Py_ssize_t stop, double share) except? -1 nogil:
        """The value after a range of variables has made this share of their moves."""
        cdef Py_ssize_t j
        cdef double* moved = self.model.work
        copy_vector(self.model.point.x, moved, self.function.size)
        for j in range(start, stop):
            moved[j] += share * self.move_of(j)
        return self.function.value_at(moved)

    cdef bint is_stationary_at_zero(self, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
        """Whether there is no slope at the point that `value_after` has just found to be zero."""
        cdef double* moved = self.model.work
        cdef Py_ssize_t j
        cdef int side
        if self.function.has_gradient:
            self.function.gradient_at(moved, self.function.ahead)
            for j in range(start, stop):
                if self.move_of(j) and self.function.ahead[j]:
                    return False
            return True
        for side in range(-1, 2, 2):
            for j in range(start, stop):
                if self.move_of(j):
                    moved[j] = side * BESIDE_ZERO * self.move_of(j)
            if self.function.value_at(moved) < 0:
                return False
        return True

    cdef bint lowers_scale(self, Py_ssize_t j, double change, bint is_downhill) except -1 nogil:
        """The new scale is at least the move that made this change.

        If the change is quadratic in the move, it reaches a size c after sqrt(c / change) moves.
        The scale is where it matches the value, and the effect of the other variables.
        """
        cdef double for_value = sqrt(fabs(self.model.point.value) / change)
        cdef double for_others = min(sqrt(self.others_curvature / change), 1 / TINY)
        cdef double scale = fabs(self.move_of(j)) * max(1, for_value, for_others)
        if scale < TINY * self.function.scales.of[j] and self.is_smooth(j, change, is_downhill):
            self.function.scales.set_rule(j, ScaleRule.MEASURED, scale)
            return True
        return False

    cdef bint is_smooth(self, Py_ssize_t j, double whole, bint is_downhill) except -1 nogil:
        """Whether a short move, halfway along the `whole` change, changes the value in proportion.

        Downhill, the variable may end far smaller still. If the function adds it to a term of its
        old scale, it would be lost in rounding there, so the move is short enough to reveal that.
        """
        cdef double middle = self.value_after(j, j + 1, 0.5), share = SHORT_MOVE
        cdef double half = fabs(middle - self.model.point.value), change
        if is_downhill:
            share = max(ABSORBED * self.function.scales.of[j] / fabs(self.move_of(j)),
                        VISIBLE * self.function.relative_noise * fabs(middle) / half)
            share = min(max(share, SHORTEST_MOVE), SHORT_MOVE)
        change = fabs(self.value_after(j, j + 1, 0.5 + share) - middle)
        # The first half changes little if it straddles the minimum.
        return 0 < change < STEEPEST * share * max(half, whole / 2 if whole < INFINITY else 0)


cdef bint raises_scales(QuadraticModel model) except -1 nogil:
    """Raise the scale of each variable at or near zero whose differences were too short.

    Such a variable is moved ever further until the value changes. A fall raises its scale. So does
    a late rise in a finite box, since the Hessian is then noise and could hide a saddle. For one
    that has a tiny size, only a late fall counts. True if any scale was raised.
    """
    cdef const Point* point = model.point
    cdef Py_ssize_t j, n = model.function.size
    cdef double up, down, move, width = INFINITY, visible = VISIBLE * model.noise()
    cdef bint has_size, is_late, falls, rises, has_raised = False
    if model.function.has_gradient:
        return False
    copy_vector(point.x, model.work, n)
    for j in range(n):
        if point.gradient[j] or model.function.scales.floor[j] > TINY:
            continue
        has_size = point.x[j] != 0 or model.function.scales.floor[j] != 0
        move, up, down = model.function.scales.of[j] * (SHORT_MOVE if has_size else 1), 0, 0
        if model.face is not None:
            width = model.function.upper[j] - model.function.lower[j]
        while move < min(LONGEST_MOVE, MOVE_GROWTH * width) and (
                fabs(up) <= visible and fabs(down) <= visible):
            model.function.fun.values_beside(model.work, j, move, &up, &down)
            up, down = up - point.value, down - point.value
            is_late = model.function.scales.of[j] < move
            falls = (up < -visible or down < -visible) and (is_late or not has_size)
            rises = max(up, down) > visible and is_late and width < INFINITY and not has_size
            if (falls or rises) and width > model.function.scales.of[j]:
                model.function.scales.set_rule(
                    j, ScaleRule.MEASURED, min(SCALE_PER_MOVE * move, width))
                model.function.steps[j], has_raised = move, True
            move *= MOVE_GROWTH
    return has_raised
