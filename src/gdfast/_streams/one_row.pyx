"""The short way in for a single row of float64, where NumPy's calls would cost the most."""

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport fabs

from gdfast._data.data cimport Data

from numpy import dtype, ndarray

cdef object FLOAT64 = dtype("f8")


def put_row(Data room not None, Py_ssize_t place, X, double y):
    """Copy X into the room's own row-major arrays. False if it is not one ordinary, finite row."""
    cdef Py_ssize_t j, step, d = room.n_cols
    cdef double* out = <double*>room.rows.X.data + place * d
    cdef Py_buffer view
    cdef bint is_plain
    if type(X) is not ndarray or X.dtype is not FLOAT64:
        return False
    PyObject_GetBuffer(X, &view, PyBUF_STRIDES)
    is_plain = 1 <= view.ndim <= 2 and view.len == 8 * d and view.shape[view.ndim - 1] == d
    step = view.strides[view.ndim - 1] if is_plain else 0
    is_plain &= (<size_t>view.buf | <size_t>step) % 8 == 0 and fabs(y) <= 1e150
    for j in range(d if is_plain else 0):
        out[j] = (<const double*>(<const char*>view.buf + j * step))[0]
        is_plain &= fabs(out[j]) <= 1e150
    PyBuffer_Release(&view)
    (<double*>room.rows.y)[place] = y
    return is_plain
