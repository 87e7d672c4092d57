# The rows of one group at a time.

from gdfast._kernels.table cimport Element, Layout, Rows

from numpy import ones, zeros


@cython.final
@cython.no_gc
cdef class GroupRows:
    """`select` points `data` at a range of the source's rows, taken in `order` unless that is None.

    Consecutive rows of an array are read in place. Others are copied, up to `most_rows` of them.
    """
    cdef Data source, data
    cdef const int64_t[::1] order
    cdef bint is_in_place

    def __init__(self, Data source not None, order, Py_ssize_t most_rows):
        self.source, self.order = source, order
        self.is_in_place = order is None and source.rows.X.layout in (
            Layout.ROW_MAJOR, Layout.COLUMN_MAJOR, Layout.CONVERTED)
        n = 1 if self.is_in_place else most_rows
        weight = None if source.weight is None else ones(n)
        offset = None if source.offset is None else zeros(n)
        self.data = Data(zeros((n, source.n_cols)), zeros(n), weight, 1, offset)
        self.data.weight_unit = source.weight_unit
        if self.is_in_place:
            self.data.rows.X = source.rows.X

    cdef void select(self, Py_ssize_t start, Py_ssize_t n) noexcept nogil:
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
            self.copy(start, n)
        self.data.count_rows()

    cdef void copy(self, Py_ssize_t start, Py_ssize_t n) noexcept nogil:
        cdef const Rows* source = &self.source.rows
        cdef Rows* rows = &self.data.rows
        cdef Py_ssize_t i, j, k, d = source.X.n_cols
        cdef bint is_plain = source.X.layout == Layout.ROW_MAJOR and (
            source.X.element == Element.FLOAT64)
        cdef double* out = <double*>rows.X.data
        cdef const double* row
        cdef const int64_t* order = NULL
        if self.order is not None:
            order = &self.order[start]
        for k in range(n):
            i = start + k if order == NULL else order[k]
            if is_plain:  # With no call between two rows, their cache misses overlap.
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
