# The list of losses, and the loop that applies one to a block of rows.
#
# A loss's terms are in `_losses`, as functions of the target y and the linear prediction z. Each
# likelihood loss is half the unit deviance, in a form that does not cancel at the optimum or at
# extreme margins.

cdef extern from *:
    # A row's curvature is raised to at least this times |slope|. That of a badly predicted row can
    # underflow, and the Newton decrement would then miss its gradient and report convergence.
    const double LEAST_CURVATURE "1e-10"


cdef struct Terms:
    vec value
    vec slope  # the first two derivatives in z
    vec curvature


include "gdfast/_losses/squared.pxi"
include "gdfast/_losses/huber.pxi"
include "gdfast/_losses/logistic.pxi"
include "gdfast/_losses/poisson.pxi"
include "gdfast/_losses/gamma.pxi"
include "gdfast/_losses/multinomial.pxi"
include "gdfast/_losses/quantile.pxi"
include "gdfast/_losses/probit.pxi"
include "gdfast/_losses/tweedie.pxi"
include "gdfast/_losses/negative_binomial.pxi"

cdef enum LossKind:  # SQUARED comes first, so that it is the loss of a zeroed struct.
    SQUARED, HUBER, LOGISTIC, POISSON, GAMMA, MULTINOMIAL
    PROBIT, TWEEDIE, NEGATIVE_BINOMIAL, QUANTILE, CUSTOM

LOSS_KINDS = {
    "squared": SQUARED, "huber": HUBER, "logistic": LOGISTIC, "poisson": POISSON, "gamma": GAMMA,
    "multinomial": MULTINOMIAL, "probit": PROBIT, "tweedie": TWEEDIE,
    "negative_binomial": NEGATIVE_BINOMIAL, "quantile": QUANTILE, "custom": CUSTOM,
}


cdef inline Terms loss_terms(int kind, const Loss* loss, vec y, vec z) noexcept nogil:
    if kind == LossKind.SQUARED:
        return squared_terms(y, z)
    if kind == LossKind.HUBER:
        return huber_terms(loss, y, z)
    if kind == LossKind.QUANTILE:
        return quantile_terms(loss, y, z)
    if kind == LossKind.LOGISTIC:
        return logistic_terms(y, z)
    if kind == LossKind.POISSON:
        return poisson_terms(y, z)
    if kind == LossKind.GAMMA:
        return gamma_terms(y, z)
    if kind == LossKind.PROBIT:
        return probit_terms(y, z)
    if kind == LossKind.TWEEDIE:
        return tweedie_terms(loss.parameter, y, z)
    if kind == LossKind.NEGATIVE_BINOMIAL:
        return negative_binomial_terms(loss.parameter, y, z)
    return Terms(splat(NAN), splat(NAN), splat(NAN))  # An unlisted loss fails at its first pass.


cdef vec expected_curvature(const Loss* loss, vec z) noexcept nogil:
    """For the losses that are not canonical, and do not have unit information."""
    if loss.kind == LossKind.PROBIT:
        return probit_information(z)
    if loss.kind == LossKind.TWEEDIE:
        return tweedie_information(loss.parameter, z)
    if loss.kind == LossKind.NEGATIVE_BINOMIAL:
        return negative_binomial_information(loss.parameter, z)
    return splat(NAN)


cdef vec slope_of(const Loss* loss, vec y, vec z) noexcept nogil:
    cdef double[LANES] targets, lanes
    if loss.kind != LossKind.CUSTOM:
        return loss_terms(loss.kind, loss, y, z).slope
    store(&targets[0], y)
    store(&lanes[0], z)
    loss.find_slopes(loss.owner, targets, lanes, LANES)
    return load(&lanes[0])


cdef inline Terms given_terms(const Rows* rows, Py_ssize_t i, Py_ssize_t n) noexcept nogil:
    """Those of up to n rows from row i, which NumPy has computed."""
    cdef const double* values = rows.loss.given + i
    return Terms(load_up_to(values, n), load_up_to(values + rows.X.n_rows, n),
                 load_up_to(values + 2 * rows.X.n_rows, n))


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
    if rows.offset != NULL:
        prefetch(rows.offset + i)


cdef inline vec scaled_target(const Scaling* scaling, vec y) noexcept nogil:
    return (y - scaling.y_centre) * scaling.y_factor


cdef inline void weigh_loss(int kind, const Pass* task, Py_ssize_t start, Py_ssize_t m,
                            double* z, double* curvatures, double* total, const char* upcoming,
                            Py_ssize_t lines) noexcept nogil:
    cdef const Rows* rows = &task.rows
    cdef Py_ssize_t c, i, k, stride = task.block_rows, classes = rows.loss.outputs
    cdef vec y, weight, shift = splat(0), value = splat(0)
    cdef Terms terms
    for k in range(count_of(m, LANES)):
        i = k * LANES
        for c in range(lines):
            prefetch(upcoming + (k * lines + c) * CACHE_LINE)
        prefetch_targets(rows, start + i + max(m, 128))
        y = load_up_to(rows.y + start + i, m - i)
        weight = weights_at(rows, start + i, m - i)
        if kind == LossKind.MULTINOMIAL:
            value += weighted_softmax(classes, y, weight, z + i, curvatures + i, stride)
            continue
        if rows.offset != NULL:
            shift = load_up_to(rows.offset + start + i, m - i)
        if kind == LossKind.CUSTOM:
            terms = given_terms(rows, start + i, m - i)
        else:
            terms = loss_terms(kind, &rows.loss, scaled_target(&task.scaling, y),
                               load(z + i) + shift)
        # Adding 0 * y makes the sum NaN for a target or offset that is not finite, at any weight.
        value += weigh(weight, terms.value) + 0.0 * (y + shift)
        store(z + i, weigh(weight, terms.slope))
        if kind not in (LossKind.SQUARED, LossKind.CUSTOM) and not rows.loss.traits.is_residual:
            terms.curvature = vec_max(LEAST_CURVATURE * vec_max(terms.slope, -terms.slope),
                                      terms.curvature)
        store(curvatures + i, weigh(weight, terms.curvature))
    store(total, load(total) + value)


cdef inline Py_ssize_t loss_lines(const Pass* task) noexcept nogil:
    """The cache lines of X to prefetch per register of a slow loss, so that memory stays busy."""
    if task.rows.loss.kind == LossKind.SQUARED:
        return 0
    return min(LANES * task.rows.X.row_stride // (3 * CACHE_LINE), 12)


cdef void apply_loss(const Pass* shared, Py_ssize_t start, Py_ssize_t m, double* z,
                     double* curvatures, double* total, Cursor* cursor) noexcept nogil:
    """Replace m predictions by weighted slopes, and add the loss to the lanes of `total`.

    The weighted curvatures go to `curvatures`. For classes those are the probabilities times the
    root of the weight, since the Hessian is made of their products.
    """
    cdef Pass task = shared[0]  # a local copy cannot alias the stores, so it stays in registers
    cdef int kind = task.rows.loss.kind
    cdef const char* upcoming = cursor.next
    cdef Py_ssize_t lines = loss_lines(&task) if cursor.step else 0
    cursor.next += count_of(m, LANES) * lines * CACHE_LINE
    if kind == LossKind.SQUARED:
        weigh_loss(LossKind.SQUARED, &task, start, m, z, curvatures, total, upcoming, lines)
    elif kind == LossKind.LOGISTIC:
        weigh_loss(LossKind.LOGISTIC, &task, start, m, z, curvatures, total, upcoming, lines)
    elif kind == LossKind.MULTINOMIAL:
        weigh_loss(LossKind.MULTINOMIAL, &task, start, m, z, curvatures, total, upcoming, lines)
    elif kind == LossKind.POISSON:
        weigh_loss(LossKind.POISSON, &task, start, m, z, curvatures, total, upcoming, lines)
    elif kind == LossKind.PROBIT:
        weigh_loss(LossKind.PROBIT, &task, start, m, z, curvatures, total, upcoming, lines)
    elif kind == LossKind.TWEEDIE:
        weigh_loss(LossKind.TWEEDIE, &task, start, m, z, curvatures, total, upcoming, lines)
    elif kind == LossKind.NEGATIVE_BINOMIAL:
        weigh_loss(LossKind.NEGATIVE_BINOMIAL, &task, start, m, z, curvatures, total, upcoming,
                   lines)
    else:
        weigh_loss(kind, &task, start, m, z, curvatures, total, upcoming, lines)


cdef void apply_information(const Pass* task, Py_ssize_t start, Py_ssize_t m,
                            double* z) noexcept nogil:
    """Replace m predictions by their weighted expected curvatures."""
    cdef const Rows* rows = &task.rows
    cdef Py_ssize_t i, k
    cdef vec shift = splat(0)
    for k in range(count_of(m, LANES)):
        i = k * LANES
        if rows.offset != NULL:
            shift = load_up_to(rows.offset + start + i, m - i)
        store(z + i, weigh(weights_at(rows, start + i, m - i),
                           expected_curvature(&rows.loss, load(z + i) + shift)))


cdef void summarise(const Rows* rows, TargetSums* summary) noexcept nogil:
    cdef vec low = splat(INFINITY), high = splat(-INFINITY), y, weight
    cdef vec total = splat(0), spread = splat(0)
    cdef double[LANES] lows, highs
    cdef Py_ssize_t k, n = rows.X.n_rows
    for k in range(count_of(n, LANES)):
        y = load_up_to(rows.y + k * LANES, n - k * LANES)
        weight = weights_at(rows, k * LANES, n - k * LANES)
        low = vec_min(low, where_less(splat(0), weight, y, splat(INFINITY)))
        high = vec_max(high, where_less(splat(0), weight, y, splat(-INFINITY)))
        total += weight * y
        spread += weigh(weight, y * (1.0 - y))
    store(&lows[0], low)
    store(&highs[0], high)
    summary[0] = TargetSums(lows[0], highs[0], sum_lanes(total), sum_lanes(spread))
    for k in range(LANES):
        summary.low, summary.high = min(summary.low, lows[k]), max(summary.high, highs[k])
