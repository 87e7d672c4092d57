"""Workspace for the kernels, and copies between it and NumPy."""
cimport cython
from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree
from libc.string cimport memcpy

from numpy import empty, zeros

cdef extern from *:
    """
    #ifdef GDFAST_SANITIZE  /* AddressSanitizer cannot see by itself where a block ends. */
      #include <sanitizer/asan_interface.h>
      #define GAP 64
      #define forbid(p, n) __asan_poison_memory_region(p, sizeof(double) * (n))
    #else
      #define GAP 0
      #define forbid(p, n)
    #endif
    """
    const Py_ssize_t GAP  # doubles after each block
    void forbid(const double* p, Py_ssize_t n)

cdef enum:
    SLAB = 512  # the least that is asked of the allocator, in doubles
    LARGE = 1 << 19  # from 4 MB NumPy asks for huge pages, which spares most page faults


@cython.no_gc
cdef class Arena:
    """Zeroed, aligned memory that lives as long as this object."""

    cdef double* block(self, Py_ssize_t size) except NULL:
        cdef double* start = self.allocate(size + GAP)
        forbid(start + size, GAP)
        return start

    cdef double* allocate(self, Py_ssize_t size) except NULL:
        cdef Py_ssize_t capacity
        cdef double[::1] array
        cdef void* slab
        size = whole_lines(size)
        if size >= LARGE:
            array = owner = zeros(size + LINE)
            self.large = [owner, self.large]
            return aligned(&array[0])
        if size > self.left or self.free == NULL:
            capacity = max(size, SLAB)
            slab = PyMem_RawCalloc(capacity + LINE + 1, sizeof(double))
            if slab == NULL:
                raise MemoryError(f"cannot allocate {8 * capacity} bytes of workspace")
            (<void**>slab)[0] = self.slabs
            self.slabs, self.free, self.left = slab, aligned(<double*>slab + 1), capacity
        self.free += size
        self.left -= size
        return self.free - size

    cdef double* vector(self, Py_ssize_t size) except NULL:
        """A padded vector, as `_kernels/table.pxd` defines it."""
        return self.block(size + 2 * LINE) + LINE - 1

    def __dealloc__(self):
        cdef void* slab
        while self.slabs != NULL:
            slab, self.slabs = self.slabs, (<void**>self.slabs)[0]
            PyMem_RawFree(slab)


cdef inline double* aligned(double* p) noexcept:
    return <double*>((<size_t>p + 63) & ~<size_t>63)


cdef object to_array(const double* values, Py_ssize_t size):
    cdef Py_buffer view  # A typed memoryview would cost more than the rest of a small copy.
    array = empty(size)
    PyObject_GetBuffer(array, &view, PyBUF_WRITABLE)
    memcpy(view.buf, values, size * sizeof(double))
    PyBuffer_Release(&view)
    return array


cdef int from_array(const double[::1] values, double* out, Py_ssize_t size) except -1:
    if values.shape[0] != size:
        raise ValueError(f"expected {size} values, got {values.shape[0]}")
    if size:
        memcpy(out, &values[0], size * sizeof(double))
    return 0
