# The Gram matrix of the columns [X, y, 1], scaled and weighted.
#
# A block of rows is packed into a panel of strips, each one register wide, and register tiles
# multiply the strips. The sums hold the upper triangle strip by strip, always in float64, after
# a first cache line with the three products of y and 1, which are never formed in float32.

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


# The part of X that the next panel will read. Each tile prefetches an equal share of it.
cdef struct Upcoming:
    const char* data
    Py_ssize_t size


cdef inline Py_ssize_t count_tiles(Py_ssize_t d, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t tiles = 0, end = count_of(d + 2, width)
    while end > 0:
        tiles += count_of(min(d, end * width), LANES)
        end -= TILE_STRIPS
    return max(tiles, 1)


cdef inline void multiply_panel(const entry* panel, Py_ssize_t capacity, Py_ssize_t m,
                                Py_ssize_t d, double* sums,
                                const Upcoming* upcoming) noexcept nogil:
    """The triangle's rows for the d columns of X. Those for y and 1 are in the first cache line."""
    cdef Py_ssize_t width = strip_width(panel)
    cdef Py_ssize_t i, k, s, first, end = count_of(d + 2, width)
    cdef double* out[TILE_STRIPS]
    cdef Operands operands
    operands.depth = m
    operands.step = width * sizeof(entry)
    operands.strip_step = capacity * operands.step
    operands.upcoming_step = min(count_of(upcoming.size, count_tiles(d, width) * m), CACHE_LINE)
    operands.upcoming = upcoming.data
    while end > 0:
        for k in range(count_of(min(d, end * width), LANES)):
            i = k * LANES
            first = max(end - TILE_STRIPS, i // width)
            for s in range(first, end):
                out[s - first] = sums + strip_start(s, width) + i * width
            operands.left = <const char*>(panel + i // width * capacity * width + i % width)
            operands.right = <const char*>(panel + first * capacity * width)
            multiply_tile(panel, &operands, end - first, 1, out, width)
            operands.upcoming += m * operands.upcoming_step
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
        point_at_columns(columns, block, j, d)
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


cdef inline void add_panel(entry* panel, const Pass* task, const Block* block, Py_ssize_t m,
                           const double* roots, const double* targets, double* sums,
                           const Upcoming* upcoming) noexcept nogil:
    cdef Py_ssize_t i, d = task.rows.X.n_cols, capacity = task.block_rows
    cdef entry* target_column = slot(panel, capacity, 0, d)
    cdef entry* ones_column = slot(panel, capacity, 0, d + 1)
    if block.single:
        pack(<float*>NULL, task, block, m, roots, panel)
    else:
        pack(<double*>NULL, task, block, m, roots, panel)
    for i in range(m):
        target_column[i * strip_width(panel)] = <entry>targets[i]
        ones_column[i * strip_width(panel)] = <entry>roots[i]
    multiply_panel(panel, capacity, m, d, sums, upcoming)


cdef void add_products(const Pass* shared, const Block* block, Py_ssize_t start, Py_ssize_t m,
                       const double* roots, const double* targets, double* panel,
                       double* sums) noexcept nogil:
    cdef Pass task = shared[0]  # a local copy cannot alias the stores, so it stays in registers
    cdef const Matrix* X = &task.rows.X
    cdef Upcoming upcoming = Upcoming(X.data + (start + m) * X.row_stride, m * X.row_stride)
    if is_narrow(&task) and block.single:
        add_narrow(<float*>NULL, &task, block, m, roots, targets, False, sums)
    elif is_narrow(&task):
        add_narrow(<double*>NULL, &task, block, m, roots, targets, False, sums)
    elif task.single:
        add_panel(<float*>panel, &task, block, m, roots, targets, sums, &upcoming)
    else:
        add_panel(panel, &task, block, m, roots, targets, sums, &upcoming)


cdef inline vec square_weights(const Pass* task, const double* planes, Py_ssize_t a,
                               Py_ssize_t b) noexcept nogil:
    """A register of rows' weights in the Gram matrix of output a, or of the classes a and b."""
    cdef Py_ssize_t c, outputs = task.rows.loss.outputs, stride = task.block_rows
    cdef const double* curvatures = planes + outputs * stride
    cdef vec weight = load((planes if has_blocks(task) else curvatures) + a * stride)
    if task.kind == PassKind.SCATTER:
        return load(planes) * load(planes)
    if task.kind == PassKind.HESSIAN and outputs > 1:
        weight *= load(curvatures + b * stride)
    for c in range(1, outputs if task.kind == PassKind.POOLED_BLOCKS else 0):
        weight += load(planes + c * stride)
    return weight


cdef inline void add_hessians(const Pass* task, Block* block, Py_ssize_t start, Py_ssize_t m,
                              double* sums, double* planes, double* panel) noexcept nogil:
    """Add the gradient, then the Gram matrices weighted by curvature that `PassKind` lists."""
    cdef Py_ssize_t a, b, i, k, outputs = task.rows.loss.outputs
    cdef double* roots = planes + 2 * outputs * task.block_rows
    cdef bint is_sparse = task.rows.X.layout == Layout.SPARSE
    cdef vec weight, total
    gradient_of_block(task, block, start, m, sums, planes)
    sums += gradient_sums(task)
    for a in range(1 if task.kind == PassKind.POOLED_BLOCKS else outputs):
        for b in range(a if outputs > 1 and not has_blocks(task) else 1):
            total = splat(0)
            for k in range(count_of(m, LANES)):
                i = k * LANES
                weight = square_weights(task, planes + i, a, b)
                store(roots + i, weight if is_sparse else vec_sqrt(weight))
                total += weight
            sums[2] += sum_lanes(total)
            if is_sparse:
                add_sparse_square(task, start, m, roots, NULL, sums)
            else:
                add_products(task, block, start, m, roots, roots, panel, sums)
            sums += square_sums(task)


cdef inline Py_ssize_t panel_width(const Pass* task) noexcept nogil:
    return FLOAT_LANES if task.single else LANES


cdef inline Py_ssize_t count_strips(const Pass* task) noexcept nogil:
    return count_of(task.rows.X.n_cols + 2, panel_width(task))


cdef inline Py_ssize_t square_sums(const Pass* task) noexcept nogil:
    cdef Py_ssize_t d = task.rows.X.n_cols
    if task.rows.X.layout == Layout.SPARSE:
        return round_up(LINE + 2 * d + d * (d + 1) // 2, LINE)
    return round_up(strip_start(count_strips(task), panel_width(task)), LINE)


cdef inline Py_ssize_t count_squares(const Pass* task) noexcept nogil:
    if has_blocks(task):
        return task.rows.loss.outputs if task.kind == PassKind.CLASS_BLOCKS else 1
    return max(task.rows.loss.outputs * (task.rows.loss.outputs - 1) // 2, 1)


cdef void run_gram(const Pass* task, Py_ssize_t start, Py_ssize_t stop, double* sums,
                   double* scratch) noexcept nogil:
    cdef const Matrix* X = &task.rows.X
    cdef Py_ssize_t i, m, capacity = task.block_rows
    cdef double* converted = scratch + planes_size(task)
    cdef double* panel = converted + block_scratch(X, capacity)
    cdef vec[3] moments
    cdef Block block
    # Columns past the last are multiplied too, and left-over bits could be slow subnormals.
    if X.layout != Layout.SPARSE and not is_narrow(task):
        memset(panel + (count_strips(task) - 1) * capacity * LANES, 0, capacity * sizeof(vec))
    if task.kind != PassKind.GRAM:
        prepare_planes(task, scratch)
    while start < stop:
        m = min(capacity, stop - start)
        block = view_block(X, start, m, converted)
        if task.kind != PassKind.GRAM:
            add_hessians(task, &block, start, m, sums, scratch, panel)
        elif is_narrow(task) and task.rows.weight == NULL and m % LANES == 0 and not block.single:
            add_plain_narrow(task, &block, start, m, sums)
        else:
            memset(moments, 0, sizeof(moments))
            weigh_targets(task, start, m, scratch, scratch + capacity, moments)
            for i in range(3):  # Short sums are as accurate as those of the columns.
                sums[i] += sum_lanes(moments[i])
            add_products(task, &block, start, m, scratch, scratch + capacity, panel, sums)
        start += m


cdef inline void unpack(const double* sums, Py_ssize_t d, size_t width,
                        double* square) noexcept nogil:
    """Fill the square matrix, in the order [1, X, y], except for its four corners."""
    cdef Py_ssize_t i, j, at, side = d + 2
    cdef const double* column
    for j in range(side):
        column = sums + strip_start(<size_t>j // width, width) + <size_t>j % width
        at = j + 1 if j + 1 < side else 0
        for i in range(min(j + 1, d)):
            square[at * side + i + 1] = square[(i + 1) * side + at] = column[i * width]


cdef void finish_gram(const Pass* task, const double* sums, double* result) noexcept nogil:
    cdef Py_ssize_t _, d = task.rows.X.n_cols, side = d + 2
    if task.kind != PassKind.GRAM:
        finish_gradient(task, sums, result)
        sums += gradient_sums(task)
        result += 1 + task.rows.loss.outputs * (d + 1)
    for _ in range(count_squares(task)):
        if task.rows.X.layout == Layout.SPARSE:
            unpack_sparse(task, sums, result)
        elif task.single:  # a constant width spares the divisions
            unpack(sums, d, FLOAT_LANES, result)
        else:
            unpack(sums, d, LANES, result)
        result[side * side - 1], result[0] = sums[0], sums[2]
        result[side - 1] = result[(side - 1) * side] = sums[1]
        sums += square_sums(task)
        result += side * side


cdef void configure_gram(Pass* task) noexcept nogil:
    cdef const Matrix* X = &task.rows.X
    cdef Py_ssize_t rows = NARROW_PANEL_BYTES // (count_strips(task) * <Py_ssize_t>sizeof(vec))
    rows = min(rows, 128) if rows >= 48 else DEEP_PANEL_ROWS
    rows = 4 * rows if is_narrow(task) else rows
    if task.kind == PassKind.POOLED_BLOCKS and task.rows.loss.outputs > 4 * X.n_cols:
        rows = packed_block_rows(task)  # The Gram matrix is then the smaller part of the work.
    # An odd number of lines keeps the strips in different cache sets.
    task.block_rows = (min(rows, X.n_rows) // LINE | 1) * LINE
    task.sums_size = count_squares(task) * square_sums(task)
    task.scratch_size = (planes_size(task) + count_strips(task) * LANES * task.block_rows
                         + block_scratch(X, task.block_rows))
    task.row_cost = count_squares(task) * (
        1 + 0.1 * X.n_cols + (X.n_cols + 8.0) * (X.n_cols + 8) / (200 if task.single else 100))
    if is_narrow(task):
        task.row_cost = count_squares(task) * (0.3 + (0.2 if by_columns(X) else 0.4) * X.n_cols)
    task.run = run_gram
    if X.layout == Layout.SPARSE:
        task.block_rows = SPARSE_BLOCK_ROWS
        task.scratch_size = planes_size(task)
        task.row_cost = count_squares(task) * (3 + entries_per_row(X)) * entries_per_row(X) / 2 + 5
        if task.kind == PassKind.GRAM:
            task.run = run_sparse_moments
    if task.kind != PassKind.GRAM:
        task.sums_size += gradient_sums(task)
        task.row_cost += loss_cost(task)
    task.merge = add_into
    task.finish = finish_gram
