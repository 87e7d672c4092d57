# The two products of a pass, (X - centre) @ coef and slopes @ (X - centre), in both layouts.
#
# A group is LANES row pointers, which need not be neighbours. `centre`, `coef` and `gradient`
# are padded by a whole register past column d; `centre` may be NULL for uncentred rows.

cdef inline void prefetch_share(const real* kind, Cursor* cursor, Py_ssize_t j) noexcept nogil:
    """Prefetch half as many bytes as one step of a product reads (one register from each row).

    Each of the two products prefetches its half, so the memory bus is kept evenly busy.
    """
    cdef Py_ssize_t k
    if cursor != NULL and cursor.rows != NULL:
        for k in range(count_of(LANES, 2)):
            prefetch(cursor.rows[k] + j * sizeof(real))
    elif cursor != NULL:
        for k in range(count_of(LANES * LANES * sizeof(real), 2 * CACHE_LINE)):
            prefetch(cursor.next + k * CACHE_LINE)
        cursor.next += cursor.step


cdef inline vec centred(vec x, const double* centre, Py_ssize_t j) noexcept nogil:
    return x if centre == NULL else x - load(centre + j)


cdef inline vec group_margins(const real** group, Py_ssize_t d, const double* centre,
                              const double* coef, Cursor* cursor) noexcept nogil:
    """The products of a group's rows with coef, one per lane."""
    cdef vec[LANES] sums
    cdef Py_ssize_t i, k, j, whole = d // LANES * LANES
    for i in range(LANES):
        sums[i] = splat(0)
    for k in range(d // LANES):
        j = k * LANES
        prefetch_share(group[0], cursor, j)
        for i in range(LANES):
            sums[i] += centred(load(group[i] + j), centre, j) * load(coef + j)
    if whole < d:
        prefetch_share(group[0], cursor, whole)
        for i in range(LANES):
            sums[i] += centred(load_some(group[i] + whole, d - whole), centre, whole) * load(
                coef + whole)
    return sum_each(sums)


cdef inline void group_gradient(const real** group, Py_ssize_t d, const double* centre,
                                const double* slopes, double* gradient,
                                Cursor* cursor) noexcept nogil:
    cdef vec[LANES] slope
    cdef vec[2] sums
    cdef Py_ssize_t i, k, j, whole = d // LANES * LANES
    for i in range(LANES):
        slope[i] = splat(slopes[i])
    for k in range(d // LANES):
        j = k * LANES
        prefetch_share(group[0], cursor, j)
        sums[0] = sums[1] = splat(0)
        for i in range(LANES):
            sums[i % 2] += centred(load(group[i] + j), centre, j) * slope[i]
        store(gradient + j, load(gradient + j) + (sums[0] + sums[1]))
    if whole < d:
        prefetch_share(group[0], cursor, whole)
        sums[0] = sums[1] = splat(0)
        for i in range(LANES):
            sums[i % 2] += centred(load_some(group[i] + whole, d - whole), centre, whole) * slope[i]
        store(gradient + whole, load(gradient + whole) + (sums[0] + sums[1]))


cdef inline void point_at(const real** group, const char* data, Py_ssize_t stride,
                          Py_ssize_t first, Py_ssize_t count) noexcept nogil:
    """Point a group at lines from `first`. Past the last of `count` lines, repeat that one."""
    cdef Py_ssize_t i
    if first + LANES <= count:
        for i in range(LANES):
            group[i] = <const real*>(data + (first + i) * stride)
    else:
        for i in range(LANES):
            group[i] = <const real*>(data + min(first + i, count - 1) * stride)


cdef inline void point_at_columns(const real** group, const Block* block, Py_ssize_t first,
                                  Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    if block.table == NULL:
        point_at(group, block.data, block.stride, first, count)
        return
    for i in range(LANES):
        group[i] = <const real*>block.table[min(first + i, count - 1)]


cdef inline void block_margins(const real* kind, Block* block, Py_ssize_t m, Py_ssize_t d,
                               const double* centre, const double* coef,
                               double* z) noexcept nogil:
    """z = coef[0] + (block - centre[1:]) @ coef[1:]. It fills z to a whole register."""
    cdef const real* group[LANES]
    cdef Py_ssize_t k
    if block.by_columns:
        column_margins(kind, block, m, d, centre, coef, z)
        return
    block.cursor.rows = NULL
    for k in range(count_of(m, LANES)):
        point_at(group, block.data, block.stride, k * LANES, m)
        store(z + k * LANES,
              group_margins(group, d, centre + 1, coef + 1, &block.cursor) + coef[0])


cdef inline void block_gradient(const real* kind, Block* block, Py_ssize_t m, Py_ssize_t d,
                                const double* centre, const double* slopes,
                                double* gradient) noexcept nogil:
    """gradient[1:] += slopes @ (block - centre[1:]), where slopes past m are zero."""
    cdef const real* group[LANES]
    cdef Py_ssize_t k
    if block.by_columns:
        column_gradient(kind, block, m, d, centre, slopes, gradient)
        return
    block.cursor.rows = NULL
    for k in range(count_of(m, LANES)):
        point_at(group, block.data, block.stride, k * LANES, m)
        group_gradient(group, d, centre + 1, slopes + k * LANES, gradient + 1, &block.cursor)


cdef inline void add_columns(const real** columns, int count, Py_ssize_t m, const double* centre,
                             const double* coef, double* z, Py_ssize_t ahead) noexcept nogil:
    cdef vec[LANES] centres, coefs
    cdef vec total
    cdef Py_ssize_t i, k, c, whole = m // LANES * LANES
    for c in range(count):
        centres[c], coefs[c] = splat(centre[c]), splat(coef[c])
    for k in range(m // LANES):
        i = k * LANES
        total = load(z + i)
        for c in range(count):
            if 2 * c < count:  # `dot_columns` prefetches the others
                prefetch_far(<const char*>(columns[c] + i) + ahead)
            total += (load(columns[c] + i) - centres[c]) * coefs[c]
        store(z + i, total)
    for c in range(count if whole < m else 0):
        store(z + whole,
              load(z + whole) + (load_some(columns[c] + whole, m - whole) - centre[c]) * coef[c])


cdef inline void dot_columns(const real** columns, int count, Py_ssize_t m, const double* centre,
                             const double* slopes, double* gradient,
                             Py_ssize_t ahead) noexcept nogil:
    cdef vec[LANES] sums, centres
    cdef Py_ssize_t i, k, c, whole = m // LANES * LANES
    for c in range(LANES):
        sums[c], centres[c] = splat(0), splat(centre[c])
    for k in range(m // LANES):
        i = k * LANES
        for c in range(count):
            if 2 * c >= count:
                prefetch_far(<const char*>(columns[c] + i) + ahead)
            sums[c] += (load(columns[c] + i) - centres[c]) * load(slopes + i)
    if whole < m:
        for c in range(count):
            sums[c] += (load_some(columns[c] + whole, m - whole) - centres[c]) * load(
                slopes + whole)
    store(gradient, load(gradient) + sum_each(sums))


cdef inline void column_margins(const real* kind, const Block* block, Py_ssize_t m, Py_ssize_t d,
                                const double* centre, const double* coef,
                                double* z) noexcept nogil:
    cdef const real* columns[LANES]
    cdef Py_ssize_t k, j = 0
    for k in range(count_of(m, LANES)):
        store(z + k * LANES, splat(coef[0]))
    while j < d:
        point_at_columns(columns, block, j, d)
        if j + LANES <= d:
            add_columns(columns, LANES, m, centre + 1 + j, coef + 1 + j, z, block.ahead)
            j += LANES
        else:
            add_columns(columns, 1, m, centre + 1 + j, coef + 1 + j, z, block.ahead)
            j += 1


cdef inline void column_gradient(const real* kind, const Block* block, Py_ssize_t m, Py_ssize_t d,
                                 const double* centre, const double* slopes,
                                 double* gradient) noexcept nogil:
    cdef const real* columns[LANES]
    cdef Py_ssize_t j = 0
    while j < d:
        point_at_columns(columns, block, j, d)
        if j + LANES <= d:
            dot_columns(columns, LANES, m, centre + 1 + j, slopes, gradient + 1 + j, block.ahead)
            j += LANES
        else:
            dot_columns(columns, 1, m, centre + 1 + j, slopes, gradient + 1 + j, block.ahead)
            j += 1


# The same products serve the solvers' own small matrices.

cdef double dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef vec[4] sums
    cdef Py_ssize_t i = 0, k
    for k in range(4):
        sums[k] = splat(0)
    while i + 4 * LANES <= n:
        for k in range(4):
            sums[k] += load(a + i + k * LANES) * load(b + i + k * LANES)
        i += 4 * LANES
    while i < n:
        sums[0] += load_up_to(a + i, n - i) * load_up_to(b + i, n - i)
        i += LANES
    return sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]))


cdef void add_scaled(double a, const double* x, double* y, Py_ssize_t n) noexcept nogil:
    """y += a * x."""
    cdef Py_ssize_t i
    for i in range(n // LANES):
        store(y + i * LANES, load(y + i * LANES) + a * load(x + i * LANES))
    for i in range(n - n % LANES, n):
        y[i] += a * x[i]


cdef void multiply(const double* A, Py_ssize_t stride, Py_ssize_t m, Py_ssize_t n,
                   const double* x, double* out) noexcept nogil:
    """out = A @ x, for an m by n matrix and a padded x."""
    cdef const double* group[LANES]
    cdef Py_ssize_t k
    for k in range(count_of(m, LANES)):
        point_at(group, <const char*>A, stride * sizeof(double), k * LANES, m)
        store_up_to(out + k * LANES, group_margins(group, n, NULL, x, NULL), m - k * LANES)


cdef void add_rows(const double* A, Py_ssize_t stride, Py_ssize_t m, Py_ssize_t n,
                   const double* weights, double* out) noexcept nogil:
    """out += weights @ A, for an m by n matrix and a padded out."""
    cdef const double* group[LANES]
    cdef double[LANES] some
    cdef Py_ssize_t k
    for k in range(count_of(m, LANES)):
        point_at(group, <const char*>A, stride * sizeof(double), k * LANES, m)
        store(&some[0], load_up_to(weights + k * LANES, m - k * LANES))
        group_gradient(group, n, NULL, some, out, NULL)


cdef void add_squares(const double* A, Py_ssize_t stride, Py_ssize_t m, Py_ssize_t n,
                      double* out) noexcept nogil:
    """out += the sum of the squares in each column, for an m by n matrix and a padded out."""
    cdef Py_ssize_t i, j, k
    cdef vec entries, total
    for k in range(count_of(n, LANES)):
        j, total = k * LANES, splat(0)
        for i in range(m):
            entries = load_up_to(A + i * stride + j, n - j)
            total += entries * entries
        store(out + j, load(out + j) + total)
