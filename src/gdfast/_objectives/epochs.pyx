"""Stochastic sweeps over the rows of a linear objective."""
cimport cython
from libc.stdint cimport uint64_t

from gdfast._kernels.dispatch cimport kernels
from gdfast._kernels.table cimport Rule
from gdfast._objectives.base cimport Point, clear_vector
from gdfast._objectives.data cimport Data
from gdfast._objectives.rows cimport RowObjective
from gdfast._runtime.memory cimport Arena, from_array
from gdfast._runtime.signals cimport check_signals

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

    def __init__(self, RowObjective objective not None, Data data not None, order,
                 Py_ssize_t batch_size, bint shuffled, bint summed, uint64_t seed):
        self.arena, self.objective, self.data = Arena.__new__(Arena), objective, data
        self.shuffled, self.random_state = shuffled, seed
        self.drift = self.arena.vector(objective.size)
        sweep = &self.sweep
        sweep.rows, sweep.scaling = data.rows, objective.scaling
        sweep.rows.loss = objective.rows.loss
        if not objective.has_units:
            sweep.scaling.centre = sweep.scaling.scale = NULL
        sweep.n_visits = objective.data.n_rows
        if order is None and shuffled:
            order = np.arange(sweep.n_visits, dtype=np.int64)
        if order is not None:
            self.order = order
            sweep.order, sweep.n_visits = &self.order[0], self.order.shape[0]
        sweep.batch_size, sweep.summed = batch_size, summed
        sweep.fit_intercept = objective.fit_intercept
        sweep.mean_weight = objective.data.total_weight / sweep.n_visits
        sweep.gradient = self.arena.vector(objective.size)
        sweep.scratch = self.arena.block(kernels.sweep_scratch(&sweep.rows))
        if data.is_sparse:
            sweep.slopes = self.arena.block(min(batch_size, sweep.n_visits) * objective.outputs)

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
        self.sweep.penalty = self.objective.penalty if self.objective.l2 or anchor != NULL else NULL
        self.sweep.anchor = self.sweep.drift = NULL
        if anchor != NULL:
            for j in range(size):
                self.drift[j] = anchor.gradient[j] - self.objective.penalty[j] * anchor.x[j]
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
