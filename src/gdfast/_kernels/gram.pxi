# The Gram matrix of the columns [X, y, 1], scaled and weighted.
#
# A block of rows is packed into a panel of strips, each one register wide, and register tiles
# multiply the strips. The sums hold the upper triangle strip by strip, always in float64, after
# a first cache line with the three products of y and 1, which are never left to float32.

ctypedef fused entry:  # what a panel holds
    float
    double

cdef enum:
    TILE_STRIPS = 3  # with LANES rows, a tile fills three quarters of the registers
    NARROW_PANEL_BYTES = 24576  # a panel this small stays in the L1 cache
    DEEP_PANEL_ROWS = 192  # wider panels live in L2; depth spreads the cost of storing a tile


cdef inline Py_ssize_t strip_width(const entry* kind) noexcept nogil:
    if entry is float:
        return FLOAT_LANES
    else:
        return LANES


cdef inline Py_ssize_t strip_start(Py_ssize_t strip, Py_ssize_t width) noexcept nogil:
    """Where a strip's sums begin: strip s holds (s + 1) * width rows of the triangle."""
    return LINE + width * width * (strip * (strip + 1) // 2)


# Where a tile reads: LANES scalars of `left` and a register per strip of `right`, at each depth.
cdef struct Operands:
    const char* left
    const char* right
    Py_ssize_t depth, step, strip_step  # the steps are in bytes
    const char* upcoming  # prefetched meanwhile, a cache line per `upcoming_step` bytes
    Py_ssize_t upcoming_step


cdef inline void tile(const entry* kind, const Operands* operands, int strips, double sign,
                      double** out, Py_ssize_t out_step) noexcept nogil:
    """out[s][i * out_step + lane] += sign * sum(left[i] * right[s][lane]) over the depth."""
    cdef vec[LANES][TILE_STRIPS] doubles
    cdef wide_vec[LANES][TILE_STRIPS] floats
    cdef const char* left = operands.left
    cdef const char* right = operands.right
    cdef const char* upcoming = operands.upcoming
    cdef float[FLOAT_LANES] lanes
    cdef double* target
    cdef Py_ssize_t _, i, s, part
    if entry is float:
        memset(floats, 0, sizeof(floats))
    else:
        memset(doubles, 0, sizeof(doubles))
    for _ in range(operands.depth):
        for i in range(LANES):
            for s in range(strips):
                if entry is float:
                    floats[i][s] += (<const float*>left)[i] * (
                        <const wide_vec*>(right + s * operands.strip_step))[0]
                else:
                    doubles[i][s] += (<const double*>left)[i] * (
                        <const vec*>(right + s * operands.strip_step))[0]
        prefetch_far(upcoming)
        upcoming += operands.upcoming_step
        left += operands.step
        right += operands.step
    for s in range(strips):
        for i in range(LANES):
            target = out[s] + i * out_step
            if entry is float:
                (<wide_vec*>lanes)[0] = floats[i][s]
                for part in range(FLOAT_LANES // LANES):
                    store(target + part * LANES,
                          load(target + part * LANES) + sign * load(&lanes[part * LANES]))
            else:
                store(target, load(target) + sign * doubles[i][s])


cdef void multiply_tile(const entry* kind, const Operands* operands, Py_ssize_t strips,
                        double sign, double** out, Py_ssize_t out_step) noexcept nogil:
    if strips == 3:
        tile(kind, operands, 3, sign, out, out_step)
    elif strips == 2:
        tile(kind, operands, 2, sign, out, out_step)
    else:
        tile(kind, operands, 1, sign, out, out_step)


# The part of X that the next panel will read, handed out to the tiles as even shares to prefetch.
cdef struct Upcoming:
    const char* data
    Py_ssize_t run_bytes, run_stride, runs  # contiguous runs: one, or one per column


cdef inline Py_ssize_t count_tiles(Py_ssize_t columns, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t tiles = 0, end = count_of(columns, width)
    while end > 0:
        tiles += count_of(min(columns, end * width), LANES)
        end -= TILE_STRIPS
    return tiles


cdef inline void multiply_panel(const entry* panel, Py_ssize_t capacity, Py_ssize_t m,
                                Py_ssize_t columns, double* sums,
                                const Upcoming* upcoming) noexcept nogil:
    cdef Py_ssize_t width = strip_width(panel)
    cdef Py_ssize_t i, k, s, first, end = count_of(columns, width)
    cdef Py_ssize_t tiles_per_run = max(count_tiles(columns, width) // upcoming.runs, 1)
    cdef Py_ssize_t done = 0
    cdef double* out[TILE_STRIPS]
    cdef Operands operands
    operands.depth = m
    operands.step = width * sizeof(entry)
    operands.strip_step = capacity * operands.step
    operands.upcoming_step = min(count_of(upcoming.run_bytes, tiles_per_run * m), CACHE_LINE)
    while end > 0:
        for k in range(count_of(min(columns, end * width), LANES)):
            i = k * LANES
            first = max(end - TILE_STRIPS, i // width)
            for s in range(first, end):
                out[s - first] = sums + strip_start(s, width) + i * width
            operands.left = <const char*>(panel + i // width * capacity * width + i % width)
            operands.right = <const char*>(panel + first * capacity * width)
            operands.upcoming = (
                upcoming.data + min(done // tiles_per_run, upcoming.runs - 1) * upcoming.run_stride
                + done % tiles_per_run * m * operands.upcoming_step)
            multiply_tile(panel, &operands, end - first, 1, out, width)
            done += 1
        end -= TILE_STRIPS


cdef inline entry* slot(entry* panel, Py_ssize_t capacity, Py_ssize_t i,
                        Py_ssize_t j) noexcept nogil:
    cdef size_t width = strip_width(panel)
    return panel + (<size_t>j // width * capacity + i) * width + <size_t>j % width


cdef inline void pack_rows(const real* kind, const Pass* task, const Block* block, Py_ssize_t m,
                           const double* roots, entry* panel) noexcept nogil:
    cdef Py_ssize_t i, j, k, d = task.rows.X.n_cols
    cdef const char* source
    cdef entry* target
    cdef vec centre, scale, x
    for k in range(count_of(d, LANES)):
        j = k * LANES
        centre, scale = load(task.scaling.centre + 1 + j), load(task.scaling.scale + 1 + j)
        source, target = block.data + j * sizeof(real), slot(panel, task.block_rows, 0, j)
        for i in range(m):
            x = load_up_to(<const real*>(source + i * block.stride), d - j)
            store(target + i * strip_width(panel), (x - centre) * (scale * roots[i]))


cdef inline void pack_columns(const real* kind, const Pass* task, const Block* block, Py_ssize_t m,
                              const double* roots, entry* panel) noexcept nogil:
    cdef Py_ssize_t c, i, j, k, q, d = task.rows.X.n_cols
    cdef const real* columns[LANES]
    cdef vec[LANES] square
    cdef entry* target
    cdef vec centre, scale
    for k in range(count_of(d, LANES)):
        j = k * LANES
        centre, scale = load(task.scaling.centre + 1 + j), load(task.scaling.scale + 1 + j)
        point_at(columns, block.data, block.stride, j, d)
        target = slot(panel, task.block_rows, 0, j)
        for q in range(count_of(m, LANES)):
            i = q * LANES
            for c in range(LANES):
                prefetch_far(<const char*>(columns[c] + i) + block.ahead)
                square[c] = load_up_to(columns[c] + i, m - i)
            transpose(square)
            for c in range(LANES):
                store(target + (i + c) * strip_width(panel),
                      (square[c] - centre) * (scale * roots[i + c]))


cdef inline void pack(const real* kind, const Pass* task, const Block* block, Py_ssize_t m,
                      const double* roots, entry* panel) noexcept nogil:
    if block.by_columns:
        pack_columns(kind, task, block, m, roots, panel)
    else:
        pack_rows(kind, task, block, m, roots, panel)


cdef inline void weigh_targets(const Pass* task, Py_ssize_t start, Py_ssize_t m, double* roots,
                               double* targets, vec* moments) noexcept nogil:
    """The roots of the weights and the targets times them; `moments` sums their products."""
    cdef Py_ssize_t i, k
    cdef double per_root = 1 / sqrt(task.rows.weight_scale)
    cdef vec root, target
    for k in range(count_of(m, LANES)):
        i = k * LANES
        prefetch_targets(&task.rows, start + m + i)
        root = weights_at(&task.rows, start + i, m - i)
        root = root * per_root if task.rows.weight == NULL else vec_sqrt(root)
        target = (load_up_to(task.rows.y + start + i, m - i) - task.scaling.y_centre) * (
            task.scaling.y_factor * root)
        store(roots + i, root)
        store(targets + i, target)
        moments[0] += target * target
        moments[1] += target * root
        moments[2] += root * root


cdef inline void gram_of_rows(entry* panel, const Pass* task, Py_ssize_t start, Py_ssize_t stop,
                              double* sums, double* scratch) noexcept nogil:
    cdef const Matrix* X = &task.rows.X
    cdef Py_ssize_t i, m, d = X.n_cols, capacity = task.block_rows
    cdef double* roots = scratch
    cdef double* targets = scratch + capacity
    cdef entry* target_column = slot(panel, capacity, 0, d)
    cdef entry* ones_column = slot(panel, capacity, 0, d + 1)
    cdef vec[3] moments
    cdef Upcoming upcoming
    cdef Block block
    memset(moments, 0, sizeof(moments))
    # Columns past the last are multiplied too, and left-over bits could be slow subnormals.
    memset(slot(panel, capacity, 0, (d + 1) // strip_width(panel) * strip_width(panel)), 0,
           capacity * sizeof(vec))
    while start < stop:
        m = min(capacity, stop - start)
        block = view_block(X, start, m, scratch + 2 * capacity)
        weigh_targets(task, start, m, roots, targets, moments)
        if block.single:
            pack(<float*>NULL, task, &block, m, roots, panel)
        else:
            pack(<double*>NULL, task, &block, m, roots, panel)
        for i in range(m):
            target_column[i * strip_width(panel)] = <entry>targets[i]
            ones_column[i * strip_width(panel)] = <entry>roots[i]
        start += m
        upcoming = Upcoming(X.data + start * X.row_stride, m * X.row_stride, 0, 1)
        multiply_panel(panel, capacity, m, d + 2, sums, &upcoming)
    for i in range(3):
        sums[i] += sum_lanes(moments[i])


cdef inline double* panel_of(const Pass* task, double* scratch) noexcept nogil:
    return scratch + 2 * task.block_rows + block_scratch(&task.rows.X, task.block_rows)


cdef void run_gram(const Pass* shared, Py_ssize_t start, Py_ssize_t stop, double* sums,
                   double* scratch) noexcept nogil:
    cdef Pass task = shared[0]
    gram_of_rows(panel_of(&task, scratch), &task, start, stop, sums, scratch)


cdef void run_gram_float32(const Pass* shared, Py_ssize_t start, Py_ssize_t stop, double* sums,
                           double* scratch) noexcept nogil:
    cdef Pass task = shared[0]
    gram_of_rows(<float*>panel_of(&task, scratch), &task, start, stop, sums, scratch)


cdef inline void unpack(const double* sums, Py_ssize_t d, size_t width,
                        double* square) noexcept nogil:
    """Fill the whole square, in the order [1, X, y]."""
    cdef Py_ssize_t i, j, at, side = d + 2
    cdef const double* column
    for j in range(side):
        column = sums + strip_start(<size_t>j // width, width) + <size_t>j % width
        at = (j + 1) % side
        for i in range(min(j + 1, d)):
            square[at * side + i + 1] = square[(i + 1) * side + at] = column[i * width]
    square[side * side - 1] = sums[0]
    square[side - 1] = square[(side - 1) * side] = sums[1]
    square[0] = sums[2]


cdef void finish_gram(const Pass* task, const double* sums, double* result) noexcept nogil:
    unpack(sums, task.rows.X.n_cols, LANES, result)


cdef void finish_gram_float32(const Pass* task, const double* sums, double* result) noexcept nogil:
    unpack(sums, task.rows.X.n_cols, FLOAT_LANES, result)


cdef void plan_gram(Pass* task, bint single) noexcept nogil:
    cdef const Matrix* X = &task.rows.X
    cdef Py_ssize_t width = FLOAT_LANES if single else LANES
    cdef Py_ssize_t strips = count_of(X.n_cols + 2, width)
    cdef Py_ssize_t rows = NARROW_PANEL_BYTES // (strips * <Py_ssize_t>sizeof(vec))
    rows = min(rows, 128) if rows >= 48 else DEEP_PANEL_ROWS
    # An odd number of lines keeps the strips in different cache sets.
    task.block_rows = (min(rows, X.n_rows) // LINE | 1) * LINE
    task.sums_size = strip_start(strips, width)
    task.scratch_size = (2 + strips * LANES) * task.block_rows + block_scratch(X, task.block_rows)
    task.row_cost = 1 + 0.1 * X.n_cols + (X.n_cols + 8.0) ** 2 / (200 if single else 100)
    task.run = run_gram_float32 if single else run_gram
    task.merge = add_into
    task.finish = finish_gram_float32 if single else finish_gram
