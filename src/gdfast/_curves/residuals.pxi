# Where do residuals come from? From a user's function of the unknowns, or from a model and data.
#
# A search asks for the residuals at some points, and may read them after the next `flush`. That
# lets one call of a model serve the points of many curves.

cdef object FLOAT64 = np.dtype(np.float64), ndarray = np.ndarray, empty = np.empty


cdef void* data_of(array) except NULL:
    """The first entry of a contiguous array that gdfast made, and that the caller keeps alive."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_WRITABLE)
    cdef void* data = view.buf
    PyBuffer_Release(&view)
    return data


cdef class Residuals:
    """m residuals of n unknowns, for each of one or more curves.

    `jacobian(curve, x)` returns an n by m array. It is None if differences must serve.
    """
    cdef readonly Py_ssize_t m, n
    cdef readonly object jacobian
    cdef public Py_ssize_t max_eval  # for each curve, or 0 for no limit

    cdef int ask(self, Py_ssize_t curve, const double* x, double* out) except -1:
        raise NotImplementedError

    cdef int flush(self) except -1:
        return 0

    cdef double size_of_data(self, Py_ssize_t curve) noexcept:
        """The norm of what was subtracted to form the residuals, as far as that is known."""
        return 0

    cdef Py_ssize_t count_points(self, Py_ssize_t curve) noexcept:
        """The number of residuals that have some weight."""
        return self.m

    def data(self, Py_ssize_t curve):
        return np.zeros(self.m)


@cython.final
cdef class FunctionResiduals(Residuals):
    """The function was called at the start to learn m, and `first` is what it returned."""
    cdef Callback fun
    cdef object first

    def __init__(self, Callback fun not None, jacobian, first):
        self.fun, self.jacobian, self.first = fun, jacobian, first
        self.m, self.n = fun.n_out, fun.size

    cdef int ask(self, Py_ssize_t curve, const double* x, double* out) except -1:
        if self.first is None:
            return self.fun.values_at(x, out)
        from_array(self.first, out, self.m)
        self.first = None
        return 0


cdef class CurveResiduals(Residuals):
    """`(model(x, *parameters) - y) * weights`, with a row of y per curve.

    `x` is a list with one entry, or one per curve. `weights` likewise has one row or one per curve,
    or is None. `convert` makes an unusual result m float64 numbers, or says what is wrong.
    """
    cdef object model, convert
    cdef list x, arguments
    cdef const double[:, ::1] y
    cdef const double[:, ::1] weights
    cdef const double* first_weight
    cdef Py_ssize_t weight_stride
    cdef object template  # an array of the parameters
    cdef double* parameters

    def __init__(self, model, jacobian, list x, y, weights, Py_ssize_t n, convert):
        self.model, self.jacobian, self.x, self.y, self.convert = model, jacobian, x, y, convert
        self.m, self.n, self.template = self.y.shape[1], n, empty(n)
        self.parameters, self.arguments = <double*>data_of(self.template), [None] * (n + 1)
        if weights is not None:
            self.weights = weights
            self.first_weight = &self.weights[0, 0]
            self.weight_stride = self.m if self.weights.shape[0] > 1 else 0

    cdef int ask(self, Py_ssize_t curve, const double* x, double* out) except -1:
        cdef Py_buffer view
        cdef Py_ssize_t j
        cdef tuple arguments = PyTuple_New(self.n + 1)
        self.arguments[0] = self.x[curve if len(self.x) > 1 else 0]
        for j in range(self.n):  # Differences change few of them from one call to the next.
            if self.arguments[j + 1] is None or memcmp(self.parameters + j, x + j, sizeof(double)):
                self.parameters[j] = x[j]
                self.arguments[j + 1] = self.template[j]  # the quickest way to a NumPy float
        for j, argument in enumerate(self.arguments):
            Py_INCREF(argument)
            PyTuple_SET_ITEM(arguments, j, argument)
        values = self.model(*arguments)
        if type(values) is not ndarray or values.dtype is not FLOAT64:
            values = self.convert(values, self.m)
        PyObject_GetBuffer(values, &view, PyBUF_STRIDES)
        if view.ndim != 1 or view.shape[0] != self.m or view.strides[0] != sizeof(double):
            PyBuffer_Release(&view)
            PyObject_GetBuffer(self.convert(values, self.m), &view, PyBUF_C_CONTIGUOUS)
        self.subtract(curve, <const double*>view.buf, out)
        PyBuffer_Release(&view)
        return 0

    cdef void subtract(self, Py_ssize_t curve, const double* values, double* out) noexcept:
        cdef Py_ssize_t i
        cdef const double* y = &self.y[curve, 0]
        cdef const double* weights
        if self.first_weight == NULL:
            for i in range(self.m):
                out[i] = values[i] - y[i]
            return
        weights = self.first_weight + curve * self.weight_stride
        for i in range(self.m):  # The model may be NaN at a point that is left out.
            out[i] = (values[i] - y[i]) * weights[i] if weights[i] else 0

    cdef double size_of_data(self, Py_ssize_t curve) noexcept:
        cdef Py_ssize_t i
        cdef double term, total = 0
        if self.first_weight == NULL:
            return norm(&self.y[curve, 0], self.m)
        for i in range(self.m):
            term = self.y[curve, i] * self.first_weight[curve * self.weight_stride + i]
            total += term * term
        return sqrt(total) if total < INFINITY else 0

    cdef Py_ssize_t count_points(self, Py_ssize_t curve) noexcept:
        cdef Py_ssize_t i, count = self.m
        for i in range(self.m if self.first_weight != NULL else 0):
            count -= self.first_weight[curve * self.weight_stride + i] == 0
        return count

    def data(self, Py_ssize_t curve):
        y = to_array(&self.y[curve, 0], self.m)
        if self.first_weight == NULL:
            return y
        return y * to_array(self.first_weight + curve * self.weight_stride, self.m)


@cython.final
cdef class BlockResiduals(CurveResiduals):
    """It gathers points, and calls `block(points, curves)` for the model's values, a row each.

    Curves that share x and a start also share their first n + 1 points, so those are remembered.
    """
    cdef object block
    cdef Arena arena
    cdef Py_ssize_t capacity, n_waiting
    cdef double* points
    cdef Py_ssize_t* curves
    cdef double** outs
    cdef Py_ssize_t n_known
    cdef double* known_points
    cdef double* known_values

    def use(self, block, Py_ssize_t capacity):
        self.block, self.capacity, self.arena = block, capacity, Arena.__new__(Arena)
        self.points = self.arena.block(capacity * self.n)
        self.curves = <Py_ssize_t*>self.arena.block(capacity)
        self.outs = <double**>self.arena.block(capacity)
        self.known_points = self.arena.block((self.n + 1) * self.n)
        self.known_values = self.arena.block((self.n + 1) * self.m)

    def waiting_curves(self):
        return [self.curves[k] for k in range(self.n_waiting)]

    cdef int ask(self, Py_ssize_t curve, const double* x, double* out) except -1:
        cdef Py_ssize_t j, k = self.n_waiting
        cdef const double* values = self.recall(x)
        if values != NULL:
            self.subtract(curve, values, out)
            return 0
        for j in range(self.n):
            self.points[j * self.capacity + k] = x[j]
        self.curves[k], self.outs[k], self.n_waiting = curve, out, k + 1
        return self.flush() if self.n_waiting == self.capacity else 0

    cdef int flush(self) except -1:
        cdef Py_ssize_t j, k, count = self.n_waiting
        cdef Py_buffer view
        if not count:
            return 0
        columns = [to_array(self.points + j * self.capacity, count)[:, None] for j in range(self.n)]
        values = self.block(columns, self.waiting_curves() if len(self.x) > 1 else None)
        PyObject_GetBuffer(values, &view, PyBUF_C_CONTIGUOUS)
        for k in range(count):
            self.subtract(self.curves[k], <const double*>view.buf + k * self.m, self.outs[k])
            if self.n_known <= self.n and len(self.x) == 1:
                self.remember(k, <const double*>view.buf + k * self.m)
        PyBuffer_Release(&view)
        self.n_waiting = 0
        return 0

    cdef void remember(self, Py_ssize_t k, const double* values) noexcept:
        cdef Py_ssize_t j
        cdef double* point = self.known_points + self.n_known * self.n
        for j in range(self.n):
            point[j] = self.points[j * self.capacity + k]
        if self.recall(point) == NULL:
            memcpy(self.known_values + self.n_known * self.m, values, self.m * sizeof(double))
            self.n_known += 1

    cdef inline const double* recall(self, const double* x) noexcept:
        cdef Py_ssize_t k
        cdef const double* point
        for k in range(self.n_known):
            point = self.known_points + k * self.n
            if point[0] == x[0] and not memcmp(point, x, self.n * sizeof(double)):
                return self.known_values + k * self.m
        return NULL
