# Each update rule, once, for full batches and for sweeps alike.
#
# A padded vector is walked in registers, from the one that ends with entry 0.

cdef struct Step:  # a rule's constants for one step
    vec rate, momentum, gain
    vec beta2, correction, epsilon  # Adam only
    double* velocity
    double* squares
    const double* l1
    const double* lower
    const double* upper
    bint is_first


cdef inline Step begin_step(Rule* rule, RuleKind kind) noexcept nogil:
    cdef Step step = Step(splat(rule.rate), splat(rule.momentum), splat(rule.gain), splat(0),
                          splat(0), splat(0), rule.velocity, rule.squares, rule.l1, rule.lower,
                          rule.upper, rule.steps == 0)
    rule.steps += 1
    if kind == RuleKind.ADAM:
        # Below this, 1 - power rounds to 1. Smaller powers would become subnormal, which is slow.
        rule.momentum_power = max(rule.momentum_power * rule.momentum, 1e-20)
        rule.beta2_power = max(rule.beta2_power * rule.beta2, 1e-20)
        step.rate = splat(rule.rate / (1 - rule.momentum_power))
        step.beta2 = splat(rule.beta2)
        step.correction = splat(1 / (1 - rule.beta2_power))
        step.epsilon = splat(rule.epsilon)
    return step


cdef inline vec within_bounds(const Step* step, Py_ssize_t j, vec x) noexcept nogil:
    if step.lower == NULL:
        return x
    return vec_min(load(step.upper + j), vec_max(load(step.lower + j), x))


cdef inline void move_and_shrink(RuleKind kind, const Step* step, double* x, Py_ssize_t j,
                                 vec g) noexcept nogil:
    """The proximal form of a rule. The velocity is the move that was really made."""
    cdef vec rate = step.gain * step.rate, before = load(x + j)
    cdef vec threshold = rate * load(step.l1 + j), after = before - rate * g
    if kind == RuleKind.MOMENTUM:
        after -= step.momentum * load(step.velocity + j)
    after = within_bounds(step, j, after - vec_max(-threshold, vec_min(threshold, after)))
    if kind == RuleKind.MOMENTUM:
        store(step.velocity + j, before - after)
    elif kind == RuleKind.NESTEROV:
        if not step.is_first:
            before = load(step.squares + j)
        store(step.squares + j, after)
        after = within_bounds(step, j, after - step.momentum * (before - after))
    store(x + j, after)


cdef inline void move(RuleKind kind, const Step* step, double* x, Py_ssize_t j,
                      vec g) noexcept nogil:
    """Update the register of x that starts at entry j."""
    cdef vec v, squares, change
    if step.l1 != NULL:
        move_and_shrink(kind, step, x, j, g)
        return
    if kind == RuleKind.DESCENT:
        change = step.rate * g
    elif kind == RuleKind.ADAM:
        v = step.momentum * load(step.velocity + j) + step.gain * g
        squares = step.beta2 * load(step.squares + j) + (1.0 - step.beta2) * g * g
        store(step.velocity + j, v)
        store(step.squares + j, squares)
        change = step.rate * v / (vec_sqrt(squares * step.correction) + step.epsilon)
    else:
        g = step.gain * step.rate * g
        change = step.momentum * load(step.velocity + j) + g
        store(step.velocity + j, change)
        if kind == RuleKind.NESTEROV:
            change = step.momentum * change + g
    store(x + j, load(x + j) - change)


cdef inline void track_average(Rule* rule, const double* x, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t j, k
    cdef vec mean, share
    if rule.average == NULL:
        return
    share = splat(1.0 / rule.steps)
    for k in range(1 + count_of(size - 1, LANES)):
        j = 1 + (k - 1) * LANES
        mean = load(rule.average + j)
        store(rule.average + j, mean + (load(x + j) - mean) * share)


cdef void update(Rule* rule, double* x, const double* gradient, Py_ssize_t size) noexcept nogil:
    cdef RuleKind kind = rule.kind
    cdef Step step = begin_step(rule, kind)
    cdef Py_ssize_t j, k
    for k in range(1 + count_of(size - 1, LANES)):
        j = 1 + (k - 1) * LANES
        move(kind, &step, x, j, load(gradient + j))
    track_average(rule, x, size)
