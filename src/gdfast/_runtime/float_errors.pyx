"""Silence NumPy's warnings about points that gdfast chose. Its errors, if asked for, stay."""
cimport cython

from contextvars import Context

import numpy as np

# NumPy 2 keeps its handling of errors in a context variable, which shows in an empty context once
# it is set. To swap that value takes a tenth of the time of `errstate`, which small solves notice.
context = Context()
context.run(np.seterr, **np.geterr())
cdef object handling = next(iter(context)) if len(context) == 1 else None
cdef tuple last_pair = (None, None)  # the user's latest handling, and its quiet form


@cython.final
cdef class _Swap:
    """A context in which the variable has this value."""
    cdef object value, token

    def __enter__(self):
        self.token = handling.set(self.value)

    def __exit__(self, *details):
        handling.reset(self.token)


def quiet_trials():
    """A context, for one use."""
    global last_pair
    cdef _Swap swap
    if handling is None:
        return without_warnings()
    pair, current = last_pair, handling.get()
    if pair[0] is not current:
        with without_warnings():
            pair = last_pair = current, handling.get()
    swap = _Swap.__new__(_Swap)
    swap.value = pair[1]
    return swap


cdef object without_warnings():
    return np.errstate(**{kind: "ignore" for kind, mode in np.geterr().items() if mode == "warn"})
