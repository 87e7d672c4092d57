# Stochastic steps over the rows, one at a time or in batches, and the shuffle that orders them.
#
# Rows of native floats in the user's units are read in place. Any other row is first staged:
# converted, centred and scaled into scratch memory.

cdef enum:
    PREFETCH_BYTES = 8192  # a shuffled row is a cache miss, so prefetching runs this far ahead
    MAX_ROWS_AHEAD = 32


cdef Py_ssize_t sweep_scratch(const Rows* rows) noexcept nogil:
    cdef Py_ssize_t d = 0 if rows.X.layout == Layout.SPARSE else rows.X.n_cols
    return LANES * (round_up(d, LINE) + PLANES * rows.loss.outputs)


cdef inline Py_ssize_t row_at(const Sweep* s, Py_ssize_t visit) noexcept nogil:
    return visit if s.order == NULL else s.order[visit]


cdef inline Py_ssize_t rows_ahead(const Sweep* s) noexcept nogil:
    return min(max(PREFETCH_BYTES // (s.rows.X.n_cols * s.rows.X.item_size + 1), 2), MAX_ROWS_AHEAD)


cdef inline const char* prefetch_visit(const Sweep* s, Py_ssize_t visit) noexcept nogil:
    """Prefetch the target and the weight of a coming visit, and return the address of its row."""
    cdef Py_ssize_t i = row_at(s, min(visit, s.n_visits - 1))
    prefetch_targets(&s.rows, i)
    return s.rows.X.data + i * s.rows.X.row_stride


cdef inline void prefetch_row(const Matrix* X, const char* row) noexcept nogil:
    cdef Py_ssize_t k, size = X.n_cols * X.item_size
    if X.col_stride == X.item_size:
        for k in range(count_of(size, CACHE_LINE)):
            prefetch(row + k * CACHE_LINE)
        prefetch(row + size - 1)


cdef inline void scale_row(const real* row, const Scaling* scaling, Py_ssize_t d,
                           double* out) noexcept nogil:
    cdef Py_ssize_t j, k
    for k in range(count_of(d, LANES)):
        j = k * LANES
        store(out + j, (load_up_to(row + j, d - j) - load(scaling.centre + 1 + j)) * load(
            scaling.scale + 1 + j))


cdef inline const char* fetch_row(const Sweep* s, Py_ssize_t i, bint staged,
                                  double* out) noexcept nogil:
    cdef const Matrix* X = &s.rows.X
    cdef const char* row = X.data + i * X.row_stride
    if not staged:
        return row
    if X.layout != Layout.ROW_MAJOR:
        read_row(X, i, out)
        if s.scaling.centre != NULL:
            scale_row(out, &s.scaling, X.n_cols, out)
    elif X.element == Element.FLOAT32:
        scale_row(<const float*>row, &s.scaling, X.n_cols, out)
    else:
        scale_row(<const double*>row, &s.scaling, X.n_cols, out)
    return <const char*>out


cdef inline vec with_penalty(const Sweep* s, const double* x, Py_ssize_t j, vec g) noexcept nogil:
    """Add the part of a batch's gradient that no row supplies."""
    cdef vec rest
    if s.penalty == NULL:
        return g
    rest = load(s.penalty + j) * load(x + j)
    return g + (rest if s.drift == NULL else rest + load(s.drift + j))


cdef inline vec row_margin(const real* row, Py_ssize_t d, const double* x,
                           const char* upcoming) noexcept nogil:
    """x[0] + row @ x[1:] in every lane. If wide, it prefetches half of the upcoming row."""
    cdef vec[4] sums
    cdef Py_ssize_t k, j = 0
    sums[0] = load(x + 1 - LANES)
    sums[1] = sums[2] = sums[3] = splat(0)
    if d % LANES:
        sums[1] = load_some(row + d - d % LANES, d % LANES) * load(x + 1 + d - d % LANES)
    if d < 4 * LANES:
        for k in range(d // LANES):
            sums[0] += load(row + k * LANES) * load(x + 1 + k * LANES)
        return sum_to_all(sums[0] + sums[1])
    while j + 4 * LANES <= d:
        for k in range(4):
            if k % 2 == 0:
                prefetch(upcoming + (j + k * LANES) * sizeof(real) // 2)
            sums[k] += load(row + j + k * LANES) * load(x + 1 + j + k * LANES)
        j += 4 * LANES
    while j + LANES <= d:
        prefetch(upcoming + j * sizeof(real) // 2)
        sums[2] += load(row + j) * load(x + 1 + j)
        j += LANES
    return sum_to_all((sums[0] + sums[1]) + (sums[2] + sums[3]))


cdef inline vec row_slope(const Sweep* s, Py_ssize_t i, vec y, vec z) noexcept nogil:
    if s.rows.loss.kind == LossKind.SQUARED:
        return squared_terms(y, z).slope
    return slope_of(&s.rows.loss, y, z if s.rows.offset == NULL else z + s.rows.offset[i])


cdef inline void step_on_rows(const real* kind, const Sweep* shared, Rule* rule, RuleKind rule_kind,
                              bint staged, bint bare, double* x, Py_ssize_t start,
                              Py_ssize_t stop) noexcept nogil:
    """One step per row. A `bare` sweep has no penalty, anchor or average."""
    cdef Sweep s = shared[0]  # local copies cannot alias the stores, so they stay in registers
    cdef Rule r = rule[0]
    cdef Py_ssize_t i, j, k, visit, d = s.rows.X.n_cols, ahead = rows_ahead(&s)
    cdef double[LANES] last_lane
    cdef double per_weight = 1 / s.mean_weight
    cdef const real* row
    cdef const char* upcoming
    cdef vec y, slope
    cdef Step step
    memset(last_lane, 0, sizeof(last_lane))
    last_lane[LANES - 1] = s.fit_intercept
    if bare:
        s.penalty = s.anchor = r.average = r.l1 = NULL
    for visit in range(start, stop):
        upcoming = prefetch_visit(&s, visit + ahead)
        if staged or d < 4 * LANES:  # a wide row is prefetched in pieces during the step
            prefetch_row(&s.rows.X, upcoming)
            upcoming = <const char*>s.scratch
        i = row_at(&s, visit)
        row = <const real*>fetch_row(&s, i, staged, s.scratch)
        y = scaled_target(&s.scaling, splat(s.rows.y[i]))
        slope = row_slope(shared, i, y, row_margin(row, d, x, upcoming))
        if s.anchor != NULL:
            slope -= row_slope(shared, i, y, row_margin(row, d, s.anchor, upcoming))
        if s.rows.weight != NULL:
            slope *= s.rows.weight[i] * per_weight
        step = begin_step(&r, rule_kind)
        upcoming += d // LANES * LANES * sizeof(real) // 2
        for k in range(d // LANES):
            j = 1 + k * LANES
            prefetch(upcoming + k * LANES * sizeof(real) // 2)
            move(rule_kind, &step, x, j, with_penalty(&s, x, j, slope * load(row + j - 1)))
        upcoming += d // LANES * LANES * sizeof(real) // 2
        prefetch(upcoming)
        prefetch(upcoming + d % LANES * sizeof(real) - 1)
        if d % LANES:
            j = 1 + d - d % LANES
            move(rule_kind, &step, x, j,
                 with_penalty(&s, x, j, slope * load_some(row + j - 1, d % LANES)))
        j = 1 - LANES
        move(rule_kind, &step, x, j, with_penalty(&s, x, j, slope * load(&last_lane[0])))
        track_average(&r, x, d + 1)
    r.average, r.l1 = rule.average, rule.l1
    rule[0] = r


cdef void finish_batch(Sweep* s, Rule* rule, double* x) noexcept nogil:
    """Take a step on the rows of the unfinished batch, if there are any."""
    cdef Py_ssize_t j, k, size = s.rows.loss.outputs * (s.rows.X.n_cols + 1)
    cdef double total_weight = s.waiting * s.mean_weight, per_weight = 1 / total_weight
    cdef RuleKind kind = rule.kind
    cdef Step step
    if not s.waiting:
        return
    step = begin_step(rule, kind)
    if s.summed:
        step.rate *= total_weight
    for k in range(1 + count_of(size - 1, LANES)):
        j = 1 + (k - 1) * LANES
        move(kind, &step, x, j, with_penalty(s, x, j, load(s.gradient + j) * per_weight))
        store(s.gradient + j, splat(0))
    track_average(rule, x, size)
    s.waiting = 0


cdef inline void group_slopes(const real** group, const Sweep* s, const double* x, vec y, vec shift,
                              Cursor* cursor, double* slopes, double* work) noexcept nogil:
    """A register of slopes for each output."""
    cdef Py_ssize_t c, d = s.rows.X.n_cols
    cdef vec z
    for c in range(s.rows.loss.outputs):
        z = group_margins(group, d, NULL, x + c * (d + 1) + 1, cursor) + x[c * (d + 1)]
        store(slopes + c * LANES, z)
    if s.rows.loss.kind == LossKind.MULTINOMIAL:
        softmax_terms(s.rows.loss.outputs, y, slopes, work, LANES)
    elif s.rows.loss.kind == LossKind.SQUARED:
        store(slopes, squared_terms(y, load(slopes)).slope)
    else:
        store(slopes, slope_of(&s.rows.loss, y, load(slopes) + shift))


cdef inline void add_group(const real* kind, Sweep* s, bint staged, const double* x,
                           Py_ssize_t visit, Py_ssize_t m, Py_ssize_t ahead) noexcept nogil:
    """Add m <= LANES rows to the waiting batch."""
    cdef const real* group[LANES]
    cdef const char* upcoming[LANES]
    cdef Cursor cursor = Cursor(NULL, 0, &upcoming[0])
    cdef double[LANES] targets, shifts, weights
    cdef Py_ssize_t c, i, k, d = s.rows.X.n_cols, plane = LANES * s.rows.loss.outputs
    cdef double* slopes = s.scratch + LANES * round_up(d, LINE)
    cdef vec y, slope
    for k in range(LANES):
        upcoming[k] = <const char*>s.scratch
        if k >= m:
            group[k], targets[k], shifts[k], weights[k] = group[0], targets[0], shifts[0], 0
            continue
        if staged or d < 4 * LANES:
            prefetch_row(&s.rows.X, prefetch_visit(s, visit + k + ahead))
        else:
            upcoming[k] = prefetch_visit(s, visit + k + ahead)
            prefetch(upcoming[k] + d * sizeof(real) - 1)
        i = row_at(s, visit + k)
        group[k] = <const real*>fetch_row(s, i, staged, s.scratch + k * round_up(d, LINE))
        targets[k] = s.rows.y[i]
        shifts[k] = 0 if s.rows.offset == NULL else s.rows.offset[i]
        weights[k] = 1 if s.rows.weight == NULL else s.rows.weight[i]
    y = scaled_target(&s.scaling, load(&targets[0]))
    for k in range(1 if s.anchor == NULL else 2):
        group_slopes(group, s, s.anchor if k else x, y, load(&shifts[0]), &cursor,
                     slopes + k * plane, slopes + 2 * plane)
    cursor.rows += LANES // 2
    for c in range(s.rows.loss.outputs):
        slope = load(slopes + c * LANES)
        if s.anchor != NULL:
            slope -= load(slopes + plane + c * LANES)
        slope *= load(&weights[0])
        store(slopes, slope)
        group_gradient(group, d, NULL, slopes, s.gradient + c * (d + 1) + 1, &cursor)
        if s.fit_intercept:
            s.gradient[c * (d + 1)] += sum_lanes(slope)
    s.waiting += m


cdef inline void step_on_batches(const real* kind, Sweep* s, Rule* rule, bint staged, double* x,
                                 Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Py_ssize_t m, ahead = max(rows_ahead(s), LANES)
    while start < stop:
        m = min(LANES, s.batch_size - s.waiting, stop - start)
        add_group(kind, s, staged, x, start, m, ahead)
        start += m
        if s.waiting == s.batch_size:
            finish_batch(s, rule, x)


cdef inline void sweep_as(const real* kind, Sweep* s, Rule* rule, bint staged, double* x,
                          Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    # A summed gradient of one row differs from the mean only through the weights.
    if s.batch_size > 1 or s.rows.loss.outputs > 1 or (s.summed and s.mean_weight != 1):
        step_on_batches(kind, s, rule, staged, x, start, stop)
        return
    if not staged and suits_four_rows(s, rule):
        start = step_on_four_rows(kind, s, rule, x, start, stop)
    if rule.kind == RuleKind.DESCENT and s.penalty == rule.l1 == rule.average == NULL:
        step_on_rows(kind, s, rule, RuleKind.DESCENT, staged, True, x, start, stop)
    elif rule.kind == RuleKind.DESCENT:
        step_on_rows(kind, s, rule, RuleKind.DESCENT, staged, False, x, start, stop)
    else:
        step_on_rows(kind, s, rule, rule.kind, staged, False, x, start, stop)


cdef void sweep(Sweep* s, Rule* rule, double* x, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    if s.rows.X.layout == Layout.SPARSE:
        sweep_sparse(s, rule, x, start, stop)
    elif s.rows.X.layout != Layout.ROW_MAJOR or s.scaling.centre != NULL:
        sweep_as(<double*>NULL, s, rule, True, x, start, stop)
    elif s.rows.X.element == Element.FLOAT32:
        sweep_as(<float*>NULL, s, rule, False, x, start, stop)
    else:
        sweep_as(<double*>NULL, s, rule, False, x, start, stop)


cdef inline double uniform(uint64_t* state) noexcept nogil:
    """A draw from [0, 1) by SplitMix64 (Steele, Lea and Flood, 2014)."""
    state[0] += 0x9E3779B97F4A7C15ULL
    cdef uint64_t z = state[0]
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
    return <int64_t>((z ^ (z >> 31)) >> 11) * (1.0 / 9007199254740992.0)


cdef void shuffle_part(int64_t* order, Py_ssize_t n, Py_ssize_t start, Py_ssize_t stop,
                       uint64_t* state) noexcept nogil:
    """Draw the entries `start` to `stop` of a Fisher-Yates shuffle of n entries."""
    cdef int64_t[256] partners
    cdef uint64_t local = state[0]
    cdef Py_ssize_t i, m
    while start < stop:
        m = min(256, stop - start)
        for i in range(m):
            partners[i] = start + i + <int64_t>(uniform(&local) * (n - start - i))
            prefetch(order + partners[i])
        for i in range(m):
            order[start + i], order[partners[i]] = order[partners[i]], order[start + i]
        start += m
    state[0] = local
