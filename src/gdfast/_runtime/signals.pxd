from cpython.exc cimport PyErr_CheckSignals
from cpython.time cimport monotonic


cdef inline bint is_due(double* deadline) noexcept nogil:
    """True about every 40 ms, which is often enough for Ctrl-C and makes taking the GIL cheap.

    A deadline of zero starts the clock.
    """
    cdef double now = monotonic()
    cdef bint due = 0 < deadline[0] <= now
    if due or deadline[0] == 0:
        deadline[0] = now + 0.04
    return due


cdef inline int check_signals(double* deadline) except -1 nogil:
    if is_due(deadline):
        with gil:
            PyErr_CheckSignals()
    return 0
