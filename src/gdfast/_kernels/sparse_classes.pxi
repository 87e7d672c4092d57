# GRADIENT and HESSIAN_TIMES of the multinomial loss for compressed rows.
#
# The coefficients and the sums are *tables*, with a line of all the classes for the intercept and
# for each column. So an entry of X reads and writes neighbouring memory, in whole registers. A
# block's margins also come as a line for each row, and are transposed to planes for the loss.

cdef enum:
    CLASS_BLOCK_ROWS = 3 * LINE
    LINES_AHEAD = 16  # A wide table lies beyond the L2 cache, so it is prefetched.


cdef inline bint has_sparse_classes(const Pass* task) noexcept nogil:
    return (task.rows.X.layout == Layout.SPARSE and task.rows.loss.kind == LossKind.MULTINOMIAL
            and task.rows.loss.outputs >= MANY_OUTPUTS
            and task.kind in (PassKind.GRADIENT, PassKind.HESSIAN_TIMES))


cdef inline Py_ssize_t class_line(const Pass* task) noexcept nogil:
    return round_up(task.rows.loss.outputs, LANES)


cdef void interleave(const Pass* task, const double* coef, double* table) noexcept nogil:
    """Its intercepts allow for the columns that are centred implicitly."""
    cdef Py_ssize_t c, j, line = class_line(task), width = task.rows.X.n_cols + 1
    find_intercepts(task, coef, table)
    for j in range(1, width):
        for c in range(task.rows.loss.outputs):
            table[j * line + c] = coef[c * width + j]


cdef inline double centred_entry(const Pass* task, int64_t k, int64_t column) noexcept nogil:
    cdef const double* stored = task.scaling.stored_centre
    return stored_value(&task.rows.X, k) - (0 if stored == NULL else stored[1 + column])


cdef inline void prefetch_classes(const Matrix* X, int64_t k, const double* table, Py_ssize_t line,
                                  int registers) noexcept nogil:
    cdef int64_t column = column_of(X, min(k + LINES_AHEAD, X.starts[X.n_rows] - 1))
    cdef int r
    for r in range(count_of(registers * LANES, LINE)):
        prefetch(table + (1 + column) * line + r * LINE)


cdef inline void multiply_row(const Pass* task, Py_ssize_t i, bint scatters, int registers,
                              double* table, double* values) noexcept nogil:
    """values = row @ table, or else table += outer(row, values), for some registers of classes."""
    cdef const Matrix* X = &task.rows.X
    cdef Py_ssize_t r, line = class_line(task)
    cdef int64_t k, column
    cdef double entry
    cdef double* own
    cdef vec[3] held
    for r in range(registers):
        held[r] = load((values if scatters else table) + r * LANES)
        if scatters:
            store(table + r * LANES, load(table + r * LANES) + held[r])
    for k in range(X.starts[i], X.starts[i + 1]):
        prefetch_classes(X, k, table, line, registers)
        column = column_of(X, k)
        entry, own = centred_entry(task, k, column), table + (1 + column) * line
        for r in range(registers):
            if scatters:
                store(own + r * LANES, load(own + r * LANES) + entry * held[r])
            else:
                held[r] += entry * load(own + r * LANES)
    for r in range(0 if scatters else registers):
        store(values + r * LANES, held[r])


cdef inline void multiply_rows(const Pass* shared, Py_ssize_t start, Py_ssize_t m, bint scatters,
                               double* table, double* lines) noexcept nogil:
    cdef Pass task = shared[0]  # A local copy cannot alias the stores, so it stays in registers.
    cdef Py_ssize_t c, i, line = class_line(&task)
    for i in range(m):
        c = 0
        while c + 3 * LANES <= line:
            multiply_row(&task, start + i, scatters, 3, table + c, lines + i * line + c)
            c += 3 * LANES
        if line - c == 2 * LANES:
            multiply_row(&task, start + i, scatters, 2, table + c, lines + i * line + c)
        elif c < line:
            multiply_row(&task, start + i, scatters, 1, table + c, lines + i * line + c)


cdef void transpose_into(const double* source, Py_ssize_t height, Py_ssize_t width,
                         double* target) noexcept nogil:
    """Both sides are whole registers."""
    cdef vec[LANES] square
    cdef Py_ssize_t a, i, j
    for i in range(height // LANES):
        for j in range(width // LANES):
            for a in range(LANES):
                square[a] = load(source + (i * LANES + a) * width + j * LANES)
            transpose(square)
            for a in range(LANES):
                store(target + (j * LANES + a) * height + i * LANES, square[a])


cdef void class_margins(const Pass* task, Py_ssize_t start, Py_ssize_t m, const double* table,
                        double* lines, double* planes) noexcept nogil:
    cdef Py_ssize_t line = class_line(task)
    memset(lines + m * line, 0, (CLASS_BLOCK_ROWS - m) * line * sizeof(double))
    multiply_rows(task, start, m, False, <double*>table, lines)
    transpose_into(lines, CLASS_BLOCK_ROWS, line, planes)


cdef void run_sparse_classes(const Pass* task, Py_ssize_t start, Py_ssize_t stop, double* sums,
                             double* lines) noexcept nogil:
    cdef Py_ssize_t m, line = class_line(task), size = line * CLASS_BLOCK_ROWS
    cdef double* z = lines + size
    cdef double* curvatures = z + size
    cdef double* moves = curvatures + size
    cdef Cursor still = Cursor(NULL, 0, NULL)
    while start < stop:
        m = min(CLASS_BLOCK_ROWS, stop - start)
        class_margins(task, start, m, task.coef, lines, z)
        apply_loss(task, start, m, z, curvatures, sums, &still)
        if task.kind == PassKind.HESSIAN_TIMES:
            class_margins(task, start, m, task.direction, lines, moves)
            apply_curvature(task, start, m, curvatures, moves, z)
        transpose_into(z, line, CLASS_BLOCK_ROWS, lines)
        multiply_rows(task, start, m, True, sums + LINE, lines)
        start += m


cdef void finish_sparse_classes(const Pass* task, const double* sums,
                                double* result) noexcept nogil:
    cdef Py_ssize_t c, j, k, line = class_line(task), width = task.rows.X.n_cols + 1
    cdef const double* table = sums + LINE
    result[0] = sum_lanes(load(sums))
    for k in range(count_of(width, COLUMNS_AT_ONCE)):
        for c in range(task.rows.loss.outputs):
            for j in range(k * COLUMNS_AT_ONCE, min((k + 1) * COLUMNS_AT_ONCE, width)):
                result[1 + c * width + j] = (
                    table[j * line + c] - implicit_centre(&task.scaling, j) * table[c])


cdef void configure_sparse_classes(Pass* task) noexcept nogil:
    cdef Py_ssize_t line = class_line(task)
    task.table_size = (task.rows.X.n_cols + 1) * line
    task.block_rows, task.scratch_size = CLASS_BLOCK_ROWS, (1 + PLANES) * line * CLASS_BLOCK_ROWS
    task.sums_size = LINE + task.table_size
    task.row_cost = (2 + 0.2 * line) * entries_per_row(&task.rows.X) + 2 * line
    task.run = run_sparse_classes
    task.merge = add_into
    task.finish = finish_sparse_classes
