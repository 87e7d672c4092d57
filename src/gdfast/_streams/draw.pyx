"""Draw rows with probabilities in proportion to their sizes."""

from libc.float cimport DBL_MAX
from libc.math cimport INFINITY
from libc.stdint cimport uint64_t

from numpy import empty, intp

cdef enum:
    MAX_ROUNDS = 100  # Each round sets more rows aside as certain, and a handful is usual.


def find_threshold(const double[::1] size, Py_ssize_t count):
    """The t at which the probabilities min(size / t, 1) add up to `count`."""
    cdef Py_ssize_t _, i, n_certain, n_before = -1
    cdef double rest, threshold = DBL_MAX
    with nogil:
        for _ in range(MAX_ROUNDS):
            n_certain, rest = 0, 0
            for i in range(size.shape[0]):
                if size[i] < threshold:
                    rest += size[i]
                else:
                    n_certain += 1
            if n_certain == n_before or n_certain >= count or rest == 0:
                break
            threshold, n_before = rest / (count - n_certain), n_certain
    return threshold


cdef inline double next_uniform(uint64_t* state) noexcept nogil:
    """SplitMix64, of Steele, Lea and Flood (2014)."""
    state[0] += 0x9E3779B97F4A7C15ULL
    cdef uint64_t bits = (state[0] ^ state[0] >> 30) * 0xBF58476D1CE4E5B9ULL
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBULL
    return ((bits ^ bits >> 31) >> 11) * 2.0**-53


def draw(const double[::1] size, double threshold, Py_ssize_t count, uint64_t seed):
    """The rising indices of the rows drawn, their probabilities, and how many rows were offered.

    This is Deville's systematic sampling. The probabilities min(size / threshold, 1) are laid end
    to end, and each unit of their length gets one random point. So every run of rows gets its
    expected number, and there is no fixed period that seasonal data could coincide with.

    It stops where the probabilities add up to `count`, with that many rows or one more.
    """
    cdef Py_ssize_t i = -1, n_drawn = 0, n_due = 0, n = size.shape[0]
    cdef double before, filled = 0, point = threshold * next_uniform(&seed)
    cdef bint is_drawn
    indices, probabilities = empty(min(n, count + 1), intp), empty(min(n, count + 1))
    cdef Py_ssize_t[::1] index = indices
    cdef double[::1] probability = probabilities
    with nogil:
        for i in range(n):
            if filled + size[i] < min(point, threshold):  # Most rows end here.
                filled += size[i]
                continue
            if size[i] >= threshold:
                is_drawn, n_due = True, n_due + 1
            else:
                before, filled = filled, filled + size[i]
                is_drawn, point = point <= threshold, INFINITY
                if filled >= threshold:  # The row reaches into the next unit.
                    filled, n_due = filled - threshold, n_due + 1
                    if not is_drawn and next_uniform(&seed) * before < filled:
                        is_drawn = True
                    else:
                        point = filled + next_uniform(&seed) * (threshold - filled)
            if is_drawn:
                index[n_drawn], probability[n_drawn] = i, min(size[i] / threshold, 1)
                n_drawn += 1
            if n_due == count:
                break
    return indices[:n_drawn], probabilities[:n_drawn], i + 1
