cdef inline Terms huber_terms(const Loss* loss, vec y, vec z) noexcept nogil:
    cdef vec delta = splat(loss.delta), size = vec_max(z - y, y - z)
    cdef vec slope = vec_max(-delta, vec_min(delta, z - y))
    return Terms(slope * ((z - y) - 0.5 * slope), slope,
                 where_less(delta, size, loss.tail_curvature * delta / size, splat(1)))
