"""The QR factor of all the rows so far, updated by Givens rotations.

The rows are sqrt(weight) * [1, X, y], after an `origin` has been subtracted from X and y.
"""

from libc.math cimport fabs, hypot, sqrt
from libc.string cimport memset

from gdfast._data.data cimport Data
from gdfast._design.moments cimport Gram
from gdfast._design.rows cimport ScaledRows
from gdfast._kernels.dispatch cimport kernels
from gdfast._linalg.whitener cimport Cholesky
from gdfast._runtime.memory cimport Arena
from gdfast._runtime.signals cimport check_signals

from gdfast._solvers.monitor import NonFiniteStart

cdef double LARGEST = 1e290  # Entries below this can be summed over any number of rows.
cdef double SMALLEST_SQUARE = 1e-250  # Below this, some products may have underflowed.
cdef double GRAM_CONDITION = 1e5  # Up to this, a Gram matrix keeps ten digits of the objective.


cdef int rotate_in(double* R, double* row, Py_ssize_t side) except -1 nogil:
    """Rotate `row` into R. A row that is not finite raises an error and leaves R unchanged."""
    cdef Py_ssize_t j, k
    cdef double a, b, length, cosine, sine
    cdef bint is_finite = True
    for j in range(side):
        is_finite &= fabs(row[j]) < LARGEST
    if not is_finite:
        with gil:
            raise NonFiniteStart
    for j in range(side):
        a, b = R[j], row[j]
        if b != 0:
            length = sqrt(a * a + b * b)
            if not 1e-140 < length < 1e150:
                length = hypot(a, b)
            R[j], cosine, sine = length, a / length, b / length
            for k in range(j + 1, side):
                a, b = R[k], row[k]
                R[k], row[k] = cosine * a + sine * b, cosine * b - sine * a
        R += side
    return 0


def add_rows(double[:, ::1] R, const double[::1] origin, Data data not None):
    cdef Arena arena = Arena.__new__(Arena)
    cdef Py_ssize_t i, j, side = R.shape[0]
    cdef double* row = arena.block(side)
    cdef double root, deadline = 0
    with nogil:
        for i in range(data.n_rows):
            root = 1 if data.rows.weight == NULL else sqrt(data.rows.weight[i])
            kernels.read_row(&data.rows.X, i, row + 1)
            row[0], row[side - 1] = root, data.rows.y[i]
            for j in range(1, side):
                row[j] = (row[j] - origin[j - 1]) * root
            rotate_in(&R[0, 0], row, side)
            if i & 15 == 15:
                check_signals(&deadline)


def add_gram(double[:, ::1] R, const double[::1] origin, Gram gram not None):
    """Add a batch through the Cholesky factor of its Gram matrix, or return False if inaccurate."""
    cdef ScaledRows rows = gram.rows
    cdef Py_ssize_t i, j, side = gram.side
    cdef Cholesky factor = Cholesky(side)
    cdef double* row = factor.arena.block(side)
    cdef const double* upper
    cdef double root = sqrt(rows.data.total_weight), deadline = 0
    if not gram.finite:
        return False
    with nogil:
        factor.factor(gram.square, side, NULL, 0)
        factor.estimate_condition(GRAM_CONDITION)
    for j in range(side):  # Only a constant column may be skipped.
        if factor.diagonal[j] and (factor.is_skipped(j) or factor.diagonal[j] < SMALLEST_SQUARE):
            return False
    if not factor.condition < GRAM_CONDITION:
        return False
    with nogil:
        for i in range(side):
            if factor.is_skipped(i):
                continue
            upper = factor.A + i * factor.stride
            memset(row, 0, side * sizeof(double))
            for j in range(i, side):
                row[j] = upper[j] * root / (
                    rows.scaling.scale[j] if j < side - 1 else rows.scaling.y_factor)
            for j in range(1, side if i == 0 else 0):
                row[j] += row[0] * (
                    (rows.units.centres[j] if j < side - 1 else rows.units.y_centre)
                    - origin[j - 1])
            rotate_in(&R[0, 0], row, side)
            check_signals(&deadline)
    return True
