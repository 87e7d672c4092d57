# The fused pass: margins, loss and gradient of a block while it is in cache.
#
# Its sums are [loss, 6 unused, intercept's gradient, columns' gradient, padding].

cdef enum:
    GRADIENT_AT = LINE - 1
    PREFETCH_LEAD = 8192  # bytes; what memory delivers during its own latency
    ROW_BLOCK_BYTES = 4096  # this block and the prefetched one share the L1 cache
    COLUMN_BLOCK_BYTES = 131072  # likewise in L2: columns stream well only in long runs


cdef inline void gradient_of_block(const real* kind, const Pass* task, Block* block,
                                   Py_ssize_t start, Py_ssize_t m, double* sums, double* z,
                                   Terms* totals) noexcept nogil:
    cdef Py_ssize_t k, d = task.rows.X.n_cols
    cdef Terms terms
    block_margins(kind, block, m, d, task.scaling.centre, task.coef, z)
    if task.per_row != NULL:
        for k in range(count_of(m, LANES)):
            store_up_to(task.per_row + start + k * LANES, load(z + k * LANES), m - k * LANES)
            totals.value += load(z + k * LANES)
        return
    terms = apply_loss(&task.rows, &task.scaling, start, m, z)
    totals.value += terms.value
    totals.slope += terms.slope
    block_gradient(kind, block, m, d, task.scaling.centre, z, sums + GRADIENT_AT)


cdef void run_gradient(const Pass* shared, Py_ssize_t start, Py_ssize_t stop, double* sums,
                       double* scratch) noexcept nogil:
    cdef Pass task = shared[0]  # a local copy cannot alias the stores, so it stays in registers
    cdef Terms totals = Terms(splat(0), splat(0))
    cdef Block block
    cdef const Matrix* X = &task.rows.X
    cdef Py_ssize_t m, step = 0, lead = max(task.block_rows * X.row_stride, PREFETCH_LEAD)
    if 0 < X.row_stride <= X.n_cols * X.item_size + 2 * CACHE_LINE and not by_columns(X):
        step = LANES * X.row_stride // (2 * count_of(X.n_cols, LANES))  # all but contiguous
    while start < stop:
        m = min(task.block_rows, stop - start)
        block = view_block(X, start, m, scratch + task.block_rows)
        if step:
            block.cursor = Cursor(X.data + start * X.row_stride + lead, step, NULL)
        if block.single:
            gradient_of_block(<float*>NULL, &task, &block, start, m, sums, scratch, &totals)
        else:
            gradient_of_block(<double*>NULL, &task, &block, start, m, sums, scratch, &totals)
        start += m
    sums[0] += sum_lanes(totals.value)
    sums[GRADIENT_AT] += sum_lanes(totals.slope)


cdef void finish_gradient(const Pass* task, const double* sums, double* result) noexcept nogil:
    result[0] = sums[0]
    if task.per_row == NULL:
        memcpy(result + 1, sums + GRADIENT_AT, (task.rows.X.n_cols + 1) * sizeof(double))


cdef void plan_gradient(Pass* task) noexcept nogil:
    cdef const Matrix* X = &task.rows.X
    cdef Py_ssize_t row_bytes = max(X.n_cols, 1) * (
        sizeof(double) if X.layout == Layout.CONVERTED else X.item_size)
    if by_columns(X):
        task.block_rows = min(max(COLUMN_BLOCK_BYTES // row_bytes, 64), 1024)
    else:
        task.block_rows = min(max(ROW_BLOCK_BYTES // row_bytes, LINE), 128)
    task.block_rows = round_up(min(task.block_rows, X.n_rows), LINE)
    task.sums_size = 2 * LINE + round_up(X.n_cols, LINE)
    task.scratch_size = task.block_rows + block_scratch(X, task.block_rows)
    task.row_cost = 0.5 + 0.12 * X.n_cols
    task.run = run_gradient
    task.merge = add_into
    task.finish = finish_gradient
