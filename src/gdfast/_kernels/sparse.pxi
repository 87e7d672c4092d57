# Passes over compressed rows, whose entries are sorted and distinct.
#
# Subtracting `centre` would fill in the zeros, so the intercept and the finished sums are corrected
# for it instead. That loses digits by cancellation for a column far from zero. But such a column
# has an entry in every row, so its `stored_centre` is subtracted from the entries themselves.

ctypedef fused position:
    int32_t
    int64_t

cdef enum:
    SPARSE_BLOCK_ROWS = 64


cdef inline double entry_at(const real* values, const position* columns, const double* stored,
                            int64_t k) noexcept nogil:
    return values[k] if stored == NULL else values[k] - stored[1 + columns[k]]


cdef inline double gather(const real* values, const position* columns, const double* stored,
                          int64_t k, int64_t end, const double* coef) noexcept nogil:
    cdef double a = 0, b = 0, c = 0, d = 0
    while k + 4 <= end:
        a += entry_at(values, columns, stored, k) * coef[columns[k]]
        b += entry_at(values, columns, stored, k + 1) * coef[columns[k + 1]]
        c += entry_at(values, columns, stored, k + 2) * coef[columns[k + 2]]
        d += entry_at(values, columns, stored, k + 3) * coef[columns[k + 3]]
        k += 4
    while k < end:
        a += entry_at(values, columns, stored, k) * coef[columns[k]]
        k += 1
    return (a + b) + (c + d)


cdef inline void scatter(const real* values, const position* columns, const double* stored,
                         int64_t start, int64_t end, double factor, double* sums) noexcept nogil:
    cdef int64_t k
    for k in range(start, end):
        sums[columns[k]] += entry_at(values, columns, stored, k) * factor


cdef enum Product:
    MARGINS  # per_row[i] += row @ vector
    SLOPES  # vector += per_row @ rows
    SQUARES  # three vectors of d get per_row @ rows, the next block of it @ rows, per_row @ rows^2
    OUTER  # the packed lower triangle in `vector` gets per_row[i] * outer(row, row)


cdef inline void product_of(const real* values, const position* columns, const double* stored,
                            Product product, const int64_t* starts, Py_ssize_t m,
                            const double* scale, Py_ssize_t d, double* vector,
                            double* per_row) noexcept nogil:
    cdef Py_ssize_t i
    cdef int64_t k, j
    cdef double entry, x
    for i in range(m):
        if product == Product.MARGINS:
            per_row[i] += gather(values, columns, stored, starts[i], starts[i + 1], vector)
        elif product == Product.SLOPES:
            scatter(values, columns, stored, starts[i], starts[i + 1], per_row[i], vector)
        else:
            for k in range(starts[i], starts[i + 1]):
                j = columns[k]
                entry = entry_at(values, columns, stored, k)
                x = entry * scale[j]
                if product == Product.SQUARES:
                    vector[j] += entry * per_row[i]
                    vector[d + j] += entry * per_row[SPARSE_BLOCK_ROWS + i]
                    vector[2 * d + j] += x * (x * per_row[i])
                else:  # one factor is scaled here, so that no product overflows
                    scatter(values, columns, stored, starts[i], k + 1, x * per_row[i],
                            vector + j * (j + 1) // 2)


cdef inline void product_as(const real* values, const position* columns, const Pass* task,
                            Product product, Py_ssize_t start, Py_ssize_t m, double* vector,
                            double* per_row) noexcept nogil:
    cdef const int64_t* starts = task.rows.X.starts + start
    cdef const double* scale = task.scaling.scale + 1
    cdef Py_ssize_t d = task.rows.X.n_cols
    if task.scaling.stored_centre == NULL:
        product_of(values, columns, NULL, product, starts, m, scale, d, vector, per_row)
    else:
        product_of(values, columns, task.scaling.stored_centre, product, starts, m, scale, d,
                   vector, per_row)


cdef void sparse_product(const Pass* task, Product product, Py_ssize_t start, Py_ssize_t m,
                         double* vector, double* per_row) noexcept nogil:
    cdef const Matrix* X = &task.rows.X
    cdef const float* singles = <const float*>X.data
    cdef const double* doubles = <const double*>X.data
    cdef const int32_t* narrow = <const int32_t*>X.columns
    cdef const int64_t* wide = <const int64_t*>X.columns
    if X.element == Element.FLOAT32 and X.has_wide_columns:
        product_as(singles, wide, task, product, start, m, vector, per_row)
    elif X.element == Element.FLOAT32:
        product_as(singles, narrow, task, product, start, m, vector, per_row)
    elif X.has_wide_columns:
        product_as(doubles, wide, task, product, start, m, vector, per_row)
    else:
        product_as(doubles, narrow, task, product, start, m, vector, per_row)


cdef inline double implicit_centre(const Scaling* scaling, Py_ssize_t j) noexcept nogil:
    """The part of the centre of parameter j that is not subtracted from the entries."""
    return scaling.centre[j] - (0 if scaling.stored_centre == NULL else scaling.stored_centre[j])


cdef void find_intercepts(const Pass* task, const double* coef, double* intercepts) noexcept nogil:
    """Each output's intercept, less centre @ coef for the columns that are centred implicitly."""
    cdef Py_ssize_t c, j, d = task.rows.X.n_cols
    for c in range(task.rows.loss.outputs):
        intercepts[c] = coef[c * (d + 1)]
        if task.scaling.stored_centre == NULL:
            intercepts[c] -= dot(task.scaling.centre + 1, coef + c * (d + 1) + 1, d)
        for j in range(1, d + 1 if task.scaling.stored_centre != NULL else 0):
            intercepts[c] -= implicit_centre(&task.scaling, j) * coef[c * (d + 1) + j]


cdef void add_sparse_square(const Pass* task, Py_ssize_t start, Py_ssize_t m, double* weights,
                            double* weighted_targets, double* sums) noexcept nogil:
    """After the first line: the columns' sums, their products with y, and a packed triangle."""
    cdef Py_ssize_t d = task.rows.X.n_cols
    sparse_product(task, Product.SLOPES, start, m, sums + LINE, weights)
    if weighted_targets != NULL:
        sparse_product(task, Product.SLOPES, start, m, sums + LINE + d, weighted_targets)
    sparse_product(task, Product.OUTER, start, m, sums + LINE + 2 * d, weights)


cdef void run_sparse_moments(const Pass* task, Py_ssize_t start, Py_ssize_t stop, double* sums,
                             double* scratch) noexcept nogil:
    """For MOMENTS and GRAM."""
    cdef double* targets = scratch + task.block_rows
    cdef Py_ssize_t i, m
    cdef vec[3] moments
    memset(moments, 0, sizeof(moments))
    while start < stop:
        m = min(task.block_rows, stop - start)
        weigh_targets(task, start, m, scratch, targets, moments)
        for i in range(m):
            scratch[i], targets[i] = scratch[i] * scratch[i], scratch[i] * targets[i]
        if task.kind == PassKind.MOMENTS:
            sparse_product(task, Product.SQUARES, start, m, sums + LINE, scratch)
        else:
            add_sparse_square(task, start, m, scratch, targets, sums)
        start += m
    for i in range(3):
        sums[i] += sum_lanes(moments[i])


cdef inline double centred_sum(const Pass* task, const double* sums, Py_ssize_t j,
                               bint with_target) noexcept nogil:
    """The scaled and centred column's product with the ones or with y."""
    return task.scaling.scale[1 + j] * (
        sums[LINE + with_target * task.rows.X.n_cols + j]
        - implicit_centre(&task.scaling, 1 + j) * sums[1 if with_target else 2])


cdef inline double centred_product(const Pass* task, const double* sums, Py_ssize_t i, Py_ssize_t j,
                                   double product) noexcept nogil:
    """From the product of the scaled but uncentred columns i and j."""
    cdef const double* scale = task.scaling.scale + 1
    return (product
            - implicit_centre(&task.scaling, 1 + i) * scale[i] * sums[LINE + j] * scale[j]
            - implicit_centre(&task.scaling, 1 + j) * scale[j] * centred_sum(task, sums, i, False))


cdef void finish_sparse_moments(const Pass* task, const double* sums,
                                double* result) noexcept nogil:
    cdef Py_ssize_t j, d = task.rows.X.n_cols, size = d + 1
    result[0] = result[size] = sums[2]
    result[2 * size], result[3 * size] = sums[1], sums[0]
    for j in range(d):
        result[1 + j] = centred_sum(task, sums, j, False)
        result[size + 1 + j] = centred_product(task, sums, j, j, sums[LINE + 2 * d + j])
        result[2 * size + 1 + j] = centred_sum(task, sums, j, True)


cdef void unpack_sparse(const Pass* task, const double* sums, double* square) noexcept nogil:
    cdef Py_ssize_t i, j, d = task.rows.X.n_cols, side = d + 2
    cdef const double* row
    for i in range(d):
        row = sums + LINE + 2 * d + i * (i + 1) // 2
        for j in range(i + 1):
            square[(i + 1) * side + j + 1] = square[(j + 1) * side + i + 1] = centred_product(
                task, sums, i, j, row[j] * task.scaling.scale[1 + j])
        square[i + 1] = square[(i + 1) * side] = centred_sum(task, sums, i, False)
        square[(side - 1) * side + i + 1] = square[(i + 2) * side - 1] = centred_sum(
            task, sums, i, True)


cdef inline double entries_per_row(const Matrix* X) noexcept nogil:
    if X.layout != Layout.SPARSE:
        return X.n_cols
    return <double>(X.starts[X.n_rows] - X.starts[0]) / X.n_rows


cdef void configure_sparse_moments(Pass* task) noexcept nogil:
    task.block_rows = SPARSE_BLOCK_ROWS
    task.sums_size, task.scratch_size = LINE + 3 * task.rows.X.n_cols, 2 * SPARSE_BLOCK_ROWS
    task.row_cost = 5 + 2 * entries_per_row(&task.rows.X)
    task.run = run_sparse_moments
    task.merge = add_into
    task.finish = finish_sparse_moments
