"""Stochastic sweeps over the rows of a linear objective."""
cimport cython
from cpython.time cimport monotonic
from libc.stdint cimport uint64_t

from gdfast._data.data cimport Data
from gdfast._kernels.dispatch cimport kernels
from gdfast._kernels.table cimport Layout, Rule, RuleKind, Sweep
from gdfast._linalg.vectors cimport add_scaled, clear_vector, copy_vector
from gdfast._linear.objective cimport RowObjective
from gdfast._runtime.memory cimport LINE, Arena, from_array
from gdfast._runtime.reducer cimport SerialTask
from gdfast._runtime.signals cimport check_signals
from gdfast._solvers.epochs cimport Passes
from gdfast._solvers.objective cimport Point, new_point

from threading import Lock
from time import sleep

from gdfast._runtime import pool

include "relay.pxi"


@cython.final
@cython.no_gc
cdef class Epochs(Passes):
    """`data` holds the objective's rows, perhaps in another layout.

    A row may stand in `order` several times, if its weight in `data` is divided among them.
    """
    cdef RowObjective objective
    cdef Data data
    cdef Sweep sweep
    cdef double* drift
    cdef Py_ssize_t block_rows  # of a `Relay`, or 0
    cdef bint wants_helper
    cdef Point evaluated

    def __init__(self, RowObjective objective not None, Data data not None, order,
                 Py_ssize_t batch_size, bint shuffled, bint summed, uint64_t seed):
        Passes.__init__(self, objective, data.n_rows, order, batch_size, shuffled, seed)
        self.objective, self.data = objective, data
        self.drift = self.arena.vector(objective.size)
        sweep, outputs = &self.sweep, objective.loss.outputs
        sweep.rows, sweep.scaling = data.rows, objective.rows.scaling
        sweep.rows.loss = objective.loss[0]
        if objective.rows.units.is_identity:
            sweep.scaling.centre = sweep.scaling.scale = NULL
        sweep.n_visits = self.n_visits
        if self.order is not None:
            sweep.order = &self.order[0]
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

    def use_relay(self, Py_ssize_t block_rows):
        """For shuffled epochs that visit each row once. It does nothing if the kernel cannot.

        A loss in Python is left out too, since each of its steps needs the GIL.
        """
        cdef const Sweep* sweep = &self.sweep
        if (sweep.rows.X.layout != Layout.ROW_MAJOR or sweep.scaling.centre != NULL
                or sweep.rows.loss.outputs > 1 or sweep.rows.loss.traits.is_custom):
            return
        self.block_rows = block_rows - block_rows % self.batch_size
        self.sweep.rows.weight_scale = self.objective.rows.view.weight_scale
        self.wants_helper = self.block_rows and pool.count_threads(
            self.objective.rows.data.n_threads) > 1
        new_point(self.arena, self.objective.size, &self.evaluated)

    cdef bint run_and_evaluate(self, Rule* rule, double* x, const double* point) except -1 nogil:
        cdef Point* found = &self.evaluated
        cdef State state = State(rule[0], x, found.gradient, 0)
        cdef Py_ssize_t j, size = self.objective.size
        cdef double per_weight = self.objective.rows.per_weight
        if not self.block_rows:
            return False
        self.sweep.penalty = self.objective.ridge if self.objective.penalty.has_ridge else NULL
        copy_vector(point, found.x, size)
        clear_vector(found.gradient, size)
        with gil:
            self.run_relay(&state)
        rule[0], found.value = state.rule, self.objective.constant + state.loss * per_weight
        for j in range(size):
            found.gradient[j] *= per_weight
        if not self.sweep.fit_intercept:
            found.gradient[0] = 0
        self.objective.add_penalty(found)
        self.objective.known = found[0]
        return True

    cdef int run_relay(self, State* state) except -1:
        cdef Relay relay = Relay.__new__(Relay)
        relay.prepare(&self.sweep, state, self.evaluated.x, self.block_rows)
        return relay.run(self, self.wants_helper, state)

    cdef void run_beside_evaluation(self, SerialTask task) noexcept nogil:
        self.objective.rows.data.reducer.serial_task = task

    cdef int run(self, Rule* rule, double* x, const Point* anchor) except -1 nogil:
        cdef Py_ssize_t j, start = 0, n = self.sweep.n_visits, size = self.objective.size
        cdef Py_ssize_t step
        cdef bint has_ridge = self.objective.penalty.has_ridge
        # A schedule's epoch cannot start early, but a second thread can still gather its rows.
        if self.wants_helper and anchor == NULL and self.steps == NULL:
            self.run_and_evaluate(rule, x, x)
            self.objective.known.x = NULL  # One thread would not have this evaluation.
            return 0
        self.sweep.penalty = self.objective.ridge if has_ridge or anchor != NULL else NULL
        self.sweep.anchor = self.sweep.drift = NULL
        if anchor != NULL:
            for j in range(size):
                self.drift[j] = anchor.gradient[j] - self.objective.ridge[j] * anchor.x[j]
            self.sweep.anchor, self.sweep.drift = anchor.x, self.drift
        clear_vector(self.sweep.gradient, size)
        self.reorder()
        step = self.block_rows or kernels.sweep_slice(&self.sweep, rule)  # with a relay's bits
        if self.steps != NULL:
            step = self.batch_size
        while start < n:
            kernels.sweep(&self.sweep, rule, x, start, min(start + step, n))
            self.keep_step(rule, x, start)
            start += step
            check_signals(&self.deadline)
        kernels.finish_batch(&self.sweep, rule, x)
        return 0
