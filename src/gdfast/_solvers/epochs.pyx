"""Stochastic methods: the order of the rows in each epoch, and the steppers that run epochs."""
cimport cython

from gdfast._kernels.dispatch cimport kernels
from gdfast._linalg.vectors cimport copy_vector
from gdfast._runtime.signals cimport check_signals
from gdfast._solvers.steppers cimport Stepper, UpdateRule

import numpy as np

cdef enum:
    SLICE_ROWS = 1 << 20  # shuffled between two looks at the clock: a few milliseconds


@cython.no_gc
cdef class Passes:
    """Each epoch visits the rows in `order`, reshuffled in place first if asked.

    A subclass takes the steps. An `order` of None stands for all the rows in turn.
    """

    def __init__(self, Objective source not None, Py_ssize_t n_rows, order, Py_ssize_t batch_size,
                 bint shuffled, uint64_t seed):
        self.arena, self.source, self.batch_size = Arena.__new__(Arena), source, batch_size
        self.shuffled, self.random_state = shuffled, seed
        self.order = np.arange(n_rows, dtype=np.int64) if order is None and shuffled else order
        self.n_visits = n_rows if order is None else len(order)

    @property
    def n_steps(self):
        """In each epoch."""
        return (self.n_visits - 1) // self.batch_size + 1

    def keep_steps(self):
        """Have each epoch keep its steps, for a stepper that is made afterwards."""
        self.steps = self.arena.block(self.n_steps * self.source.size)

    def next_order(self):
        """The rows that the next epoch would visit. Tests hand these to the reference."""
        self.reorder()
        return np.array(self.order)

    cdef int reorder(self) except -1 nogil:
        cdef Py_ssize_t start = 0, n = self.n_visits
        while self.shuffled and start < n:
            kernels.shuffle(&self.order[0], n, start, min(start + SLICE_ROWS, n),
                            &self.random_state)
            start += SLICE_ROWS
            check_signals(&self.deadline)
        return 0

    cdef int run(self, Rule* rule, double* x, const Point* anchor) except -1 nogil:
        """One epoch from x.

        With an anchor, each row's gradient there is swapped for the full gradient, so the noise
        dies away near the optimum (SVRG; Johnson and Zhang, 2013).
        """
        with gil:
            raise NotImplementedError

    cdef bint run_and_evaluate(self, Rule* rule, double* x, const double* point) except -1 nogil:
        """One epoch from x that also prepares the evaluation of `point`, or False and nothing."""
        return False

    cdef void run_beside_evaluation(self, SerialTask task) noexcept nogil:
        """Run the task during the next evaluation, if other threads can do that meanwhile."""
        pass

    cdef void keep_step(self, const Rule* rule, const double* x, Py_ssize_t visit) noexcept nogil:
        """Keep the iterate after the step on the batch that holds this visit, if that is asked."""
        if self.steps != NULL:
            self.source.to_user(result_of(rule, x), NULL,
                                self.steps + visit // self.batch_size * self.source.size)


@cython.final
@cython.no_gc
cdef class EpochStepper(Stepper):
    """An epoch of the rule. With averaging, the iterate is the mean and the steps go on unseen.

    An epoch may run early: along with the evaluation of the point that it starts from, or while
    other threads evaluate that point.
    """
    cdef Passes epochs
    cdef double* live
    cdef const double* start
    cdef bint is_ahead

    def __init__(self, UpdateRule rule not None, Passes epochs not None):
        self.rule, self.epochs, self.live = rule, epochs, rule.arena.vector(rule.size)
        self.steps = epochs.steps

    cdef int start_early(self, const double* x, double rate) except -1 nogil:
        self.start, self.rule.rule.rate = x, rate
        if self.steps != NULL:  # An early epoch would overwrite steps that are not recorded yet.
            return 0
        self.is_ahead = self.epochs.run_and_evaluate(&self.rule.rule, self.live_start(), x)
        if not self.is_ahead:
            self.epochs.run_beside_evaluation(SerialTask(run_epoch, <void*>self))
        return 0

    cdef int advance(self, const Point* start, double* x, double rate) except -1 nogil:
        if not self.is_ahead:
            self.start, self.rule.rule.rate = start.x, rate
            self.run()
        self.is_ahead = False
        copy_vector(result_of(&self.rule.rule, self.live), x, self.rule.size)
        return 0

    cdef double* live_start(self) noexcept nogil:
        if not self.rule.uses_history():
            copy_vector(self.start, self.live, self.rule.size)
        return self.live

    cdef int run(self) except -1 nogil:
        self.is_ahead = True
        return self.epochs.run(&self.rule.rule, self.live_start(), NULL)


cdef int run_epoch(void* stepper) except -1 nogil:
    return (<EpochStepper>stepper).run()


cdef inline const double* result_of(const Rule* rule, const double* live) noexcept nogil:
    return live if rule.average == NULL else rule.average


@cython.final
@cython.no_gc
cdef class VarianceReducedStepper(Stepper):
    """A variance-reduced epoch of the `inner` rule, whose net move is the gradient of `rule`."""
    cdef Passes epochs
    cdef UpdateRule inner
    cdef double* live
    cdef double* pull

    def __init__(self, UpdateRule rule not None, UpdateRule inner not None, Passes epochs not None):
        self.rule, self.inner, self.epochs, self.steps = rule, inner, epochs, epochs.steps
        self.live, self.pull = rule.arena.vector(rule.size), rule.arena.vector(rule.size)

    cdef void set_constraints(self, Objective objective) except *:
        self.inner.constrain(objective.l1, objective)
        # The proximal form keeps the epoch's zeros and bounds, even with no l1.
        if objective.l1 != NULL or objective.lower != NULL:
            self.rule.constrain(self.rule.arena.vector(self.rule.size), objective)

    cdef int advance(self, const Point* start, double* x, double rate) except -1 nogil:
        cdef Py_ssize_t j, size = self.rule.size
        self.inner.restart()
        copy_vector(start.x, self.live, size)
        self.inner.rule.rate = rate
        self.epochs.run(&self.inner.rule, self.live, start)
        for j in range(size):
            self.pull[j] = start.x[j] - result_of(&self.inner.rule, self.live)[j]
        copy_vector(start.x, x, size)
        self.rule.apply(x, self.pull, 1)
        return 0
