# The two products of a pass for so many outputs that it pays to copy X first.
#
# A strip is a centred copy of part of a block, STRIP_REGISTERS wide and up to STRIP_DEPTH deep. For
# the margins its width is rows and its depth is columns, and for the gradient it is the reverse.
# Either product then multiplies the strip by scalars, with all its sums in registers.

cdef enum:
    PACKED_OUTPUTS = 16  # With fewer, the copy costs more than it saves.
    STRIP_REGISTERS = 3  # Their sums for LANES outputs fill three quarters of the registers.
    STRIP_WIDTH = STRIP_REGISTERS * LANES
    STRIP_DEPTH = 128  # Such a strip stays in the L1 cache.


cdef struct StripProduct:  # out[c] += factors[c] @ strip, for each output c
    const double* factors
    Py_ssize_t factors_stride, depth
    double* out
    Py_ssize_t out_stride
    bint is_first  # Instead of `out`, the sums start at the intercept just before the factors.


cdef inline void strip_tile(const double* strip, int registers, StripProduct* p,
                            int count) noexcept nogil:
    """Serve the next `count` outputs, and move past them."""
    cdef vec[LANES][STRIP_REGISTERS] sums
    cdef Py_ssize_t c, k, r
    for c in range(count):
        for r in range(registers):
            sums[c][r] = splat(p.factors[c * p.factors_stride - 1]) if p.is_first else load(
                p.out + c * p.out_stride + r * LANES)
    for k in range(p.depth):
        for c in range(count):
            for r in range(registers):
                sums[c][r] += p.factors[c * p.factors_stride + k] * load(
                    strip + k * STRIP_WIDTH + r * LANES)
    for c in range(count):
        for r in range(registers):
            store(p.out + c * p.out_stride + r * LANES, sums[c][r])
    p.factors += count * p.factors_stride
    p.out += count * p.out_stride


cdef inline void strip_tiles(const double* strip, int registers, StripProduct p,
                             Py_ssize_t outputs) noexcept nogil:
    cdef Py_ssize_t _
    for _ in range(outputs // LANES):
        strip_tile(strip, registers, &p, LANES)
    for _ in range(outputs % LANES // 2):
        strip_tile(strip, registers, &p, min(2, LANES))
    if outputs % LANES % 2:
        strip_tile(strip, registers, &p, 1)


cdef void multiply_strip(const double* strip, Py_ssize_t registers, StripProduct p,
                         Py_ssize_t outputs) noexcept nogil:
    if registers == 3:
        strip_tiles(strip, 3, p, outputs)
    elif registers == 2:
        strip_tiles(strip, 2, p, outputs)
    else:
        strip_tiles(strip, 1, p, outputs)


cdef inline void pack_square(const real* kind, const Pass* task, const Block* block, Py_ssize_t m,
                             Py_ssize_t i, Py_ssize_t j, bint by_columns,
                             double* strip) noexcept nogil:
    """Copy LANES rows and columns from (i, j), with a register per column or else per row."""
    cdef Py_ssize_t a, d = task.rows.X.n_cols
    cdef const double* centre = task.scaling.centre + 1
    cdef const real* lines[LANES]
    cdef vec[LANES] square
    if block.by_columns:
        point_at_columns(lines, block, j, d)
        for a in range(LANES):
            square[a] = line_part(lines, a, i, m - i, centre + j, True)
    else:
        point_at(lines, block.data, block.stride, i, m)
        for a in range(LANES):
            square[a] = line_part(lines, a, j, d - j, centre, False)
    for a in range(LANES if by_columns else 0):  # The margins are the first to read a block.
        prefetch_far(<const char*>(lines[a] + (i if block.by_columns else j)) + block.ahead)
    if block.by_columns != by_columns:
        transpose(square)
    for a in range(LANES):
        store(strip + a * STRIP_WIDTH, square[a])


cdef void packed_margins(const real* kind, const Pass* task, const Block* block, Py_ssize_t m,
                         const double* coef, double* z) noexcept nogil:
    cdef double[STRIP_DEPTH * STRIP_WIDTH + LINE] space
    cdef double* strip = line_start(space)
    cdef Py_ssize_t i = 0, j, k, r, depth, registers, d = task.rows.X.n_cols
    while i < m:
        j, registers = 0, min(count_of(m - i, LANES), STRIP_REGISTERS)
        while j < max(d, 1):  # With no columns, the intercepts are still needed.
            depth = min(d - j, STRIP_DEPTH)
            for r in range(registers):
                for k in range(count_of(depth, LANES)):
                    pack_square(kind, task, block, m, i + r * LANES, j + k * LANES, True,
                                strip + (k * STRIP_WIDTH + r) * LANES)
            multiply_strip(
                strip, registers, StripProduct(coef + 1 + j, d + 1, depth, z + i, task.block_rows,
                                               j == 0), task.rows.loss.outputs)
            j += STRIP_DEPTH
        i += STRIP_WIDTH


cdef void packed_gradients(const real* kind, const Pass* task, const Block* block, Py_ssize_t m,
                           const double* slopes, double* gradients,
                           Py_ssize_t stride) noexcept nogil:
    cdef double[STRIP_DEPTH * STRIP_WIDTH + LINE] space
    cdef double* strip = line_start(space)
    cdef Py_ssize_t i, j = 0, k, r, depth, registers, d = task.rows.X.n_cols
    while j < d:
        i, registers = 0, min(count_of(d - j, LANES), STRIP_REGISTERS)
        while i < m:
            depth = min(m - i, STRIP_DEPTH)
            for k in range(count_of(depth, LANES)):
                for r in range(registers):
                    pack_square(kind, task, block, m, i + k * LANES, j + r * LANES, False,
                                strip + (k * STRIP_WIDTH + r) * LANES)
            multiply_strip(
                strip, registers, StripProduct(slopes + i, task.block_rows, depth, gradients + j,
                                               stride, False), task.rows.loss.outputs)
            i += STRIP_DEPTH
        j += STRIP_WIDTH


cdef inline double* line_start(double* p) noexcept nogil:
    """The first address from p on that starts a cache line."""
    return <double*>((<size_t>p + CACHE_LINE - 1) // CACHE_LINE * CACHE_LINE)


cdef inline bint has_packed_outputs(const Pass* task) noexcept nogil:
    return has_many_outputs(task) and task.rows.loss.outputs >= PACKED_OUTPUTS


cdef inline Py_ssize_t packed_block_rows(const Pass* task) noexcept nogil:
    """Whole strips, in an odd number of cache lines so that the planes use all the cache's sets.

    A longer block loads and stores the gradient less often, but its planes must fit the L2 cache.
    """
    return 3 * LINE if task.rows.loss.outputs > max(256, 4 * task.rows.X.n_cols) else 9 * LINE
