cdef inline Terms negative_binomial_terms(double dispersion, vec y, vec z) noexcept nogil:
    """With k = 1 / dispersion, the loss is (y + k) * (log1p(m * expm1(s)) - m * s).

    That holds for s = z - log(y) and m = y / (y + k), and also for -s and 1 - m. The form with the
    smaller m does not cancel. At y = 0 the loss is k * log1p(exp(z) / k).
    """
    cdef vec k = splat(1 / dispersion), least = splat(1e-200)  # A smaller count is zero.
    cdef vec t = z - logarithm(where_less(y, least, splat(1), y))
    cdef vec s = where_less(y, k, t, -t), size = where_less(y, least, splat(1), vec_min(y, k))
    cdef vec m = size / (y + k)
    cdef vec bounded = vec_min(splat(600), s)  # Beyond this the logarithm is linear in s.
    cdef Exponential ratio = exponential(bounded)
    cdef vec excess = where_less(y, least, ratio.value, ratio.minus_one)
    cdef vec inverse = splat(1) / (1.0 + m * excess)
    cdef vec factor = where_less(y, least, splat(1), size * (1.0 - m))
    cdef vec slope = factor * (excess * inverse)
    return Terms(
        (y + k) * (log_one_plus(m * excess) + (s - bounded))
        - where_less(y, least, splat(0), size * s),
        where_less(y, k, slope, -slope), factor * (ratio.value * inverse) * inverse)


cdef inline vec negative_binomial_information(double dispersion, vec z) noexcept nogil:
    return splat(1) / (dispersion + exponential(-z).value)
