"""What an interior-point method keeps for each term of a sum of pinball losses.

A term's residual is split as `above - below`. Its dual lies from `level - 1` to `level`, and is
kept as its distances from those ends, `to_top` and `to_bottom`. All four stay positive. At the
optimum `above * to_top` and `below * to_bottom` are zero. On the way there, the steps aim to keep
both at mu times the term's `slack`.
"""
cimport cython
from libc.math cimport fabs, sqrt

from numpy import empty, zeros


cdef struct Term:
    double above, below, to_top, to_bottom
    double per_top, per_bottom  # the inverses of the two distances
    double stiffness  # the change of the dual for each unit by which the residual changes
    double top_aim, bottom_aim  # what the two products should be after a whole step
    double d_above, d_below, d_dual


@cython.final
cdef class Iterate:
    """`duals` and `curvatures` are views that each step changes. Only the latter are weighted."""
    cdef Term* terms
    cdef const double[::1] levels, weights, slacks
    cdef double[::1] dual_view, curvature_view, pull_view
    cdef object storage, pulls
    cdef Py_ssize_t count
    cdef double total_weight, softness
    cdef readonly object duals, curvatures
    cdef readonly double mu

    def __init__(self, const double[::1] residuals, levels, weights, slacks, double mu,
                 double softness):
        """Each term starts on that path, however large its residual is.

        No stiffness exceeds 1 / `softness`. That slows the duals, but keeps the steps accurate.
        """
        cdef Py_ssize_t i, n = residuals.shape[0]
        cdef double size, larger, smaller, product
        cdef double[::1] memory
        cdef Term* term
        memory = self.storage = zeros(n * sizeof(Term) // sizeof(double))
        self.terms, self.count, self.levels, self.weights = <Term*>&memory[0], n, levels, weights
        self.dual_view = self.duals = empty(n)
        self.curvature_view = self.curvatures = empty(n)
        self.pull_view = self.pulls = empty(n)
        self.slacks, self.total_weight = slacks, (weights * slacks).sum()
        self.softness = softness
        for i in range(n):
            term, size, product = self.terms + i, fabs(residuals[i]), mu * self.slacks[i]
            smaller = product * (1 + 2 * product / (sqrt(size * size + 4 * product**2) + size))
            larger = smaller + size
            term.above, term.below = (larger, smaller) if residuals[i] > 0 else (smaller, larger)
            term.to_top, term.to_bottom = product / term.above, product / term.below
        self.advance(0, 0)

    def advance(self, double primal, double dual):
        """Take these shares of the latest step."""
        cdef Py_ssize_t i
        cdef double total = 0
        cdef Term* t
        with nogil:
            for i in range(self.count):
                t = self.terms + i
                t.above += primal * t.d_above
                t.below += primal * t.d_below
                t.to_top -= dual * t.d_dual
                t.to_bottom += dual * t.d_dual
                t.per_top, t.per_bottom = 1 / t.to_top, 1 / t.to_bottom
                t.stiffness = 1 / (t.above * t.per_top + t.below * t.per_bottom + self.softness)
                t.d_above = t.d_below = t.d_dual = 0
                self.curvature_view[i] = self.weights[i] * t.stiffness
                self.dual_view[i] = (self.levels[i] - t.to_top if t.to_top < t.to_bottom
                                     else self.levels[i] - 1 + t.to_bottom)
                total += self.weights[i] * (t.above * t.to_top + t.below * t.to_bottom)
        self.mu = total / (2 * self.total_weight)

    def aim(self, const double[::1] residuals, double mu):
        """Aim at this mu, less the second-order part of any step that was tried from here.

        It returns the weighted duals that would get there if no prediction moved.
        """
        cdef Py_ssize_t i
        cdef Term* t
        with nogil:
            for i in range(self.count):
                t = self.terms + i
                t.top_aim = mu * self.slacks[i] + t.d_above * t.d_dual
                t.bottom_aim = mu * self.slacks[i] - t.d_below * t.d_dual
                t.d_dual = t.stiffness * (
                    residuals[i] - t.top_aim * t.per_top + t.bottom_aim * t.per_bottom)
                self.pull_view[i] = self.weights[i] * (self.dual_view[i] + t.d_dual)
        return self.pulls

    def follow(self, const double[::1] moves, double reach):
        """Complete the step for these moves of the predictions.

        It returns the primal and the dual share of it that go `reach` of the way to the boundary.
        """
        cdef Py_ssize_t i
        cdef double primal = reach, dual = reach  # The largest relative decreases, if larger.
        cdef Term* t
        with nogil:
            for i in range(self.count):
                t = self.terms + i
                t.d_dual -= t.stiffness * moves[i]
                t.d_above = (t.top_aim + t.above * t.d_dual) * t.per_top - t.above
                t.d_below = (t.bottom_aim - t.below * t.d_dual) * t.per_bottom - t.below
                dual = max(dual, t.d_dual * t.per_top, -t.d_dual * t.per_bottom)
                if -t.d_above > primal * t.above:
                    primal = -t.d_above / t.above
                if -t.d_below > primal * t.below:
                    primal = -t.d_below / t.below
        return reach / primal, reach / dual

    def mu_after(self, double primal, double dual):
        cdef Py_ssize_t i
        cdef double total = 0
        cdef Term* t
        with nogil:
            for i in range(self.count):
                t = self.terms + i
                total += self.weights[i] * (
                    (t.above + primal * t.d_above) * (t.to_top - dual * t.d_dual)
                    + (t.below + primal * t.d_below) * (t.to_bottom + dual * t.d_dual))
        return total / (2 * self.total_weight)

    def sides(self):
        """The sign that each residual is heading for, from a step that aimed at a mu of zero.

        Of two factors whose product vanishes, that step takes nearly all of one and nearly none of
        the other, whatever their units (Tapia's indicator).
        """
        cdef Py_ssize_t i
        cdef double[::1] out
        cdef Term* t
        out = signs = empty(self.count)
        for i in range(self.count):
            t = self.terms + i
            out[i] = <int>(2 * t.d_dual > t.to_top) - <int>(-2 * t.d_dual > t.to_bottom)
        return signs
