# Cholesky elimination of [H | I] into [U | W], where H = U'U and W is the inverse of U'.
#
# Both halves are `half` = stride // 2 (rounded down to whole cache lines) wide, and zero-padded.
# The inverse of H is W'W, so a solve is two products, and its diagonal is a sum of squares.

cdef enum:
    FINISHED_ROWS = 128  # A strip of so many stays in the L1 cache while it serves a band of rows.


cdef inline void subtract_rows(double* A, Py_ssize_t stride, Py_ssize_t half, Py_ssize_t first,
                               Py_ssize_t last, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """Take the finished rows `first` to `last` out of rows `start` to `stop`, by register tiles."""
    cdef Py_ssize_t k, s, strips, top, row, j = start
    cdef double* out[TILE_STRIPS]
    cdef Operands operands
    operands.step = operands.upcoming_step = stride * sizeof(double)
    operands.strip_step = sizeof(vec)
    while j < half + last:
        strips = min((half + last - j) // LANES, TILE_STRIPS)
        row = max(j - half, first)  # W is lower triangular
        operands.depth = last - row
        operands.right = <const char*>(A + row * stride + j)
        for k in range(count_of(min(stop, j + strips * LANES) - start, LANES)):
            top = start + k * LANES
            operands.left = <const char*>(A + row * stride + top)
            operands.upcoming = operands.right + (TILE_STRIPS + k % TILE_STRIPS) * sizeof(vec)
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
    cdef Py_ssize_t i, k, top = start, half = round_up(size, LINE)
    for k in range(count_of(start, FINISHED_ROWS)):
        subtract_rows(A, stride, half, k * FINISHED_ROWS, min((k + 1) * FINISHED_ROWS, start),
                      start, stop)
    while top < stop:
        if top > start:
            subtract_rows(A, stride, half, start, top, top, top + LANES)
        for i in range(top, min(top + LANES, stop)):
            eliminate_row(A, stride, half, top, i, pivots)
        top += LANES
