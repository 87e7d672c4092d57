"""Checks, counts and selections on the arrays of a compressed matrix."""
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint32_t

from numpy import empty, int32, int64, uintp, zeros

ctypedef fused real:
    float
    double

ctypedef fused position:
    int32_t
    int64_t


def check_indices(const position[::1] indices, const int64_t[::1] starts, Py_ssize_t limit):
    """Whether every index is within the limit, and whether they rise within each row.

    `starts` must already be known to rise from 0 to the number of indices.
    """
    cdef Py_ssize_t i, k, n = indices.shape[0]
    cdef uint32_t falls = 0  # narrow, so that the loop vectorises
    cdef position signs = 0  # becomes negative if any index is below 0 or above `last`
    cdef position last = min(limit - 1, INT32_MAX) if position is int32_t else limit - 1
    with nogil:
        for k in range(1, n):
            falls += indices[k] <= indices[k - 1]
            signs |= indices[k] | (last - indices[k])
        if n:
            signs |= indices[0] | (last - indices[0])
        for i in range(1, starts.shape[0] - 1):  # indices may fall from one row to the next
            k = starts[i]
            if starts[i - 1] < k < n:
                falls -= indices[k] <= indices[k - 1]
    return signs >= 0, falls == 0


def full_columns(const position[::1] columns, const int64_t[::1] starts):
    """The columns with an entry in every row. For most matrices a few rows rule them all out."""
    cdef Py_ssize_t i, k, a, kept, count = starts[1] - starts[0]
    found = zeros(count + 1, int64)
    cdef int64_t[::1] common = found
    with nogil:
        for a in range(count):
            common[a] = columns[a]
        for i in range(1, starts.shape[0] - 1):
            k, kept = starts[i], 0
            for a in range(count):
                while k < starts[i + 1] and columns[k] < common[a]:
                    k += 1
                if k < starts[i + 1] and columns[k] == common[a]:
                    common[kept] = common[a]
                    kept += 1
            count = kept
            if not count:
                break
    return found[:count]


def keep_columns(const real[::1] values, const position[::1] columns, const int64_t[::1] starts,
                 const int32_t[::1] numbers):
    """The values, columns and starts without the columns whose new `numbers` are negative."""
    cdef Py_ssize_t i, k, count = 0, n_rows = starts.shape[0] - 1
    cdef real[::1] new_values = empty(values.shape[0] + 1, values.base.dtype)
    cdef int32_t[::1] new_columns = empty(values.shape[0] + 1, int32)
    cdef int64_t[::1] new_starts = zeros(n_rows + 1, int64)
    with nogil:
        for i in range(n_rows):
            for k in range(starts[i], starts[i + 1]):
                # Writing every entry spares a branch that cannot be predicted.
                new_values[count], new_columns[count] = values[k], numbers[columns[k]]
                count += numbers[columns[k]] >= 0
            new_starts[i + 1] = count
    return new_values.base[:count], new_columns.base[:count], new_starts.base


def entries_in_rows(const int64_t[::1] starts, const int64_t[::1] rows):
    """The places of these rows' entries, and where each row's begin among them."""
    cdef Py_ssize_t i, k
    cdef int64_t[::1] places, new_starts = zeros(rows.shape[0] + 1, int64)
    with nogil:
        for i in range(rows.shape[0]):
            new_starts[i + 1] = new_starts[i] + starts[rows[i] + 1] - starts[rows[i]]
    places = empty(new_starts[rows.shape[0]], int64)
    with nogil:
        for i in range(rows.shape[0]):
            for k in range(new_starts[i + 1] - new_starts[i]):
                places[new_starts[i] + k] = starts[rows[i]] + k
    return places.base, new_starts.base


def rescale_columns(double[::1] values, const int64_t[::1] starts, const double[:] centre,
                    const double[:] scale):
    """Centre and scale the stored entries of compressed columns, in place."""
    cdef Py_ssize_t j, k
    with nogil:
        for j in range(starts.shape[0] - 1):
            for k in range(starts[j], starts[j + 1]):
                values[k] = (values[k] - centre[j]) * scale[j]


def fill_rows(list slots, double[:, ::1] entries, int32_t[:, ::1] columns, slice rows):
    """In these rows, write a column of `entries` and of `columns` for each slot.

    A slot has values, or None for ones; codes, or None; the first column and the step to that of
    the next code; and how many codes have no column.
    """
    cdef Py_ssize_t i, k, start, stop, begin = rows.start, end = rows.stop, count = len(slots)
    cdef size_t[:, ::1] sources = zeros((count, 2), uintp)
    cdef int32_t[:, ::1] rules = empty((count, 3), int32)
    cdef const double[::1] given_values
    cdef const int32_t[::1] given_codes
    cdef const double* values
    cdef const int32_t* codes
    cdef int32_t code, first, step, skipped
    for k in range(count):
        given_values, given_codes, rules[k, 0], rules[k, 1], rules[k, 2] = slots[k]
        sources[k, 0] = 0 if given_values is None else <size_t>&given_values[0]
        sources[k, 1] = 0 if given_codes is None else <size_t>&given_codes[0]
    with nogil:
        for start in range(begin, end, 128):  # So many rows stay in the cache until complete.
            stop = min(start + 128, end)
            for k in range(count):
                values, codes = <const double*>sources[k, 0], <const int32_t*>sources[k, 1]
                first, step, skipped = rules[k, 0], rules[k, 1], rules[k, 2]
                for i in range(start, stop if codes == NULL else start):
                    entries[i, k], columns[i, k] = values[i], first
                for i in range(start, start if codes == NULL else stop):
                    code = codes[i] - skipped
                    entries[i, k] = code >= 0 if values == NULL else values[i] if code >= 0 else 0
                    columns[i, k] = first + max(code, 0) * step
