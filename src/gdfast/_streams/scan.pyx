"""Loops over rows in any layout, for which NumPy's calls or copies would be too slow."""

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport fabs
from libc.stdint cimport int64_t

from gdfast._data.data cimport Data
from gdfast._data.rounding cimport Digits, scan
from gdfast._kernels.dispatch cimport kernels
from gdfast._kernels.table cimport Element, Layout, Matrix, Rows
from gdfast._runtime.memory cimport Arena

from numpy import ascontiguousarray, dtype, empty, full, int64, ndarray

include "../_kernels/vectors.pxi"

cdef enum:
    FIRST_ROWS = 64  # So many rows usually show that a column needs float64.
    PROBES = 8  # So many random projections estimate a leverage to about 50%, which is enough.

N_PROBES = PROBES

cdef struct Row:  # The stored entries of one row, as float64.
    const double* values
    const int64_t* columns  # NULL for a dense row
    Py_ssize_t length
    double* source  # the values of all sparse rows, or a buffer for a dense one
    const int64_t* all_columns

cdef object FLOAT64 = dtype("f8")
cdef double LARGEST_ENTRY = 1e150  # Its square is well below LARGEST_SQUARE.
cdef double LARGEST_SIZE = 1e100  # It replaces overflow and NaN. Ordinary sizes add up to about 6.
cdef double LARGEST_SQUARE = 1e304  # Sums of a few thousand such squares are still finite.
# A column whose `Digits.largest` exceeds this has had a value with more bits than float32 holds.
cdef int64_t LAST_SINGLE_KEY = Data(full((1, 1), 2.0**1023 * (2 - 2.0**-23))).digits()[0, 0]


def put_row(Data buffer not None, Py_ssize_t position, X, double y):
    """Copy a row into a row-major buffer. False unless X is one float64 row of moderate size."""
    cdef Py_ssize_t j, step, d = buffer.n_cols
    cdef double* out = <double*>buffer.rows.X.data + position * d
    cdef Py_buffer view
    cdef bint is_plain
    if type(X) is not ndarray or X.dtype is not FLOAT64:
        return False
    PyObject_GetBuffer(X, &view, PyBUF_STRIDES)
    is_plain = 1 <= view.ndim <= 2 and view.len == 8 * d and view.shape[view.ndim - 1] == d
    step = view.strides[view.ndim - 1] if is_plain else 0
    is_plain &= (<size_t>view.buf | <size_t>step) % 8 == 0 and fabs(y) <= LARGEST_ENTRY
    for j in range(d if is_plain else 0):
        out[j] = (<const double*>(<const char*>view.buf + j * step))[0]
        is_plain &= fabs(out[j]) <= LARGEST_ENTRY
    PyBuffer_Release(&view)
    (<double*>buffer.rows.y)[position] = y
    return is_plain


def is_moderate(Data data not None):
    """Whether X and y are finite, and so far from overflow that a later fit will not meet it."""
    cdef const Matrix* X = &data.rows.X
    cdef const double* y = data.rows.y
    cdef const double* values = <const double*>X.data
    cdef Py_ssize_t i, n_moderate = 0, n = X.n_rows
    cdef double total
    cdef Row row
    if is_in_place(X) and X.row_stride == 8 * X.n_cols:  # The sum bounds each row, and is quicker.
        with nogil:
            total = kernels.dot(values, values, n * X.n_cols) + kernels.dot(y, y, n)
        if total <= LARGEST_SQUARE:
            return True
    _owner = open_rows(data, &row)
    with nogil:
        for i in range(n):
            move_to(X, i, &row)
            n_moderate += squared_length(&row) + y[i] * y[i] <= LARGEST_SQUARE
    return n_moderate == n


def row_sizes(Data data not None, const double[:, ::1] terms, importance):
    """The rows' sizes under an `Importance`, and the sums of their rarity, misfit and leverage.

    `terms` has the predictions under a loss of residuals, and otherwise the weighted slopes.
    """
    cdef const Rows* rows = &data.rows
    cdef const double[:, ::1] probes = importance.probes
    cdef const double[::1] rarities = importance.rarities
    cdef double mean = importance.mean_target, limit = importance.residual_limit
    cdef double unit = 1 / importance.weight
    cdef double share, rarity, misfit, leverage, size
    cdef double per_rarity, per_misfit, per_leverage, rarities_sum = 0, misfits = 0, leverages = 0
    cdef Py_ssize_t i, k
    cdef Row row
    _owner = open_rows(data, &row)
    per_rarity, per_misfit, per_leverage = importance.inverse_means
    sizes = empty(data.n_rows)
    cdef double[::1] out = sizes
    cdef const double* first_probe = NULL
    if probes is not None:
        first_probe = &probes[0, 0]
    with nogil:
        if rows.X.n_rows:
            find_leverages(&rows.X, &row, first_probe, &out[0])
        for i in range(rows.X.n_rows):
            leverage = out[i]
            share = unit if rows.weight == NULL else unit * rows.weight[i]
            rarity = fabs(rows.y[i] - mean) if rarities is None else rarities[<int>rows.y[i]]
            if limit:  # The slope times the residual is about the loss.
                misfit = fabs(rows.y[i] - terms[0, i])
                misfit *= share * min(misfit, limit)
            else:
                misfit = fabs(terms[0, i])
                for k in range(1, terms.shape[0]):
                    misfit += fabs(terms[k, i])
            size = share + share * rarity * per_rarity + misfit * per_misfit
            size *= 1 + leverage * per_leverage
            out[i] = size if size < LARGEST_SIZE else LARGEST_SIZE
            rarities_sum += share * rarity
            misfits += misfit
            leverages += share * leverage
    return sizes, (rarities_sum, misfits, leverages)


cdef void find_leverages(const Matrix* X, Row* row, const double* probes,
                         double* out) noexcept nogil:
    """Without `probes`, the rows' squared lengths."""
    cdef Row dense = Row(NULL, NULL, X.n_cols, NULL, NULL)
    cdef Py_ssize_t i
    if is_in_place(X):  # With no call and no branch on the layout, this loop stays in registers.
        for i in range(X.n_rows):
            dense.values = <const double*>(X.data + i * X.row_stride)
            out[i] = squared_length(&dense) if probes == NULL else probe(&dense, probes)
        return
    for i in range(X.n_rows):
        move_to(X, i, row)
        out[i] = squared_length(row) if probes == NULL else probe(row, probes)


cdef inline bint is_in_place(const Matrix* X) noexcept nogil:
    cdef bint is_native = X.layout == Layout.ROW_MAJOR or X.layout == Layout.COLUMN_MAJOR
    return is_native and X.element == Element.FLOAT64 and X.col_stride == 8


cdef object open_rows(Data data, Row* row):
    """Prepare `row` for `move_to`. The caller keeps the result alive."""
    cdef const double[::1] values
    cdef const int64_t[::1] columns
    cdef double[::1] copy
    row[0] = Row(NULL, NULL, data.n_cols, NULL, NULL)
    if data.is_sparse:
        values = ascontiguousarray(data.X.values, float)
        columns = ascontiguousarray(data.X.columns, int64)
        if values.shape[0]:
            row.source, row.all_columns = <double*>&values[0], &columns[0]
        return values, columns
    copy = empty(data.n_cols + 1)
    row.values = row.source = &copy[0]
    return copy


cdef inline void move_to(const Matrix* X, Py_ssize_t i, Row* row) noexcept nogil:
    if is_in_place(X):
        row.values = <const double*>(X.data + i * X.row_stride)
    elif X.layout == Layout.SPARSE:
        row.values, row.columns = row.source + X.starts[i], row.all_columns + X.starts[i]
        row.length = X.starts[i + 1] - X.starts[i]
    else:
        kernels.read_row(X, i, row.source)


cdef inline double squared_length(const Row* row) noexcept nogil:
    cdef vec entries, total = splat(0)
    cdef Py_ssize_t j = 0
    while j < row.length:
        entries = load_up_to(row.values + j, row.length - j)
        total += entries * entries
        j += LANES
    return sum_lanes(total)


cdef inline double probe(const Row* row, const double* probes) noexcept nogil:
    """The squared length of [1, row] @ probes."""
    cdef vec[PROBES] image
    cdef vec total = splat(0)
    cdef const double* line
    cdef Py_ssize_t j, k
    for k in range(PROBES // LANES):
        image[k] = load(probes + k * LANES)
    for j in range(row.length):
        line = probes + PROBES * (1 + (j if row.columns == NULL else row.columns[j]))
        for k in range(PROBES // LANES):
            image[k] += row.values[j] * load(line + k * LANES)
    for k in range(PROBES // LANES):
        total += image[k] * image[k]
    return sum_lanes(total)


def note_digits(int64_t[:, ::1] found, Data data not None):
    """Update what `Data.digits` found with these rows. Return whether later rows may change it."""
    if not data.n_cols:
        return False
    cdef Arena arena = Arena.__new__(Arena)
    cdef double* row = arena.block(data.n_cols + 1)
    cdef Digits* digits = <Digits*>&found[0, 0]
    with nogil:
        scan(&data.rows, FIRST_ROWS, digits, row)
        if data.n_rows > FIRST_ROWS and not are_all_double(found):
            scan(&data.rows, data.n_rows, digits, row)
    return not are_all_double(found)


cdef bint are_all_double(const int64_t[:, ::1] found) noexcept nogil:
    """Whether each column has had more bits than float32 holds, which no later row can undo."""
    cdef Py_ssize_t j
    for j in range(found.shape[0]):
        if (<const Digits*>&found[j, 0]).largest <= LAST_SINGLE_KEY:
            return False
    return True
