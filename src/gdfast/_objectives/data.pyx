"""Rows in memory, described for the kernels without a copy."""
cimport cython
from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport NAN, frexp, isfinite, ldexp

from gdfast._kernels.dispatch cimport kernels
from gdfast._kernels.table cimport Element, Layout, Loss, LossKind, Matrix, Pass, PassKind, Summary
from gdfast._runtime.memory cimport Arena, from_array
from gdfast._runtime.reducer cimport Reducer

from numpy import empty

cdef dict ELEMENTS = {
    ("f", 8): Element.FLOAT64, ("f", 4): Element.FLOAT32, ("f", 2): Element.FLOAT16,
    ("i", 1): Element.INT8, ("i", 2): Element.INT16, ("i", 4): Element.INT32,
    ("i", 8): Element.INT64, ("u", 1): Element.UINT8, ("u", 2): Element.UINT16,
    ("u", 4): Element.UINT32, ("u", 8): Element.UINT64, ("b", 1): Element.BOOLEAN,
}
ELEMENTS.setdefault(("f", sizeof(long double)), Element.LONG_DOUBLE)


cdef Layout choose_layout(const Matrix* X) noexcept:
    cdef size_t addresses = <size_t>X.data | <size_t>X.row_stride | <size_t>X.col_stride
    if X.swapped or addresses % X.item_size or X.element not in (Element.FLOAT64, Element.FLOAT32):
        return Layout.CONVERTED
    if X.row_stride == X.item_size and (X.n_cols == 1 or X.col_stride != X.item_size):
        return Layout.COLUMN_MAJOR
    return Layout.ROW_MAJOR if X.col_stride == X.item_size else Layout.CONVERTED


cdef const double* first_of(const double[::1] values, Py_ssize_t n_rows) except NULL:
    if values.shape[0] != n_rows:
        raise ValueError("X and a vector of the rows differ in length")
    return &values[0]


@cython.final
@cython.no_gc
cdef class Data:
    """A 2-D array of real numbers, with float64 targets, weights and offsets if it is to be fitted.

    `total_weight` is NaN when a weight is negative or NaN. The user's weights are these times
    `weight_unit`.
    """

    def __init__(self, X, y=None, weight=None, Py_ssize_t n_threads=0, offset=None):
        self.describe(X)
        self.X, self.y, self.weight, self.n_threads = X, y, weight, n_threads
        self.total_weight = self.n_weighted = self.n_rows
        self.rows.loss, self.offset = Loss(LossKind.SQUARED, 1, 0, 0), offset
        self.weight_unit = 1
        self.reducer = Reducer(n_threads)
        if y is not None:
            self.rows.y = first_of(y, self.n_rows)
        if offset is not None:
            self.rows.offset = first_of(offset, self.n_rows)
        if weight is not None:
            self.weigh(weight)
        cdef int exponent
        frexp(self.total_weight, &exponent)
        self.rows.weight_scale = ldexp(1, -(exponent & ~1))  # its root is exact too

    def __dealloc__(self):
        PyBuffer_Release(&self.view)

    cdef int describe(self, X) except -1:
        cdef Matrix* matrix = &self.rows.X
        dtype = X.dtype
        PyObject_GetBuffer(X, &self.view, PyBUF_STRIDES)
        if self.view.ndim != 2:
            raise ValueError("X must have two dimensions")
        matrix.data, matrix.item_size = <const char*>self.view.buf, self.view.itemsize
        self.n_rows = matrix.n_rows = self.view.shape[0]
        self.n_cols = matrix.n_cols = self.view.shape[1]
        matrix.row_stride = self.view.strides[0]
        matrix.col_stride = self.view.strides[1] if self.n_cols > 1 else matrix.item_size
        matrix.element = ELEMENTS[dtype.kind, matrix.item_size]
        matrix.swapped = not dtype.isnative
        matrix.layout = choose_layout(matrix)
        self.is_float32 = matrix.element == Element.FLOAT32
        return 0

    cdef int weigh(self, const double[::1] weight) except -1:
        cdef Py_ssize_t i, k, n = self.n_rows, positive = 0, invalid = 0
        cdef double[4] sums = [0, 0, 0, 0]
        cdef double block_total, total = 0
        self.rows.weight = first_of(weight, n)
        with nogil:
            for i in range(n):
                positive += weight[i] > 0
                invalid += not weight[i] >= 0
                sums[i & 3] += weight[i]
                if i & 1023 == 1023 or i == n - 1:  # short sums keep the total accurate
                    block_total = 0
                    for k in range(4):
                        block_total += sums[k]
                        sums[k] = 0
                    total += block_total
        self.n_weighted, self.total_weight = positive, NAN if invalid else total
        return 0

    def with_targets(self, y):
        data = Data(self.X, y, self.weight, self.n_threads, self.offset)
        data.weight_unit = self.weight_unit
        return data

    def summary(self):
        """The least and greatest target, its mean, and the mean of y * (1 - y), all by weight."""
        cdef Summary found
        cdef double total = self.total_weight * self.rows.weight_scale
        with nogil:
            kernels.summarise(&self.rows, &found)
        return found.low, found.high, found.total / total, found.fractional / total

    def predict(self, const double[::1] parameters, Py_ssize_t outputs):
        """A row of predictions per output, and whether all are finite.

        Each output has an intercept and then its coefficients.
        """
        cdef Arena arena = Arena.__new__(Arena)
        cdef Py_ssize_t size = outputs * (self.n_cols + 1)
        cdef double* coef = arena.vector(size)
        cdef double total
        cdef Pass task
        result = empty((outputs, self.n_rows))
        if not self.n_rows:
            return result, True
        cdef double[:, ::1] out = result
        from_array(parameters, coef, size)
        task.kind, task.rows, task.coef = PassKind.PREDICTIONS, self.rows, coef
        task.rows.loss.outputs, task.per_row = outputs, &out[0, 0]
        task.scaling.centre = arena.vector(self.n_cols + 1)
        with nogil:
            kernels.plan(&task)
            self.reducer.run(&task, &total)
        return result, isfinite(total)
