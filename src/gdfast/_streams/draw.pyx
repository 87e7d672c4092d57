"""Draw rows with probabilities in proportion to their sizes."""

from libc.float cimport DBL_MAX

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


def draw(const double[::1] size, double threshold, const double[::1] uniform):
    """The rising indices of the rows drawn, and their probabilities min(size / threshold, 1).

    This is the ordered pivotal method of Deville and Tillé. Each row in turn is paired with the one
    that is still undecided, and one of the two is drawn or dropped for good. So every stretch of
    rows gets its due number, and there is no period for a season to fall in step with.

    `uniform` has one more random number than there are rows.
    """
    cdef Py_ssize_t i, n_drawn = 0, undecided = 0, n = size.shape[0]
    cdef double own, both, held = 0
    cdef bint takes_over
    cdef unsigned char[::1] is_drawn = empty(n, "u1")
    indices, probabilities = empty(n, intp), empty(n)
    cdef Py_ssize_t[::1] index = indices
    cdef double[::1] probability = probabilities
    with nogil:
        for i in range(n):
            own = size[i] / threshold
            is_drawn[i] = own >= 1
            if is_drawn[i]:
                continue
            both = held + own
            if both < 1:  # One of the two is dropped.
                takes_over, held = uniform[i] * both < own, both
            else:  # One of the two is drawn.
                takes_over, held = uniform[i] * (2 - both) < 1 - own, both - 1
                is_drawn[undecided], is_drawn[i] = takes_over, 1 - takes_over
            undecided += takes_over * (i - undecided)
        is_drawn[undecided] |= uniform[n] < held
        for i in range(n):
            index[n_drawn] = i
            n_drawn += is_drawn[i]
        for i in range(n_drawn):
            probability[i] = min(size[index[i]] / threshold, 1)
    return indices[:n_drawn], probabilities[:n_drawn]
