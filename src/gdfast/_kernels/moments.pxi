# Each scaled column's weighted sum, sum of squares and product with the target: the border and
# the diagonal of the Gram matrix. Entry 0 of each is for the column of ones.

cdef void run_moments(const Pass* task, Py_ssize_t start, Py_ssize_t stop, double* sums,
                      double* scratch) noexcept nogil:
    cdef const Matrix* X = &task.rows.X
    cdef Py_ssize_t i, j, k, stride = output_stride(X.n_cols)
    cdef bint is_in_place = X.layout == Layout.ROW_MAJOR and X.element == Element.FLOAT64
    cdef const double* row
    cdef double weight, y
    cdef vec x, weighted
    for i in range(start, stop):
        weight = task.rows.weight_scale * (1 if task.rows.weight == NULL else task.rows.weight[i])
        y = (task.rows.y[i] - task.scaling.y_centre) * task.scaling.y_factor
        row = <const double*>(X.data + i * X.row_stride) if is_in_place else scratch
        if not is_in_place:
            read_row(X, i, scratch)
        for k in range(count_of(X.n_cols, LANES)):
            j = 1 + k * LANES
            x = load_up_to(row + j - 1, X.n_cols - j + 1) - load(task.scaling.centre + j)
            weighted = x * (load(task.scaling.scale + j) * weight)
            store(sums + j, load(sums + j) + weighted)
            store(sums + stride + j,
                  load(sums + stride + j) + weighted * x * load(task.scaling.scale + j))
            store(sums + 2 * stride + j, load(sums + 2 * stride + j) + weighted * y)
        sums[0] += weight
        sums[stride] += weight
        sums[2 * stride] += weight * y
        sums[3 * stride] += weight * y * y


cdef void finish_moments(const Pass* task, const double* sums, double* result) noexcept nogil:
    cdef Py_ssize_t k, size = task.rows.X.n_cols + 1, stride = output_stride(task.rows.X.n_cols)
    for k in range(3):
        memcpy(result + k * size, sums + k * stride, size * sizeof(double))
    result[3 * size] = sums[3 * stride]


cdef void configure_moments(Pass* task) noexcept nogil:
    task.block_rows = LINE
    task.sums_size = 3 * output_stride(task.rows.X.n_cols) + 1
    task.scratch_size = task.rows.X.n_cols
    task.row_cost = 5 + 0.3 * task.rows.X.n_cols
    task.run = run_moments
    task.merge = add_into
    task.finish = finish_moments
