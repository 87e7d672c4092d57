"""Stochastic sweeps over the rows of a linear objective."""
cimport cython
from libc.stdint cimport uint64_t

from gdfast._data.data cimport Data
from gdfast._kernels.dispatch cimport kernels
from gdfast._kernels.table cimport Rule, Sweep
from gdfast._linalg.vectors cimport clear_vector
from gdfast._linear.objective cimport RowObjective
from gdfast._runtime.memory cimport from_array
from gdfast._runtime.reducer cimport SerialTask
from gdfast._runtime.signals cimport check_signals
from gdfast._solvers.epochs cimport Passes
from gdfast._solvers.objective cimport Point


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

    cdef void run_beside_evaluation(self, SerialTask task) noexcept nogil:
        self.objective.rows.data.reducer.serial_task = task

    cdef int run(self, Rule* rule, double* x, const Point* anchor) except -1 nogil:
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
        step = kernels.sweep_slice(&self.sweep, rule) if self.steps == NULL else self.batch_size
        while start < n:
            kernels.sweep(&self.sweep, rule, x, start, min(start + step, n))
            self.keep_step(rule, x, start)
            start += step
            check_signals(&self.deadline)
        kernels.finish_batch(&self.sweep, rule, x)
        return 0
