cdef inline Terms squared_terms(vec y, vec z) noexcept nogil:
    return Terms(0.5 * (z - y) * (z - y), z - y, splat(1))
