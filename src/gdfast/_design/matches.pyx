"""A first look for duplicate columns, which every lasso takes, so it must cost almost nothing."""
from libc.math cimport fabs, sqrt
from libc.stdlib cimport qsort

from gdfast._design.moments cimport Moments
from gdfast._losses.penalty cimport Penalty
from gdfast._runtime.memory cimport Arena

from numpy import empty, intp

ROUNDING = 1e-12  # Covariances that differ by this share of their largest size count as equal.


cdef int compare(const void* a, const void* b) noexcept nogil:
    cdef double first = (<const double*>a)[0], second = (<const double*>b)[0]
    return (first > second) - (first < second)


cdef inline Py_ssize_t count_below(const double* rising, Py_ssize_t size, double limit) noexcept:
    """A bisection with no branch to mispredict."""
    cdef Py_ssize_t half, low = 0
    while size > 1:
        half = size >> 1
        low, size = low + half * (rising[low + half - 1] < limit), size - half
    return low + (size and rising[low] < limit)


def matching_columns(Moments moments not None, Penalty penalty not None, const double[:, :] coef):
    """Groups of columns whose covariances with y, over their l1 strengths, are of equal size.

    Each group has a column that some row of `coef` uses, and none has a ridge. It returns the
    columns and a number for the group of each, or None if there are no groups.
    """
    cdef Py_ssize_t i, j, place, n_used = 0, n_found = 0, d = coef.shape[1]
    cdef Arena arena = Arena.__new__(Arena)
    cdef double* keys = arena.block(d + 1)
    cdef double* margins = arena.block(d + 1)
    cdef double* used = arena.block(d + 1)
    cdef Py_ssize_t* counts = <Py_ssize_t*>arena.block(d + 1)
    cdef Py_ssize_t* groups = <Py_ssize_t*>arena.block(d + 1)
    cdef double l1 = penalty.uniform_l1, l2 = penalty.uniform_l2, scale, rounding = ROUNDING
    for j in range(d):
        if not penalty.is_uniform:
            l1, l2 = penalty.each_l1[j], penalty.each_l2[j]
        scale = l1 * moments.rows.units.scales[1 + j]
        if l2 or not (scale and moments.squares[1 + j]):
            continue
        keys[j] = fabs(moments.y_products[1 + j] - moments.means[1 + j] * moments.y_products[0])
        keys[j] /= scale
        margins[j] = rounding * sqrt(moments.squares[1 + j] * moments.y_square) / scale
        for i in range(coef.shape[0] - 1, -1, -1):
            if coef[i, j]:
                used[n_used] = keys[j]
                n_used += 1
                break
    qsort(used, n_used, sizeof(double), compare)
    for j in range(d):
        place = count_below(used, n_used, keys[j] - margins[j]) if margins[j] else n_used
        groups[j] = place if place < n_used and used[place] <= keys[j] + margins[j] else n_used
        counts[groups[j]] += 1
    counts[n_used] = 0  # These columns match none that is used.
    for j in range(d):
        n_found += counts[groups[j]] > 1
    if not n_found:
        return None
    cdef Py_ssize_t[:, ::1] found = empty((2, n_found), intp)
    for j in range(d - 1, -1, -1):
        if counts[groups[j]] > 1:
            n_found -= 1
            found[0, n_found], found[1, n_found] = j, groups[j]
    return tuple(found.base)
