# The fused pass, which computes the margins (linear predictions), the loss and the gradient of a
# block of rows while it is in cache. Hessian-vector products and per-row values use the same loop.
#
# The sums begin with one cache line for the loss, with a partial sum in each lane. Then each output
# has such a line for the intercept's gradient, followed by the gradient of the columns. Scratch
# memory holds *planes*, which are vectors with a value for each of the `block_rows` rows. Each
# output has three: the slopes, the curvatures, and the margins of a direction.

cdef enum:
    PREFETCH_LEAD = 8192  # bytes; what memory delivers during its own latency
    ROW_BLOCK_BYTES = 4096  # this block and the prefetched ones share the L1 cache
    COLUMN_BLOCK_BYTES = 131072  # likewise in L2: columns stream well only in long runs
    PLANES = 3


cdef inline Py_ssize_t output_stride(Py_ssize_t d) noexcept nogil:
    return 2 * LINE + round_up(d, LINE)


cdef inline bint is_per_row(const Pass* task) noexcept nogil:
    return task.kind in (PassKind.PREDICTIONS, PassKind.ROW_TERMS, PassKind.INFORMATION)


cdef inline bint has_blocks(const Pass* task) noexcept nogil:
    return task.kind in (PassKind.CLASS_BLOCKS, PassKind.POOLED_BLOCKS)


cdef inline Py_ssize_t gradient_sums(const Pass* task) noexcept nogil:
    return LINE + task.rows.loss.outputs * output_stride(task.rows.X.n_cols)


cdef inline Py_ssize_t planes_size(const Pass* task) noexcept nogil:
    """With room after them for the intercepts that sparse rows need, at a point and a direction."""
    return round_up((PLANES * task.block_rows + 2) * task.rows.loss.outputs, LINE)


cdef inline double* intercepts_in(const Pass* task, double* planes) noexcept nogil:
    return planes + PLANES * task.rows.loss.outputs * task.block_rows


cdef inline void prepare_planes(const Pass* task, double* planes) noexcept nogil:
    if task.rows.X.layout == Layout.SPARSE:
        find_intercepts(task, task.coef, intercepts_in(task, planes))
        if task.kind == PassKind.HESSIAN_TIMES:
            find_intercepts(task, task.direction,
                            intercepts_in(task, planes) + task.rows.loss.outputs)


cdef void margins_of(const Pass* task, Block* block, Py_ssize_t start, Py_ssize_t m,
                     const double* coef, const double* intercepts, double* z) noexcept nogil:
    cdef Py_ssize_t c, k, d = task.rows.X.n_cols
    cdef const double* centre = task.scaling.centre
    cdef Block local = block[0]
    if has_many_outputs(task):
        if block.single:
            margins_of_outputs(<float*>NULL, task, block, m, coef, z)
        else:
            margins_of_outputs(<double*>NULL, task, block, m, coef, z)
        block.cursor.step = 0  # The next block has been asked for in full.
        return
    for c in range(task.rows.loss.outputs):
        if task.rows.X.layout == Layout.SPARSE:
            for k in range(count_of(m, LANES)):
                store(z + k * LANES, splat(intercepts[c]))
            sparse_product(task, Product.MARGINS, start, m, <double*>coef + 1, z)
        elif local.single:
            block_margins(<float*>NULL, &local, m, d, centre, coef, z)
        else:
            block_margins(<double*>NULL, &local, m, d, centre, coef, z)
        coef += d + 1
        z += task.block_rows
    block.cursor = local.cursor


cdef void add_gradients(const Pass* task, const Block* block, Py_ssize_t start, Py_ssize_t m,
                        double* slopes, double* sums) noexcept nogil:
    cdef Py_ssize_t _, k, d = task.rows.X.n_cols
    cdef const double* centre = task.scaling.centre
    cdef Block local = block[0]
    cdef vec total
    sums += LINE
    if has_many_outputs(task) and block.single:
        gradients_of_outputs(<float*>NULL, task, block, m, slopes, sums + LINE, output_stride(d))
    elif has_many_outputs(task):
        gradients_of_outputs(<double*>NULL, task, block, m, slopes, sums + LINE, output_stride(d))
    for _ in range(task.rows.loss.outputs):
        total = splat(0)
        for k in range(count_of(m, LANES)):
            total += load(slopes + k * LANES)
        store(sums, load(sums) + total)
        if task.rows.X.layout == Layout.SPARSE:
            sparse_product(task, Product.SLOPES, start, m, sums + LINE, slopes)
        elif has_many_outputs(task):
            pass
        elif local.single:
            block_gradient(<float*>NULL, &local, m, d, centre, slopes, sums + LINE - 1)
        else:
            block_gradient(<double*>NULL, &local, m, d, centre, slopes, sums + LINE - 1)
        sums += output_stride(d)
        slopes += task.block_rows


cdef inline void apply_curvature(const Pass* task, Py_ssize_t start, Py_ssize_t m,
                                 const double* curvatures, const double* moves,
                                 double* slopes) noexcept nogil:
    """Multiply each row's second derivative by the change `moves` in its predictions."""
    cdef Py_ssize_t c, i, k, stride = task.block_rows, classes = task.rows.loss.outputs
    cdef vec weight, mean
    for k in range(count_of(m, LANES)):
        i = k * LANES
        if task.rows.loss.kind != LossKind.MULTINOMIAL:
            store(slopes + i, weigh(load(curvatures + i), load(moves + i)))
            continue
        weight, mean = weights_at(&task.rows, start + i, m - i), splat(0)
        for c in range(classes):
            mean += load(curvatures + c * stride + i) * load(moves + c * stride + i)
        for c in range(classes):
            store(slopes + c * stride + i, weigh(
                load(curvatures + c * stride + i),
                vec_sqrt(weight) * load(moves + c * stride + i) - mean))


cdef inline void find_own_curvatures(const Pass* task, Py_ssize_t start, Py_ssize_t m,
                                     const double* curvatures, double* own) noexcept nogil:
    """The weighted second derivative of each row's loss in each class's own prediction."""
    cdef Py_ssize_t c, i, k, stride = task.block_rows
    cdef vec root, share
    for k in range(count_of(m, LANES)):
        i = k * LANES
        root = vec_sqrt(weights_at(&task.rows, start + i, m - i))
        for c in range(task.rows.loss.outputs):
            share = load(curvatures + c * stride + i)
            store(own + c * stride + i, share * vec_max(splat(0), root - share))


cdef inline void write_planes(const Pass* task, Py_ssize_t start, Py_ssize_t m, Py_ssize_t count,
                              const double* planes, double* sums) noexcept nogil:
    cdef Py_ssize_t c, k
    cdef vec values, total = splat(0)
    for c in range(count):
        for k in range(count_of(m, LANES)):
            values = load(planes + c * task.block_rows + k * LANES)
            store_up_to(task.per_row + c * task.rows.X.n_rows + start + k * LANES, values,
                        m - k * LANES)
            total += values
    store(sums, load(sums) + total)


cdef inline void gradient_of_block(const Pass* task, Block* block, Py_ssize_t start, Py_ssize_t m,
                                   double* sums, double* z) noexcept nogil:
    cdef Py_ssize_t c, k, outputs = task.rows.loss.outputs
    cdef double* curvatures = z + outputs * task.block_rows
    cdef double* moves = curvatures + outputs * task.block_rows
    if task.kind == PassKind.COLUMN_PRODUCTS:
        for c in range(outputs):
            for k in range(count_of(m, LANES)):
                store(z + c * task.block_rows + k * LANES, load_up_to(
                    task.per_row + c * task.rows.X.n_rows + start + k * LANES, m - k * LANES))
        add_gradients(task, block, start, m, z, sums)
        return
    if task.kind == PassKind.HESSIAN_TIMES and task.rows.loss.kind == LossKind.SQUARED:
        memset(z, 0, task.block_rows * sizeof(double))  # its curvature does not depend on z
    else:
        margins_of(task, block, start, m, task.coef, intercepts_in(task, z), z)
    if task.kind == PassKind.INFORMATION:
        apply_information(task, start, m, z)
    if task.kind == PassKind.PREDICTIONS or task.kind == PassKind.INFORMATION:
        write_planes(task, start, m, outputs, z, sums)
        return
    if task.kind == PassKind.MODELS:
        block.cursor.step = 0
        for c in range(outputs):
            apply_loss(task.models + c, start, m, z + c * task.block_rows, curvatures,
                       sums + gradient_sums(task) + c * LINE, &block.cursor)
    else:
        apply_loss(task, start, m, z, curvatures, sums, &block.cursor)
    if task.kind == PassKind.ROW_TERMS:
        write_planes(task, start, m, 2 * outputs, z, sums)
        return
    if task.kind == PassKind.HESSIAN_TIMES:
        margins_of(task, block, start, m, task.direction, intercepts_in(task, z) + outputs, moves)
        apply_curvature(task, start, m, curvatures, moves, z)
    elif has_blocks(task):
        find_own_curvatures(task, start, m, curvatures, z)
    add_gradients(task, block, start, m, z, sums)


cdef void run_gradient(const Pass* task, Py_ssize_t start, Py_ssize_t stop, double* sums,
                       double* scratch) noexcept nogil:
    cdef const Matrix* X = &task.rows.X
    cdef Py_ssize_t m, step = 0, lead = max(task.block_rows * X.row_stride, PREFETCH_LEAD)
    cdef Py_ssize_t products = task.rows.loss.outputs * (1 if is_per_row(task) else 2)
    cdef Block block
    if 0 < X.row_stride <= X.n_cols * X.item_size + 2 * CACHE_LINE and not by_columns(X):
        # The rows are nearly contiguous, so one sequential prefetch covers them.
        step = LANES * X.row_stride
        if has_many_outputs(task):
            products = count_of(task.rows.loss.outputs, TILE_OUTPUTS)
        elif task.kind != PassKind.PREDICTIONS:
            step -= loss_lines(task) * CACHE_LINE
        step //= products * count_of(X.n_cols, LANES)
    prepare_planes(task, scratch)
    while start < stop:
        m = min(task.block_rows, stop - start)
        block = view_block(X, start, m, scratch + planes_size(task))
        if step:
            block.cursor = Cursor(X.data + start * X.row_stride + lead, step, NULL)
        gradient_of_block(task, &block, start, m, sums, scratch)
        start += m


cdef void finish_gradient(const Pass* task, const double* sums, double* result) noexcept nogil:
    cdef Py_ssize_t c, j, d = task.rows.X.n_cols
    cdef double* gradient
    result[0] = sum_lanes(load(sums))
    if is_per_row(task):
        return
    for c in range(task.rows.loss.outputs):
        if task.kind == PassKind.MODELS:
            result[1 + task.rows.loss.outputs * (d + 1) + c] = sum_lanes(
                load(sums + gradient_sums(task) + c * LINE))
        gradient = result + 1 + c * (d + 1)
        gradient[0] = sum_lanes(load(sums + LINE + c * output_stride(d)))
        memcpy(gradient + 1, sums + 2 * LINE + c * output_stride(d), d * sizeof(double))
        for j in range(1, d + 1 if task.rows.X.layout == Layout.SPARSE else 0):
            gradient[j] -= implicit_centre(&task.scaling, j) * gradient[0]


cdef inline double loss_cost(const Pass* task) noexcept nogil:
    cdef double per_entry = 1 if task.rows.X.layout == Layout.SPARSE else 0.12
    cdef double entries = entries_per_row(&task.rows.X)
    if task.rows.X.layout == Layout.ROW_MAJOR:  # a short row still takes a whole register
        entries = max(entries, LANES)
    return task.rows.loss.outputs * (
        per_entry * entries + (0.5 if task.rows.loss.kind == LossKind.SQUARED else 2))


cdef void configure_gradient(Pass* task) noexcept nogil:
    cdef const Matrix* X = &task.rows.X
    cdef Py_ssize_t row_bytes = max(X.n_cols, 1) * (
        sizeof(double) if X.layout == Layout.CONVERTED else X.item_size)
    if X.layout == Layout.SPARSE:
        task.block_rows = SPARSE_BLOCK_ROWS
    elif has_packed_outputs(task):
        task.block_rows = packed_block_rows(task)
    elif by_columns(X):
        task.block_rows = min(max(COLUMN_BLOCK_BYTES // row_bytes, 64), 1024)
    elif has_many_outputs(task):  # The block is read several times, at worst from the L2 cache.
        task.block_rows = min(max(4 * ROW_BLOCK_BYTES // row_bytes, 4 * LINE), 128)
    elif task.rows.loss.kind == LossKind.SQUARED:
        task.block_rows = min(max(ROW_BLOCK_BYTES // row_bytes, LINE), 128)
    else:  # exp has a long latency, which the CPU hides only by working on several rows
        task.block_rows = min(max(2 * ROW_BLOCK_BYTES // row_bytes, 2 * LINE), 128)
    task.block_rows = round_up(min(task.block_rows, X.n_rows), LINE)
    task.sums_size = gradient_sums(task) + (
        LINE * task.rows.loss.outputs if task.kind == PassKind.MODELS else 0)
    task.scratch_size = planes_size(task) + block_scratch(X, task.block_rows)
    task.row_cost = loss_cost(task)
    task.run = run_gradient
    task.merge = add_into
    task.finish = finish_gradient
