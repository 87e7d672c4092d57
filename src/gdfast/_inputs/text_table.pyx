"""A hash table that numbers texts without making a Python object for each row.

Texts come packed as Arrow has them: text i is `data[offsets[i]:offsets[i + 1]]`, in UTF-8. Those
bytes sort in the same order as Python's strings.
"""
cimport cython
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from numpy import empty, int32, int64, uint8, uint64, zeros

cdef extern from "simd.h" nogil:
    void prefetch(const void*)

cdef struct Record:  # The text's bytes follow it, and are padded to whole words.
    int64_t code, length

cdef enum:
    BATCH = 64  # The cache misses of so many lookups are made to overlap.
    PLACE_BITS = 40  # A slot has the place of a record in these bits, and above them its hash's.

cdef uint64_t PLACE = (<uint64_t>1 << PLACE_BITS) - 1
cdef uint64_t SEED = <uint64_t><int64_t>hash("texts")  # It differs from one process to the next.

include "text_bytes.pxi"
include "text_sort.pxi"


cdef inline const uint8_t* text_of(const Record* record) noexcept nogil:
    return <const uint8_t*>(record + 1)


cdef inline const Record* next_record(const Record* record) noexcept nogil:
    return <const Record*>(text_of(record) + (record.length + 7) // 8 * 8)


@cython.final
cdef class TextTable:
    """Each distinct text gets the next code. `texts` and `characters` list them by their codes."""
    cdef uint64_t[::1] slots  # Their number is a power of two, and at least half are empty.
    cdef uint64_t[::1] store  # The records, one after another. No record has the place 0.
    cdef int64_t[::1] places  # That of each code's record.
    cdef Py_ssize_t count, end

    def __init__(self):
        self.slots, self.store, self.places = zeros(1, uint64), zeros(1, uint64), zeros(1, int64)
        self.end = 1

    def __len__(self):
        return self.count

    def add(self, const uint8_t[::1] data, const int64_t[::1] offsets, int64_t[::1] codes):
        """Fill in the code of each text."""
        cdef Py_ssize_t first = 0, n = codes.shape[0]
        if offsets.shape[0] != n + 1 or not 0 <= offsets[0] <= offsets[n] <= data.shape[0]:
            raise ValueError("the offsets of the texts do not fit their data")
        self.reserve(n, offsets[n] - offsets[0])
        with nogil:
            while first < n:
                self.add_batch(&data[0] if data.shape[0] else <const uint8_t*>"", &offsets[first],
                               min(BATCH, n - first), &codes[first])
                first += BATCH

    cdef int reserve(self, Py_ssize_t n, Py_ssize_t n_bytes) except -1:
        cdef Py_ssize_t size = self.slots.shape[0]
        self.store = with_room(self.store.base, self.end, 3 * n + n_bytes // 8)
        self.places = with_room(self.places.base, self.count, n)
        if 2 * (self.count + n) > size:
            while 2 * (self.count + n) > size:
                size *= 4
            self.slots = zeros(size, uint64)
            with nogil:
                self.fill_slots()
        return 0

    cdef void fill_slots(self) noexcept nogil:
        cdef uint64_t slot, hashed, mask = self.slots.shape[0] - 1
        cdef Py_ssize_t code
        for code in range(self.count):
            hashed = hash_of(text_of(self.record(code)), self.record(code).length)
            slot = hashed & mask
            while self.slots[slot]:
                slot = (slot + 1) & mask
            self.slots[slot] = hashed & ~PLACE | self.places[code]

    cdef void add_batch(self, const uint8_t* data, const int64_t* offsets, Py_ssize_t n,
                        int64_t* codes) noexcept nogil:
        cdef uint64_t[BATCH] hashes
        cdef const uint64_t* slots = &self.slots[0]
        cdef const uint64_t* store = &self.store[0]
        cdef uint64_t slot, mask = self.slots.shape[0] - 1
        cdef Py_ssize_t i
        for i in range(n):
            hashes[i] = hash_of(data + offsets[i], offsets[i + 1] - offsets[i])
            prefetch(slots + (hashes[i] & mask))
        for i in range(n):
            slot = hashes[i] & mask
            while slots[slot] and (slots[slot] ^ hashes[i]) > PLACE:
                slot = (slot + 1) & mask
            prefetch(store + (slots[slot] & PLACE))
            prefetch(<const char*>(store + (slots[slot] & PLACE)) + 3 * sizeof(uint64_t))
        for i in range(n):
            codes[i] = self.code_of(data + offsets[i], offsets[i + 1] - offsets[i], hashes[i])

    cdef inline int64_t code_of(self, const uint8_t* text, int64_t length,
                                uint64_t hashed) noexcept nogil:
        cdef uint64_t mask = self.slots.shape[0] - 1, slot = hashed & mask
        cdef Record* record
        while self.slots[slot]:
            if (self.slots[slot] ^ hashed) <= PLACE:
                record = <Record*>&self.store[self.slots[slot] & PLACE]
                if record.length == length and memcmp(text_of(record), text, length) == 0:
                    return record.code
            slot = (slot + 1) & mask
        record = <Record*>&self.store[self.end]
        record.code, record.length = self.count, length
        memcpy(record + 1, text, length)
        self.slots[slot], self.places[self.count] = hashed & ~PLACE | self.end, self.end
        self.count, self.end = self.count + 1, <const uint64_t*>next_record(record) - &self.store[0]
        return record.code

    cdef inline const Record* record(self, Py_ssize_t code) noexcept nogil:
        return <const Record*>&self.store[self.places[code]]

    def sorted_codes(self):
        """The codes in the order of their texts."""
        cdef int64_t[:, ::1] memory = empty((2 * self.count + 1, 2), int64)
        cdef Key* keys = <Key*>&memory[0, 0]
        cdef int64_t[::1] out
        cdef Py_ssize_t k
        out = order = empty(self.count, int64)
        with nogil:
            for k in range(self.count):
                keys[k].code = k
            sort_texts(&self.store[0], &self.places[0], keys, keys + self.count, self.count, 0)
            for k in range(self.count):
                out[k] = keys[k].code
        return order

    cdef inline const Record* record_ahead(self, const int64_t* codes, Py_ssize_t k,
                                           Py_ssize_t n) noexcept nogil:
        """The record of `codes[k]`, in a loop over n codes that are in no order."""
        prefetch(&self.places[codes[min(k + 32, n - 1)]])
        prefetch(text_of(self.record(codes[min(k + 16, n - 1)])))
        prefetch(self.record(codes[min(k + 16, n - 1)]))
        return self.record(codes[k])

    def texts(self, const int64_t[::1] codes):
        """An array of Python strings."""
        cdef const Record* record
        cdef object[::1] out
        cdef Py_ssize_t k, n = codes.shape[0]
        out = found = empty(n, object)
        for k in range(n):
            record = self.record_ahead(&codes[0], k, n)
            out[k] = PyUnicode_DecodeUTF8(<char*>text_of(record), record.length, "surrogatepass")
        return found

    def characters(self, const int64_t[::1] codes, character[:, ::1] out):
        """Write the texts into the rows of a NumPy text array that holds zeros."""
        cdef const Record* record
        cdef const uint8_t* text
        cdef const uint8_t* end
        cdef Py_ssize_t j, k, n = codes.shape[0]
        with nogil:
            for k in range(n):
                record = self.record_ahead(&codes[0], k, n)
                text, end, j = text_of(record), text_of(record) + record.length, 0
                while text < end and j < out.shape[1]:
                    out[k, j] = <character>read_character(&text, end)
                    j += 1

    def spelling_hashes(self, fold, stands_alone):
        """For each code, a hash of `fold(text)`.

        Python is asked only once for the fold of each character that `stands_alone`. It folds whole
        any text with another character, or whose fold might end in ".0".
        """
        cdef int32_t[::1] folds = zeros(1 << 16, int32)
        cdef const Record* record
        cdef uint64_t[::1] out
        cdef Py_ssize_t code
        cdef Py_UCS4 letter
        out = hashes = empty(self.count, uint64)
        for code in range(self.count):
            record = self.record(code)
            if not hash_folded(text_of(record), record.length, &folds[0], fold, stands_alone,
                               &out[code]):
                out[code] = 0
                for letter in <str>fold(PyUnicode_DecodeUTF8(
                        <char*>text_of(record), record.length, "surrogatepass")):
                    out[code] = add_character(out[code], letter)
        return hashes


cdef object with_room(array, Py_ssize_t used, Py_ssize_t more):
    if used + more <= len(array):
        return array
    larger = empty(4 * used + more, array.dtype)
    larger[:used] = array[:used]
    return larger


cdef enum:  # What is known of a character's fold. Any other value is the folded character itself.
    NOT_ASKED = 0, VANISHES = -1, NEEDS_CONTEXT = -2


cdef inline uint64_t add_character(uint64_t total, uint32_t letter) noexcept nogil:
    return mix(total + letter + SEED)


cdef bint hash_folded(const uint8_t* text, int64_t length, int32_t* folds, fold, stands_alone,
                      uint64_t* out) except -1:
    """False if the text cannot be folded one character at a time."""
    cdef const uint8_t* end = text + length
    cdef uint64_t total = 0
    cdef uint32_t letter
    cdef int32_t last = 0, before = 0
    while text < end:
        letter = read_character(&text, end)
        if letter >> 16:
            return False
        if folds[letter] == NOT_ASKED:
            folded = fold(chr(letter))
            if len(folded) > 1 or not stands_alone(chr(letter)):
                folds[letter] = NEEDS_CONTEXT
            else:
                folds[letter] = ord(folded) if folded else VANISHES
        if folds[letter] == NEEDS_CONTEXT:
            return False
        if folds[letter] != VANISHES:
            before, last = last, folds[letter]
            total = add_character(total, last)
    out[0] = total
    return not (before == c"." and last == c"0")
