cdef inline double allowed_gap(double tol, double optimum, double baseline) noexcept nogil:
    """How far above the optimum `tol` lets a run end. Each test adds its own floor for rounding.

    A near-perfect fit is judged against 1e-8 of the intercept-only objective, and not its own.
    """
    return tol * max(optimum, 1e-8 * baseline)
