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
                                 double* sums) noexcept nogil:
    cdef vec[LANES + NARROW + 2] x
    cdef vec[NARROW][NARROW + 2] totals
    cdef Py_ssize_t k
    cdef int a, b
    memset(totals, 0, sizeof(totals))
    for k in range(count_of(m, LANES)):
        load_columns(kind, block, k * LANES, m, d, x)
        x[d], x[d + 1] = load(targets + k * LANES), load(roots + k * LANES)
        for a in range(d):
            x[a] = (x[a] - task.scaling.centre[1 + a]) * (task.scaling.scale[1 + a] * x[d + 1])
        for a in range(d):
            for b in range(d + 2):
                if b >= a:
                    totals[a][b] += x[a] * x[b]
    for a in range(d):
        for b in range(d + 2):
            if b >= a:
                sums[strip_start(b // LANES, LANES) + a * LANES + b % LANES] += sum_lanes(
                    totals[a][b])


cdef inline void add_narrow(const real* kind, const Pass* task, const Block* block, Py_ssize_t m,
                            const double* roots, const double* targets,
                            double* sums) noexcept nogil:
    cdef Py_ssize_t d = task.rows.X.n_cols
    if d == 1:
        multiply_narrow(kind, task, block, m, 1, roots, targets, sums)
    elif d == 2 and LANES >= 4:
        multiply_narrow(kind, task, block, m, 2, roots, targets, sums)
    elif d == 3 and LANES >= 8:
        multiply_narrow(kind, task, block, m, 3, roots, targets, sums)
    elif LANES >= 8:
        multiply_narrow(kind, task, block, m, 4, roots, targets, sums)
