"""From labels to codes, and from codes to the rows that have each."""
from libc.stdint cimport int64_t

from numpy import empty, int64


def number_objects(list labels):
    """The distinct labels in order of appearance, and each label's index among them."""
    cdef dict places = {}
    cdef int64_t[::1] out
    cdef Py_ssize_t i
    out = codes = empty(len(labels), int64)
    for i, label in enumerate(labels):
        place = places.get(label)
        if place is None:
            place = places[label] = len(places)
        out[i] = place
    return list(places), codes


def sort_by_code(const int64_t[::1] codes, const int64_t[::1] starts):
    """The rows in order of their codes, given where each code starts. It is stable."""
    cdef int64_t[::1] places = starts.copy()
    cdef int64_t[::1] out
    cdef Py_ssize_t i
    out = order = empty(codes.shape[0], int64)
    with nogil:
        for i in range(codes.shape[0]):
            out[places[codes[i]]] = i
            places[codes[i]] += 1
    return order
