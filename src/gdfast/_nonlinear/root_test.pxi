# Is a point whose residuals are all within rounding really a root?
#
# They can also be that small because x has grown until rounding hides a contradiction, because the
# Jacobian is huge, as at a pole, because they have underflowed, or because they are on an
# asymptote. Evaluations around the point rule these out in turn.

cdef double LARGE_GROWTH = 1e3  # of a variable's scale since the start
cdef double HARMLESS_ROUNDING = 1e-8  # of the size of an equation's terms at the start
cdef double FAR_OUT = 10  # times the size of a variable's start, or times 1
# Distances in units of the scales: just beyond rounding, and too near for an asymptote to double.
cdef double AT_ONCE = 1e-11, NEARBY = 1e-4


@cython.final
cdef class RootTest:
    """It must be made at the start of the run, since it compares the end with that point."""
    cdef Equations system
    cdef double* start
    cdef double* first_scales
    cdef double* first_residuals
    cdef double* change
    cdef double* has_passed

    def __init__(self, Equations system not None):
        cdef Py_ssize_t j, n = system.size
        self.system, self.start = system, system.arena.block(n)
        self.first_scales, self.first_residuals = system.arena.block(n), system.arena.block(n)
        self.change, self.has_passed = system.arena.vector(n), system.arena.vector(n)
        for j in range(n):
            self.start[j], self.first_scales[j] = system.point.x[j], system.scales.of[j]
            self.first_residuals[j] = system.residuals[j]

    cdef int run(self) except -1:
        """The `Failure` at the system's point, or NONE."""
        cdef Py_ssize_t j
        cdef bint is_far_out = False
        cdef int failure = Failure.DIVERGED if self.may_hide_residual() else self.check_neighbours()
        if failure != Failure.NONE or self.is_simple_root():
            return failure
        for j in range(self.system.size):
            is_far_out |= self.system.scales.of[j] > FAR_OUT * max(fabs(self.start[j]), 1)
        if AsymptoteTest(self.system).finds_asymptote(self.start, is_far_out):
            return Failure.ASYMPTOTE
        return Failure.NONE

    cdef bint may_hide_residual(self) except -1:
        """Whether x, and the rounding with it, has grown enough to hide that there is no root.

        Large rounding is harmless if each residual can be changed without the others, since a
        small step would then cancel whatever it hides.
        """
        cdef Equations system = self.system
        cdef Py_ssize_t i, j, n = system.size
        cdef double terms, growth = 0
        cdef bint is_large = False
        for j in range(n):
            growth = max(growth, system.scales.of[j] / self.first_scales[j])
        if growth < LARGE_GROWTH:
            return False
        for i in range(n):
            terms = fabs(self.first_residuals[i]) + system.size_of_terms(i, self.first_scales)
            is_large |= system.rounding[i] > HARMLESS_ROUNDING * terms
        if not is_large:
            return False
        system.linearise(central_step())
        if not system.lu.factor(system.J):
            return True
        for i in range(n):  # change one residual by 1000 times its rounding, to within a quarter
            clear_vector(self.change, n)
            self.change[i] = 1000 * system.rounding[i]
            if not self.follows_jacobian(INFINITY, 250):
                return True
        return False

    cdef bint is_simple_root(self) except -1:
        """Whether the Jacobian is truly regular, so that a short step can set all the residuals."""
        cdef Equations system = self.system
        cdef Py_ssize_t i
        system.scales.perturb(NULL, HIGH_CONTOUR, self.change)
        for i in range(system.size):
            self.change[i] = self.change[i] / system.scales.of[i] * system.rounding[i]
        return system.lu.factor(system.J) and self.follows_jacobian(1, HIGH_CONTOUR / 1000)

    cdef bint follows_jacobian(self, double longest, double tolerance) except -1:
        """Whether the Newton step that should lower the residuals by `change` does so.

        Its size must be below `longest`. The `tolerance` is in units of each residual's rounding.
        """
        cdef Equations system = self.system
        cdef Py_ssize_t i
        system.lu.solve(self.change, system.trial)
        if not system.scales.size_of(system.trial) < longest:
            return False
        add_scaled(1, system.point.x, system.trial, system.size)
        system.evaluate_trial()
        for i in range(system.size):
            if not fabs(system.trial_residuals[i] - system.residuals[i] + self.change[i]) <= (
                    tolerance * system.rounding[i]):
                return False
        return True

    cdef int check_neighbours(self) except -1:
        """The `Failure` that points at four distances on each side show, or NONE.

        At a root each residual grows on both sides, or at the edge of an interval of roots it grows
        on one side and keeps growing `NEARBY`. Near a pole it never grows, and after underflow it
        stays zero on one side. A residual above the noise must grow `AT_ONCE`, or else a wrong
        Jacobian has overstated its rounding.
        """
        cdef Equations system = self.system
        cdef Py_ssize_t i, n = system.size, n_passed = 0
        cdef double share, residual, size
        cdef double* first = self.change  # each one's size where it first grew, signed by the side
        cdef bint is_overstated = False
        clear_vector(first, n)
        clear_vector(self.has_passed, n)
        for share in (AT_ONCE, -AT_ONCE, 1e-6, -1e-6, NEARBY, -NEARBY, 1e-2, -1e-2):
            system.scales.perturb(system.point.x, share, system.trial)
            system.evaluate_trial()
            for i in range(n):
                residual, size = fabs(system.residuals[i]), fabs(system.trial_residuals[i])
                if self.has_passed[i] or not 2 * residual < size < INFINITY:
                    continue
                if not first[i]:
                    first[i] = copysign(size, share)
                    is_overstated |= fabs(share) > AT_ONCE and residual > 2 * system.noise[i]
                elif (first[i] < 0) != (share < 0) or (
                        fabs(share) <= NEARBY and size > 2 * fabs(first[i])):
                    self.has_passed[i] = 1
                    n_passed += 1
            if n_passed == n:
                break
        for i in range(n):
            if not first[i] and system.residuals[i]:
                return Failure.POLE_OR_JUMP
        if is_overstated:
            return Failure.LOCAL_MINIMUM
        return Failure.NONE if n_passed == n else Failure.UNDERFLOWED
