# The loss and the gradient of some of a sweep's visits. It serves one output, and shuffled rows
# that are read in place.

cdef enum:
    PIECE_VISITS = 256


cdef struct Piece:  # what is known of each visit, apart from its row; zeros follow the last
    double[PIECE_VISITS] y, shift, weight


cdef inline void gather_piece(const Rows* rows, const int64_t* order, Py_ssize_t m,
                              Piece* piece) noexcept nogil:
    """Short loops let the CPU wait for many scattered values at once."""
    cdef Py_ssize_t k
    for k in range(m):
        piece.y[k] = rows.y[order[k]]
    for k in range(m):
        piece.shift[k] = 0 if rows.offset == NULL else rows.offset[order[k]]
    for k in range(m):
        piece.weight[k] = rows.weight_scale * (1 if rows.weight == NULL else rows.weight[order[k]])
    for k in range(m, round_up(m, LANES)):
        piece.y[k] = piece.shift[k] = piece.weight[k] = 0


cdef inline double evaluate_piece(const real* kind, const Sweep* s, const double* x,
                                  double* gradient, Py_ssize_t start, Py_ssize_t m) noexcept nogil:
    cdef Matrix X = s.rows.X  # a local copy cannot alias the stores, so it stays in registers
    cdef const int64_t* order = s.order + start
    cdef Py_ssize_t i, k, first, d = X.n_cols, last = s.n_visits - 1 - start
    cdef Py_ssize_t ahead = max(rows_ahead(s), LANES)
    cdef const real* group[LANES]
    cdef const char* upcoming[LANES]
    cdef double[LANES] slopes
    cdef vec y, shift, weight, loss = splat(0), total_slope = splat(0)
    cdef Cursor cursor
    cdef Piece piece
    cdef Terms terms
    gather_piece(&s.rows, order, m, &piece)
    for i in range(count_of(m, LANES)):
        first = i * LANES
        for k in range(LANES):
            group[k] = <const real*>(X.data + order[min(first + k, m - 1)] * X.row_stride)
            upcoming[k] = X.data + order[min(first + k + ahead, last)] * X.row_stride
            prefetch(upcoming[k] + d * sizeof(real) - 1)
        cursor = Cursor(NULL, 0, &upcoming[0])
        y, shift = load(&piece.y[first]), load(&piece.shift[first])
        weight = load(&piece.weight[first])
        terms = loss_terms(s.rows.loss.kind, &s.rows.loss, y,
                           group_margins(group, d, NULL, x + 1, &cursor) + x[0] + shift)
        loss += weigh(weight, terms.value) + 0.0 * (y + shift)  # as in `weigh_loss`
        store(&slopes[0], weigh(weight, terms.slope))
        total_slope += load(&slopes[0])
        cursor.rows += LANES // 2
        group_gradient(group, d, NULL, slopes, gradient + 1, &cursor)
    gradient[0] += sum_lanes(total_slope)
    return sum_lanes(loss)


cdef double evaluate_visits(const Sweep* s, const double* x, double* gradient, Py_ssize_t start,
                            Py_ssize_t stop) noexcept nogil:
    """The weighted loss of these visits at x. Their gradient is added to the padded `gradient`."""
    cdef Py_ssize_t m
    cdef double loss = 0
    while start < stop:
        m = min(stop - start, PIECE_VISITS)
        if s.rows.X.element == Element.FLOAT32:
            loss += evaluate_piece(<float*>NULL, s, x, gradient, start, m)
        else:
            loss += evaluate_piece(<double*>NULL, s, x, gradient, start, m)
        start += m
    return loss
