cdef inline Terms gamma_terms(vec y, vec z) noexcept nogil:
    cdef vec t = logarithm(y) - z
    cdef Exponential ratio = exponential(t)  # y over the mean
    return Terms(ratio.minus_one - t, -ratio.minus_one, ratio.value)
