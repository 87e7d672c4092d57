# Least squares on a few rows and columns, where setting up the kernels takes longer than the sums.
#
# The loops are compiled once for each number of columns, so that they unroll and their matrix stays
# in registers. It has the columns [1, X, y], and only its upper triangle is used.

cdef extern from "simd.h":  # It makes the compiler inline every `inline` function.
    pass

cdef enum:
    NARROW_COLUMNS = 6, NARROW_ROWS = 64  # Beyond these, the kernels are as fast.
    NARROW_SIDE = NARROW_COLUMNS + 2

ctypedef double NarrowRow[NARROW_SIDE]

cdef double UNREFINED_CONDITION = 2500  # Up to this, `solve_linear` would not refine either.
cdef double NARROW_RANGE = 1e100  # No step overflows if the mean squares are this near to 1.


cdef inline bint is_narrow(const Rows* rows) noexcept nogil:
    return (0 < rows.X.n_cols <= NARROW_COLUMNS and rows.X.n_rows <= NARROW_ROWS
            and rows.weight == NULL and rows.offset == NULL and rows.X.element == Element.FLOAT64
            and rows.X.layout in (Layout.ROW_MAJOR, Layout.COLUMN_MAJOR))


cdef inline void sum_narrow(int d, const Rows* rows, const double* centres, bint fit_intercept,
                            NarrowRow* A) noexcept nogil:
    """The mean products. Without an intercept, its column is made independent of the others."""
    cdef const char* row = rows.X.data
    cdef double share = 1.0 / rows.X.n_rows
    cdef NarrowRow z
    cdef Py_ssize_t i
    cdef int a, b
    for a in range(d + 2):
        for b in range(d + 2):
            A[a][b] = 0
    for i in range(rows.X.n_rows):
        z[0], z[d + 1] = 1, rows.y[i] - centres[d + 1]
        for a in range(d):
            z[1 + a] = (<const double*>(row + a * rows.X.col_stride))[0] - centres[1 + a]
        for a in range(d + 2):
            for b in range(1, d + 2):
                if b >= a:
                    A[a][b] += z[a] * z[b]
        row += rows.X.row_stride
    for a in range(d + 2):
        for b in range(1, d + 2):
            if b >= a:
                A[a][b] *= share if a or fit_intercept else 0
    A[0][0] = 1


cdef inline bint sweep(int d, NarrowRow* A) noexcept nogil:
    """Apply the sweep operator to all the columns but y's. False unless every pivot is positive.

    It leaves the solution in that last column, and minus the inverse in the others.
    """
    cdef NarrowRow pivot_row
    cdef double inverse
    cdef bint is_positive = True
    cdef int a, b, k
    for k in range(d + 1):
        for a in range(d + 2):
            pivot_row[a] = A[min(a, k)][max(a, k)]
        is_positive &= pivot_row[k] > 0
        inverse = 1 / pivot_row[k]
        for a in range(d + 1):
            for b in range(d + 2):
                if b >= a and a != k and b != k:
                    A[a][b] -= pivot_row[a] * inverse * pivot_row[b]
        for a in range(d + 2):
            A[min(a, k)][max(a, k)] = pivot_row[a] * inverse
        A[k][k] = -inverse
    return is_positive


cdef inline bint fit_columns(int d, const Rows* rows, bint fit_intercept, double* square,
                             double* parameters) noexcept nogil:
    cdef NarrowRow[NARROW_SIDE] A
    cdef NarrowRow centres, squares, norms
    cdef double condition = 0, ratio = 0, intercept
    cdef bint is_in_range = True
    cdef int a, b
    for a in range(d):
        centres[1 + a] = (<const double*>(rows.X.data + a * rows.X.col_stride))[0] * fit_intercept
    centres[0], centres[d + 1] = 0, rows.y[0] * fit_intercept
    sum_narrow(d, rows, centres, fit_intercept, A)
    for a in range(d + 2):
        for b in range(d + 2):
            square[a * (d + 2) + b] = A[min(a, b)][max(a, b)]
        squares[a] = A[a][a]
        norms[a] = squares[a] + centres[a] * (centres[a] + 2 * A[0][a])
        is_in_range &= 1 / NARROW_RANGE < squares[a] < NARROW_RANGE
    if parameters == NULL or not (is_in_range and sweep(d, A)):
        return False
    # These are the bounds by which `GramRank` first tries to show that the rank is full.
    for a in range(d + 1):
        condition -= A[a][a] * squares[a]
        ratio -= A[a][a] * norms[a] if a else 0
    if not (condition < UNREFINED_CONDITION and ratio * HALF * HALF < 1):
        return False
    intercept = centres[d + 1]
    for a in range(1, d + 1):
        parameters[a] = A[a][d + 1]
        intercept -= centres[a] * A[a][d + 1]
    parameters[0] = intercept + A[0][d + 1]
    return True


cdef bint fit_narrow(const Rows* rows, bint fit_intercept, double* square,
                     double* parameters) noexcept nogil:
    """Fill in the `square` of a `Gram`, for rows that are centred on the first of them.

    Unless `parameters` is NULL, also solve least squares if the rank is clearly full and the
    solution needs no refinement. It returns whether it did.
    """
    if rows.X.n_cols == 1:
        return fit_columns(1, rows, fit_intercept, square, parameters)
    if rows.X.n_cols == 2:
        return fit_columns(2, rows, fit_intercept, square, parameters)
    if rows.X.n_cols == 3:
        return fit_columns(3, rows, fit_intercept, square, parameters)
    if rows.X.n_cols == 4:
        return fit_columns(4, rows, fit_intercept, square, parameters)
    if rows.X.n_cols == 5:
        return fit_columns(5, rows, fit_intercept, square, parameters)
    return fit_columns(6, rows, fit_intercept, square, parameters)
