cdef inline Terms quantile_terms(const Loss* loss, vec y, vec z) noexcept nogil:
    """`delta` times the pinball loss, which then scales with the units of y as a square does.

    In a fit, delta is 1. For standard errors it is a bandwidth, and the curvature is that of the
    loss averaged over normal noise of that size. No solver reads it. At levels outside 0.1 to
    0.9, only the half of that kernel beyond the fit is used; see `_inference/density.py`.
    """
    cdef vec residual = y - z, scaled = residual * (1 / loss.delta)
    cdef vec slope = loss.delta * where_less(
        z, y, splat(-loss.parameter), splat(1 - loss.parameter))
    cdef vec density = 0.3989422804014327 * exponential(-0.5 * scaled * scaled).value
    cdef vec outward = scaled * (1.0 if loss.parameter > 0.5 else -1.0)
    if not 0.1 - 1e-9 < loss.parameter < 0.9 + 1e-9:
        density = density * where_less(
            splat(1e-3), outward, splat(2), where_less(splat(-1e-3), outward, splat(0.5), splat(0)))
    return Terms(-slope * residual, slope, density)
