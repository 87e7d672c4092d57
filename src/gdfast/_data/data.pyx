"""Rows in memory, described for the kernels without a copy."""
from operator import add
cimport cython
from cpython.buffer cimport PyBUF_ND, PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport NAN, fabs, frexp, isfinite, ldexp
from libc.stdint cimport int64_t

from gdfast._data.rounding cimport Digits, coarsest_level, scan
from gdfast._kernels.dispatch cimport kernels
from gdfast._kernels.table cimport Element, Layout, Matrix, Pass, PassKind, TargetSums
from gdfast._runtime.memory cimport Arena, from_array, to_array
from gdfast._runtime.reducer cimport Reducer

from numpy import (
    bincount, dtype as numpy_dtype, empty, int64, intp, isfinite as numpy_isfinite, ndarray, zeros,
)

from gdfast._data.compressed import full_columns
from gdfast._data.rounding import levels_of
from gdfast._data.tables import Sparse, TargetSummary, take_rows

cdef object FLOAT64 = numpy_dtype("f8")
cdef double LARGEST_EXPONENT = 700  # exp overflows a little above this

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


cdef int describe(X, Matrix* matrix) except -1:
    """Point `matrix` at a 2-D array. The caller must keep the array alive."""
    cdef Py_buffer view
    dtype = X.dtype
    if X.ndim != 2:
        raise ValueError("X must have two dimensions")
    PyObject_GetBuffer(X, &view, PyBUF_STRIDES)
    matrix.data, matrix.item_size = <const char*>view.buf, view.itemsize
    matrix.n_rows, matrix.n_cols, matrix.row_stride = view.shape[0], view.shape[1], view.strides[0]
    matrix.col_stride = view.strides[1] if matrix.n_cols > 1 else matrix.item_size
    PyBuffer_Release(&view)
    if dtype is FLOAT64:
        matrix.element, matrix.swapped = Element.FLOAT64, False
    else:
        matrix.element, matrix.swapped = ELEMENTS[dtype.kind, matrix.item_size], not dtype.isnative
    matrix.layout = choose_layout(matrix)
    return 0


cdef const double* address_of(vector, Py_ssize_t n_rows) except NULL:
    """The address of a contiguous float64 vector, at less cost than a typed memoryview."""
    cdef Py_buffer view
    PyObject_GetBuffer(vector, &view, PyBUF_ND)
    cdef const double* values = <const double*>view.buf
    cdef bint has_length = view.ndim == 1 and view.shape[0] == n_rows
    PyBuffer_Release(&view)
    if not has_length or (vector.dtype is not FLOAT64 and vector.dtype != FLOAT64):
        raise ValueError("a vector of the rows needs one float64 value for each row of X")
    return values


@cython.no_gc
cdef class Data:
    """A `Table` of real numbers, with float64 targets, weights and offsets if it is to be fitted.

    `total_weight` is NaN when a weight is negative or NaN, and `n_weighted` counts the positive
    weights. The user's weights are `weight * weight_unit`. If these rows are one chunk of a fit,
    `share` is their fraction of its total weight, and `first_row` the number of rows before them.
    `clusters` has the rows' labels for clustered errors, which only `derive` passes on.
    """

    def __init__(self, X, y=None, weight=None, Py_ssize_t n_threads=0, offset=None):
        if isinstance(X, ndarray):
            describe(X, &self.rows.X)
        elif isinstance(X, Sparse):
            self.describe_sparse(X)
        else:
            self.describe_parts(X)
        self.n_cols, self.weight_unit, self.share = self.rows.X.n_cols, 1, 1
        self.X, self.y, self.weight, self.offset = X, y, weight, offset
        self.rows.loss.outputs, self.is_in_memory = 1, True
        self.reducer = Reducer.__new__(Reducer)
        self.n_threads = self.reducer.asked_threads = n_threads
        if y is not None:
            self.rows.y = address_of(y, self.rows.X.n_rows)
        if offset is not None:
            self.rows.offset, self.has_offset = address_of(offset, self.rows.X.n_rows), True
        if weight is None:
            self.count_rows()
        else:
            self.rows.weight = address_of(weight, self.rows.X.n_rows)
            with nogil:
                self.count_rows()

    cdef int describe_parts(self, X) except -1:
        cdef Matrix* matrix = &self.rows.X
        cdef Matrix* parts
        cdef Py_ssize_t j
        matrix.n_rows, matrix.n_cols = X.shape
        self.arena = Arena.__new__(Arena)
        matrix.parts = parts = <Matrix*>self.arena.block(matrix.n_cols * sizeof(Matrix) // 8 + 1)
        matrix.layout, matrix.item_size, matrix.element = Layout.COLUMNS, 8, Element.FLOAT32
        for j in range(matrix.n_cols):
            describe(X.columns[j][:, None], parts + j)
            if parts[j].n_rows != matrix.n_rows:
                raise ValueError("the columns of X differ in length")
            if parts[j].element != Element.FLOAT32:
                matrix.element = Element.FLOAT64
        return 0

    cdef int describe_sparse(self, X) except -1:
        cdef Matrix* matrix = &self.rows.X
        cdef Matrix indices
        cdef const int64_t[::1] starts = X.starts
        describe(X.values[:, None], matrix)
        describe(X.columns[:, None], &indices)
        matrix.n_rows, matrix.n_cols = X.shape
        matrix.row_stride = matrix.col_stride = 0
        matrix.layout, matrix.starts, self.is_sparse = Layout.SPARSE, &starts[0], True
        matrix.columns, matrix.has_wide_columns = indices.data, indices.item_size == 8
        return 0

    @property
    def entries_per_row(self):
        return kernels.entries_per_row(&self.rows.X)

    @property
    def structure(self):
        """Where the factors are, if these are the compressed rows of a frame."""
        return self.X.levels.structure if self.is_sparse and self.X.levels else None

    @property
    def full_columns(self):
        """The columns of sparse rows that have an entry in every row."""
        if self.full is None:
            X = self.X
            self.full = X.levels.full if X.levels else full_columns(X.columns, X.starts)
        return self.full

    cdef void count_rows(self) noexcept nogil:
        """Bring the counts and the total weight up to date with `rows`."""
        cdef Py_ssize_t i, k, n = self.rows.X.n_rows, positive = 0, invalid = 0
        cdef const double* weight = self.rows.weight
        cdef double[4] sums = [0, 0, 0, 0]
        cdef double block_total, total = 0
        cdef int exponent
        for i in range(n if weight != NULL else 0):
            positive += weight[i] > 0
            invalid += not weight[i] >= 0
            sums[i & 3] += weight[i]
            if i & 1023 == 1023 or i == n - 1:  # short sums keep the total accurate
                block_total = 0
                for k in range(4):
                    block_total += sums[k]
                    sums[k] = 0
                total += block_total
        if weight == NULL:
            total = positive = n
        self.n_rows, self.n_weighted, self.total_weight = n, positive, NAN if invalid else total
        frexp(self.total_weight, &exponent)
        self.rows.weight_scale = ldexp(1, -(exponent & ~1))  # an even power has an exact root

    def __reduce__(self):
        return Data, (self.X, self.y, self.weight, self.n_threads, self.offset)

    def with_targets(self, y):
        data = Data(self.X, y, self.weight, self.n_threads, self.offset)
        data.weight_unit = self.weight_unit
        return data

    def slice(self, Py_ssize_t start, Py_ssize_t stop):
        """These rows, with no copy."""
        return self.take(slice(start, stop))

    def take(self, rows, n_threads=None):
        """A copy of the rows with these indices."""
        weight = None if self.weight is None else self.weight[rows]
        data = Data(take_rows(self.X, rows), self.y[rows], weight, n_threads or self.n_threads,
                    None if self.offset is None else self.offset[rows])
        data.weight_unit = self.weight_unit
        return data

    def gather(self, work, merge=add):
        """`work(part)` for each part of the rows, merged. Rows in memory are a single part."""
        return work(self)

    def derive(self, change):
        """New data, with `change(part)` in place of each part. None stands for no rows."""
        cdef Data changed = change(self)
        if changed is not None and changed.n_rows == self.n_rows:
            changed.clusters = self.clusters
        return changed

    def is_finite(self):
        """Whether X, the targets and the offsets are all finite. It takes a pass."""
        vectors = (vector for vector in (self.y, self.offset) if vector is not None)
        return self.predict(zeros(self.n_cols + 1), 1)[1] and all(
            [numpy_isfinite(vector).all() for vector in vectors])

    def class_shares(self, Py_ssize_t classes):
        return bincount(self.y.astype(intp), self.weight, classes) / self.total_weight

    def digits(self, most_rows=None):
        """The `Digits` of each column, as a row of integers. Parts merge by their maximum."""
        cdef int64_t[:, ::1] out
        cdef double[::1] row = empty(self.n_cols + 1)
        cdef Py_ssize_t limit = self.n_rows if most_rows is None else most_rows
        out = found = zeros((self.n_cols + 1, sizeof(Digits) // sizeof(int64_t)), int64)
        with nogil:
            scan(&self.rows, limit, <Digits*>&out[0, 0], &row[0])
        return found[:self.n_cols]

    def rounding(self):
        """Each column's level of rounding, relative to its norm. It takes a pass."""
        return levels_of(self.digits())

    def coarsest_rounding(self):
        """A bound on those levels that takes no pass."""
        cdef Arena arena = Arena.__new__(Arena)
        cdef Digits* digits = <Digits*>arena.block(self.n_cols * sizeof(Digits) // sizeof(double))
        return coarsest_level(&self.rows, digits, arena.block(self.n_cols))

    def summary(self):
        cdef TargetSums found
        cdef double total = self.total_weight * self.rows.weight_scale
        if self.summarised is None:
            with nogil:
                kernels.summarise(&self.rows, &found)
            self.summarised = TargetSummary(
                found.low, found.high, found.total / total, found.fractional / total)
        return self.summarised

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
        task.scaling.centre, task.scaling.stored_centre = arena.vector(self.n_cols + 1), NULL
        with nogil:
            kernels.configure(&task)
            self.reducer.run(&task, &total)
        return result, isfinite(total)


def predict_one(X, coef, intercept, inverse_link):
    """The mean response to a single contiguous float64 row, as an array of one value.

    `inverse_link` maps a float to a float, or is None for the identity. The result is None for any
    other X or `coef`, and where the link could overflow. The caller then takes the general route.
    """
    cdef Py_buffer row, weights
    cdef double z = NAN
    if not (type(X) is type(coef) is ndarray and X.dtype is coef.dtype is FLOAT64):
        return None
    PyObject_GetBuffer(X, &row, PyBUF_STRIDES)
    PyObject_GetBuffer(coef, &weights, PyBUF_STRIDES)
    if (weights.ndim == 1 and 1 <= row.ndim <= 2 and row.len == weights.len
            and row.shape[row.ndim - 1] == weights.shape[0]
            and row.strides[row.ndim - 1] == weights.strides[0] == 8):
        z = kernels.dot(<double*>row.buf, <double*>weights.buf, weights.shape[0])
    PyBuffer_Release(&row)
    PyBuffer_Release(&weights)
    if not isfinite(z):
        return None
    z += <double>intercept
    if inverse_link is not None:
        z = inverse_link(z) if fabs(z) < LARGEST_EXPONENT else NAN
    return to_array(&z, 1) if isfinite(z) else None
