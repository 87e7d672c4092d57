"""The textbook rules on a stream, with rows in the order of their arrival."""

cimport cython
from libc.math cimport isfinite
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from gdfast._data.data cimport Data
from gdfast._design.rows cimport ScaledRows
from gdfast._kernels.dispatch cimport kernels
from gdfast._kernels.table cimport Rule, RuleKind, Scaling, Sweep
from gdfast._linalg.vectors cimport all_finite, clear_vector
from gdfast._linear.objective cimport RowObjective
from gdfast._losses.penalty cimport Penalty
from gdfast._runtime.memory cimport Arena, from_array, to_array
from gdfast._runtime.signals cimport check_signals
from gdfast._solvers.objective cimport Point
from gdfast._solvers.steppers cimport UpdateRule

from numpy import zeros

from gdfast._solvers.monitor import NonFiniteStart

cdef enum:
    PADDING = 16
    CHECKED_ROWS = 64  # Steps that have run away overflow the loss of nearly any row.


cdef struct Progress:  # with the vectors, all that a step changes
    Rule rule
    int64_t n_rows
    double weight  # of those rows


@cython.final
cdef class Steps:
    """Takes whole batches. `rate` is a number, or a function of the number of steps so far."""

    cdef readonly Py_ssize_t capacity
    cdef readonly bint takes_any_number
    cdef tuple settings
    cdef object schedule
    cdef Arena arena
    cdef RowObjective model
    cdef ScaledRows rows
    cdef Sweep sweep
    cdef Progress now
    cdef Point point
    cdef double* x
    cdef double* vectors
    cdef double* backup
    cdef Py_ssize_t length

    def __init__(self, Py_ssize_t n_cols, family, Penalty penalty, bint fit_intercept, make_rule,
                 rate, Py_ssize_t batch_size, bint summed):
        self.settings = make_rule, rate, batch_size, summed
        self.rows = ScaledRows(Data(zeros((1, n_cols))), fit_intercept, None, family)
        self.model = RowObjective(self.rows, penalty)
        self.arena, self.capacity = Arena.__new__(Arena), batch_size
        self.now.rule = (<UpdateRule?>make_rule(self.rows.size)).rule
        self.place_vectors()
        self.schedule = rate if callable(rate) else None
        self.now.rule.rate, self.now.rule.l1 = 0 if callable(rate) else rate, self.model.shrinkage
        sweep = &self.sweep
        sweep.scaling, self.penalty = Scaling(NULL, NULL, NULL, 0, 1), penalty
        sweep.batch_size, sweep.summed, sweep.fit_intercept = batch_size, summed, fit_intercept
        sweep.gradient = self.arena.vector(self.rows.size)
        sweep.scratch = self.arena.block(kernels.sweep_scratch(&self.rows.view))
        sweep.slopes = self.arena.block(batch_size * self.rows.outputs)

    cdef int place_vectors(self) except -1:
        """Side by side, so that one copy saves them all."""
        cdef Rule* rule = &self.now.rule
        cdef Py_ssize_t stride = (self.rows.size + 7) // 8 * 8 + PADDING
        cdef Py_ssize_t count = 1 if rule.kind == RuleKind.DESCENT else 3
        self.length = (count + (rule.average != NULL)) * stride
        self.vectors, self.backup = self.arena.block(self.length), self.arena.block(self.length)
        self.point.x = self.x = self.vectors + 7
        rule.velocity, rule.squares = self.x + (count > 1) * stride, self.x + (count - 1) * stride
        if rule.average != NULL:
            self.point.x = rule.average = self.x + count * stride
        self.point.gradient = self.arena.vector(self.rows.size)
        return 0

    @property
    def penalty(self):
        return self.model.penalty

    @penalty.setter
    def penalty(self, Penalty penalty):
        """Only its ridge may change."""
        self.model.penalty = penalty
        self.model.scale_penalty()
        self.sweep.penalty = self.model.ridge if penalty.has_ridge else NULL

    def __reduce__(self):
        cdef Progress* now = &self.now
        model = self.rows.width - 1, self.rows.family, self.penalty, self.rows.fit_intercept
        return Steps, model + self.settings, (
            to_array(self.vectors, self.length), now.rule.rate, now.rule.steps,
            now.rule.momentum_power, now.rule.beta2_power, now.n_rows, now.weight)

    def __setstate__(self, state):
        cdef Progress* now = &self.now
        (vectors, now.rule.rate, now.rule.steps, now.rule.momentum_power, now.rule.beta2_power,
         now.n_rows, now.weight) = state
        from_array(vectors, self.vectors, self.length)

    def absorb(self, list parts):
        """All of them, or after an error none. `NonFiniteStart` means divergence."""
        cdef Progress before = self.now
        cdef Data data
        memcpy(self.backup, self.vectors, self.length * sizeof(double))
        try:
            for data in parts:
                with nogil:
                    self.step_through(data)
            if not (self.has_finite_loss(data) and all_finite(self.vectors, self.length)):
                raise NonFiniteStart
        except BaseException:
            self.now, self.sweep.waiting = before, 0
            memcpy(self.vectors, self.backup, self.length * sizeof(double))
            clear_vector(self.sweep.gradient, self.rows.size)
            raise

    cdef int step_through(self, Data data) except -1 nogil:
        cdef const double* weight = data.rows.weight
        cdef Py_ssize_t i, stop, between_looks, next_look, length = self.capacity
        cdef Py_ssize_t start = 0, n = data.n_rows
        cdef bint is_even = weight == NULL and self.now.weight == self.now.n_rows
        cdef double deadline = 0
        self.sweep.rows, self.sweep.n_visits = data.rows, n
        self.sweep.rows.loss = self.rows.view.loss
        next_look = between_looks = kernels.sweep_slice(&self.sweep, &self.now.rule)
        # The mean weight is that of the rows up to the end of each batch, so it may change at each.
        if self.schedule is None and is_even:
            length *= 1 + between_looks // self.capacity
        while start < n:
            stop = min(start + length, n)
            if is_even:
                self.now.weight += stop - start
            for i in range(start, start if is_even else stop):
                self.now.weight += 1 if weight == NULL else weight[i]
            self.now.n_rows += stop - start
            self.sweep.mean_weight = self.now.weight / self.now.n_rows
            if self.schedule is not None:
                with gil:
                    self.now.rule.rate = self.schedule(self.now.n_rows // self.capacity - 1)
            kernels.sweep(&self.sweep, &self.now.rule, self.x, start, stop)
            start = stop
            if start >= next_look:
                check_signals(&deadline)
                next_look = start + between_looks
        return 0

    cdef bint has_finite_loss(self, Data data) except -1:
        """On the last few of these rows."""
        if data.n_rows > 16 * CHECKED_ROWS:  # Otherwise slicing costs more than it saves.
            data = data.slice(data.n_rows - CHECKED_ROWS, data.n_rows)
        self.rows.data = data
        try:
            with nogil:
                self.rows.read(data)
                self.model.evaluate(&self.point)
        finally:
            self.rows.data = None
        return isfinite(self.rows.sums[0])

    @property
    def parameters(self):
        return to_array(self.point.x, self.rows.size)

    @property
    def n_steps(self):
        return self.now.n_rows // self.capacity

    def objective(self, Data data not None):
        """What the steps minimise, on these rows and in the user's units."""
        return RowObjective(self.rows.blueprint()(data), self.penalty)
