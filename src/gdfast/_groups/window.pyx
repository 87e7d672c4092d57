"""The rows of one group at a time."""

cimport cython
from libc.stdint cimport int64_t

from gdfast._data.data cimport Data
from gdfast._kernels.dispatch cimport kernels
from gdfast._kernels.table cimport Element, Layout, Rows

from numpy import ones, zeros


def cut_into_tasks(const int64_t[::1] sizes, double overhead, double rows):
    """Where each task starts, and the last ends. A group counts as `overhead` more rows."""
    cdef Py_ssize_t g
    cdef double total = rows
    cuts = []
    for g in range(sizes.shape[0]):
        if total >= rows:
            cuts.append(g)
            total = 0
        total += sizes[g] + overhead
    return [*cuts, sizes.shape[0]]


@cython.final
@cython.no_gc
cdef class Window:
    """`data` shows a stretch of the source's rows, in the given `order` unless that is None.

    Neighbouring rows of an array are read in place. Others are copied. `capacity` is the most rows.
    """

    def __init__(self, Data source not None, order, Py_ssize_t capacity):
        self.source, self.is_ordered = source, order is not None
        if self.is_ordered:
            self.order = order
        self.is_in_place = order is None and source.rows.X.layout in (
            Layout.ROW_MAJOR, Layout.COLUMN_MAJOR, Layout.CONVERTED)
        self.capacity, capacity = capacity, 1 if self.is_in_place else capacity
        weight = None if source.weight is None else ones(capacity)
        offset = None if source.offset is None else zeros(capacity)
        self.data = Data(zeros((capacity, source.n_cols)), zeros(capacity), weight, 1, offset)
        self.data.weight_unit = source.weight_unit
        if self.is_in_place:
            self.data.rows.X = source.rows.X

    cdef void show(self, Py_ssize_t start, Py_ssize_t n) noexcept nogil:
        cdef const Rows* source = &self.source.rows
        cdef Rows* rows = &self.data.rows
        rows.X.n_rows = n
        if self.is_in_place:
            rows.X.data, rows.y = source.X.data + start * source.X.row_stride, source.y + start
            if source.weight != NULL:
                rows.weight = source.weight + start
            if source.offset != NULL:
                rows.offset = source.offset + start
        else:
            self.gather(start, n)
        self.data.count_rows()

    cdef void gather(self, Py_ssize_t start, Py_ssize_t n) noexcept nogil:
        cdef const Rows* source = &self.source.rows
        cdef Rows* rows = &self.data.rows
        cdef Py_ssize_t i, j, k, d = source.X.n_cols
        cdef bint is_plain = source.X.layout == Layout.ROW_MAJOR and (
            source.X.element == Element.FLOAT64)
        cdef double* out = <double*>rows.X.data
        cdef const double* row
        for k in range(n):
            i = self.order[start + k] if self.is_ordered else start + k
            if is_plain:  # with no call between them, the cache misses overlap
                row = <const double*>(source.X.data + i * source.X.row_stride)
                for j in range(d):
                    out[k * d + j] = row[j]
            else:
                kernels.read_row(&source.X, i, out + k * d)
            (<double*>rows.y)[k] = source.y[i]
            if source.weight != NULL:
                (<double*>rows.weight)[k] = source.weight[i]
            if source.offset != NULL:
                (<double*>rows.offset)[k] = source.offset[i]
