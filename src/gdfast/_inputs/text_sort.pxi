# A radix sort of distinct texts, from their first byte to their last.

# `word` has eight bytes of a text, with the first in its top byte. Each is raised by one, which
# UTF-8 has room for, so that zero can mark the end of the text.
cdef struct Key:
    uint64_t word
    int64_t code

cdef enum:
    FEW_KEYS = 24  # So few are sorted by insertion.


cdef void sort_texts(const uint64_t* store, const int64_t* places, Key* keys, Key* spare,
                     Py_ssize_t n, Py_ssize_t depth) noexcept nogil:
    """Sort texts that share their first `depth` bytes.

    The loop goes on with the largest bucket, so the calls nest at most log2(n) deep.
    """
    cdef Py_ssize_t[257] starts
    cdef Py_ssize_t byte, size, largest
    while n > 1:
        if depth % 8 == 0:
            read_words(store, places, keys, n, depth)
        if n <= FEW_KEYS:
            sort_by_insertion(store, places, keys, n)
            return
        distribute(keys, spare, n, 56 - 8 * (depth % 8), starts)
        depth, largest = depth + 1, 1
        for byte in range(2, 256):
            if starts[byte + 1] - starts[byte] > starts[largest + 1] - starts[largest]:
                largest = byte
        for byte in range(1, 256):  # Only one of these texts can have ended.
            size = starts[byte + 1] - starts[byte]
            if size > 1 and byte != largest:
                sort_texts(store, places, keys + starts[byte], spare, size, depth)
        keys, n = keys + starts[largest], starts[largest + 1] - starts[largest]


cdef void read_words(const uint64_t* store, const int64_t* places, Key* keys, Py_ssize_t n,
                     Py_ssize_t depth) noexcept nogil:
    cdef const Record* record
    cdef uint64_t word
    cdef Py_ssize_t i, k
    for i in range(n):
        prefetch(places + keys[min(i + 32, n - 1)].code)
        prefetch(store + places[keys[min(i + 16, n - 1)].code])
        record, word = <const Record*>(store + places[keys[i].code]), 0
        for k in range(depth, depth + 8):
            word = word << 8 | (<uint8_t>(text_of(record)[k] + 1) if k < record.length else 0)
        keys[i].word = word


cdef void distribute(Key* keys, Key* spare, Py_ssize_t n, int shift,
                     Py_ssize_t* starts) noexcept nogil:
    """Sort by one byte of the words. The keys with the byte b then begin at `starts[b]`."""
    cdef Py_ssize_t[256] counts
    cdef Py_ssize_t i, byte
    memset(counts, 0, sizeof(counts))
    for i in range(n):
        counts[keys[i].word >> shift & 255] += 1
    starts[0] = 0
    for byte in range(256):
        starts[byte + 1] = starts[byte] + counts[byte]
    if counts[keys[0].word >> shift & 255] == n:
        return
    memcpy(counts, starts, sizeof(counts))
    for i in range(n):
        byte = keys[i].word >> shift & 255
        spare[counts[byte]] = keys[i]
        counts[byte] += 1
    memcpy(keys, spare, n * sizeof(Key))


cdef inline bint precedes(const uint64_t* store, const int64_t* places, Key first,
                          Key second) noexcept nogil:
    cdef const Record* a
    cdef const Record* b
    cdef int order
    if first.word != second.word:
        return first.word < second.word
    a, b = <const Record*>(store + places[first.code]), <const Record*>(store + places[second.code])
    order = memcmp(text_of(a), text_of(b), min(a.length, b.length))
    return order < 0 if order else a.length < b.length


cdef void sort_by_insertion(const uint64_t* store, const int64_t* places, Key* keys,
                            Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i, k
    cdef Key key
    for i in range(1, n):
        key, k = keys[i], i
        while k and precedes(store, places, key, keys[k - 1]):
            keys[k] = keys[k - 1]
            k -= 1
        keys[k] = key
