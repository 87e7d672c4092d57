# The two products of a pass for several outputs at once. Each entry of X is loaded and centred once
# for several outputs, so the arithmetic, and not the memory, sets the speed.
#
# A line is a row of a row-major block, or a column of a column-major one. The margins of rows and
# the gradient of columns are dot products with lines. The other two are sums of multiples of lines.

cdef enum:
    MANY_OUTPUTS = 4  # With fewer, a loop over the outputs is as quick.
    TILE_OUTPUTS = 3  # Their sums for LANES lines fill three quarters of the registers.
    COLUMNS_AT_ONCE = 256  # The gradients of so many columns stay in the L1 cache.


cdef inline vec line_part(const real** lines, Py_ssize_t a, Py_ssize_t at, Py_ssize_t count,
                          const double* centre, bint by_columns) noexcept nogil:
    """Up to a register of line a, centred. `centre` has a value per line, or else per place."""
    return load_up_to(lines[a] + at, count) - (
        splat(centre[a]) if by_columns else load(centre + at))


cdef inline void dot_tile(const real** lines, Py_ssize_t length, const double* centre,
                          bint by_columns, const double* vectors, Py_ssize_t stride, int count,
                          double* out, Py_ssize_t out_stride, Cursor* cursor) noexcept nogil:
    """out[c][a] += lines[a] @ vectors[c], for `count` outputs c."""
    cdef vec[TILE_OUTPUTS][LANES] sums
    cdef vec x
    cdef Py_ssize_t a, c, k, whole = length // LANES * LANES
    for c in range(count):
        for a in range(LANES):
            sums[c][a] = splat(0)
    for k in range(length // LANES):
        prefetch_share(lines[0], cursor, 0)
        for a in range(LANES):
            x = line_part(lines, a, k * LANES, LANES, centre, by_columns)
            for c in range(count):
                sums[c][a] += x * load(vectors + c * stride + k * LANES)
    if whole < length:
        prefetch_share(lines[0], cursor, 0)
        for a in range(LANES):
            x = line_part(lines, a, whole, length - whole, centre, by_columns)
            for c in range(count):
                sums[c][a] += x * load(vectors + c * stride + whole)
    for c in range(count):
        store(out + c * out_stride, load(out + c * out_stride) + sum_each(sums[c]))


cdef inline void dot_lines(const real** lines, Py_ssize_t length, const double* centre,
                           bint by_columns, const double* vectors, Py_ssize_t stride,
                           Py_ssize_t outputs, double* out, Py_ssize_t out_stride,
                           Cursor* cursor) noexcept nogil:
    while outputs >= TILE_OUTPUTS and outputs != 4:
        dot_tile(lines, length, centre, by_columns, vectors, stride, TILE_OUTPUTS, out, out_stride,
                 cursor)
        vectors += TILE_OUTPUTS * stride
        out += TILE_OUTPUTS * out_stride
        outputs -= TILE_OUTPUTS
    while outputs:  # Two or four are left.
        dot_tile(lines, length, centre, by_columns, vectors, stride, 2, out, out_stride, cursor)
        vectors += 2 * stride
        out += 2 * out_stride
        outputs -= 2


cdef inline void add_tile(const real** lines, Py_ssize_t at, Py_ssize_t left, int registers,
                          const double* centre, bint by_columns, const double* factors,
                          Py_ssize_t stride, Py_ssize_t outputs, double* out,
                          Py_ssize_t out_stride) noexcept nogil:
    """out[c] += factors[c] @ lines, for one or two registers from the place `at`."""
    cdef vec[2][LANES] x
    cdef vec[2] sums
    cdef Py_ssize_t _, a, r
    for r in range(registers):
        for a in range(LANES):
            x[r][a] = line_part(lines, a, at + r * LANES, left, centre, by_columns)
    out += at
    for _ in range(outputs):
        for r in range(registers):
            sums[r] = load(out + r * LANES)
        for a in range(LANES):
            for r in range(registers):
                sums[r] += x[r][a] * splat(factors[a])
        for r in range(registers):
            store(out + r * LANES, sums[r])
        factors += stride
        out += out_stride


cdef inline void add_lines(const real** lines, Py_ssize_t start, Py_ssize_t stop,
                           const double* centre, bint by_columns, const double* factors,
                           Py_ssize_t stride, Py_ssize_t outputs, double* out,
                           Py_ssize_t out_stride) noexcept nogil:
    while start + 2 * LANES <= stop:
        add_tile(lines, start, LANES, 2, centre, by_columns, factors, stride, outputs, out,
                 out_stride)
        start += 2 * LANES
    while start < stop:
        add_tile(lines, start, stop - start, 1, centre, by_columns, factors, stride, outputs, out,
                 out_stride)
        start += LANES


cdef void margins_of_outputs(const real* kind, const Pass* task, Block* block, Py_ssize_t m,
                             const double* coef, double* z) noexcept nogil:
    cdef Py_ssize_t c, j, k, d = task.rows.X.n_cols, outputs = task.rows.loss.outputs
    cdef Py_ssize_t stride = task.block_rows
    cdef const double* centre = task.scaling.centre + 1
    cdef const real* lines[LANES]
    cdef Cursor cursor = block.cursor
    if has_packed_outputs(task):
        packed_margins(kind, task, block, m, coef, z)
        return
    for c in range(outputs):
        for k in range(count_of(m, LANES)):
            store(z + c * stride + k * LANES, splat(coef[c * (d + 1)]))
    if not block.by_columns:
        for k in range(count_of(m, LANES)):
            point_at(lines, block.data, block.stride, k * LANES, m)
            dot_lines(lines, d, centre, False, coef + 1, d + 1, outputs, z + k * LANES, stride,
                      &cursor)
        return
    for k in range(d // LANES):
        j = k * LANES
        point_at_columns(lines, block, j, d)
        add_lines(lines, 0, m, centre + j, True, coef + 1 + j, d + 1, outputs, z, stride)
    for j in range(d - d % LANES, d):
        point_at_columns(lines, block, j, d)
        for c in range(outputs):
            add_columns(lines, 1, m, centre + j, coef + c * (d + 1) + 1 + j, z + c * stride, 0)


cdef void gradients_of_outputs(const real* kind, const Pass* task, const Block* block, Py_ssize_t m,
                               const double* slopes, double* gradients,
                               Py_ssize_t stride) noexcept nogil:
    """Add to the columns' `gradients`, whose outputs lie `stride` apart."""
    cdef Py_ssize_t j = 0, k, d = task.rows.X.n_cols, outputs = task.rows.loss.outputs
    cdef const double* centre = task.scaling.centre + 1
    cdef const real* lines[LANES]
    if has_packed_outputs(task):
        packed_gradients(kind, task, block, m, slopes, gradients, stride)
        return
    while j < d and block.by_columns:
        point_at_columns(lines, block, j, d)
        dot_lines(lines, m, centre + j, True, slopes, task.block_rows, outputs, gradients + j,
                  stride, NULL)
        j += LANES
    while j < d:
        for k in range(count_of(m, LANES)):
            point_at(lines, block.data, block.stride, k * LANES, m)
            add_lines(lines, j, min(j + COLUMNS_AT_ONCE, d), centre, False, slopes + k * LANES,
                      task.block_rows, outputs, gradients, stride)
        j += COLUMNS_AT_ONCE


cdef inline bint has_many_outputs(const Pass* task) noexcept nogil:
    return task.rows.loss.outputs >= MANY_OUTPUTS and task.rows.X.layout != Layout.SPARSE
