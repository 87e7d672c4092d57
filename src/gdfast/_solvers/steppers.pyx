"""One iteration of each first-order method: a full-batch update, or an epoch of small ones."""
cimport cython

from gdfast._kernels.dispatch cimport kernels
from gdfast._kernels.table cimport RuleKind
from gdfast._objectives.base cimport Point, clear_vector, copy_vector
from gdfast._objectives.epochs cimport Epochs
from gdfast._runtime.memory cimport Arena
from gdfast._runtime.reducer cimport Errand


@cython.final
@cython.no_gc
cdef class UpdateRule:
    """An update rule with its velocity and other memory.

    A `momentum` of None is Nesterov's rising sequence k / (k + 3), which a restart sets back.
    A `beta2` makes the rule Adam.
    """

    def __init__(self, Py_ssize_t size, momentum, bint dampened=False, bint nesterov=False,
                 bint average=False, beta2=None, double epsilon=0):
        self.arena, self.size = Arena.__new__(Arena), size
        self.accelerated = momentum is None
        rule = &self.rule
        rule.momentum = momentum or 0
        rule.gain = 1 - rule.momentum if dampened or beta2 is not None else 1
        if beta2 is not None:
            rule.kind, rule.beta2, rule.epsilon = RuleKind.ADAM, beta2, epsilon
        elif self.accelerated or (nesterov and rule.momentum):
            rule.kind = RuleKind.NESTEROV
        else:
            rule.kind = RuleKind.MOMENTUM if rule.momentum else RuleKind.DESCENT
        rule.velocity, rule.squares = self.arena.vector(size), self.arena.vector(size)
        rule.average = self.arena.vector(size) if average else NULL
        self.restart()

    @property
    def momentum(self):
        return self.rule.momentum

    cdef bint coasts(self) noexcept nogil:
        """Whether the next step depends on earlier ones."""
        return self.rule.steps and (self.rule.kind != RuleKind.DESCENT or self.rule.average != NULL)

    cdef void restart(self) noexcept nogil:
        self.rule.steps, self.rule.momentum_power, self.rule.beta2_power = 0, 1, 1
        clear_vector(self.rule.velocity, self.size)
        clear_vector(self.rule.squares, self.size)
        if self.rule.average != NULL:
            clear_vector(self.rule.average, self.size)

    cdef void apply(self, double* x, const double* gradient, double rate) noexcept nogil:
        if self.accelerated:
            self.rule.momentum = self.rule.steps / (self.rule.steps + 3.0)
        self.rule.rate = rate
        kernels.update(&self.rule, x, gradient, self.size)


@cython.no_gc
cdef class Stepper:
    """Batch descent: one update with the full gradient."""

    def __init__(self, UpdateRule rule not None):
        self.rule = rule

    cdef void shrink_by(self, const double* l1) except *:
        """Take proximal steps for this l1 penalty, unless it is NULL."""
        self.rule.rule.l1 = l1

    cdef void anticipate(self, const double* x, double rate) noexcept nogil:
        """x is about to be evaluated, and any step from it will have this rate."""
        pass

    cdef int advance(self, const Point* start, double* x, double rate) except -1 nogil:
        """Write the iterate after `start` to x."""
        copy_vector(start.x, x, self.rule.size)
        self.rule.apply(x, start.gradient, rate)
        return 0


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

    cdef void anticipate(self, const double* x, double rate) noexcept nogil:
        self.start, self.rule.rule.rate = x, rate
        self.epochs.objective.data.reducer.errand = Errand(run_epoch, <void*>self)

    cdef int advance(self, const Point* start, double* x, double rate) except -1 nogil:
        if not self.is_ahead:
            self.start, self.rule.rule.rate = start.x, rate
            self.run()
        self.is_ahead = False
        copy_vector(result_of(self.rule, self.live), x, self.rule.size)
        return 0

    cdef int run(self) except -1 nogil:
        if not self.rule.coasts():
            copy_vector(self.start, self.live, self.rule.size)
        self.is_ahead = True
        return self.epochs.run(&self.rule.rule, self.live, NULL)


cdef int run_epoch(void* stepper) except -1 nogil:
    return (<EpochStepper>stepper).run()


cdef inline const double* result_of(UpdateRule rule, const double* live) noexcept nogil:
    return live if rule.rule.average == NULL else rule.rule.average


@cython.final
@cython.no_gc
cdef class AnchoredStepper(Stepper):
    """A variance-reduced epoch of the `inner` rule, whose net move is the gradient of `rule`."""
    cdef Epochs epochs
    cdef UpdateRule inner
    cdef double* live
    cdef double* pull

    def __init__(self, UpdateRule rule not None, UpdateRule inner not None, Epochs epochs not None):
        self.rule, self.inner, self.epochs = rule, inner, epochs
        self.live, self.pull = rule.arena.vector(rule.size), rule.arena.vector(rule.size)

    cdef void shrink_by(self, const double* l1) except *:
        self.inner.rule.l1 = l1
        if l1 != NULL:  # the proximal form keeps the epoch's zeros, even with no threshold
            self.rule.rule.l1 = self.rule.arena.vector(self.rule.size)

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
