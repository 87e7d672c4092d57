from gdfast._nonlinear.callbacks cimport Callback
from gdfast._nonlinear.scales cimport Scales
from gdfast._solvers.objective cimport Objective, Point


cdef inline double central_step() noexcept nogil:
    """The cube root of epsilon, which balances rounding against truncation."""
    return 6e-6


cdef class Function(Objective):
    cdef readonly Callback fun, grad, hess
    cdef Scales scales
    cdef readonly bint is_combined, has_gradient
    cdef bint is_fourth_order  # differences spend three times the calls, to be more accurate
    cdef readonly Py_ssize_t n_gradients
    cdef Py_ssize_t n_spared  # the last variables, whose differences are not needed just now
    cdef double* shifted
    cdef double* inner
    cdef double* steps
    cdef double* kept_steps
    cdef double* is_lopsided  # the last Hessian's differences for the variable are doubtful
    cdef double* ahead
    cdef double* behind
    cdef double precision, hessian_error, deadline

    cdef double value_at(self, const double* x) except? -1 nogil
    cdef int gradient_at(self, const double* x, double* gradient) except -1 nogil
    cdef double estimate_noise(self, const double* x) except -1 nogil
    cdef void use_precision(self, double precision) noexcept nogil
    cdef int differentiate(self, const double* x, double value, double* gradient) except -1 nogil
    cdef double partial(self, const double* x, double value, Py_ssize_t j) except? -1 nogil
    cdef double extrapolate(self, const double* x, Py_ssize_t j, double h, double slope,
                            double error) except? -1 nogil
    cdef double secant(self, const double* x, Py_ssize_t j, double h) except? -1 nogil
    cdef int hessian(self, const Point* point, double* H) except -1 nogil
    cdef int check_scale(self, const Point* point, Py_ssize_t j) except -1 nogil
    cdef int hessian_row(self, const Point* point, Py_ssize_t j, double* row) except -1 nogil
