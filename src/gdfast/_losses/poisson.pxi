cdef inline Terms poisson_terms(vec y, vec z) noexcept nogil:
    cdef vec least = splat(1e-200)  # A smaller count is zero for every purpose.
    cdef vec unit = where_less(y, least, splat(1), y)
    cdef vec t = z - logarithm(unit)
    cdef Exponential ratio = exponential(t)  # the mean over the unit
    return Terms(where_less(y, least, ratio.value, y * (ratio.minus_one - t)),
                 where_less(y, least, ratio.value, y * ratio.minus_one), unit * ratio.value)
