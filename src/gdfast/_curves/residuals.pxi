# Where do residuals come from? From a user's function of the unknowns, or from a model and data.
#
# A search asks for the residuals at some points, and may read them after the next `flush`. That
# lets one call of a model serve the points of many curves.

cdef object FLOAT64 = np.dtype(np.float64), ndarray = np.ndarray, empty = np.empty


cdef class Residuals:
    """m residuals of n unknowns, for each of one or more curves.

    `jacobian(curve, x)` returns an n by m array. It is None if differences must serve.
    """
    cdef readonly Py_ssize_t m, n
    cdef readonly object jacobian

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
    cdef list x
    cdef const double[:, ::1] y
    cdef const double[:, ::1] weights
    cdef const double* first_weight
    cdef Py_ssize_t weight_stride
    cdef object template  # an array of the parameters
    cdef double* parameters

    def __init__(self, model, jacobian, list x, y, weights, Py_ssize_t n, convert):
        cdef Py_buffer view
        self.model, self.jacobian, self.x, self.y, self.convert = model, jacobian, x, y, convert
        self.m, self.n, self.template = self.y.shape[1], n, empty(n)
        PyObject_GetBuffer(self.template, &view, PyBUF_WRITABLE)
        self.parameters = <double*>view.buf
        PyBuffer_Release(&view)
        if weights is not None:
            self.weights = weights
            self.first_weight = &self.weights[0, 0]
            self.weight_stride = self.m if self.weights.shape[0] > 1 else 0

    cdef int ask(self, Py_ssize_t curve, const double* x, double* out) except -1:
        cdef Py_buffer view
        cdef Py_ssize_t j
        cdef tuple arguments = PyTuple_New(self.n + 1)
        memcpy(self.parameters, x, self.n * sizeof(double))
        for j in range(self.n + 1):  # Indexing is the quickest way to make a NumPy float.
            argument = self.template[j - 1] if j else self.x[curve if len(self.x) > 1 else 0]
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
        for i in range(self.m):
            out[i] = (values[i] - y[i]) * weights[i]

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
    """It gathers points, and calls `block(points, curves)` for the model's values, a row each."""
    cdef object block
    cdef Arena arena
    cdef Py_ssize_t capacity, n_waiting
    cdef double* points
    cdef Py_ssize_t* curves
    cdef double** outs

    def use(self, block, Py_ssize_t capacity):
        self.block, self.capacity, self.arena = block, capacity, Arena.__new__(Arena)
        self.points = self.arena.block(capacity * self.n)
        self.curves = <Py_ssize_t*>self.arena.block(capacity)
        self.outs = <double**>self.arena.block(capacity)

    def waiting_curves(self):
        return [self.curves[k] for k in range(self.n_waiting)]

    cdef int ask(self, Py_ssize_t curve, const double* x, double* out) except -1:
        cdef Py_ssize_t j, k = self.n_waiting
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
        PyBuffer_Release(&view)
        self.n_waiting = 0
        return 0
