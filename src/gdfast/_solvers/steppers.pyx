"""One iteration of each first-order method: its update rule, applied to a full batch."""
cimport cython

from gdfast._kernels.table cimport RuleKind
from gdfast._linalg.vectors cimport clear_vector, copy_vector
from gdfast._runtime.memory cimport Arena
from gdfast._solvers.objective cimport Objective, Point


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

    cdef bint uses_history(self) noexcept nogil:
        """Whether the next step depends on earlier ones."""
        return self.rule.steps and (self.rule.kind != RuleKind.DESCENT or self.rule.average != NULL)

    cdef int constrain(self, const double* l1, Objective objective) except -1:
        self.rule.l1, self.rule.lower, self.rule.upper = l1, objective.lower, objective.upper
        # The kernel keeps bounds only in a rule's proximal form, and Adam has none.
        if l1 == NULL and objective.lower != NULL and self.rule.kind != RuleKind.ADAM:
            self.rule.l1 = self.arena.vector(self.size)
        return 0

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
        take_step(&self.rule, x, gradient, self.size)


@cython.no_gc
cdef class Stepper:
    """Batch descent: one update with the full gradient."""

    def __init__(self, UpdateRule rule not None):
        self.rule = rule

    cdef void set_constraints(self, Objective objective) except *:
        """Take proximal steps for the objective's l1 penalty and bounds, if it has any."""
        self.rule.constrain(objective.l1, objective)

    cdef int start_early(self, const double* x, double rate) except -1 nogil:
        """A stepper may compute its step from x, at this rate, while x is being evaluated."""
        return 0

    cdef int advance(self, const Point* start, double* x, double rate) except -1 nogil:
        """Write the iterate after `start` to x."""
        copy_vector(start.x, x, self.rule.size)
        self.rule.apply(x, start.gradient, rate)
        return 0
