"""Whether a search has gone so far out that rounding there would hide that there is no root."""
cimport cython
from libc.math cimport fabs
from libc.string cimport memcpy, memset

from gdfast._linalg.vectors cimport add_scaled
from gdfast._nonlinear.equations cimport Equations
from gdfast._nonlinear.function cimport central_step
from gdfast._solvers.systems cimport LU

cdef double FAR_OUT = 1e3  # times a variable's first scale
cdef double NEGLIGIBLE = 1e-8  # of an equation's size at the start: rounding that hides nothing
cdef double VISIBLE = 1e3  # times its rounding: a change of a residual that can be measured
cdef double MISMATCH = 0.25  # of that change


@cython.final
cdef class Growth:
    """It remembers the sizes at the system's current point, which must be the start."""

    def __init__(self, Equations system not None):
        cdef Py_ssize_t n = system.size
        self.system = system
        self.first_scales, self.first_residuals = system.arena.block(n), system.arena.block(n)
        self.wanted, self.found = system.arena.block(n), system.arena.block(n)
        self.moved = system.arena.vector(n)
        memcpy(self.first_scales, system.scales.of, n * sizeof(double))
        memcpy(self.first_residuals, system.residuals, n * sizeof(double))

    cdef bint hides_residuals(self, const double* levels, LU lu) except -1:
        """`levels` is the rounding of each equation. It may spoil the factors in `lu`.

        Rounding that has grown large is harmless only if each residual can be moved by itself,
        since a small step would then cancel whatever the rounding hides.
        """
        cdef Equations system = self.system
        cdef Py_ssize_t i, j, n = system.size
        cdef double size, growth = 0
        cdef bint has_grown = False
        for j in range(n):
            growth = max(growth, system.scales.of[j] / self.first_scales[j])
        if growth < FAR_OUT:
            return False
        for i in range(n):
            size = fabs(self.first_residuals[i])
            for j in range(n):
                size += fabs(system.J[i * n + j]) * self.first_scales[j]
            has_grown |= levels[i] > NEGLIGIBLE * size
        if not has_grown:
            return False
        system.linearise(central_step())
        if not lu.factor(system.J):
            return True
        for i in range(n):
            if not self.responds_alone(i, levels, lu):
                return True
        return False

    cdef bint responds_alone(self, Py_ssize_t i, const double* levels, LU lu) except -1:
        """Whether the step that should change only residual i does just that."""
        cdef Equations system = self.system
        cdef Py_ssize_t k, n = system.size
        memset(self.wanted, 0, n * sizeof(double))
        self.wanted[i] = VISIBLE * levels[i]
        lu.solve(self.wanted, self.moved)
        add_scaled(1, system.point.x, self.moved, n)
        system.residual_at(self.moved, self.found)
        for k in range(n):
            if not fabs(self.found[k] - system.residuals[k] + self.wanted[k]) <= (
                    MISMATCH * VISIBLE * levels[k]):
                return False
        return True
