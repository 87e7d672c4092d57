"""Quick looks at rows in any layout, where NumPy's calls or copies would cost the most."""

from gdfast._kernels.dispatch cimport kernels
from gdfast._kernels.table cimport Element, Layout, Matrix
from gdfast._objectives.data cimport Data
from gdfast._runtime.memory cimport Arena

from numpy import empty

cdef double LARGEST_SQUARE = 1e304  # Sums of a few thousand such squares are still finite.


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
