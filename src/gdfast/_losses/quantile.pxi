cdef inline Terms quantile_terms(const Loss* loss, vec y, vec z) noexcept nogil:
    """`delta` times the pinball loss, which then scales with the units of y as a square does.

    In a fit, delta is 1. For standard errors it is a bandwidth, and the curvature is that of the
    loss averaged over normal noise of that size. No solver reads it.
    """
    cdef vec residual = y - z, scaled = residual * (1 / loss.delta)
    cdef vec slope = loss.delta * where_less(
        z, y, splat(-loss.parameter), splat(1 - loss.parameter))
    cdef vec density = 0.3989422804014327 * exponential(-0.5 * scaled * scaled).value
    return Terms(-slope * residual, slope, density)
