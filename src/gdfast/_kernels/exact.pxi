# The least-squares gradient in double-double arithmetic, for badly conditioned data.
#
# Rows are read uncentred, because subtracting the centre would round. The sums are one `Pair`
# each for the loss, the intercept and the columns.

cdef struct Pair:  # the unevaluated sum high + low
    vec high
    vec low


cdef inline Pair two_sum(vec a, vec b) noexcept nogil:
    """a + b, exactly (Knuth)."""
    cdef vec total = a + b
    cdef vec share = total - a
    return Pair(total, (a - (total - share)) + (b - share))


cdef inline Pair two_product(vec a, vec b) noexcept nogil:
    """a * b, exactly. Written as a plain product, it could be fused into a later sum."""
    cdef vec product = vec_fma(a, b, splat(0))
    return Pair(product, vec_fma(a, b, -product))


cdef inline Pair plus(Pair a, Pair b) noexcept nogil:
    cdef Pair total = two_sum(a.high, b.high)
    return Pair(total.high, a.low + (total.low + b.low))


cdef inline Pair times(Pair a, vec b) noexcept nogil:
    cdef Pair product = two_product(a.high, b)
    return Pair(product.high, product.low + a.low * b)


cdef inline Pair pair_to_all(Pair a) noexcept nogil:
    """The sum of the lanes, in every lane."""
    cdef int _
    for _ in range(ROUNDS):
        a = plus(Pair(evens(a.high, a.high), evens(a.low, a.low)),
                 Pair(odds(a.high, a.high), odds(a.low, a.low)))
    return two_sum(a.high, a.low)


cdef void uncentre(const Scaling* scaling, const double* coef, Py_ssize_t d, double* high,
                   double* low) noexcept nogil:
    """The intercept for uncentred columns and target, as high + low."""
    cdef Pair total = Pair(splat(0), splat(0))
    cdef Py_ssize_t j, k
    for k in range(count_of(d, LANES)):
        j = 1 + k * LANES
        total = plus(total, two_product(-load(scaling.centre + j), load(coef + j)))
    total = plus(pair_to_all(total),
                 two_sum(splat(coef[0]), splat(scaling.y_centre * scaling.y_factor)))
    high[0], low[0] = first_lane(total.high), first_lane(total.low)


cdef inline void exact_block(const Pass* task, Pair intercept, Py_ssize_t start, Py_ssize_t m,
                             const double* columns, Pair* slopes, Pair* sums) noexcept nogil:
    cdef Py_ssize_t i, j, k, d = task.rows.X.n_cols
    cdef Pair total
    cdef vec weight, y
    for k in range(count_of(m, LANES)):
        i = k * LANES
        y = load_up_to(task.rows.y + start + i, m - i)
        total = plus(intercept, Pair(-y * task.scaling.y_factor, splat(0)))
        for j in range(d):
            total = plus(total, two_product(load(columns + j * task.block_rows + i),
                                            splat(task.coef[1 + j])))
        total = two_sum(total.high, total.low)
        weight = weights_at(&task.rows, start + i, m - i)
        total = Pair(where_less(splat(0), weight, total.high, splat(0)),
                     where_less(splat(0), weight, total.low, splat(0)))
        slopes[k] = times(total, weight)
        sums[0] = plus(sums[0], Pair(0.5 * slopes[k].high * total.high, splat(0)))
        sums[1] = plus(sums[1], slopes[k])
    for j in range(d):
        total = Pair(splat(0), splat(0))
        for k in range(count_of(m, LANES)):
            total = plus(total, times(slopes[k], load(columns + j * task.block_rows + k * LANES)))
        sums[2 + j] = plus(sums[2 + j], total)


cdef void run_exact_gradient(const Pass* task, Py_ssize_t start, Py_ssize_t stop, double* sums,
                             double* scratch) noexcept nogil:
    cdef double* columns = scratch + 2 * task.block_rows
    cdef double high, low
    cdef Py_ssize_t j, m, d = task.rows.X.n_cols
    uncentre(&task.scaling, task.coef, d, &high, &low)
    while start < stop:
        m = min(task.block_rows, stop - start)
        for j in range(d):
            read_column(&task.rows.X, j, start, m, columns + j * task.block_rows)
            if m % LANES:
                memset(columns + j * task.block_rows + m, 0, (LANES - m % LANES) * sizeof(double))
        exact_block(task, Pair(splat(high), splat(low)), start, m, columns, <Pair*>scratch,
                    <Pair*>sums)
        start += m


cdef void run_exact_sparse(const Pass* task, Py_ssize_t start, Py_ssize_t stop, double* sums,
                           double* scratch) noexcept nogil:
    """This is not vectorised: every lane computes the same row, with 1 / LANES of its weight."""
    cdef const Matrix* X = &task.rows.X
    cdef Pair* pairs = <Pair*>sums
    cdef Pair residual, slope
    cdef double high, low, weight
    cdef int64_t i, k
    uncentre(&task.scaling, task.coef, X.n_cols, &high, &low)
    for i in range(start, stop):
        weight = task.rows.weight_scale * (1 if task.rows.weight == NULL else task.rows.weight[i])
        residual = plus(Pair(splat(high), splat(low)),
                        Pair(splat(-task.rows.y[i] * task.scaling.y_factor), splat(0)))
        for k in range(X.starts[i], X.starts[i + 1]):
            residual = plus(residual, two_product(splat(stored_value(X, k)),
                                                  splat(task.coef[1 + column_of(X, k)])))
        residual = two_sum(residual.high, residual.low)
        if weight == 0:
            continue
        slope = times(residual, splat(weight / LANES))
        pairs[0] = plus(pairs[0], Pair(0.5 * slope.high * residual.high, splat(0)))
        pairs[1] = plus(pairs[1], slope)
        for k in range(X.starts[i], X.starts[i + 1]):
            pairs[2 + column_of(X, k)] = plus(pairs[2 + column_of(X, k)],
                                              times(slope, splat(stored_value(X, k))))


cdef void merge_pairs(double* sums, const double* more, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(size // (2 * LANES)):
        (<Pair*>sums)[j] = plus((<Pair*>sums)[j], (<const Pair*>more)[j])


cdef void finish_exact_gradient(const Pass* task, const double* sums,
                                double* result) noexcept nogil:
    cdef const Pair* pairs = <const Pair*>sums
    cdef Pair total, slopes = pair_to_all(pairs[1])
    cdef Py_ssize_t j
    result[0] = first_lane(pair_to_all(pairs[0]).high)
    result[1] = first_lane(slopes.high)
    for j in range(task.rows.X.n_cols):
        total = plus(pair_to_all(pairs[2 + j]), times(slopes, splat(-task.scaling.centre[1 + j])))
        result[2 + j] = first_lane(total.high + total.low)


cdef void configure_exact_gradient(Pass* task) noexcept nogil:
    cdef Py_ssize_t d = task.rows.X.n_cols
    # An odd number of cache lines per column keeps the columns in different cache sets.
    task.block_rows = LINE * (9 if d <= 64 else 3)
    task.sums_size = 2 * LANES * (d + 2)
    task.scratch_size = task.block_rows * (d + 2)
    task.row_cost = 1 + 0.5 * d
    task.run = run_exact_gradient
    if task.rows.X.layout == Layout.SPARSE:
        task.scratch_size, task.row_cost = 0, 10 + 6 * entries_per_row(&task.rows.X)
        task.run = run_exact_sparse
    task.merge = merge_pairs
    task.finish = finish_exact_gradient
