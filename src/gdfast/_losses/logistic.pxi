cdef inline Terms logistic_terms(vec y, vec z) noexcept nogil:
    """They leave out the entropy of y, which is the family's `constant`."""
    cdef vec odds = exponential(vec_min(z, -z)).value  # of the less likely class
    cdef vec likely = splat(1) / (1.0 + odds)
    cdef vec miss = where_less(z, splat(0), -y, 1.0 - y)
    return Terms(miss * z + log_one_plus(odds),
                 miss + where_less(z, splat(0), odds, -odds) * likely, odds * likely * likely)
