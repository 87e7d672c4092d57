# COLUMN_PRODUCTS for compressed rows. Each output has a lane, so that one operation adds an entry's
# share to LANES of them.
#
# The sums have a table for each LANES outputs, with a register for the intercept and each column.

cdef enum:
    ENTRIES_AHEAD = 32  # A wide table lies beyond the L2 cache, so it is prefetched.


cdef inline void scatter_outputs(const real* values, const position* columns, const Pass* task,
                                 Py_ssize_t start, Py_ssize_t stop, Py_ssize_t first,
                                 double* table) noexcept nogil:
    cdef const int64_t* starts = task.rows.X.starts
    cdef const double* stored = task.scaling.stored_centre
    cdef double[LANES] lanes
    cdef Py_ssize_t c, i, last = task.rows.loss.outputs - 1
    cdef int64_t k, last_ahead = starts[stop] - 1
    cdef double* sums
    cdef vec slopes
    for i in range(start, stop):
        if task.rows.weight != NULL and task.rows.weight[i] == 0:
            continue
        for c in range(LANES):
            lanes[c] = task.per_row[min(first + c, last) * task.rows.X.n_rows + i]
        slopes = load(&lanes[0])
        store(table, load(table) + slopes)
        for k in range(starts[i], starts[i + 1]):
            prefetch(table + (1 + <Py_ssize_t>columns[min(k + ENTRIES_AHEAD, last_ahead)]) * LANES)
            sums = table + (1 + <Py_ssize_t>columns[k]) * LANES
            store(sums, load(sums) + entry_at(values, columns, stored, k) * slopes)


cdef void run_sparse_outputs(const Pass* task, Py_ssize_t start, Py_ssize_t stop, double* sums,
                             double* scratch) noexcept nogil:
    cdef const Matrix* X = &task.rows.X
    cdef Py_ssize_t k, first
    for k in range(count_of(task.rows.loss.outputs, LANES)):
        first = k * LANES
        if X.element == Element.FLOAT32 and X.has_wide_columns:
            scatter_outputs(<float*>X.data, <int64_t*>X.columns, task, start, stop, first, sums)
        elif X.element == Element.FLOAT32:
            scatter_outputs(<float*>X.data, <int32_t*>X.columns, task, start, stop, first, sums)
        elif X.has_wide_columns:
            scatter_outputs(<double*>X.data, <int64_t*>X.columns, task, start, stop, first, sums)
        else:
            scatter_outputs(<double*>X.data, <int32_t*>X.columns, task, start, stop, first, sums)
        sums += (1 + X.n_cols) * LANES


cdef void finish_sparse_outputs(const Pass* task, const double* sums,
                                double* result) noexcept nogil:
    cdef Py_ssize_t c, j, width = task.rows.X.n_cols + 1
    cdef const double* own
    for c in range(task.rows.loss.outputs):
        own = sums + c // LANES * width * LANES + c % LANES
        for j in range(width):
            result[1 + c * width + j] = own[j * LANES] - implicit_centre(&task.scaling, j) * own[0]


cdef void configure_sparse_outputs(Pass* task) noexcept nogil:
    cdef Py_ssize_t tables = count_of(task.rows.loss.outputs, LANES)
    task.block_rows, task.scratch_size = SPARSE_BLOCK_ROWS, 0
    task.sums_size = tables * (task.rows.X.n_cols + 1) * LANES
    task.row_cost = tables * (5 + entries_per_row(&task.rows.X))
    task.run = run_sparse_outputs
    task.merge = add_into
    task.finish = finish_sparse_outputs
