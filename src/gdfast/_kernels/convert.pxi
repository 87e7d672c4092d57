# Reading any NumPy number, at any alignment and in either byte order, as float64.

ctypedef long double long_double

ctypedef fused number:
    double
    float
    long_double
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef inline double from_half(uint16_t bits) noexcept nogil:
    cdef int exponent = (bits >> 10) & 31
    cdef int fraction = bits & 1023
    cdef double size
    if exponent == 31:
        size = NAN if fraction else INFINITY
    elif exponent == 0:
        size = ldexp(fraction, -24)
    else:
        size = (fraction + 1024) * (<double>(1 << exponent) / (1 << 25))
    return -size if bits >> 15 else size


cdef inline double read_number(const number* kind, const char* p, bint swapped,
                               bint coded) noexcept nogil:
    """`kind` only names the type. A `coded` number is a float16 or a boolean."""
    cdef number value
    cdef size_t b
    if swapped:
        for b in range(sizeof(number)):
            (<char*>&value)[b] = p[sizeof(number) - 1 - b]
    else:
        memcpy(&value, p, sizeof(number))
    if number is uint16_t:
        return from_half(value) if coded else value
    elif number is uint8_t:
        return <double>(value != 0) if coded else value
    else:
        return <double>value


cdef inline void read_numbers(const number* kind, const Matrix* X, const char* p,
                              Py_ssize_t stride, Py_ssize_t n, bint coded,
                              double* out) noexcept nogil:
    cdef Py_ssize_t i
    if X.swapped:
        for i in range(n):
            out[i] = read_number(kind, p + i * stride, True, coded)
    elif stride == sizeof(number):  # a constant stride lets the compiler vectorise
        for i in range(n):
            out[i] = read_number(kind, p + i * sizeof(number), False, coded)
    else:
        for i in range(n):
            out[i] = read_number(kind, p + i * stride, False, coded)


cdef void read_run(const Matrix* X, const char* p, Py_ssize_t stride, Py_ssize_t n,
                   double* out) noexcept nogil:
    """Convert n entries of X that lie `stride` bytes apart."""
    cdef Element element = X.element
    if element == Element.FLOAT64:
        read_numbers(<double*>NULL, X, p, stride, n, False, out)
    elif element == Element.FLOAT32:
        read_numbers(<float*>NULL, X, p, stride, n, False, out)
    elif element == Element.LONG_DOUBLE:
        read_numbers(<long_double*>NULL, X, p, stride, n, False, out)
    elif element == Element.INT8:
        read_numbers(<int8_t*>NULL, X, p, stride, n, False, out)
    elif element == Element.INT16:
        read_numbers(<int16_t*>NULL, X, p, stride, n, False, out)
    elif element == Element.INT32:
        read_numbers(<int32_t*>NULL, X, p, stride, n, False, out)
    elif element == Element.INT64:
        read_numbers(<int64_t*>NULL, X, p, stride, n, False, out)
    elif element == Element.UINT32:
        read_numbers(<uint32_t*>NULL, X, p, stride, n, False, out)
    elif element == Element.UINT64:
        read_numbers(<uint64_t*>NULL, X, p, stride, n, False, out)
    elif element == Element.UINT16 or element == Element.FLOAT16:
        read_numbers(<uint16_t*>NULL, X, p, stride, n, element == Element.FLOAT16, out)
    else:
        read_numbers(<uint8_t*>NULL, X, p, stride, n, element == Element.BOOLEAN, out)


cdef inline int64_t column_of(const Matrix* X, int64_t k) noexcept nogil:
    return (<const int64_t*>X.columns)[k] if X.has_wide_columns else (<const int32_t*>X.columns)[k]


cdef inline double stored_value(const Matrix* X, int64_t k) noexcept nogil:
    if X.element == Element.FLOAT32:
        return (<const float*>X.data)[k]
    return (<const double*>X.data)[k]


cdef inline void read_column(const Matrix* X, Py_ssize_t j, Py_ssize_t start, Py_ssize_t m,
                             double* out) noexcept nogil:
    if X.layout == Layout.COLUMNS:
        X, j = X.parts + j, 0
    read_run(X, X.data + start * X.row_stride + j * X.col_stride, X.row_stride, m, out)


cdef void read_row(const Matrix* X, Py_ssize_t row, double* out) noexcept nogil:
    cdef int64_t k
    if X.layout == Layout.SPARSE:
        memset(out, 0, X.n_cols * sizeof(double))
        for k in range(X.starts[row], X.starts[row + 1]):
            out[column_of(X, k)] = stored_value(X, k)
    elif X.layout == Layout.COLUMNS:
        for k in range(X.n_cols):
            read_column(X, k, row, 1, out + k)
    else:
        read_run(X, X.data + row * X.row_stride, X.col_stride, X.n_cols, out)


cdef inline bint by_columns(const Matrix* X) noexcept nogil:
    """Whether X is best read a column at a time."""
    if X.layout == Layout.CONVERTED:
        return X.n_cols < LANES or X.row_stride * <double>X.row_stride < (
            X.col_stride * <double>X.col_stride)
    return X.layout == Layout.COLUMN_MAJOR or X.layout == Layout.COLUMNS


cdef struct Cursor:  # what to prefetch
    const char* next  # the next address, which advances by `step` after each prefetch
    Py_ssize_t step
    const char** rows  # unless NULL, prefetch these rows (half a group) instead


# Some rows of X as native floats: a view of X itself, or a converted copy in scratch memory.
cdef struct Block:
    const char* data
    Py_ssize_t stride  # bytes between rows, or between columns
    const char** table  # unless NULL, where each column starts instead
    Py_ssize_t ahead  # bytes to the same place in the next block, for prefetching
    bint by_columns, single
    Cursor cursor


cdef inline Py_ssize_t block_scratch(const Matrix* X, Py_ssize_t m) noexcept nogil:
    if X.layout == Layout.CONVERTED or X.layout == Layout.COLUMNS:
        return round_up((m + 1) * X.n_cols, LINE)
    return 0


cdef const char** view_columns(const Matrix* X, Py_ssize_t start, Py_ssize_t m,
                               double* scratch) noexcept nogil:
    """Contiguous float64 columns are read in place."""
    cdef const char** table = <const char**>(scratch + m * X.n_cols)
    cdef Py_ssize_t j, k
    for j in range(X.n_cols):
        table[j] = X.parts[j].data + start * X.parts[j].row_stride
        if X.parts[j].layout != Layout.COLUMN_MAJOR or X.parts[j].element != Element.FLOAT64:
            for k in range(m * X.parts[j].item_size // CACHE_LINE):
                prefetch_far(table[j] + m * X.parts[j].row_stride + k * CACHE_LINE)
            read_column(X, j, start, m, scratch + j * m)
            table[j] = <const char*>(scratch + j * m)
    return table


cdef inline Block view_block(const Matrix* X, Py_ssize_t start, Py_ssize_t m,
                             double* scratch) noexcept nogil:
    cdef const char* first = X.data + start * X.row_stride
    cdef Cursor still = Cursor(first, 0, NULL)
    cdef Py_ssize_t i, d = X.n_cols
    cdef bint columns = by_columns(X)
    if X.layout == Layout.COLUMNS:
        return Block(NULL, 0, view_columns(X, start, m, scratch), 8 * m, True, False, still)
    if X.layout != Layout.CONVERTED:
        return Block(first, X.col_stride if columns else X.row_stride, NULL, m * X.row_stride,
                     columns, X.element == Element.FLOAT32, still)
    if columns:
        for i in range(d):
            read_column(X, i, start, m, scratch + i * m)
    elif X.row_stride == d * X.col_stride:
        read_run(X, first, X.col_stride, m * d, scratch)
    else:
        for i in range(m):
            read_row(X, start + i, scratch + i * d)
    return Block(<const char*>scratch, 8 * (m if columns else d), NULL, 0, columns, False, still)
