cdef inline vec weighted_softmax(Py_ssize_t classes, vec y, vec weight, double* z,
                                 double* probabilities, Py_ssize_t stride) noexcept nogil:
    """The weighted multinomial loss. Each class's predictions, `stride` apart, become its slopes.

    Those are multiplied by the weight, and the probabilities by its root.
    """
    cdef vec top = load(z), own = splat(0), own_share = splat(0), others = splat(0), share
    cdef vec label = splat(0), root = vec_sqrt(weight)
    cdef Py_ssize_t c
    for c in range(classes):
        top = vec_max(top, load(z + c * stride))
        own = where_equal(y, label, load(z + c * stride), own)
        label += 1.0
    label = splat(0)
    for c in range(classes):
        share = exponential(load(z + c * stride) - top).value
        own_share = where_equal(y, label, share, own_share)
        others += where_equal(y, label, splat(0), share)
        store(probabilities + c * stride, share)
        label += 1.0
    cdef vec per_total = splat(1) / (own_share + others)
    cdef vec own_slope = -others * per_total
    cdef vec own_probability = vec_max(splat(LEAST_CURVATURE), own_share * per_total)
    label = splat(0)
    for c in range(classes):
        share = load(probabilities + c * stride) * per_total
        store(probabilities + c * stride, where_less(
            splat(0), weight, root * where_equal(y, label, own_probability, share), splat(0)))
        store(z + c * stride, weigh(weight, where_equal(y, label, own_slope, share)))
        label += 1.0
    return weigh(weight, (top - own) + log_one_plus(vec_max(splat(0), others + (own_share - 1.0))))


cdef inline vec softmax_terms(Py_ssize_t classes, vec y, double* z, double* probabilities,
                              Py_ssize_t stride) noexcept nogil:
    return weighted_softmax(classes, y, splat(1), z, probabilities, stride)
