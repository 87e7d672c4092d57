"""Stochastic epochs on a user's function, which takes a batch's rows as its second argument."""
cimport cython
from libc.stdint cimport uint64_t

from gdfast._kernels.table cimport Rule
from gdfast._linalg.vectors cimport add_scaled, all_finite
from gdfast._nonlinear.function cimport Function
from gdfast._runtime.signals cimport check_signals
from gdfast._solvers.epochs cimport Passes
from gdfast._solvers.objective cimport Point
from gdfast._solvers.steppers cimport take_step

import numpy as np


@cython.final
cdef class Batches(Passes):
    """Between epochs the function has all its rows. If `summed`, a batch's losses are added up."""
    cdef Function function
    cdef object all_rows, visits
    cdef bint summed
    cdef double* gradient
    cdef double* at_anchor

    def __init__(self, Function function not None, Py_ssize_t batch_size, bint shuffled,
                 bint summed, uint64_t seed):
        self.function, self.all_rows, self.summed = function, function.fun.rows, summed
        self.visits = self.all_rows.astype(np.int64)
        Passes.__init__(self, function, len(self.visits), self.visits, batch_size, shuffled, seed)
        self.gradient = self.arena.vector(function.size)
        self.at_anchor = self.arena.vector(function.size)

    cdef int run(self, Rule* rule, double* x, const Point* anchor) except -1 nogil:
        self.reorder()
        with gil:
            try:
                self.step_on_batches(rule, x, anchor)
            finally:
                self.function.use_rows(self.all_rows)
        return 0

    cdef int step_on_batches(self, Rule* rule, double* x, const Point* anchor) except -1:
        cdef Py_ssize_t start = 0, size = self.function.size
        cdef double rate = rule.rate
        while start < self.n_visits and all_finite(x, size):
            rows = self.visits[start:start + self.batch_size]
            self.function.use_rows(rows)
            self.function.gradient_at(x, self.gradient)
            if anchor != NULL:
                self.function.gradient_at(anchor.x, self.at_anchor)
                add_scaled(-1, self.at_anchor, self.gradient, size)
                add_scaled(1, anchor.gradient, self.gradient, size)
            if not all_finite(self.gradient, size):  # Bounds would hide this from the loop.
                add_scaled(1, self.gradient, x, size)
                break
            rule.rate = rate * len(rows) if self.summed else rate
            take_step(rule, x, self.gradient, size)
            self.keep_step(rule, x, start)
            start += self.batch_size
            check_signals(&self.deadline)
        if rule.average != NULL and not all_finite(x, size):
            add_scaled(1, x, rule.average, size)
        return 0
