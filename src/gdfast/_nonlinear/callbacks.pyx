"""How does compiled code call a user's function, whether that is written in Python or in C?

Each call gets its own copy of x, and its result is copied, so the function may keep or change both.
"""
cimport cython
from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS, PyBUF_STRIDES, PyBuffer_IsContiguous, PyBuffer_Release, PyObject_GetBuffer,
)
from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_Check
from cpython.pycapsule cimport PyCapsule_GetContext, PyCapsule_GetName, PyCapsule_GetPointer
from cpython.ref cimport Py_REFCNT
from libc.math cimport fabs
from libc.string cimport memcpy

from gdfast._solvers.boxes cimport clip

import sys
from threading import get_ident

import numpy as np

from gdfast._solvers.monitor import OutOfCalls

cdef object FLOAT64 = np.dtype(np.float64), ndarray = np.ndarray, float64 = np.float64
cdef object empty = np.empty


@cython.no_gc
cdef class Callback:
    """A function of `size` numbers that gives a value, `n_out` more numbers, or both."""

    def __init__(self, Py_ssize_t size, bint gives_value, Py_ssize_t n_out):
        self.size, self.gives_value, self.n_out = size, gives_value, n_out
        self.arena = Arena.__new__(Arena)
        self.unused = self.arena.block(size)

    cdef int begin_call(self, const double* x, double* argument) except -1 nogil:
        """Count the call, and copy x. Callers aim within any bounds, and this makes it certain."""
        if self.max_calls and self.n_calls >= self.max_calls:
            with gil:
                raise OutOfCalls
        self.n_calls += 1
        if self.lower == NULL:
            memcpy(argument, x, self.size * sizeof(double))
        else:
            clip(x, self.lower, self.upper, argument, self.size)
        return 0

    cdef void end_call(self, double* value, double* out) noexcept nogil:
        cdef Py_ssize_t i
        if self.is_negated:
            for i in range(self.n_out):
                out[i] = -out[i]
            if value != NULL:
                value[0] = -value[0]

    cdef int values_at(self, const double* x, double* values) except -1 nogil:
        """Store the function's value, or its outputs if it gives no value."""
        if self.gives_value:
            return self.call(x, values, self.unused)
        return self.call(x, NULL, values)

    cdef int values_beside(self, double* x, Py_ssize_t j, double h, double* ahead,
                           double* behind) except -1 nogil:
        """The `values_at` the two points where x[j] is h more and h less. Then x is restored."""
        cdef double centre = x[j]
        x[j] = centre + h
        self.values_at(x, ahead)
        x[j] = centre - h
        self.values_at(x, behind)
        x[j] = centre
        return 0

    cdef int call(self, const double* x, double* value, double* out) except -1 nogil:
        """`value` is NULL for a function that gives none."""
        with gil:
            raise NotImplementedError

    def spread_at(self, const double[::1] x, const double[::1] values, int repeats):
        """The largest difference between new calls at x and the `values` of an earlier one."""
        cdef Py_ssize_t _, i
        cdef double spread = 0
        cdef double* again = self.arena.block(len(values))
        for _ in range(repeats):
            self.values_at(&x[0], again)
            for i in range(len(values)):
                spread = max(spread, fabs(again[i] - values[i]))
        return spread


@cython.final
cdef class PythonCallback(Callback):
    """`convert(name, result, count)` makes an unusual result float64, or says what is wrong."""
    cdef object function, convert, name, argument
    cdef tuple args, shape

    def __init__(self, name, function, tuple args, tuple shape, convert, Py_ssize_t size,
                 bint gives_value, Py_ssize_t n_out):
        Callback.__init__(self, size, gives_value, n_out)
        self.name, self.function, self.args, self.convert = name, function, args, convert
        self.shape = shape

    cdef int call(self, const double* x, double* value, double* out) except -1 nogil:
        with gil:
            self.call_python(x, value, out)
        self.end_call(value, out)
        return 0

    cdef int open_argument(self, Py_buffer* view) except -1:
        """Reusing the last array saves time. It is safe unless the function kept or recast it."""
        cdef Py_ssize_t k
        cdef bint is_intact
        if self.argument is not None and Py_REFCNT(self.argument) == 1 and (
                self.argument.dtype is FLOAT64):
            PyObject_GetBuffer(self.argument, view, PyBUF_STRIDES)
            is_intact = not view.readonly and view.ndim == len(self.shape) and (
                PyBuffer_IsContiguous(view, b"C"))
            for k in range(view.ndim if is_intact else 0):
                is_intact &= view.shape[k] == <Py_ssize_t>self.shape[k]
            if is_intact:
                return 0
            PyBuffer_Release(view)
        self.argument = empty(self.shape)
        return PyObject_GetBuffer(self.argument, view, PyBUF_STRIDES)

    cdef int call_python(self, const double* x, double* value, double* out) except -1:
        cdef Py_buffer view
        cdef double scalar
        if self.shape:
            self.open_argument(&view)
            argument = self.argument
            try:
                self.begin_call(x, <double*>view.buf)
            finally:
                PyBuffer_Release(&view)
        else:
            self.begin_call(x, &scalar)
            argument = float64(scalar)
        if self.rows is not None:
            result = self.function(argument, self.rows.copy(), *self.args)
        else:
            result = self.function(argument, *self.args) if self.args else self.function(argument)
        if value == NULL:
            return self.read(self.name, result, out, self.n_out)
        if not self.n_out:
            return self.read(self.name, result, value, 1)
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise TypeError(
                f"{self.name} must return a pair, the value and its derivative, not {result!r:.60}")
        self.read(self.name, result[0], value, 1)
        return self.read(f"the second part of {self.name}", result[1], out, self.n_out)

    cdef int read(self, name, result, double* out, Py_ssize_t count) except -1:
        cdef Py_buffer view
        cdef bint is_plain = False
        if count == 1 and PyFloat_Check(result):
            out[0] = PyFloat_AS_DOUBLE(result)
            return 0
        if type(result) is ndarray and result.dtype is FLOAT64:
            PyObject_GetBuffer(result, &view, PyBUF_STRIDES)
            is_plain = view.len == count * 8 and PyBuffer_IsContiguous(&view, b"C")
            if not is_plain:
                PyBuffer_Release(&view)
        if not is_plain:
            PyObject_GetBuffer(self.convert(name, result, count), &view, PyBUF_C_CONTIGUOUS)
        memcpy(out, view.buf, count * sizeof(double))
        PyBuffer_Release(&view)
        return 0


@cython.final
cdef class CompiledCallback(Callback):
    """A C function, by its address or in a capsule. `owner` keeps it alive."""
    cdef object owner
    cdef CompiledFunction function
    cdef void* data
    cdef double* argument

    def __init__(self, owner, pointer, Py_ssize_t size, bint gives_value, Py_ssize_t n_out):
        Callback.__init__(self, size, gives_value, n_out)
        self.owner, self.is_compiled, self.argument = owner, True, self.arena.block(size)
        if isinstance(pointer, int):
            self.function = <CompiledFunction><size_t>pointer
        else:
            self.function = <CompiledFunction>PyCapsule_GetPointer(
                pointer, PyCapsule_GetName(pointer))
            self.data = PyCapsule_GetContext(pointer)

    cdef int call(self, const double* x, double* value, double* out) except -1 nogil:
        cdef double result
        self.begin_call(x, self.argument)
        result = self.function(<int>self.size, self.argument, out if self.n_out else self.unused,
                               self.data)
        if self.error is not None:
            with gil:
                raise self.error
        if value != NULL:
            value[0] = result
        self.end_call(value, out)
        return 0


cdef dict traps = {}  # by thread, the innermost trap that is open
cdef object outer_hook = None


@cython.final
cdef class ErrorTrap:
    """A context in which an exception in one of these compiled functions is raised by its call.

    Numba, ctypes and Cython cannot raise through a C signature. They pass the exception to
    `sys.unraisablehook` and return an arbitrary number. While any trap is open that hook is
    `catch`, which passes on all other reports. With no compiled function, a trap does nothing.
    """
    cdef list callbacks
    cdef ErrorTrap outer

    def __init__(self, *callbacks):
        cdef Callback each
        self.callbacks = [each for each in callbacks if each is not None and each.is_compiled]

    def __enter__(self):
        global outer_hook
        if not self.callbacks:
            return
        if sys.unraisablehook is not catch:
            outer_hook, sys.unraisablehook = sys.unraisablehook, catch
        self.outer = traps.get(get_ident())
        traps[get_ident()] = self

    def __exit__(self, *details):
        if not self.callbacks:
            return
        if self.outer is None:
            del traps[get_ident()]
        else:
            traps[get_ident()] = self.outer
        if not traps and sys.unraisablehook is catch:
            sys.unraisablehook = outer_hook


def catch(report):
    cdef ErrorTrap trap = traps.get(get_ident())
    cdef Callback callback
    # Numba and Cython name the place by a string, where a finaliser's error names an object.
    is_from_c = isinstance(report.object, str) or "ctypes callback" in (report.err_msg or "")
    if trap is None or not is_from_c:
        return outer_hook(report)
    for callback in trap.callbacks:
        callback.error = report.exc_value
