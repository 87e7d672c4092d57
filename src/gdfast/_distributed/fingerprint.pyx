"""A checksum of rows that depends neither on their order nor on how they were cut into chunks."""

cimport cython
from cython cimport floating
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy

from numbers import Real

from numpy import array, empty, uint64, zeros

ctypedef fused position:
    int32_t
    int64_t


cdef inline uint64_t scramble(uint64_t z) noexcept nogil:
    z = (z ^ (z >> 32)) * 0xD6E8FEB86659FD93ULL
    z = (z ^ (z >> 32)) * 0xD6E8FEB86659FD93ULL
    return z ^ (z >> 32)


cdef inline uint64_t key_of(uint64_t column) noexcept nogil:
    return scramble(column + 0x9E3779B97F4A7C15ULL) | 1


cdef inline uint64_t bits_of(double value) noexcept nogil:
    """Zero maps to zero, so a sparse row has the same hash as its dense form."""
    cdef uint64_t bits
    memcpy(&bits, &value, sizeof(bits))
    return bits ^ (bits >> 32)


cpdef int64_t text_hash(str text) noexcept:
    """Python's own hash of text differs from one process to the next."""
    cdef uint64_t total = len(text)
    cdef Py_UCS4 letter
    for letter in text:
        total = scramble(total + <uint64_t>letter)
    return <int64_t>total


def label_numbers(list labels):
    """A number for each label: its value if it is a number of any type, and else its hash."""
    cdef double[::1] numbers = empty(len(labels))
    cdef Py_ssize_t i
    for i, label in enumerate(labels):
        if type(label) is int or type(label) is not str and isinstance(label, Real):
            numbers[i] = label
        else:
            numbers[i] = text_hash(f"{label}")
    return numbers.base


@cython.final
cdef class RowHashes:
    """A hash for each of n rows: the sum of its values' bits, each times a key for its column."""

    cdef uint64_t[::1] hashes

    def __init__(self, Py_ssize_t n):
        self.hashes = zeros(n, uint64)

    def add_column(self, const floating[:] values, int64_t number):
        cdef uint64_t key = key_of(number)
        cdef uint64_t* hashes = &self.hashes[0]
        cdef Py_ssize_t i
        with nogil:
            for i in range(self.hashes.shape[0]):
                hashes[i] += bits_of(values[i]) * key

    def add_rows(self, const floating[:, :] X):
        cdef uint64_t[::1] keys = array([key_of(k) for k in range(X.shape[1])], uint64)
        cdef const uint64_t* key = &keys[0]
        cdef const floating* row
        cdef uint64_t total
        cdef Py_ssize_t i, j, d = X.shape[1], step = X.strides[1] // <Py_ssize_t>sizeof(floating)
        with nogil:
            for i in range(self.hashes.shape[0]):
                row, total = &X[i, 0], 0
                for j in range(d):
                    total += bits_of(row[j * step]) * key[j]
                self.hashes[i] += total

    def add_sparse(self, const floating[::1] values, const position[::1] columns,
                   const int64_t[::1] starts):
        cdef Py_ssize_t i, k
        with nogil:
            for i in range(self.hashes.shape[0]):
                for k in range(starts[i], starts[i + 1]):
                    self.hashes[i] += bits_of(values[k]) * key_of(columns[k])

    def total(self):
        """The checksum of these rows. Checksums of separate rows add up, modulo 2**64."""
        cdef uint64_t total = 0
        cdef Py_ssize_t i
        with nogil:
            for i in range(self.hashes.shape[0]):
                total += scramble(self.hashes[i])
        return total
