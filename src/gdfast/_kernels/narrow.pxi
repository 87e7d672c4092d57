# The Gram matrix of a few columns. A tile would leave most of its lanes idle, so here each lane
# takes a row, and each pair of columns has a register of sums.

cdef enum:
    NARROW = 4  # columns


cdef inline bint is_narrow(const Pass* task) noexcept nogil:
    return (0 < task.rows.X.n_cols <= min(NARROW, LANES // 2) and not task.single
            and task.rows.X.layout != Layout.SPARSE)


cdef inline void load_columns(const real* kind, const Block* block, Py_ssize_t i, Py_ssize_t m,
                              int d, vec* x) noexcept nogil:
    """A register of rows from row i, for each column."""
    cdef const real* lines[LANES + NARROW]
    cdef int k
    if block.by_columns:
        point_at_columns(lines, block, 0, d)
        for k in range(d):
            x[k] = load_up_to(lines[k] + i, m - i)
        return
    point_at(lines, block.data, block.stride, i, m)
    prefetch(<const char*>lines[0] + PREFETCH_LEAD)
    prefetch(<const char*>lines[LANES // 2] + PREFETCH_LEAD)
    for k in range(LANES):
        x[k] = load_some(lines[k], d)
    transpose(x)


cdef inline void multiply_narrow(const real* kind, const Pass* task, const Block* block,
                                 Py_ssize_t m, int d, const double* roots, const double* targets,
                                 bint is_plain, double* sums) noexcept nogil:
    """If `is_plain`, the rows fill whole registers and have no weights, and `targets` is y itself.

    The products of y and 1 are then summed here too, which spares a loop over the block.
    """
    cdef vec[LANES + NARROW + 2] x
    cdef vec[NARROW + 1][NARROW + 2] totals
    cdef double root = task.rows.weight_scale / sqrt(task.rows.weight_scale)
    cdef Py_ssize_t k
    cdef int a, b
    memset(totals, 0, sizeof(totals))
    for k in range(count_of(m, LANES)):
        load_columns(kind, block, k * LANES, k * LANES + LANES if is_plain else m, d, x)
        x[d] = load(targets + k * LANES)
        if is_plain:
            prefetch(targets + m + k * LANES)
            x[d], x[d + 1] = (x[d] - task.scaling.y_centre) * (
                task.scaling.y_factor * root), splat(root)
        else:
            x[d + 1] = load(roots + k * LANES)
        for a in range(d):
            x[a] = (x[a] - task.scaling.centre[1 + a]) * (task.scaling.scale[1 + a] * x[d + 1])
        for a in range(d + is_plain):
            for b in range(d + 2):
                if b >= a:
                    totals[a][b] += x[a] * x[b]
    for a in range(d):
        for b in range(d + 2):
            if b >= a:
                sums[strip_start(b // LANES, LANES) + a * LANES + b % LANES] += sum_lanes(
                    totals[a][b])
    if is_plain:
        sums[0] += sum_lanes(totals[d][d])
        sums[1] += sum_lanes(totals[d][d + 1])
        sums[2] += m * root * root


cdef inline void add_narrow(const real* kind, const Pass* task, const Block* block, Py_ssize_t m,
                            const double* roots, const double* targets, bint is_plain,
                            double* sums) noexcept nogil:
    cdef Py_ssize_t d = task.rows.X.n_cols
    if d == 1:
        multiply_narrow(kind, task, block, m, 1, roots, targets, is_plain, sums)
    elif d == 2 and LANES >= 4:
        multiply_narrow(kind, task, block, m, 2, roots, targets, is_plain, sums)
    elif d == 3 and LANES >= 8:
        multiply_narrow(kind, task, block, m, 3, roots, targets, is_plain, sums)
    elif LANES >= 8:
        multiply_narrow(kind, task, block, m, 4, roots, targets, is_plain, sums)


cdef void add_plain_narrow(const Pass* shared, const Block* block, Py_ssize_t start, Py_ssize_t m,
                           double* sums) noexcept nogil:
    cdef Pass task = shared[0]
    add_narrow(<double*>NULL, &task, block, m, NULL, task.rows.y + start, True, sums)
