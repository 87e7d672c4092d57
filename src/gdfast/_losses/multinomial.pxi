cdef inline vec where_class(vec y, Py_ssize_t c, vec yes, vec no) noexcept nogil:
    return where_less((y - <double>c) * (y - <double>c), splat(0.25), yes, no)


cdef inline vec softmax_terms(Py_ssize_t classes, vec y, double* z, double* probabilities,
                              Py_ssize_t stride) noexcept nogil:
    """The multinomial loss. Each class's predictions, `stride` apart, become its slopes."""
    cdef vec top = load(z), own = splat(0), own_share = splat(0), others = splat(0), share
    cdef Py_ssize_t c
    for c in range(1, classes):
        top = vec_max(top, load(z + c * stride))
    for c in range(classes):
        share = exponential(load(z + c * stride) - top).value
        own = where_class(y, c, load(z + c * stride), own)
        own_share = where_class(y, c, share, own_share)
        others += where_class(y, c, splat(0), share)
        store(probabilities + c * stride, share)
    cdef vec per_total = splat(1) / (own_share + others)
    for c in range(classes):
        share = load(probabilities + c * stride) * per_total
        store(probabilities + c * stride,
              vec_max(where_class(y, c, splat(LEAST_CURVATURE), splat(0)), share))
        store(z + c * stride, where_class(y, c, -others * per_total, share))
    return (top - own) + log_one_plus(vec_max(splat(0), others + (own_share - 1.0)))
