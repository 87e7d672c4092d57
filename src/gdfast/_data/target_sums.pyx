"""Sums over the targets alone, which are quick enough to take in every fit."""
from libc.math cimport M_PI, NAN, lgamma, log

from gdfast._data.data cimport Data

cdef enum:
    SMALL_COUNTS = 256  # Their terms are kept in tables. Stirling's series is exact for the others.

cdef double[SMALL_COUNTS] ENTROPIES  # y log y
cdef double[SMALL_COUNTS] DENSITIES  # The log probability of the count y, at a mean of y.
cdef int count
for count in range(1, SMALL_COUNTS):
    ENTROPIES[count] = count * log(count)
    DENSITIES[count] = ENTROPIES[count] - count - lgamma(count + 1)


def spread_and_plainness(Data data not None):
    """The weighted variance of the targets, and whether every weight is 0 or 1."""
    cdef const double* y = data.rows.y
    cdef const double* weight = data.rows.weight
    cdef double[4] sums = [0, 0, 0, 0], squares = [0, 0, 0, 0]
    cdef double mean, distance, centre
    cdef Py_ssize_t i, k, first = 0, others = 0, n = data.n_rows
    with nogil:
        while weight != NULL and not weight[first]:
            first += 1
        centre = y[first]
        for i in range(n // 4 if weight == NULL else 0):
            for k in range(4):
                distance = y[4 * i + k] - centre
                sums[k] += distance
                squares[k] += distance * distance
        for i in range(n // 4 * 4 if weight == NULL else first, n):
            distance = (y[i] - centre) * (1 if weight == NULL else weight[i])
            sums[i & 3] += distance
            squares[i & 3] += distance * (y[i] - centre)
            others += weight != NULL and weight[i] * (weight[i] - 1) != 0
    mean = (sums[0] + sums[1] + sums[2] + sums[3]) / data.total_weight
    variance = (squares[0] + squares[1] + squares[2] + squares[3]) / data.total_weight - mean * mean
    return max(variance, 0), not others and data.weight_unit == 1


def count_means(Data data not None, bint takes_fractions):
    """This part's share of the means of y (log y - offset), and of y's log probability at mean y.

    The second is slow for a small y that is not whole, and is then NaN unless it `takes_fractions`.
    """
    cdef double entropies = 0, densities = 0, y, weight, entropy, density
    cdef Py_ssize_t i
    with nogil:
        for i in range(data.n_rows):
            y, weight = data.rows.y[i], 1 if data.rows.weight == NULL else data.rows.weight[i]
            if y < SMALL_COUNTS and <int>y == y:
                entropy, density = ENTROPIES[<int>y], DENSITIES[<int>y]
            elif y >= SMALL_COUNTS:
                entropy = log(y)
                density = (1 / (360 * y * y) - 1.0 / 12) / y - (entropy + log(2 * M_PI)) / 2
                entropy *= y
            elif not weight:
                continue
            else:
                entropy = y * log(y)
                density = entropy - y - lgamma(y + 1) if takes_fractions else NAN
            if data.rows.offset != NULL:
                entropy -= y * data.rows.offset[i]
            entropies += weight * entropy
            densities += weight * density
    return entropies / data.total_weight * data.share, densities / data.total_weight * data.share
