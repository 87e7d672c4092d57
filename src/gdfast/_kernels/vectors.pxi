# Registers of LANES doubles. Cython takes `vec` for a double, so the usual operators apply.

cdef extern from "simd.h" nogil:
    ctypedef double vec
    ctypedef float wide_vec
    enum:
        LANES, FLOAT_LANES, ROUNDS
    vec splat(double)
    double first_lane(vec)
    vec load_floats(const float*)
    vec load_some_doubles(const double*, Py_ssize_t)
    vec load_some_floats(const float*, Py_ssize_t)
    void store_floats(float*, vec)
    vec evens(vec, vec)
    vec odds(vec, vec)
    vec add_neighbours(vec, vec)
    vec add_halves(vec, vec)
    vec where_less(vec a, vec b, vec yes, vec no)
    vec where_equal(vec a, vec b, vec yes, vec no)
    vec vec_fma(vec, vec, vec)
    vec vec_sqrt(vec)
    vec vec_min(vec, vec)
    vec vec_max(vec, vec)
    vec shift_to_exponent(vec)
    vec exponent_of(vec)
    void prefetch(const void*)
    void prefetch_far(const void*)

ctypedef fused real:
    float
    double

cdef enum:
    CACHE_LINE = 64  # bytes
    LINE = 8  # doubles


cdef inline Py_ssize_t count_of(Py_ssize_t n, Py_ssize_t unit) noexcept nogil:
    """How many units cover n."""
    return (n + unit - 1) // unit


cdef inline Py_ssize_t round_up(Py_ssize_t n, Py_ssize_t unit) noexcept nogil:
    return count_of(n, unit) * unit


cdef inline vec load(const real* p) noexcept nogil:
    if real is float:
        return load_floats(p)
    else:
        return (<const vec*>p)[0]


cdef inline vec load_some(const real* p, Py_ssize_t n) noexcept nogil:
    """The first n < LANES values, then zeros. Nothing past them is read."""
    if real is float:
        return load_some_floats(p, n)
    else:
        return load_some_doubles(p, n)


cdef inline vec load_up_to(const real* p, Py_ssize_t n) noexcept nogil:
    return load(p) if n >= LANES else load_some(p, n)


cdef inline void store(real* p, vec v) noexcept nogil:
    if real is float:
        store_floats(p, v)
    else:
        (<vec*>p)[0] = v


cdef inline void store_up_to(double* p, vec v, Py_ssize_t n) noexcept nogil:
    cdef double[LANES] lanes
    cdef Py_ssize_t i
    if n >= LANES:
        store(p, v)
        return
    store(&lanes[0], v)
    for i in range(n):
        p[i] = lanes[i]


cdef inline vec sum_to_all(vec v) noexcept nogil:
    """The sum of the lanes, in every lane."""
    cdef int _
    if LANES == 4:
        v = add_neighbours(v, v)
        return add_halves(v, v)
    for _ in range(ROUNDS):
        v = add_pairs(v, v)
    return v


cdef inline double sum_lanes(vec v) noexcept nogil:
    return first_lane(sum_to_all(v))


# These avoid nested loops: indexed by a variable, registers would go to memory.

cdef inline vec add_pairs(vec a, vec b) noexcept nogil:
    return evens(a, b) + odds(a, b)


cdef inline vec sum_each(const vec* v) noexcept nogil:
    """Lane i of the result is the sum of the lanes of v[i]."""
    if LANES == 8:
        return add_pairs(add_pairs(add_pairs(v[0], v[1]), add_pairs(v[2], v[3])),
                         add_pairs(add_pairs(v[4], v[5]), add_pairs(v[6], v[7])))
    if LANES == 4:
        return add_halves(add_neighbours(v[0], v[1]), add_neighbours(v[2], v[3]))
    return add_pairs(v[0], v[1]) if LANES == 2 else v[0]


cdef inline void transpose(vec* v) noexcept nogil:
    """Transpose a square of LANES registers in place."""
    if ROUNDS > 0:
        unzip(v)
    if ROUNDS > 1:
        unzip(v)
    if ROUNDS > 2:
        unzip(v)


cdef inline void unzip(vec* v) noexcept nogil:
    cdef vec[LANES] t
    cdef int i
    for i in range(LANES // 2):
        t[i] = evens(v[2 * i], v[2 * i + 1])
        t[i + LANES // 2] = odds(v[2 * i], v[2 * i + 1])
    for i in range(LANES):
        v[i] = t[i]


cdef void add_into(double* sums, const double* more, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(size):
        sums[i] += more[i]
