cdef inline Terms huber_terms(const Loss* loss, vec y, vec z) noexcept nogil:
    """A `parameter` other than 0 tilts the two slopes, which gives a smoothed pinball loss."""
    cdef vec low = splat(-loss.delta * (1 + loss.parameter))
    cdef vec high = splat(loss.delta * (1 - loss.parameter))
    cdef vec slope = vec_max(low, vec_min(high, z - y))
    cdef vec size = vec_max(z - y, y - z), limit = vec_max(slope, -slope)
    return Terms(slope * ((z - y) - 0.5 * slope), slope,
                 where_less(limit, size, loss.tail_curvature * limit / size, splat(1)))
