# Each loss, once, as a function of the target y and the linear prediction z.

cdef struct Terms:
    vec value
    vec slope  # the derivative in z


cdef inline Terms loss_terms(Loss loss, vec y, vec z) noexcept nogil:
    cdef vec residual = z - y
    return Terms(0.5 * residual * residual, residual)


cdef inline vec weigh(vec weight, vec term) noexcept nogil:
    """weight * term, where a zero weight also drops a term that overflowed."""
    return where_less(splat(0), weight, weight * term, splat(0))


cdef inline vec weights_at(const Rows* rows, Py_ssize_t i, Py_ssize_t n) noexcept nogil:
    """The scaled weights of up to n rows from row i; lanes past them are zero."""
    cdef double[LANES] ones
    if rows.weight != NULL:
        return load_up_to(rows.weight + i, n) * rows.weight_scale
    store(&ones[0], splat(rows.weight_scale))
    return load_up_to(&ones[0], n)


cdef inline void prefetch_targets(const Rows* rows, Py_ssize_t i) noexcept nogil:
    prefetch(rows.y + i)
    if rows.weight != NULL:
        prefetch(rows.weight + i)


cdef inline vec scaled_target(const Scaling* scaling, vec y) noexcept nogil:
    return (y - scaling.y_centre) * scaling.y_factor


cdef inline Terms apply_loss(const Rows* rows, const Scaling* scaling, Py_ssize_t start,
                             Py_ssize_t m, double* z) noexcept nogil:
    """Replace m predictions by weighted slopes. Return the lane sums of values and slopes."""
    cdef Terms sums = Terms(splat(0), splat(0))
    cdef Terms terms
    cdef vec y, weight, slope
    cdef Py_ssize_t i, k
    for k in range(count_of(m, LANES)):
        i = k * LANES
        prefetch_targets(rows, start + i + max(m, 128))
        y = load_up_to(rows.y + start + i, m - i)
        weight = weights_at(rows, start + i, m - i)
        terms = loss_terms(rows.loss, scaled_target(scaling, y), load(z + i))
        slope = weigh(weight, terms.slope)
        # 0 * y reveals a NaN target even in a row of zero weight.
        sums.value += weigh(weight, terms.value) + 0.0 * y
        sums.slope += slope
        store(z + i, slope)
    return sums
