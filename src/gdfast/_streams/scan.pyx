"""Quick looks at rows in any layout, where NumPy's calls or copies would cost the most."""

from libc.stdint cimport int64_t

from gdfast._kernels.dispatch cimport kernels
from gdfast._kernels.table cimport Element, Layout, Matrix
from gdfast._objectives.data cimport Data
from gdfast._objectives.rounding cimport Digits, scan
from gdfast._runtime.memory cimport Arena

from numpy import empty, full

cdef enum:
    GLANCE = 64  # So many rows usually show that a column needs float64.

cdef double LARGEST_SQUARE = 1e304  # Sums of a few thousand such squares are still finite.
# This is the largest number that has as many bits as float32 does, and no more.
cdef int64_t LAST_SINGLE_KEY = Data(full((1, 1), 2.0**1023 * (2 - 2.0**-23))).digits()[0, 0]


def squared_lengths(Data data not None):
    """Of each row of X."""
    cdef const Matrix* X = &data.rows.X
    cdef Py_ssize_t i, j, length = X.n_cols
    cdef bint is_in_place = X.layout == Layout.ROW_MAJOR and X.element == Element.FLOAT64
    cdef const double[::1] values = data.X.values.astype(float) if data.is_sparse else None
    cdef Arena arena = Arena.__new__(Arena)
    cdef double* copy = arena.block(0 if data.is_sparse else X.n_cols + 1)
    cdef const double* row = copy
    cdef double total
    result = empty(X.n_rows)
    cdef double[::1] out = result
    with nogil:
        for i in range(X.n_rows):
            if data.is_sparse:
                length = X.starts[i + 1] - X.starts[i]
                row = &values[X.starts[i]] if length else NULL
            elif is_in_place:
                row = <const double*>(X.data + i * X.row_stride)
            else:
                kernels.read_row(X, i, copy)
            total = 0
            for j in range(length):
                total += row[j] * row[j]
            out[i] = total
    return result


def is_moderate(Data data not None):
    """Whether X and y are finite, and so far from overflow that a later fit will not meet it."""
    cdef const double[::1] lengths = squared_lengths(data)
    cdef const double* y = data.rows.y
    cdef Py_ssize_t i, n_moderate = 0
    for i in range(data.n_rows):
        n_moderate += lengths[i] + y[i] * y[i] <= LARGEST_SQUARE
    return n_moderate == data.n_rows


def note_digits(int64_t[:, ::1] found, Data data not None):
    """Add these rows to what `Data.digits` found in earlier ones."""
    if not data.n_cols or are_all_double(found):
        return
    cdef Arena arena = Arena.__new__(Arena)
    cdef double* row = arena.block(data.n_cols + 1)
    cdef Digits* digits = <Digits*>&found[0, 0]
    with nogil:
        scan(&data.rows, GLANCE, digits, row)
        if data.n_rows > GLANCE and not are_all_double(found):
            scan(&data.rows, data.n_rows, digits, row)


cdef bint are_all_double(const int64_t[:, ::1] found) noexcept nogil:
    """Whether each column has had more bits than float32 holds, which no later row can undo."""
    cdef Py_ssize_t j
    for j in range(found.shape[0]):
        if (<const Digits*>&found[j, 0]).largest <= LAST_SINGLE_KEY:
            return False
    return True
