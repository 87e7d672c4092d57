"""Stochastic sweeps over the rows of a linear objective."""
cimport cython
from libc.stdint cimport int64_t, uint64_t

from gdfast._data.data cimport Data
from gdfast._kernels.dispatch cimport kernels
from gdfast._kernels.table cimport Rule, Sweep
from gdfast._linalg.vectors cimport clear_vector, copy_vector
from gdfast._linear.objective cimport RowObjective
from gdfast._runtime.memory cimport Arena, from_array
from gdfast._runtime.reducer cimport SerialTask
from gdfast._runtime.signals cimport check_signals
from gdfast._solvers.objective cimport Objective, Point
from gdfast._solvers.steppers cimport Stepper, UpdateRule

import numpy as np

cdef enum:
    SLICE_ROWS = 1 << 20  # shuffled between two looks at the clock: a few milliseconds


@cython.final
@cython.no_gc
cdef class Epochs:
    """Each epoch visits the rows in `order` (None: all of them), reshuffled first if asked.

    `order` is shuffled in place. `data` holds the objective's rows, perhaps in another layout.
    A row may stand in `order` several times, if its weight in `data` is divided among them.
    """
    cdef Arena arena
    cdef RowObjective objective
    cdef Data data
    cdef Sweep sweep
    cdef int64_t[::1] order
    cdef bint shuffled
    cdef uint64_t random_state
    cdef double* drift
    cdef double deadline

    def __init__(self, RowObjective objective not None, Data data not None, order,
                 Py_ssize_t batch_size, bint shuffled, bint summed, uint64_t seed):
        self.arena, self.objective, self.data = Arena.__new__(Arena), objective, data
        self.shuffled, self.random_state = shuffled, seed
        self.drift = self.arena.vector(objective.size)
        sweep, outputs = &self.sweep, objective.loss.outputs
        sweep.rows, sweep.scaling = data.rows, objective.rows.scaling
        sweep.rows.loss = objective.loss[0]
        if objective.rows.units.is_identity:
            sweep.scaling.centre = sweep.scaling.scale = NULL
        sweep.n_visits = data.n_rows
        if order is None and shuffled:
            order = np.arange(sweep.n_visits, dtype=np.int64)
        if order is not None:
            self.order = order
            sweep.order, sweep.n_visits = &self.order[0], self.order.shape[0]
        sweep.batch_size, sweep.summed = batch_size, summed
        sweep.has_uneven_penalty = not objective.penalty.is_uniform
        sweep.fit_intercept = objective.rows.fit_intercept
        sweep.mean_weight = objective.rows.data.total_weight / sweep.n_visits
        sweep.gradient = self.arena.vector(objective.size)
        sweep.scratch = self.arena.block(kernels.sweep_scratch(&sweep.rows))
        if data.is_sparse:
            sweep.slopes = self.arena.block(min(batch_size, sweep.n_visits) * outputs)

    def use_rarity(self, rarity):
        """For anchored epochs on sparse rows: all visits over those that touch each column."""
        cdef double* values = self.arena.block(self.data.n_cols)
        from_array(rarity, values, self.data.n_cols)
        self.sweep.rarity = values

    cdef int reorder(self) except -1 nogil:
        cdef Py_ssize_t start = 0, n = self.sweep.n_visits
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
        cdef Py_ssize_t j, start = 0, n = self.sweep.n_visits, size = self.objective.size
        cdef Py_ssize_t step
        cdef bint has_ridge = self.objective.penalty.has_ridge
        self.sweep.penalty = self.objective.ridge if has_ridge or anchor != NULL else NULL
        self.sweep.anchor = self.sweep.drift = NULL
        if anchor != NULL:
            for j in range(size):
                self.drift[j] = anchor.gradient[j] - self.objective.ridge[j] * anchor.x[j]
            self.sweep.anchor, self.sweep.drift = anchor.x, self.drift
        clear_vector(self.sweep.gradient, size)
        self.reorder()
        step = kernels.sweep_slice(&self.sweep, rule)
        while start < n:
            kernels.sweep(&self.sweep, rule, x, start, min(start + step, n))
            start += step
            check_signals(&self.deadline)
        kernels.finish_batch(&self.sweep, rule, x)
        return 0

    def next_order(self):
        """The rows that the next epoch would visit. Tests hand these to the reference."""
        self.reorder()
        return np.array(self.order)


@cython.final
@cython.no_gc
cdef class EpochStepper(Stepper):
    """An epoch of the rule. With averaging, the iterate is the mean and the steps go on unseen.

    An epoch is serial, so it may run early, while other threads evaluate the point it starts from.
    """
    cdef Epochs epochs
    cdef double* live
    cdef const double* start
    cdef bint is_ahead

    def __init__(self, UpdateRule rule not None, Epochs epochs not None):
        self.rule, self.epochs, self.live = rule, epochs, rule.arena.vector(rule.size)

    cdef void start_early(self, const double* x, double rate) noexcept nogil:
        self.start, self.rule.rule.rate = x, rate
        self.epochs.objective.rows.data.reducer.serial_task = SerialTask(run_epoch, <void*>self)

    cdef int advance(self, const Point* start, double* x, double rate) except -1 nogil:
        if not self.is_ahead:
            self.start, self.rule.rule.rate = start.x, rate
            self.run()
        self.is_ahead = False
        copy_vector(result_of(self.rule, self.live), x, self.rule.size)
        return 0

    cdef int run(self) except -1 nogil:
        if not self.rule.uses_history():
            copy_vector(self.start, self.live, self.rule.size)
        self.is_ahead = True
        return self.epochs.run(&self.rule.rule, self.live, NULL)


cdef int run_epoch(void* stepper) except -1 nogil:
    return (<EpochStepper>stepper).run()


cdef inline const double* result_of(UpdateRule rule, const double* live) noexcept nogil:
    return live if rule.rule.average == NULL else rule.rule.average


@cython.final
@cython.no_gc
cdef class VarianceReducedStepper(Stepper):
    """A variance-reduced epoch of the `inner` rule, whose net move is the gradient of `rule`."""
    cdef Epochs epochs
    cdef UpdateRule inner
    cdef double* live
    cdef double* pull

    def __init__(self, UpdateRule rule not None, UpdateRule inner not None, Epochs epochs not None):
        self.rule, self.inner, self.epochs = rule, inner, epochs
        self.live, self.pull = rule.arena.vector(rule.size), rule.arena.vector(rule.size)

    cdef void set_constraints(self, Objective objective) except *:
        self.inner.constrain(objective.l1, objective)
        if objective.l1 != NULL:  # The proximal form keeps the epoch's zeros, even with no l1.
            self.rule.constrain(self.rule.arena.vector(self.rule.size), objective)

    cdef int advance(self, const Point* start, double* x, double rate) except -1 nogil:
        cdef Py_ssize_t j, size = self.rule.size
        self.inner.restart()
        copy_vector(start.x, self.live, size)
        self.inner.rule.rate = rate
        self.epochs.run(&self.inner.rule, self.live, start)
        for j in range(size):
            self.pull[j] = start.x[j] - result_of(self.inner, self.live)[j]
        copy_vector(start.x, x, size)
        self.rule.apply(x, self.pull, 1)
        return 0
