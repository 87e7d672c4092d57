# Newton steps for many classes. `class_blocks.py` chooses their preconditioners.

# A vector of normal entries has at least this component along a given direction, but for a chance
# of about this size.
cdef double LEAST_COMPONENT = 1e-3
cdef double RESOLVED_CURVATURE = 1e-12  # Less may be only the damping, or rounding.


@cython.final
cdef class BlockInverse(Whitener):
    """The inverse of a matrix with a diagonal block for each class. It offers only Newton steps.

    Row k of `means` has the inverse of the intercept's curvature and then the columns' means. The
    centred columns' block has the inverse `gains[k]` times that in `whiteners[k]`.
    """
    cdef list whiteners  # It keeps alive what `inverses` points to.
    cdef void** inverses
    cdef const double[:, ::1] means
    cdef const double[::1] gains
    cdef double* centred

    def __init__(self, means, list whiteners, gains):
        cdef Py_ssize_t c
        self.arena, self.size = Arena.__new__(Arena), means.size
        self.means, self.whiteners, self.gains = means, whiteners, gains
        self.inverses = <void**>self.arena.block(len(means))
        self.centred = self.arena.vector(means.shape[1])
        self.whitened = self.arena.vector(means.shape[1])
        for c in range(len(means)):
            self.inverses[c] = <void*><Whitener?>whiteners[c]

    cdef double newton_step(self, const double* gradient, double* step) noexcept nogil:
        cdef Py_ssize_t c, j, d = self.means.shape[1] - 1
        cdef const double* means
        cdef double total = 0
        for c in range(self.means.shape[0]):
            means = &self.means[c, 0]
            for j in range(d):
                self.centred[j] = (gradient[1 + j] - gradient[0] * means[1 + j]) * self.gains[c]
            (<Whitener>self.inverses[c]).newton_step(self.centred, self.whitened)
            memcpy(step + 1, self.whitened, d * sizeof(double))
            step[0] = -gradient[0] * means[0] - dot(means + 1, step + 1, d)
            total -= dot(gradient, step, d + 1)
            gradient += d + 1
            step += d + 1
        return sqrt(fabs(total))


@cython.final
cdef class ClassStep(TruncatedStep):
    """Conjugate gradients with the preconditioners of a `ClassBlocks`.

    If they prove too slow, it hands over to a `FactoredStep` for the rest of the run.
    """
    cdef object blocks
    cdef FactoredStep factored
    cdef double least_curvature  # The last lower bound that was found for all directions.

    def __init__(self, RowObjective objective not None, double curvature, blocks):
        TruncatedStep.__init__(self, objective, curvature, None, None, INFINITY)
        self.blocks, self.least_curvature = blocks, INFINITY
        self.damping_share *= blocks.flattest

    cdef int propose(self, const Point* point, double* step) except -1 nogil:
        if self.factored is None:
            with gil:
                self.take_advice(point)
        if self.factored is not None:
            return self.propose_factored(point, step)
        TruncatedStep.propose(self, point, step)
        self.may_be_flat = self.objective.penalty.has_free_columns
        if self.may_be_flat and self.least_curvature > RESOLVED_CURVATURE and (
                self.contraction * self.decrement <= self.target):
            with gil:
                self.bound_curvature(point)
            # A separated direction has a slope as large as its curvature. If that is well above
            # the residual, the step has not missed it.
            self.may_be_flat = not self.least_curvature > max(
                10 * self.residual, RESOLVED_CURVATURE)
        return 0

    def sees_every_direction(self):
        """Whether the last solve was too fine to have missed a direction of separation."""
        return self.factored is None and self.is_reliable and not self.may_be_flat

    cdef int take_advice(self, const Point* point) except -1:
        found = self.blocks.advise(
            to_array(point.x, self.rows.size), self.conjugate.n_steps, self.move, self.is_stuck)
        self.most_steps, self.is_stuck = min(self.blocks.most_steps, MAX_CG_STEPS), False
        if isinstance(found, FactoredStep):
            self.factored = found
        else:
            self.conjugate.inverse = found
        return 0

    cdef int bound_curvature(self, const Point* point) except -1:
        """Solve for a random right side. A flat direction would make the solution long."""
        cdef Arena arena = Arena.__new__(Arena)
        cdef Py_ssize_t size = self.rows.size, n_steps = self.conjugate.n_steps
        cdef Point probe = Point(point.x, arena.vector(size), point.value)
        cdef double* solution = arena.vector(size)
        from_array(self.blocks.random_gradient(), probe.gradient, size)
        with nogil:
            self.conjugate.solve(
                &probe, NULL, LEAST_COMPONENT / 10 / sqrt(size), self.most_steps, solution)
        self.least_curvature = max(LEAST_COMPONENT - self.conjugate.residual_norm, 0) / (
            norm(solution, size) or INFINITY)
        self.conjugate.n_steps = n_steps
        return 0

    cdef int propose_factored(self, const Point* point, double* step) except -1 nogil:
        self.factored.target = self.target
        self.factored.propose(point, step)
        self.decrement, self.move = self.factored.decrement, self.factored.move
        self.contraction, self.observed = self.factored.contraction, self.factored.observed
        self.curvature, self.variance = self.factored.curvature, self.factored.variance
        self.rounding, self.residual, self.hidden_gain = self.factored.rounding, 0, 0
        self.is_reliable, self.may_be_flat = self.factored.is_reliable, self.factored.may_be_flat
        return 0

    cdef int learn(self, const Point* before, const Point* after) except -1 nogil:
        return 0 if self.factored is None else self.factored.learn(before, after)

    cdef bint recover(self, const Point* point) except -1 nogil:
        cdef bint may_go_on
        if self.factored is None:
            with gil:
                self.is_stuck = True
                return self.blocks.may_factor
        may_go_on = self.factored.recover(point)
        self.is_stuck = self.factored.is_stuck
        return may_go_on
