# Do the values at two neighbouring points agree with a minimum of the quadratic model?
#
# A wrong gradient shows as a neighbour that is lower than the model allows. A kink shows in the
# second difference, which is then proportional to the distance and not to its square. Kinks matter
# because differences across one give a huge Hessian, and so a short step far from any minimum.
#
# The two points cannot move a variable at a bound, so each of those gets a point of its own.

cdef double NEIGHBOUR = 1e-5, NEAREST_NEIGHBOUR = 1e-12  # distances, in units of the scales

cdef enum:
    MATRIX_FREE_GROUPS = 16  # where no Hessian is formed, variables at bounds move in groups


cdef struct Neighbours:
    double fall  # from the point to the lower of the two, or 0
    double rise  # the second difference


cdef int find_neighbours(QuadraticModel model, double distance, Neighbours* found) except -1 nogil:
    """The second of the two points stays in `model.work`."""
    cdef double change
    cdef int side
    found.fall = found.rise = 0
    for side in range(-1, 2, 2):
        model.function.scales.perturb(model.point.x, side * distance, model.work)
        change = model.function.value_at(model.work) - model.point.value
        model.offer(model.work, model.point.value + change)
        found.fall = max(found.fall, -change)
        found.rise += change
    return 0


cdef int check_neighbours(QuadraticModel model) except -1 nogil:
    """The `Reason` that the point is no minimum, or NONE."""
    cdef Neighbours found
    find_neighbours(model, NEIGHBOUR, &found)
    found.fall = max(found.fall, fall_from_bounds(model))
    if found.fall > GAIN_MARGIN * model.decrease + model.noise():
        model.function.measure_noise(model.point)
        if found.fall > GAIN_MARGIN * model.decrease + model.noise():
            return Reason.LOWER_NEIGHBOUR
    return Reason.KINK if has_kink(model, found.rise) else Reason.NONE


cdef double fall_from_bounds(QuadraticModel model) except -1 nogil:
    """The largest fall, or 0, when the variables at or near a bound move inward in turn."""
    cdef Py_ssize_t j, group, n = model.function.size
    cdef Py_ssize_t n_groups = n if model.is_dense else MATRIX_FREE_GROUPS
    cdef const double* x = model.point.x
    cdef double* moved = NULL if model.face is None else model.face.probe.x
    cdef double value, fall = 0
    cdef bint has_moved
    for group in range(0 if model.face is None else n_groups):
        copy_vector(x, moved, n)
        j, has_moved = group, False
        while j < n:
            if model.function.scales.is_cramped(j, x[j]) and not model.face.is_fixed(j):
                moved[j] += model.face.step_inward(j, NEIGHBOUR * model.function.scales.of[j])
                has_moved = True
            j += n_groups
        if has_moved:
            value = model.function.value_at(moved)
            model.offer(moved, value)
            fall = max(fall, model.point.value - value)
    return fall


cdef bint has_kink(QuadraticModel model, double rise) except -1 nogil:
    """At a tenth of the distance, the rise is a hundredth if smooth, and a tenth at a kink."""
    cdef Py_ssize_t j, n = model.function.size
    cdef double predicted = 0, distance = NEIGHBOUR, visible = VISIBLE * model.noise()
    cdef bint was_quadratic = False, is_quadratic
    cdef Neighbours found
    if not 10 * visible < rise < INFINITY:
        return False
    if model.is_dense:  # if the Hessian predicts the rise, no more calls are needed
        add_scaled(-1, model.point.x, model.work, n)
        for j in range(n):
            predicted += model.work[j] * dot(model.H + j * n, model.work, n)
        if fabs(predicted - rise) <= 0.01 * rise:
            return False
    # A sharp but smooth minimum is quadratic close enough in. The rise can also fall a hundredfold
    # just before the points stop straddling a kink, so that must happen twice in a row.
    while distance > NEAREST_NEIGHBOUR or was_quadratic:
        find_neighbours(model, distance / 10, &found)
        if found.fall > GAIN_MARGIN * model.decrease + visible:
            break  # the kink is near the point, and the function falls towards it
        if distance == NEIGHBOUR and not found.rise > rise / 20:
            return False
        if not found.rise > visible:
            break
        is_quadratic = fabs(100 * found.rise - rise) <= 0.1 * rise
        if is_quadratic and was_quadratic:
            return False
        distance, rise, was_quadratic = distance / 10, found.rise, is_quadratic
    # Noise does not shrink with the distance either, so the rise must be far above it.
    model.function.measure_noise(model.point)
    find_neighbours(model, NEIGHBOUR, &found)
    return found.rise > 1000 * model.noise()
