"""Profiles of a function: its least value when some variables are held and the others are free."""
cimport cython
from libc.math cimport INFINITY, NAN, fabs, isfinite, sqrt

from gdfast._linalg.vectors cimport add_scaled, all_finite, clear_vector, copy_vector, dot
from gdfast._nonlinear.examiner cimport Examiner
from gdfast._runtime.signals cimport check_signals
from gdfast._solvers.line_search cimport LineSearch
from gdfast._solvers.objective cimport Point, new_point
from gdfast._solvers.quasi_newton cimport Corrected, Limited

cdef double SETTLED = 0.02  # a height is known well enough once a step would gain this share of it
cdef double ROUGHLY = 0.2  # that share for a near point, which is only compared with its twin
cdef double NEARLY_FLAT = 1e-3  # of the curvature that the Hessian's diagonal would give
cdef double LEADING = 0.1  # of the largest entry of a direction

cdef enum:
    MAX_STEPS = 25  # for one height; a start on the tangent usually needs none
    MEMORY = 6


@cython.final
cdef class Profile:
    """Heights above a `centre` that the examiner has just looked at. It spoils that look's factor.

    The held variables move along `tangent`, whose other entries guess how the free ones follow.
    """

    def __init__(self, Examiner examiner not None):
        cdef Py_ssize_t n = examiner.function.size
        self.examiner, self.function = examiner, examiner.function
        new_point(self.function.arena, n, &self.probe)
        self.tangent, self.heading = self.function.arena.vector(n), self.function.arena.vector(n)
        self.kept_heading = self.function.arena.vector(n)
        self.step, self.is_held = self.function.arena.vector(n), self.function.arena.vector(n)

    cdef void begin(self, const Point* centre) noexcept nogil:
        self.centre, self.n_held, self.passed_over = centre, 0, -1
        clear_vector(self.is_held, self.function.size)

    cdef int begin_with_another(self) except -1 nogil:
        """Free every variable, and pass over the one that was held first."""
        self.begin(self.centre)
        self.passed_over = self.first_held
        return self.damp(0)

    cdef Py_ssize_t hold_next(self, double* curvature) except -1 nogil:
        """Hold the least determined free variable too, and aim the tangent at a unit move of it.

        It returns that variable, and stores the curvature that the Hessian gives its profile.
        """
        cdef Py_ssize_t j, k, n = self.function.size
        cdef double pivot
        if self.n_held:
            self.damp(0)
        j = self.least_determined()
        if self.examiner.factor is None:
            copy_vector(self.examiner.escape, self.tangent, n)
            pivot = self.tangent[j]
            curvature[0] = self.examiner.escape_bend / pivot / pivot
            if self.examiner.excess_along_escape() > NEARLY_FLAT:  # then the axis will do
                clear_vector(self.tangent, n)
                curvature[0] = 1 / self.examiner.diagonal[j]
        else:  # column j of the inverse Hessian
            clear_vector(self.step, n)
            self.step[j] = -1
            self.examiner.factor.newton_step(self.step, self.tangent)
            pivot = self.tangent[j]
            curvature[0] = 1 / pivot if self.examiner.H[j * n + j] > 0 else 0
        for k in range(n):
            self.tangent[k] /= pivot
        if not all_finite(self.tangent, n):
            clear_vector(self.tangent, n)
            curvature[0] = 0
        self.tangent[j] = self.is_held[j] = 1
        self.first_held = self.first_held if self.n_held else j
        self.n_held += 1
        self.damp(0)
        return j

    cdef int damp(self, double share) except -1 nogil:
        """Factor the Hessian of the free variables, with this share added to its diagonal."""
        if self.examiner.factor is not None and self.has_free_variables():
            self.examiner.factor_without(self.centre, self.is_held, self.n_held, share)
        return 0

    cdef Py_ssize_t least_determined(self) noexcept nogil:
        """The free variable that can move furthest, for its scale, at a given cost."""
        cdef Py_ssize_t j, n = self.function.size, best = 0
        cdef double spread, widest = -1
        if self.examiner.factor is not None:
            self.examiner.factor.find_variances()
        for j in range(n):
            if self.examiner.factor is None:
                spread = fabs(self.examiner.escape[j])
            elif self.examiner.H[j * n + j] > 0 and not self.function.is_lopsided[j]:
                spread = sqrt(self.examiner.factor.variances[j])
            else:
                spread = INFINITY
            spread /= self.function.scales.of[j]
            if not self.is_held[j] and j != self.passed_over and not spread <= widest:
                best, widest = j, spread
        return best

    cdef bint aim_at(self, const double* target) noexcept nogil:
        """Make a distance of 1 take every held variable to the target. False if nothing is new.

        Without a Hessian, the variables that lead the flattest direction go, and the rest stay.
        """
        cdef Py_ssize_t j, n = self.function.size
        cdef const double* scale = self.function.scales.of
        cdef double least = LEADING * self.function.scales.size_of(self.examiner.escape)
        cdef bint goes, moves = False
        for j in range(n):
            goes = self.is_held[j] != 0
            if self.examiner.factor is None:
                goes = fabs(self.examiner.escape[j]) >= least * scale[j]
                self.is_held[j], self.n_held = 1, n
            self.tangent[j] = goes * (target[j] - self.centre.x[j])
            moves |= self.tangent[j] != 0
        return moves and self.n_held > 1

    cdef bint is_along_axis(self) noexcept nogil:
        """Whether only one variable moves."""
        cdef Py_ssize_t j, count = 0
        for j in range(self.function.size):
            count += self.heading[j] != 0
        return count == 1

    cdef bint has_free_variables(self) noexcept nogil:
        return self.n_held < self.function.size

    cdef void remember(self) noexcept nogil:
        """Keep the line through the last probe, for `resume` to return to."""
        copy_vector(self.heading, self.kept_heading, self.function.size)

    cdef void resume(self) noexcept nogil:
        copy_vector(self.kept_heading, self.heading, self.function.size)

    cdef void face(self, double side) noexcept nogil:
        """Measure distances along the tangent if `side` is 1, and against it if that is -1."""
        clear_vector(self.heading, self.function.size)
        add_scaled(side, self.tangent, self.heading, self.function.size)
        self.remember()
        self.has_turned = False

    cdef double height(self, double distance, double margin,
                       bint is_near=False) except? -1 nogil:
        """The profile less the centre's value, or infinity outside the domain.

        Below `margin` it is only an upper bound. It is NaN if the free variables do not settle.
        If the point `is_near`, the centre's Hessian is trusted to say that they need not move.
        """
        cdef Py_ssize_t n = self.function.size
        cdef double value
        check_signals(&self.deadline)
        copy_vector(self.centre.x, self.probe.x, n)
        add_scaled(distance, self.heading, self.probe.x, n)
        self.function.fun.call(self.probe.x, &self.probe.value, self.probe.gradient)
        value = self.probe.value
        if self.has_free_variables() and margin < value - self.centre.value < INFINITY:
            if not self.function.is_combined:
                self.function.gradient_at(self.probe.x, self.probe.gradient)
            if not self.relax(margin, is_near):
                return NAN
        if self.probe.value < value:  # the next probe starts on the line through this one
            self.has_turned = True
            clear_vector(self.heading, n)
            add_scaled(1 / distance, self.probe.x, self.heading, n)
            add_scaled(-1 / distance, self.centre.x, self.heading, n)
        return self.probe.value - self.centre.value if isfinite(value) else INFINITY

    cdef bint relax(self, double margin, bint is_near) except -1 nogil:
        """Minimise over the free variables by L-BFGS, which starts from the centre's Hessian.

        It returns whether that ended within the allowed steps.
        """
        cdef Py_ssize_t count, n = self.function.size
        cdef double share = ROUGHLY if is_near else SETTLED
        cdef double height, promised, gained = 0 if is_near else INFINITY
        self.drop_held(self.probe.gradient)
        self.examiner.precondition(self.probe.gradient, self.step)
        for count in range(MAX_STEPS):
            self.drop_held(self.step)
            height = self.probe.value - self.centre.value
            promised = -dot(self.probe.gradient, self.step, n) / 2
            if height <= margin or not max(promised, gained) > share * height:
                return True
            if not count:
                with gil:
                    self.prepare_steps()
            if not self.search.search(&self.probe, self.step, &self.trial):
                return True
            gained = self.probe.value - self.trial.value
            self.drop_held(self.trial.gradient)
            self.quasi.learn(&self.probe, &self.trial)
            self.probe, self.trial = self.trial, self.probe
            self.quasi.apply(self.probe.gradient, self.step)
        return False

    cdef int prepare_steps(self) except -1:
        """Most runs take no step on a profile, so the workspace waits until one is needed."""
        cdef Py_ssize_t n = self.function.size
        if self.search is None:
            self.search = LineSearch(self.function)
            self.quasi = (Limited if self.examiner.factor is None else Corrected)(n, None, MEMORY)
            new_point(self.function.arena, n, &self.trial)
        if self.examiner.factor is None:
            self.quasi.n_updates = 0
            copy_vector(self.examiner.diagonal, self.quasi.diagonal, n)
        else:
            self.quasi.adopt(self.examiner.factor)
        return 0

    cdef void drop_held(self, double* vector) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.function.size):
            if self.is_held[j]:
                vector[j] = 0
