# The normal hazard phi(u) / Phi(-u) exceeds u by about 1 / u. Times u + 4, that excess is this
# polynomial in (u - 4) / (u + 4), for every u >= 0 and to 1e-16. It is a Chebyshev fit by mpmath,
# with the highest power first.
cdef double[28] HAZARD_EXCESS = [
    1.603278879538942e-08, -2.0720960346795255e-08, -1.4360935380846006e-07, 2.557559856050739e-07,
    5.85609160131145e-07, -1.6907513438141653e-06, -1.1708386948108376e-06, 8.11449157371325e-06,
    -1.4060247434864208e-06, -3.1708943339654244e-05, 2.555901558286157e-05, 0.00010488780723204857,
    -0.00015030994147459, -0.00028929193434537446, 0.0006654877420034622, 0.0005948560376954561,
    -0.0024857901680142395, -0.00037358598026898405, 0.00796141079607631, -0.004488589888986743,
    -0.020800454273858873, 0.0316565274896319, 0.0337036676512472, -0.13822449147914684,
    0.06751792792283014, 0.40195670380623516, -1.1822045015192797, 1.8048571559157687,
]


# For a margin u >= 0: the hazards of the unlikely class and of the likely one, which are the sizes
# of their slopes, and the odds of the unlikely class.
cdef struct Hazards:
    vec excess, unlikely, likely, odds


cdef inline Hazards normal_hazards(vec u) noexcept nogil:
    cdef vec inverse = splat(1) / (u + 4.0)
    cdef vec t = (u - 4.0) * inverse
    cdef vec odd = splat(HAZARD_EXCESS[0]), even = splat(HAZARD_EXCESS[1])
    cdef int k
    for k in range(1, 14):
        odd = odd * (t * t) + HAZARD_EXCESS[2 * k]
        even = even * (t * t) + HAZARD_EXCESS[2 * k + 1]
    cdef vec excess = (even + t * odd) * inverse
    cdef vec density = exponential(-0.5 * u * u).value * 0.3989422804014327
    cdef vec odds = density / (u + excess - density)
    return Hazards(excess, u + excess, odds * (u + excess), odds)


cdef inline Terms probit_terms(vec y, vec z) noexcept nogil:
    """They leave out the entropy of y, which is the family's `constant`."""
    cdef vec u = vec_max(z, -z)
    cdef Hazards h = normal_hazards(u)
    cdef vec miss = where_less(z, splat(0), y, 1.0 - y)  # the share of the unlikely class
    cdef vec hit = where_less(z, splat(0), 1.0 - y, y)
    cdef vec slope = miss * h.unlikely - hit * h.likely
    return Terms(
        miss * u * (0.5 * u) + miss * logarithm(h.unlikely * 2.5066282746310007)
        + hit * log_one_plus(h.odds),
        where_less(z, splat(0), -slope, slope),
        miss * h.unlikely * h.excess + hit * h.likely * (h.likely + u))


cdef inline vec probit_information(vec z) noexcept nogil:
    cdef Hazards h = normal_hazards(vec_max(z, -z))
    return h.unlikely * h.likely
