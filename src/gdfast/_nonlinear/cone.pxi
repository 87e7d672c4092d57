# Is there negative curvature in a direction that stays within the box?
#
# The weak variables may only move inward, so the directions form a cone. The function x * y has a
# minimum at the corner (0, 0) although its Hessian is indefinite. If the cone holds such a
# direction, it is the flattest one of some face: that on which a subset of the weak variables is
# held. This searches the subsets, and passes over those of a face that has no negative curvature.

cdef enum:
    # The limit on faces is CONE_WORK / n^3 within these bounds. The upper one is enough for all the
    # subsets of 8 weak variables.
    CONE_WORK = 200000000
    MIN_FACES = 4
    MAX_FACES = 512


@cython.final
cdef class ConeSearch:
    cdef double* direction  # the result
    cdef double curvature
    cdef double* is_kept  # weak variables that stay free in this branch of the search
    cdef double* was_held
    cdef Py_ssize_t faces_left

    def __init__(self, Function function not None):
        cdef Py_ssize_t n = function.size
        self.direction, self.is_kept = function.arena.vector(n), function.arena.vector(n)
        self.was_held = function.arena.vector(n)

    cdef bint run(self, QuadraticModel model) except -1 nogil:
        """Whether it found a direction. It overwrites the model's factor."""
        cdef Py_ssize_t n = model.function.size
        cdef bint has_found
        copy_vector(model.face.is_held, self.was_held, n)
        copy_vector(model.face.is_firm, model.face.is_held, n)
        self.faces_left = min(max(CONE_WORK // n // n // n, MIN_FACES), MAX_FACES)
        if not model.is_dense:
            self.faces_left = MIN_FACES
        has_found = self.search(model)
        copy_vector(self.was_held, model.face.is_held, n)
        return has_found

    cdef bint search(self, QuadraticModel model) except -1 nogil:
        """Try this face. Then hold the weak variable that was most in the way, or else keep it."""
        cdef Py_ssize_t j, blocker = -1
        cdef double outward, most = -INFINITY, sign
        cdef bint has_found
        self.faces_left -= 1
        if self.faces_left < 0 or not model.face_bends_down():
            return False
        sign = 1 if self.project(model, 1) <= self.project(model, -1) else -1
        if self.bends_down(model, sign) or self.bends_down(model, -sign):
            return True
        for j in range(model.function.size):
            if model.face.is_weak(j) and not model.face.is_held[j] and not self.is_kept[j]:
                outward = -sign * inward_share(model, j)
                if outward > most:
                    blocker, most = j, outward
        if blocker < 0:
            return False
        model.face.is_held[blocker] = True
        has_found = self.search(model)
        model.face.is_held[blocker], self.is_kept[blocker] = False, True
        has_found = has_found or self.search(model)
        self.is_kept[blocker] = False
        return has_found

    cdef double project(self, QuadraticModel model, double sign) noexcept nogil:
        """Set `direction` to the flattest one, with this sign, less its outward part.

        It returns the squared size of that part.
        """
        cdef Py_ssize_t j
        cdef double share, lost = 0
        for j in range(model.function.size):
            self.direction[j] = sign * model.flattest[j]
            share = sign * inward_share(model, j)
            if share < 0 and model.face.is_weak(j):
                self.direction[j], lost = 0, lost + share * share
        return lost

    cdef bint bends_down(self, QuadraticModel model, double sign) except -1 nogil:
        cdef Py_ssize_t n = model.function.size
        cdef double limit = -CLEARLY_NEGATIVE * model.function.hessian_error
        self.project(model, sign)
        if not norm(self.direction, n):
            return False
        if model.is_dense:
            kernels.multiply(model.H, n, n, n, self.direction, model.work)
        else:
            model.face.hessian_times(model.point, self.direction, model.work)
            limit = PRODUCT_ERROR * model.least_curvature
        self.curvature = dot(self.direction, model.work, n)
        return self.curvature < limit


cdef inline double inward_share(QuadraticModel model, Py_ssize_t j) noexcept nogil:
    """How far the flattest direction takes variable j from its nearer bound, over its scale."""
    return model.flattest[j] * inward(model.function, j, model.point.x[j]) / (
        model.function.scales.of[j])
