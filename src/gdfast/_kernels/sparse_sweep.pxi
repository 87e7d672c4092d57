# Stochastic steps over compressed rows. A plain step touches only the batch's own entries.
#
# In the user's units the ridge shrinks every coefficient by the same factor, so x is stored as one
# common factor times a vector. In the solver's units, the dense terms of a step (the penalty and
# `drift`) reach a coefficient only when a row has its column. They are then multiplied by the
# column's `rarity`, which keeps the step unbiased (Leblond, Pedregosa and Lacoste-Julien, 2017).
# Rules other than plain descent take a dense step.

cdef enum:
    ROWS_AHEAD = 4
    SLICE_ENTRIES = 1 << 20

cdef double SMALLEST_FACTOR = 1e-9


cdef inline bint is_plain_step(const Sweep* s, const Rule* rule, bint scaled) noexcept nogil:
    return rule.kind == RuleKind.DESCENT and rule.average == NULL and (
        scaled or rule.l1 == NULL and not s.has_uneven_penalty)


cdef Py_ssize_t sweep_slice(const Sweep* s, const Rule* rule) noexcept nogil:
    """The rows that a sweep does in a few milliseconds, in whole groups."""
    cdef double size = (s.rows.X.n_cols + 1.0) * s.rows.loss.outputs, work = size
    if s.rows.X.layout == Layout.SPARSE and is_plain_step(s, rule, s.anchor != NULL):
        work = entries_per_row(&s.rows.X) * s.rows.loss.outputs
    return round_up(1 + <Py_ssize_t>(max(SLICE_ENTRIES, size) / (work + 16)), 64)


cdef inline double value_of(const real* values, const position* columns, const Sweep* s,
                            bint scaled, int64_t k) noexcept nogil:
    if not scaled:
        return values[k]
    return (values[k] - s.scaling.centre[1 + columns[k]]) * s.scaling.scale[1 + columns[k]]


cdef inline void sparse_row_slopes(const real* values, const position* columns, const Sweep* s,
                                   bint scaled, Py_ssize_t i, const double* x, double factor,
                                   double* slopes) noexcept nogil:
    """Row i's slope for each output, in the first lane of a register."""
    cdef Py_ssize_t c, width = s.rows.X.n_cols + 1, outputs = s.rows.loss.outputs
    cdef int64_t k, start = s.rows.X.starts[i], end = s.rows.X.starts[i + 1]
    cdef vec y = scaled_target(&s.scaling, splat(s.rows.y[i]))
    cdef double total
    for c in range(outputs):
        total = 0 if scaled else gather(values, columns, NULL, start, end, x + c * width + 1)
        for k in range(start, end if scaled else start):
            total += value_of(values, columns, s, True, k) * x[c * width + 1 + columns[k]]
        store(slopes + c * LANES, splat(x[c * width] + factor * total))
    if outputs > 1:
        softmax_terms(outputs, y, slopes, s.scratch + 2 * outputs * LANES, LANES)
    else:
        store(slopes, row_slope(s, i, y, load(slopes)))


cdef inline void step_on_entries(const real* values, const position* columns, const Sweep* s,
                                 const Rule* rule, Py_ssize_t i, double rate, double slope,
                                 Py_ssize_t first, double* x) noexcept nogil:
    """One row's proximal step, for the output that starts at `first`."""
    cdef int64_t k
    cdef Py_ssize_t j
    cdef double column_rate, after
    for k in range(s.rows.X.starts[i], s.rows.X.starts[i + 1]):
        j, column_rate = first + 1 + columns[k], rate * s.rarity[columns[k]]
        after = (x[j] - rate * slope * value_of(values, columns, s, True, k)
                 - column_rate * s.drift[j])
        if rule.l1 != NULL:
            after -= min(max(after, -column_rate * rule.l1[j]), column_rate * rule.l1[j])
        x[j] = after / (1 + column_rate * s.penalty[j])
        if rule.lower != NULL:
            x[j] = min(max(x[j], rule.lower[j]), rule.upper[j])
    x[first] -= rate * s.drift[first]


cdef void apply_common_factor(const Sweep* s, double* x, double factor) noexcept nogil:
    cdef Py_ssize_t c, j, width = s.rows.X.n_cols + 1
    for c in range(s.rows.loss.outputs if factor != 1 else 0):
        for j in range(1, width):
            x[c * width + j] *= factor


cdef inline double step_on_batch(const real* values, const position* columns, Sweep* s, Rule* rule,
                                 bint scaled, double* x, double factor,
                                 Py_ssize_t end) noexcept nogil:
    """Step on the waiting rows, which end before this visit. It returns the new common factor."""
    cdef Py_ssize_t b, c, i, width = s.rows.X.n_cols + 1, outputs = s.rows.loss.outputs
    cdef double slope, weight = s.waiting * s.mean_weight
    cdef double rate = rule.rate * (weight if s.summed else 1)
    cdef bint is_plain = is_plain_step(s, rule, scaled)
    cdef int64_t k
    if is_plain and not scaled and s.penalty != NULL and width > 1:
        factor *= 1 - rate * s.penalty[1]
        if not SMALLEST_FACTOR < factor < 1 / SMALLEST_FACTOR:
            apply_common_factor(s, x, factor)
            factor = 1
    cdef double per_weight = rate / weight, per_factor = per_weight / factor
    for b in range(s.waiting):
        i = row_at(s, end - s.waiting + b)
        for c in range(outputs):
            slope = s.slopes[b * outputs + c]
            if not is_plain:
                for k in range(s.rows.X.starts[i], s.rows.X.starts[i + 1]):
                    s.gradient[c * width + 1 + columns[k]] += slope * value_of(
                        values, columns, s, scaled, k)
                s.gradient[c * width] += slope if s.fit_intercept else 0
                continue
            x[c * width] -= per_weight * slope if s.fit_intercept else 0
            if scaled:
                step_on_entries(values, columns, s, rule, i, rate / s.waiting,
                                slope / s.mean_weight, c * width, x)
            else:
                scatter(values, columns, NULL, s.rows.X.starts[i], s.rows.X.starts[i + 1],
                        -per_factor * slope, x + c * width + 1)
    if is_plain:
        s.waiting = 0
    else:
        finish_batch(s, rule, x)
    return factor


cdef inline void sweep_rows(const real* values, const position* columns, Sweep* s, Rule* rule,
                            bint scaled, double* x, Py_ssize_t start,
                            Py_ssize_t stop) noexcept nogil:
    cdef const int64_t* starts = s.rows.X.starts
    cdef Py_ssize_t c, i, k, visit, outputs = s.rows.loss.outputs, last = s.n_visits - 1
    cdef double slope, factor = 1
    for visit in range(start, stop):
        i = row_at(s, min(visit + 4 * ROWS_AHEAD, last))
        prefetch(starts + i)
        prefetch_targets(&s.rows, i)
        i = row_at(s, min(visit + ROWS_AHEAD, last))
        for k in range(min((starts[i + 1] - starts[i]) * sizeof(real) // CACHE_LINE + 2, 32)):
            prefetch(<const char*>(values + starts[i]) + k * CACHE_LINE)
        for k in range(min((starts[i + 1] - starts[i]) * sizeof(position) // CACHE_LINE + 2, 32)):
            prefetch(<const char*>(columns + starts[i]) + k * CACHE_LINE)
        i = row_at(s, visit)
        sparse_row_slopes(values, columns, s, scaled, i, x, factor, s.scratch)
        if scaled:
            sparse_row_slopes(values, columns, s, True, i, s.anchor, 1, s.scratch + outputs * LANES)
        for c in range(outputs):
            slope = s.scratch[c * LANES] - (s.scratch[(outputs + c) * LANES] if scaled else 0)
            s.slopes[s.waiting * outputs + c] = slope * (
                1 if s.rows.weight == NULL else s.rows.weight[i])
        s.waiting += 1
        if s.waiting == s.batch_size or visit == last:
            factor = step_on_batch(values, columns, s, rule, scaled, x, factor, visit + 1)
    apply_common_factor(s, x, factor)


cdef inline void sweep_rows_as(const real* values, const position* columns, Sweep* s, Rule* rule,
                               double* x, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    if s.anchor == NULL:
        sweep_rows(values, columns, s, rule, False, x, start, stop)
    else:  # only columns with an entry in every row may be centred
        sweep_rows(values, columns, s, rule, True, x, start, stop)


cdef void sweep_sparse(Sweep* s, Rule* rule, double* x, Py_ssize_t start,
                       Py_ssize_t stop) noexcept nogil:
    cdef const Matrix* X = &s.rows.X
    if X.element == Element.FLOAT32 and X.has_wide_columns:
        sweep_rows_as(<const float*>X.data, <const int64_t*>X.columns, s, rule, x, start, stop)
    elif X.element == Element.FLOAT32:
        sweep_rows_as(<const float*>X.data, <const int32_t*>X.columns, s, rule, x, start, stop)
    elif X.has_wide_columns:
        sweep_rows_as(<const double*>X.data, <const int64_t*>X.columns, s, rule, x, start, stop)
    else:
        sweep_rows_as(<const double*>X.data, <const int32_t*>X.columns, s, rule, x, start, stop)
