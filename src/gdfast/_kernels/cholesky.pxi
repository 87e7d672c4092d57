# Cholesky elimination of [H | I] into [U | W], where H = U'U and W is the inverse of U'.
#
# Both halves are `half` = stride // 2 (rounded down to whole cache lines) wide, and zero-padded.
# The inverse of H is W'W, so a solve is two products, and its diagonal is a sum of squares.

cdef inline void subtract_earlier_rows(double* A, Py_ssize_t stride, Py_ssize_t half,
                                       Py_ssize_t top) noexcept nogil:
    """Take the finished rows out of the LANES rows from `top`, by register tiles."""
    cdef Py_ssize_t s, strips, first, j = top
    cdef double* out[TILE_STRIPS]
    cdef Operands operands
    operands.step = stride * sizeof(double)
    operands.strip_step = sizeof(vec)
    operands.upcoming = <const char*>A
    operands.upcoming_step = 0
    while j < half + top:
        strips = min((half + top - j) // LANES, TILE_STRIPS)
        first = max(j - half, 0)  # W is lower triangular
        operands.depth = top - first
        operands.left = <const char*>(A + first * stride + top)
        operands.right = <const char*>(A + first * stride + j)
        for s in range(strips):
            out[s] = A + top * stride + j + s * LANES
        multiply_tile(<double*>NULL, &operands, strips, -1, out, stride)
        j += strips * LANES


cdef inline void eliminate_row(double* A, Py_ssize_t stride, Py_ssize_t half, Py_ssize_t top,
                               Py_ssize_t i, double* pivots) noexcept nogil:
    cdef double* row = A + i * stride
    cdef double[LANES] factors
    cdef double pivot = row[i], scale = 1
    cdef Py_ssize_t j, k, r
    cdef vec total
    for r in range(i - top):
        # A skipped row is out of the factor, although its right half is kept.
        factors[r] = A[(top + r) * stride + i]
        pivot -= factors[r] * factors[r]
    if pivot > pivots[i]:
        scale = 1 / sqrt(pivot)
    for k in range(half // LANES + 1):
        j = top + k * LANES
        total = load(row + j)
        for r in range(i - top):
            total -= factors[r] * load(A + (top + r) * stride + j)
        store(row + j, total * scale)
    if not pivot > pivots[i]:
        memset(row, 0, half * sizeof(double))
    pivots[i] = pivot


cdef void eliminate(double* A, Py_ssize_t stride, Py_ssize_t size, Py_ssize_t start,
                    Py_ssize_t stop, double* pivots) noexcept nogil:
    """Finish rows `start` (a multiple of 8) to `stop`.

    On entry `pivots` holds the threshold that each row's pivot must exceed, and on return the pivot
    itself. A row with a smaller pivot is skipped: its left half becomes zero, and its right half is
    the vector v, with v[row] = 1, for which v'Hv is that pivot.
    """
    cdef Py_ssize_t i, top = start, half = round_up(size, LINE)
    while top < stop:
        if top:
            subtract_earlier_rows(A, stride, half, top)
        for i in range(top, min(top + LANES, stop)):
            eliminate_row(A, stride, half, top, i, pivots)
        top += LANES
