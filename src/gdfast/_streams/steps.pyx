"""The steps of SGD and Adam on a stream, which an error rolls back."""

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
from gdfast._runtime.memory cimport Arena, from_array, to_array
from gdfast._runtime.signals cimport check_signals
from gdfast._solvers.objective cimport Point
from gdfast._solvers.steppers cimport UpdateRule

from numpy import zeros

from gdfast._linear.sweeps import is_summed
from gdfast._solvers.control import make_rule, rate_at
from gdfast._solvers.monitor import NonFiniteStart

cdef enum:
    PADDING = 16
    CHECKED_ROWS = 64  # Steps that have diverged overflow the loss of nearly any row.


cdef struct Progress:  # Apart from the vectors, this is all that a step changes.
    Rule rule
    int64_t n_rows
    double weight  # of those rows


@cython.final
cdef class Steps:
    """The state of `options.method`, an SGD or an Adam. It takes whole batches only."""

    cdef readonly Py_ssize_t batch_size
    cdef object options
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

    def __init__(self, options, family, Py_ssize_t n_cols):
        cdef Py_ssize_t k
        method, rate = options.method, options.method.learning_rate
        self.options, self.batch_size = options, method.batch_size
        self.rows = ScaledRows(Data(zeros((1, n_cols))), options.fit_intercept, None, family)
        self.model, self.arena = RowObjective(self.rows, options.penalty), Arena.__new__(Arena)
        self.now.rule = (<UpdateRule?>make_rule(method, self.rows.size, False)).rule
        self.place_vectors()
        self.schedule = rate if callable(rate) else None
        self.now.rule.rate, self.now.rule.l1 = 0 if callable(rate) else rate, self.model.l1
        self.now.rule.lower, self.now.rule.upper = self.model.lower, self.model.upper
        if options.penalty.bounds:  # The start is the point within them that is nearest to zero.
            for k in range(self.rows.size):
                self.x[k] = self.point.x[k] = min(max(0, self.model.lower[k]), self.model.upper[k])
        sweep = &self.sweep
        sweep.scaling, sweep.fit_intercept = Scaling(NULL, NULL, NULL, 0, 1), options.fit_intercept
        sweep.batch_size, sweep.summed = self.batch_size, is_summed(method)
        sweep.gradient = self.arena.vector(self.rows.size)
        sweep.scratch = self.arena.block(kernels.sweep_scratch(&self.rows.view))
        sweep.slopes = self.arena.block(self.batch_size * self.rows.outputs)

    cdef int place_vectors(self) except -1:
        """Put the iterate and the rule's vectors in one block, so that one copy saves them all."""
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

    def __reduce__(self):
        cdef Progress* now = &self.now
        return Steps, (self.options, self.rows.family, self.rows.width - 1), (
            to_array(self.vectors, self.length), now.rule.rate, now.rule.steps,
            now.rule.momentum_power, now.rule.beta2_power, now.n_rows, now.weight)

    def __setstate__(self, state):
        cdef Progress* now = &self.now
        (vectors, now.rule.rate, now.rule.steps, now.rule.momentum_power, now.rule.beta2_power,
         now.n_rows, now.weight) = state
        from_array(vectors, self.vectors, self.length)

    def absorb(self, list parts):
        """Step through all these rows, or change nothing. `NonFiniteStart` means divergence."""
        cdef Progress before = self.now
        cdef Data data
        if self.model.penalty is not self.options.penalty:  # The estimators may change the ridge.
            self.model.penalty = self.options.penalty
            self.model.scale_penalty()
        self.sweep.has_uneven_penalty = not self.model.penalty.is_uniform
        self.sweep.penalty = self.model.ridge if self.model.penalty.has_ridge else NULL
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
        cdef Py_ssize_t i, stop, check_every, next_check, length = self.batch_size
        cdef Py_ssize_t start = 0, n = data.n_rows
        cdef bint is_unweighted = weight == NULL and self.now.weight == self.now.n_rows
        cdef double deadline = 0
        self.sweep.rows, self.sweep.n_visits = data.rows, n
        self.sweep.rows.loss = self.rows.view.loss
        next_check = check_every = kernels.sweep_slice(&self.sweep, &self.now.rule)
        # One kernel call can take many batches only if the rate and the mean weight stay the same.
        if self.schedule is None and is_unweighted:
            length *= 1 + check_every // self.batch_size
        while start < n:
            stop = min(start + length, n)
            if is_unweighted:
                self.now.weight += stop - start
            for i in range(start, start if is_unweighted else stop):
                self.now.weight += 1 if weight == NULL else weight[i]
            self.now.n_rows += stop - start
            self.sweep.mean_weight = self.now.weight / self.now.n_rows
            if self.schedule is not None:
                with gil:
                    self.now.rule.rate = rate_at(self.schedule, self.n_steps - 1)
            kernels.sweep(&self.sweep, &self.now.rule, self.x, start, stop)
            start = stop
            if start >= next_check:
                check_signals(&deadline)
                next_check = start + check_every
        return 0

    cdef bint has_finite_loss(self, Data data) except -1:
        """Whether the loss at the current iterate is finite on the last few of these rows."""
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
        return self.now.n_rows // self.batch_size
