"""The rounding that each column carries, judged by its values.

A column's *level* is the relative rounding error of its values, which sets the threshold of the
tests for rank. The dtype alone does not give it: a column that was rounded to float32 keeps that
error when it is cast to float64, and small whole numbers in float32 are exact. So the level is
inferred from the significant bits that the values use, and the dtype only settles doubtful cases.
"""
from libc.math cimport ilogb
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from gdfast._kernels.dispatch cimport kernels
from gdfast._kernels.table cimport Element, Layout, Matrix, Rows

from numpy import empty

EXACT = EXACT_LEVEL = 1e-13  # float64, with room for the rounding of a factorisation
SINGLE = SINGLE_LEVEL = 1e-7  # about the spacing of float32
HALF = 8e-4  # and of float16

cdef enum:
    HALF_BITS = 11
    SINGLE_BITS = 24
    FRACTION_BITS = 52  # float64 stores these after its exponent
    EXPONENT_BITS = 11
    EXPONENT_MASK = 2047
    EXPONENT_BIAS = 1023
    FEW_ROWS = 8  # among so many float16 values, one almost surely uses nine bits or more
    PLAIN_PLACES = 4  # binary places: halves to sixteenths occur in exact data

cdef int64_t LEADING_BIT = (<int64_t>1) << FRACTION_BITS


cdef inline void note(double value, Digits* digits) noexcept nogil:
    """Update a column's `Digits` with one value.

    A key has the position of the value's lowest set bit above its exponent. So the greatest key
    belongs to the value with the most significant bits, and the exponent breaks ties.
    """
    cdef int64_t pattern, significand, exponent, key
    if value == 0:
        return
    memcpy(&pattern, &value, sizeof(double))
    significand = pattern & (LEADING_BIT - 1) | LEADING_BIT
    exponent = (pattern >> FRACTION_BITS) & EXPONENT_MASK
    key = (LEADING_BIT - (significand & -significand)) << EXPONENT_BITS
    digits.largest = max(digits.largest, key + exponent)
    digits.smallest = max(digits.smallest, key + EXPONENT_MASK - exponent)


cdef void note_sparse_row(const Matrix* X, Py_ssize_t i, Digits* digits) noexcept nogil:
    cdef Py_ssize_t j, k
    for k in range(X.starts[i], X.starts[i + 1]):
        j = (<const int64_t*>X.columns)[k] if X.has_wide_columns else (<const int32_t*>X.columns)[k]
        if X.element == Element.FLOAT32:
            note((<const float*>X.data)[k], digits + j)
        else:
            note((<const double*>X.data)[k], digits + j)


cdef void scan(const Rows* rows, Py_ssize_t most_rows, Digits* digits, double* row) noexcept nogil:
    """Update each column's `Digits` from at most `most_rows` evenly spaced rows of positive weight.

    `row` is workspace for one dense row.
    """
    cdef const Matrix* X = &rows.X
    cdef Py_ssize_t i = 0, j, step = 1 + (X.n_rows - 1) // max(most_rows, 1)
    cdef Element element
    for j in range(X.n_cols):
        element = X.parts[j].element if X.layout == Layout.COLUMNS else X.element
        if element == Element.FLOAT32:
            digits[j].stored_bits = SINGLE_BITS
        elif element == Element.FLOAT16:
            digits[j].stored_bits = max(digits[j].stored_bits, HALF_BITS)
    while i < X.n_rows:
        if rows.weight != NULL and rows.weight[i] == 0:
            i += 1
            continue
        if X.layout == Layout.SPARSE:
            note_sparse_row(X, i, digits)
        else:
            kernels.read_row(X, i, row)
            for j in range(X.n_cols):
                note(row[j], digits + j)
        i += step


cdef inline int most_bits(const Digits* digits) noexcept nogil:
    return 1 + FRACTION_BITS - ilogb(LEADING_BIT - (digits.largest >> EXPONENT_BITS))


cdef inline int least_exponent(const Digits* digits) noexcept nogil:
    return EXPONENT_MASK - (digits.smallest & EXPONENT_MASK) - EXPONENT_BIAS


cdef double level_of(const Digits* digits) noexcept nogil:
    """Rounded values use all the bits of their type, whatever their magnitude.

    Exact values, such as counts or halves, are multiples of one unit, so only the largest of them
    can use all the bits. `top` and `bottom` are the greatest and least exponents among the values
    with the most bits, and `places` is the number of binary places of the least.
    """
    cdef int bits = most_bits(digits), top = (digits.largest & EXPONENT_MASK) - EXPONENT_BIAS
    cdef int bottom = least_exponent(digits), places = bits - 1 - bottom
    cdef int precision = HALF_BITS if bits <= HALF_BITS else SINGLE_BITS
    cdef bint is_rounded, is_stored = digits.stored_bits == precision
    if not precision - 1 <= bits <= precision:  # a few values may all end in a zero bit
        return EXACT
    if precision == HALF_BITS and not is_stored:
        # Exact data often has about 11 bits, so require full precision over three exponents.
        is_rounded = bits == precision and top - bottom >= 2 and places > 0
    else:
        is_rounded = (
            bits == precision and top > bottom  # full precision at more than one exponent
            or places > PLAIN_PLACES
            or is_stored and top >= precision)  # the type cannot hold every whole number this large
    if not is_rounded:
        return EXACT
    return HALF if precision == HALF_BITS else SINGLE


cdef double coarsest_level(const Rows* rows, Digits* digits, double* row) noexcept nogil:
    """A bound on the levels: that of float32, unless in a few rows some column looks like float16.

    The last two arguments are workspace.
    """
    cdef Py_ssize_t j
    cdef int bits
    memset(digits, 0, rows.X.n_cols * sizeof(Digits))
    scan(rows, FEW_ROWS, digits, row)
    for j in range(rows.X.n_cols):
        bits = most_bits(digits + j)
        if digits[j].stored_bits == HALF_BITS or (
                HALF_BITS - 2 <= bits <= HALF_BITS and least_exponent(digits + j) < bits - 1):
            return HALF
    return SINGLE


def levels_of(const int64_t[:, ::1] digits):
    """Each column's level, from what `Data.digits` found."""
    cdef double[::1] out
    cdef Py_ssize_t j
    out = levels = empty(digits.shape[0])
    for j in range(digits.shape[0]):
        out[j] = level_of(<const Digits*>&digits[j, 0])
    return levels
