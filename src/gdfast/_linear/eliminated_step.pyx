"""Newton's steps for a model with large factors."""
cimport cython
from libc.math cimport INFINITY

from gdfast._linalg.vectors cimport dot
from gdfast._linear.newton_step cimport NewtonStep
from gdfast._linear.objective cimport RowObjective
from gdfast._runtime.memory cimport from_array, to_array
from gdfast._solvers.objective cimport Point

cdef double NEAR = 0.02  # A Hessian from this near leaves a hundredth of the error, or less.
cdef double FINEST = 1e-9
cdef double CORRECTING = 1e-5  # A later step of least squares mends only what the first one left.
cdef double LEAST_TAIL_CURVATURE = 1e-8  # See `Loss.tail_curvature` in `_kernels/table.pxd`.


@cython.final
cdef class EliminatedStep(NewtonStep):
    """`hessians.refresh(x)` takes a new Hessian, and returns the rows' mean curvature.

    `hessians.solve(gradient, tolerance)` returns the inverse times the gradient, and whether that
    solve finished. For a quadratic loss, the Hessian is there from the start.
    """
    cdef object hessians
    cdef double distance  # The sum of the moves since the last Hessian.
    cdef double square  # That of the step that was last proposed.

    def __init__(self, RowObjective objective not None, hessians):
        NewtonStep.__init__(self, objective)
        self.hessians, self.curvature = hessians, 1
        self.distance = 0 if self.loss.traits.is_quadratic else INFINITY

    cdef int propose(self, const Point* point, double* step) except -1 nogil:
        cdef Py_ssize_t size = self.rows.size
        cdef double error = CORRECTING if self.square else FINEST
        if not self.loss.traits.is_quadratic:
            error = min(max(self.decrement * self.decrement / self.curvature / 100, 1e-5), 0.01)
        with gil:
            # However short a step is, rows may cross the threshold of a robust loss.
            if self.distance > NEAR or self.loss.traits.is_robust and self.distance:
                self.curvature, self.distance = self.hessians.refresh(to_array(point.x, size)), 0
            found, self.is_reliable = self.hessians.solve(to_array(point.gradient, size), error)
            from_array(-found, step, size)
        self.measure(point, step)
        self.square = dot(step, step, size)
        # Where the curvature is low, the error of a solve is larger than its residual.
        self.contraction = min(
            100 * error + self.move / 2 + self.distance + self.loss.tail_curvature, 1)
        if self.loss.traits.is_robust:
            self.contraction = 1
        elif not self.loss.traits.is_quadratic:  # This shows any error of the Hessian's own solves.
            self.contraction = max(self.contraction, self.observed / 10)
        return 0

    cdef int learn(self, const Point* before, const Point* after) except -1 nogil:
        cdef double moved = 0, length
        cdef Py_ssize_t j
        for j in range(self.rows.size):
            moved += (after.x[j] - before.x[j]) * (after.x[j] - before.x[j])
        length = (moved / self.square) ** 0.5
        self.distance += self.move * length
        if self.loss.tail_curvature:
            self.loss.tail_curvature = min(max(
                self.loss.tail_curvature * (0.03 if length > 0.9 else 3), LEAST_TAIL_CURVATURE), 1)
        return 0

    cdef bint recover(self, const Point* point) except -1 nogil:
        self.is_stuck = not self.distance
        self.distance = 0 if self.is_stuck else INFINITY
        return not self.is_stuck
