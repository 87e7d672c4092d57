"""Newton's method along a path. Each run keeps the Hessian of the last, and starts from a forecast.

The forecast extrapolates both the parameters and the loss's gradient from the last three optima.
The pair is consistent even where the path has a kink, as the gradient is smooth in the parameters.
So one proximal step from it, which takes no pass, finds which coefficients come and go.
"""
cimport cython
from libc.math cimport INFINITY, log

from gdfast._linalg.vectors cimport add_scaled, clear_vector, copy_vector
from gdfast._linear.newton_step cimport NewtonStep
from gdfast._linear.objective cimport RowObjective
from gdfast._losses.penalty cimport Penalty
from gdfast._runtime.memory cimport Arena, from_array, to_array
from gdfast._solvers.line_search cimport LineSearch
from gdfast._solvers.monitor cimport Monitor, Outcome
from gdfast._solvers.newton cimport advance, begin
from gdfast._solvers.objective cimport Point, new_point

cdef enum:
    REMEMBERED = 3


@cython.final
cdef class Continuation:
    """All its vectors are in the objective's units, and its gradients leave out the penalty."""
    cdef NewtonStep direction
    cdef RowObjective objective
    cdef LineSearch search
    cdef readonly Monitor monitor
    cdef Point current, trial, guess, supplied
    cdef Point[REMEMBERED] past  # The last evaluated point of each run, newest first.
    cdef double[REMEMBERED] places  # The logarithms of their strengths.
    cdef Py_ssize_t size, n_past
    cdef double* step
    cdef double place, ceiling

    def __init__(self, NewtonStep direction not None, Monitor monitor, x):
        cdef Py_ssize_t k
        self.direction, self.objective, self.monitor = direction, direction.objective, monitor
        self.search, self.size = LineSearch(self.objective), self.objective.size
        arena = self.objective.arena
        new_point(arena, self.size, &self.current)
        new_point(arena, self.size, &self.trial)
        new_point(arena, self.size, &self.guess)
        new_point(arena, self.size, &self.supplied)
        for k in range(REMEMBERED):
            new_point(arena, self.size, &self.past[k])
        self.step = arena.vector(self.size)
        from_array(x, self.current.x, self.size)

    def aim(self, Penalty penalty not None, double strength):
        """Prepare a run under this penalty, which is `strength` times that of the path."""
        self.place, self.ceiling = log(strength), INFINITY
        self.monitor.restart()
        if not self.n_past:
            self.objective.penalty = penalty
            self.objective.scale_penalty()
            return
        self.extrapolate()
        copy_vector(self.past[0].x, self.trial.x, self.size)
        copy_vector(self.past[0].gradient, self.trial.gradient, self.size)
        self.trial.value = self.guess.value = self.past[0].value
        self.direction.resume(penalty, &self.trial, &self.guess, self.current.x)
        self.ceiling = self.past[0].value + self.objective.noise(self.past[0].value)

    cdef void extrapolate(self) noexcept:
        """Lagrange's polynomial, through as many points as are spaced about like the next one."""
        cdef Py_ssize_t a, b, count = 1
        cdef double weight, ahead = self.places[0] - self.place
        while count < self.n_past and not self.objective.loss.traits.is_quadratic and (
                0 < ahead / (self.places[count] - self.places[count - 1]) < 2):
            count += 1
        clear_vector(self.guess.x, self.size)
        clear_vector(self.guess.gradient, self.size)
        for a in range(count):
            weight = 1
            for b in range(count):
                if b != a:
                    weight *= (self.place - self.places[b]) / (self.places[a] - self.places[b])
            add_scaled(weight, self.past[a].x, self.guess.x, self.size)
            add_scaled(weight, self.past[a].gradient, self.guess.gradient, self.size)

    def next_point(self):
        """Where `advance` will first evaluate, or None if that pass is to sum a Hessian too."""
        if self.objective.wants_hessian:
            return None
        copy_vector(self.current.x, self.supplied.x, self.size)
        if self.monitor.n_iter >= 0:
            add_scaled(1, self.step, self.supplied.x, self.size)
        return to_array(self.supplied.x, self.size)

    def supply(self, double loss, gradient):
        """Take the loss and its gradient at the `next_point`, which spares `advance` its pass."""
        from_array(gradient, self.supplied.gradient, self.size)
        self.supplied.value = loss + self.objective.constant
        self.objective.add_penalty(&self.supplied)
        self.objective.known = self.supplied

    def advance(self, bint to_the_end):
        """Take one iteration, or all that are left. It returns whether the run is over."""
        with nogil:
            self.iterate()
            while to_the_end and self.monitor.outcome == Outcome.RUNNING:
                self.iterate()
        if self.monitor.outcome == Outcome.CONVERGED:
            self.monitor.finish(&self.current, self.step)
            self.remember()
        return self.monitor.outcome != Outcome.RUNNING

    cdef int iterate(self) except -1 nogil:
        if self.monitor.n_iter < 0:
            begin(self.objective, self.direction, self.monitor, &self.current, self.step)
            if self.current.value > self.ceiling:  # The forecast was worse than none.
                self.monitor.outcome = Outcome.STALLED
            return 0
        return advance(self.objective, self.direction, self.search, self.monitor, &self.current,
                       &self.trial, self.step)

    cdef void remember(self) noexcept:
        cdef Point newest = self.past[REMEMBERED - 1]
        cdef Py_ssize_t k
        for k in range(REMEMBERED - 1, 0, -1):
            self.past[k], self.places[k] = self.past[k - 1], self.places[k - 1]
        copy_vector(self.current.x, newest.x, self.size)
        for k in range(self.size):
            newest.gradient[k] = self.current.gradient[k] - self.objective.ridge[k] * newest.x[k]
        newest.value = self.current.value
        self.past[0], self.places[0] = newest, self.place
        self.n_past = min(self.n_past + 1, REMEMBERED)


def minimise_quadratic(NewtonStep direction not None, Penalty penalty not None,
                       double[::1] x, gradient, double value):
    """Move x to the minimum of the penalty plus a quadratic with this gradient and value at x.

    The direction's Hessian must be that of the loss. No pass is taken.
    """
    cdef Arena arena = Arena.__new__(Arena)
    cdef Py_ssize_t k, size = direction.objective.size
    cdef Point[2] points
    for k in range(2):
        new_point(arena, size, &points[k])
        from_array(x, points[k].x, size)
        from_array(gradient, points[k].gradient, size)
        points[k].value = value
    direction.resume(penalty, &points[0], &points[1], &x[0])
