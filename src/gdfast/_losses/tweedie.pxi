cdef inline Terms tweedie_terms(double power, vec y, vec z) noexcept nogil:
    """For t = z - log(y), the loss is y^a * (expm1(a t) / a + expm1(-b t) / b).

    That form tends smoothly to the Poisson and gamma losses, so a and b need only be above zero.
    """
    cdef double a = max(2 - power, 1e-100), b = max(power - 1, 1e-100)
    cdef vec least = splat(1e-200)  # A smaller amount is zero for every purpose.
    cdef vec log_y = logarithm(where_less(y, least, splat(1), y))
    cdef vec unit = exponential(a * log_y).value
    cdef Exponential up = exponential(a * (z - log_y)), down = exponential(b * (log_y - z))
    return Terms(
        where_less(y, least, up.value * (1 / a),
                   unit * (up.minus_one * (1 / a) + down.minus_one * (1 / b))),
        where_less(y, least, up.value, unit * (up.minus_one - down.minus_one)),
        where_less(y, least, a * up.value, unit * (a * up.value + b * down.value)))


cdef inline vec tweedie_information(double power, vec z) noexcept nogil:
    return exponential((2 - power) * z).value
