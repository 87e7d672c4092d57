"""The loops over compressed rows and over pairs of levels. Each releases the GIL.

Level k of the factor in row f of `codes` has the number `offsets[f] + k`. A negative offset leaves
that factor out.
"""
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t
from libc.string cimport memset

from numpy import empty, full, int32, int64, zeros

cdef enum:
    BLOCK_ROWS = 256  # The sums of so few rows are accurate, and are then added to the totals.
    WIDTH = 8  # So many columns fill a cache line, and their sums stay in registers.

TILE = WIDTH


def pair_levels(const int32_t[:, ::1] codes, Py_ssize_t first, Py_ssize_t n_first,
                const int64_t[::1] offsets, Py_ssize_t n_others):
    """The pairs that rows have of a level of the factor `first` and one of another factor.

    They are the starts and the columns of compressed rows, with a row per level of the first. The
    third result has each row's place among the pairs, for each of the other factors.
    """
    cdef Py_ssize_t f, i, k, a, b, count = 0, n = codes.shape[1]
    cdef const int64_t[::1] others = (offsets.base >= 0).nonzero()[0].astype(int64)
    cdef int64_t[::1] ends = zeros(n_first + 1, int64), starts = zeros(n_first + 1, int64)
    cdef int64_t[::1] order = empty(n, int64), place = full(n_others, -1, int64)
    cdef int32_t[::1] columns = empty(n * others.shape[0], int32)
    cdef int64_t[:, ::1] pairs = empty((others.shape[0], n), int64)
    with nogil:
        for i in range(n):
            ends[codes[first, i] + 1] += 1
        for a in range(n_first):
            ends[a + 1] += ends[a]
        for i in range(n):
            order[ends[codes[first, i]]] = i
            ends[codes[first, i]] += 1
        for a in range(n_first):
            for k in range(ends[a - 1] if a else 0, ends[a]):
                for f in range(others.shape[0]):
                    b = offsets[others[f]] + codes[others[f], order[k]]
                    if place[b] < starts[a]:
                        place[b], columns[count] = count, <int32_t>b
                        count += 1
                    pairs[f, order[k]] = place[b]
            starts[a + 1] = count
    return starts.base, columns.base[:count].copy(), pairs.base


def add_products(X, const double[:] weights, const int32_t[::1] places, const double[::1] centre,
                 const double[::1] scale, bint has_constant, const int32_t[:, ::1] codes,
                 const int64_t[::1] offsets, double[::1] diagonal, double[:, ::1] crosses,
                 double[:, ::1] square):
    """Add each level's weight, its products with the dense columns, and theirs with each other.

    `places` has each column's number among the dense ones, or -1. `centre` and `scale` are in that
    order, and a constant comes first. Only the upper or the lower entry of a pair gets its product,
    and none does if `square` is None.
    """
    cdef const double[::1] values = X.values
    cdef const int32_t[::1] columns = X.columns
    cdef const int64_t[::1] starts = X.starts
    cdef Py_ssize_t a, b, f, i, j, count, level, p = centre.shape[0], n = weights.shape[0]
    cdef Py_ssize_t block = max(BLOCK_ROWS, p * p), left = block
    cdef bint has_square = square is not None
    cdef double[::1] row = empty(p + 1), partial = zeros(p * p + 1)
    cdef int64_t[::1] where = zeros(p + 1, int64)
    cdef double* sums
    cdef double weight, weighted
    cdef int64_t k
    row[0] = 1
    with nogil:
        for i in range(n):
            weight, left = weights[i], left - 1
            if weight:
                count = has_constant
                for k in range(starts[i], starts[i + 1]):
                    j = places[columns[k]]
                    if j >= 0:
                        row[count], where[count] = (values[k] - centre[j]) * scale[j], j
                        count += 1
                for f in range(offsets.shape[0]):
                    if offsets[f] >= 0:
                        level = offsets[f] + codes[f, i]
                        diagonal[level] += weight
                        sums = &crosses[level, 0] if count else NULL
                        for a in range(count):
                            sums[where[a]] += weight * row[a]
                for a in range(count if has_square else 0):
                    weighted, sums = weight * row[a], &partial[where[a] * p]
                    for b in range(a + 1):
                        sums[where[b]] += weighted * row[b]
            if has_square and (not left or i == n - 1):
                for a in range(p):
                    for b in range(p):
                        square[a, b] += partial[a * p + b]
                memset(&partial[0], 0, p * p * sizeof(double))
                left = block


def add_to_pairs(const int64_t[:, ::1] places, const double[:] weights, Py_ssize_t n_pairs):
    """The weight of each pair of levels, given the third result of `pair_levels`."""
    cdef double[::1] sums = zeros(n_pairs)
    cdef Py_ssize_t f, i
    with nogil:
        for f in range(places.shape[0]):
            for i in range(weights.shape[0]):
                sums[places[f, i]] += weights[i]
    return sums.base


def add_projections(X, Py_ssize_t start, Py_ssize_t stop, const double[::1] centre,
                    const double[:, ::1] table, const double[::1] factors,
                    const int64_t[::1] targets, double[:, ::1] out):
    """For each row x, add its factor times `[1, x - centre] @ table` to its target row of `out`.

    Only stored entries are centred. Without `targets`, row `start` goes to the first of `out`.
    The widths must be multiples of `TILE`.
    """
    cdef const double[::1] values = X.values
    cdef const int32_t[::1] columns = X.columns
    cdef const int64_t[::1] starts = X.starts
    cdef Py_ssize_t c, i, tile
    cdef bint has_targets = targets is not None
    cdef double[WIDTH] row
    cdef int64_t k
    with nogil:
        for i in range(start, stop):
            for tile in range(table.shape[1] // WIDTH if factors[i] else 0):
                for c in range(WIDTH):
                    row[c] = table[0, tile * WIDTH + c]
                for k in range(starts[i], starts[i + 1]):
                    add_tile(values[k] - centre[columns[k]], &table[1 + columns[k], tile * WIDTH],
                             row)
                add_tile(factors[i], row,
                         &out[targets[i] if has_targets else i - start, tile * WIDTH])


cdef inline void add_tile(double factor, const double* x, double* y) noexcept nogil:
    cdef double[WIDTH] found  # With a copy, the compiler need not fear that x and y overlap.
    cdef Py_ssize_t c
    for c in range(WIDTH):
        found[c] = y[c] + factor * x[c]
    for c in range(WIDTH):
        y[c] = found[c]


def subtract_through_levels(const int64_t[::1] starts, const int32_t[::1] columns,
                            const double[::1] values, const double[:, ::1] x, double[:, ::1] out):
    """out -= C.T @ (C @ x), for the compressed rows C. x has one column, or `TILE` of them."""
    cdef Py_ssize_t a, c, n = starts.shape[0] - 1
    cdef double[WIDTH] sums
    cdef const double* given = &x[0, 0]
    cdef double* result = &out[0, 0]
    cdef double total
    cdef int64_t k
    with nogil:
        for a in range(n if x.shape[1] == 1 else 0):
            total = 0
            for k in range(starts[a], starts[a + 1]):
                total += values[k] * given[columns[k]]
            for k in range(starts[a], starts[a + 1]):
                result[columns[k]] -= values[k] * total
        for a in range(n if x.shape[1] == WIDTH else 0):
            for c in range(WIDTH):
                sums[c] = 0
            for k in range(starts[a], starts[a + 1]):
                add_tile(values[k], given + <Py_ssize_t>columns[k] * WIDTH, sums)
            for k in range(starts[a], starts[a + 1]):
                add_tile(-values[k], sums, result + <Py_ssize_t>columns[k] * WIDTH)


def count_kinds(const int32_t[:, ::1] codes, const int64_t[::1] offsets, uint8_t[::1] kinds,
                const int8_t[::1] is_removed):
    """Each level's rows of each kind, from 0 to 3. The rows of a removed level get the kind 0."""
    cdef int64_t[:, ::1] counts = zeros((is_removed.shape[0], 4), int64)
    cdef bint any_removed = is_removed.base.any()
    cdef Py_ssize_t f, i
    cdef int64_t* own
    with nogil:
        for f in range(offsets.shape[0] if any_removed else 0):
            for i in range(kinds.shape[0] if offsets[f] >= 0 else 0):
                kinds[i] *= not is_removed[offsets[f] + codes[f, i]]
        for f in range(offsets.shape[0]):
            if offsets[f] >= 0:
                own = &counts[offsets[f], 0]
                for i in range(kinds.shape[0]):
                    own[4 * <Py_ssize_t>codes[f, i] + kinds[i]] += 1
    return counts.base


def add_rows(const double[:, ::1] block, const double[:, :] factors, const int64_t[::1] targets,
             double[:, :, ::1] out):
    """out[targets[i], c] += factors[c, i] * [1, block[i]], except where that factor is zero."""
    cdef Py_ssize_t c, i, j
    cdef double* sums
    with nogil:
        for i in range(block.shape[0]):
            for c in range(factors.shape[0]):
                if factors[c, i]:
                    sums = &out[targets[i], c, 0]
                    sums[0] += factors[c, i]
                    for j in range(block.shape[1]):
                        sums[1 + j] += factors[c, i] * block[i, j]


def find_owners(const int32_t[::1] levels, Py_ssize_t n_levels, const int64_t[::1] clusters,
                const double[::1] weights):
    """For each level, the cluster of its rows that have weight: -1 for none, and -2 for several."""
    cdef int64_t[::1] owners = full(n_levels, -1, int64)
    cdef bint has_weights = weights is not None
    cdef Py_ssize_t i
    cdef int64_t owner
    with nogil:
        for i in range(levels.shape[0]):
            if not has_weights or weights[i] > 0:
                owner = owners[levels[i]]
                owners[levels[i]] = clusters[i] if owner == -1 or owner == clusters[i] else -2
    return owners.base
