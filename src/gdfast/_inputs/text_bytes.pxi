# Texts as UTF-8: packing, reading and hashing them.

ctypedef fused character:  # Of a NumPy array of bytes, which count as Latin-1, or of strings.
    uint8_t
    uint32_t


def pack_objects(list values):
    """The data and the offsets, or None unless every value is a string that UTF-8 can hold."""
    cdef uint8_t[::1] data = empty(16 * len(values) + 1, uint8)
    cdef int64_t[::1] offsets = zeros(len(values) + 1, int64)
    cdef const char* text
    cdef Py_ssize_t i, length, end = 0
    for i, value in enumerate(values):
        if type(value) is not str:
            return None
        try:
            text = PyUnicode_AsUTF8AndSize(value, &length)
        except UnicodeEncodeError:
            return None
        if end + length >= data.shape[0]:
            data = with_room(data.base, end, length + 1)
        memcpy(&data[end], text, length)
        end += length
        offsets[i + 1] = end
    return data.base, offsets.base


def pack_characters(const character[:, ::1] rows):
    """The data and the offsets of a NumPy text array, whose rows are padded with zeros."""
    cdef uint8_t[::1] data = empty(4 * rows.shape[0] * rows.shape[1] + 1, uint8)
    cdef int64_t[::1] offsets = zeros(rows.shape[0] + 1, int64)
    cdef uint8_t* out = &data[0]
    cdef const character* row
    cdef uint32_t bits
    cdef Py_ssize_t i, j, length, width = rows.shape[1]
    with nogil:
        for i in range(rows.shape[0]):
            row, length, bits = &rows[i, 0], width, 0
            while length and not row[length - 1]:
                length -= 1
            for j in range(length):
                out[j] = <uint8_t>row[j]
                bits |= row[j]
            if bits < 0x80:
                out += length
            else:
                for j in range(length):
                    out = write_character(out, row[j])
            offsets[i + 1] = out - &data[0]
    return data.base, offsets.base


cdef inline uint8_t* write_character(uint8_t* out, uint32_t letter) noexcept nogil:
    cdef int k, more = (letter >= 0x80) + (letter >= 0x800) + (letter >= 0x10000)
    out[0] = <uint8_t>((0xFF80 >> more if more else 0) | letter >> 6 * more)
    for k in range(more):
        out[1 + k] = 0x80 | letter >> 6 * (more - 1 - k) & 0x3F
    return out + 1 + more


cdef inline uint32_t read_character(const uint8_t** text, const uint8_t* end) noexcept nogil:
    """It moves the text on to the next character."""
    cdef uint32_t letter = text[0][0]
    cdef int _, more = (letter >= 0xC0) + (letter >= 0xE0) + (letter >= 0xF0)
    text[0] += 1
    if more:
        letter &= 0x3F >> more
        for _ in range(min(more, end - text[0])):
            letter = letter << 6 | text[0][0] & 0x3F
            text[0] += 1
    return letter


cdef inline uint64_t mix(uint64_t z) noexcept nogil:
    z *= 0x9E3779B97F4A7C15ULL
    return z ^ z >> 32


cdef inline uint64_t hash_of(const uint8_t* text, int64_t length) noexcept nogil:
    """The last word overlaps the one before it, so that no read goes beyond the text."""
    cdef uint64_t word = 0, total = mix(SEED + length)
    cdef uint32_t low, high
    cdef int64_t k
    if length >= 8:
        for k in range((length - 1) // 8):
            memcpy(&word, text + 8 * k, 8)
            total = mix(mix(total ^ word))
        memcpy(&word, text + length - 8, 8)
    elif length >= 4:
        memcpy(&low, text, 4)
        memcpy(&high, text + length - 4, 4)
        word = <uint64_t>high << 32 | low
    elif length:
        word = text[0] | text[length // 2] << 8 | text[length - 1] << 16
    return mix(mix(total ^ word))
