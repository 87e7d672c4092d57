# exp and log without branches or tables, so that they run on whole registers.

cdef extern from *:
    const double LN2_HIGH "0x1.62e42fee00000p-1"  # its last 21 bits are zero, so k * it is exact
    const double LN2_LOW "0x1.a39ef35793c76p-33"
    const double ROUNDER "0x1.8p52"  # adding it rounds to an integer, kept in the lowest bits


cdef struct Exponential:
    vec value
    vec minus_one


cdef inline vec power_of_two(vec k) noexcept nogil:
    return shift_to_exponent(k + (ROUNDER + 1023))


cdef inline Exponential exponential(vec x) noexcept nogil:
    """exp(x) and exp(x) - 1. Results below 1e-307 become zero."""
    cdef vec bounded = vec_max(splat(-707), vec_min(splat(710), x))
    cdef vec k = (bounded * 1.4426950408889634 + ROUNDER) - ROUNDER
    cdef vec r = (bounded - k * LN2_HIGH) - k * LN2_LOW
    cdef vec s = r * r
    # Taylor's series to r^13, which is exact to rounding for |r| <= ln(2) / 2.
    cdef vec even = 1.0 / 2 + s * (1.0 / 24 + s * (1.0 / 720 + s * (1.0 / 40320 + s * (
        1.0 / 3628800 + s * (1.0 / 479001600)))))
    cdef vec odd = 1.0 / 6 + s * (1.0 / 120 + s * (1.0 / 5040 + s * (1.0 / 362880 + s * (
        1.0 / 39916800 + s * (1.0 / 6227020800.0)))))
    cdef vec small = r + s * (even + r * odd)
    cdef vec half = where_less(x, splat(-707), splat(0), power_of_two(k - 1.0))
    return Exponential(2.0 * (half + half * small), 2.0 * ((half - 0.5) + half * small))


cdef inline vec log_near(vec k, vec above, vec total) noexcept nogil:
    """log(x), given x - 2^k and x + 2^k for the nearest power of two: the series of artanh."""
    cdef vec r = above / total
    cdef vec s = r * r
    cdef vec t = s * s
    cdef vec even = 2.0 / 3 + t * (2.0 / 7 + t * (2.0 / 11 + t * (2.0 / 15 + t * (2.0 / 19))))
    cdef vec odd = 2.0 / 5 + t * (2.0 / 9 + t * (2.0 / 13 + t * (2.0 / 17 + t * (2.0 / 21))))
    return k * LN2_HIGH + (r * (2.0 + s * (even + s * odd)) + k * LN2_LOW)


cdef inline vec logarithm(vec x) noexcept nogil:
    """For x from 1e-307 to 1e307."""
    cdef vec k = exponent_of(x * 1.4142135623730951)
    return log_near(k, x - power_of_two(k), x + power_of_two(k))


cdef inline vec log_one_plus(vec x) noexcept nogil:
    """For x >= 0."""
    cdef vec k = exponent_of((1.0 + x) * 1.4142135623730951)
    return log_near(k, x - (power_of_two(k) - 1.0), x + (power_of_two(k) + 1.0))
