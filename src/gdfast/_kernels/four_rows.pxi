# Plain steps on single rows, taken four at a time.
#
# Each step needs the coefficients from the one before, so on short rows the CPU mostly waits for
# its own results. But a step moves the coefficients along its row. So the margins of four rows can
# all be taken at the old coefficients, and then corrected with the inner products of the rows.

cdef inline bint suits_four_rows(const Sweep* s, const Rule* rule) noexcept nogil:
    """Rows in their stored order do not, so that a stream's bits do not depend on its batches."""
    return s.order != NULL and s.anchor == NULL and is_plain_step(s, rule, False)


cdef inline void load_four(const real** rows, const char** upcoming, Py_ssize_t j, Py_ssize_t n,
                           vec* v) noexcept nogil:
    """Load n columns from column j, and prefetch them in two upcoming rows."""
    cdef Py_ssize_t k
    for k in range(2):
        prefetch(upcoming[k] + j * sizeof(real))
    for k in range(4):
        v[k] = load_up_to(rows[k] + j, n)


cdef inline void add_four_margins(const real** rows, const char** upcoming, Py_ssize_t j,
                                  Py_ssize_t n, const double* coef, vec* margins,
                                  vec* products) noexcept nogil:
    """The product of rows i < k is number k * (k - 1) / 2 + i."""
    cdef vec[4] v
    cdef Py_ssize_t k
    load_four(rows, upcoming, j, n, v)
    for k in range(4):
        margins[k] += v[k] * load(coef + j)
    products[0] += v[1] * v[0]
    for k in range(2):
        products[1 + k] += v[2] * v[k]
    for k in range(3):
        products[3 + k] += v[3] * v[k]


cdef inline void move_by_four(const real** rows, const char** upcoming, Py_ssize_t j, Py_ssize_t n,
                              const vec* moves, double decay, double* coef) noexcept nogil:
    cdef vec[4] v
    cdef vec total = load(coef + j) - decay * load(coef + j)
    cdef Py_ssize_t k
    load_four(rows, upcoming + 2, j, n, v)
    for k in range(4):
        total -= moves[k] * v[k]
    store(coef + j, total)


cdef inline void sum_registers(const vec* v, Py_ssize_t n, double* sums) noexcept nogil:
    """The sum of the lanes of each of n registers. Both arrays are padded to a whole line."""
    cdef Py_ssize_t k
    for k in range(count_of(n, LANES)):
        store(sums + k * LANES, sum_each(v + k * LANES))


cdef inline void four_margins(const real** rows, const char** upcoming, Py_ssize_t d,
                              const double* coef, double* margins, double* products) noexcept nogil:
    cdef vec[LINE] margin_lanes, product_lanes
    cdef Py_ssize_t k, whole = d // LANES * LANES
    for k in range(LINE):
        margin_lanes[k] = product_lanes[k] = splat(0)
    for k in range(d // LANES):
        add_four_margins(rows, upcoming, k * LANES, LANES, coef, margin_lanes, product_lanes)
    if whole < d:
        add_four_margins(rows, upcoming, whole, d % LANES, coef, margin_lanes, product_lanes)
    sum_registers(margin_lanes, 4, margins)
    sum_registers(product_lanes, 6, products)


cdef inline vec row_move(const Sweep* s, bint bare, Py_ssize_t i, double rate,
                         vec z) noexcept nogil:
    """The multiple of row i that its step subtracts."""
    cdef vec y = splat(s.rows.y[i])
    if bare:
        return rate * squared_terms(y, z).slope
    if s.rows.weight != NULL:
        rate *= s.rows.weight[i] * (1 / s.mean_weight)
    return rate * row_slope(s, i, y, z)


cdef inline void step_in_fours(const real* kind, const Sweep* shared, bint bare, double rate,
                               double* x, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """A `bare` sweep is least squares with no weights and no penalty."""
    cdef Sweep s = shared[0]  # a local copy cannot alias the stores, so it stays in registers
    cdef Py_ssize_t k, visit, d = s.rows.X.n_cols, whole = d // LANES * LANES
    cdef Py_ssize_t ahead = max(rows_ahead(&s), 4)
    cdef const int64_t* i
    cdef const int64_t* later
    cdef const real* rows[4]
    cdef const char* upcoming[4]
    cdef double[LINE] z, p
    cdef vec[4] moves
    cdef double one = s.fit_intercept, intercept = x[0]
    # The ridge multiplies the coefficients by c in each step, and so by 1 - decay in all four.
    cdef double shrink = 0 if bare or s.penalty == NULL else rate * s.penalty[1], c = 1 - shrink
    cdef double c2 = c * c, c3 = c2 * c, decay = shrink * (1 + c) * (1 + c2)
    if bare:
        s.rows.weight = s.rows.offset = NULL
    for visit in range(start, stop, 4):
        i, later = s.order + visit, s.order + min(visit + ahead, s.n_visits - 4)
        for k in range(4):
            upcoming[k] = fetch_row(&s, later[k], False, NULL)
            prefetch_targets(&s.rows, later[k])
            prefetch(upcoming[k] + d * sizeof(real) - 1)
            rows[k] = <const real*>fetch_row(&s, i[k], False, NULL)
        four_margins(rows, upcoming, d, x + 1, z, p)
        moves[0] = row_move(shared, bare, i[0], rate, splat(intercept + z[0]))
        moves[1] = row_move(shared, bare, i[1], rate, splat(intercept + c * z[1])
                            - moves[0] * (one + p[0]))
        moves[2] = row_move(shared, bare, i[2], rate, splat(intercept + c2 * z[2])
                            - moves[0] * (one + c * p[1]) - moves[1] * (one + p[2]))
        moves[3] = row_move(shared, bare, i[3], rate, splat(intercept + c3 * z[3])
                            - moves[0] * (one + c2 * p[3]) - moves[1] * (one + c * p[4])
                            - moves[2] * (one + p[5]))
        intercept -= one * first_lane(moves[0] + moves[1] + moves[2] + moves[3])
        moves[0], moves[1], moves[2] = c3 * moves[0], c2 * moves[1], c * moves[2]
        for k in range(d // LANES):
            move_by_four(rows, upcoming, k * LANES, LANES, moves, decay, x + 1)
        if whole < d:
            move_by_four(rows, upcoming, whole, d % LANES, moves, decay, x + 1)
    x[0] = intercept


cdef Py_ssize_t step_on_four_rows(const real* kind, const Sweep* s, Rule* rule, double* x,
                                  Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """For rows in the user's units. It leaves up to three visits, and returns the first of them."""
    stop -= (stop - start) % 4
    if s.rows.loss.kind == LossKind.SQUARED and s.rows.weight == s.penalty == NULL:
        step_in_fours(kind, s, True, rule.rate, x, start, stop)
    else:
        step_in_fours(kind, s, False, rule.rate, x, start, stop)
    rule.steps += stop - start
    return stop
