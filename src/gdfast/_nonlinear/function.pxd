from gdfast._nonlinear.callbacks cimport Callback
from gdfast._nonlinear.scales cimport Scales
from gdfast._solvers.objective cimport Objective, Point


cdef inline double central_step() noexcept nogil:
    """The cube root of epsilon, which balances rounding against truncation."""
    return 6e-6


cdef class Function(Objective):
    cdef readonly Callback fun, grad, hess
    cdef Scales scales
    cdef readonly bint has_gradient
    cdef bint is_combined  # `fun` returns the gradient with the value
    cdef bint is_fourth_order  # differences spend three times the calls, to be more accurate
    cdef readonly Py_ssize_t n_gradients
    cdef Py_ssize_t n_omitted  # the last variables, whose differences a half Hessian does not need
    cdef const double* is_skipped  # NULL, or the variables that the present Hessian leaves out
    cdef bint levels_off  # the last differences of gradients went one way, and flattened there
    cdef double* steps  # for each variable, the step of the differences of values
    cdef double* kept_steps
    cdef double* is_one_sided  # in the last Hessian, the curvature was mostly on one side
    cdef double* shifted  # the argument for differences of gradients
    cdef double* inner  # the argument for differences of values
    cdef double* ahead
    cdef double* behind
    cdef double precision, hessian_error  # the relative errors of values and of Hessians
    cdef double noisy_value  # `absolute_noise` is the rounding of a value of this size, unless 0
    cdef double lowest_seen  # by the differences under way
    cdef double fall_beside  # how much lower they got, where the noise was last measured
    cdef double deadline

    cdef double value_at(self, const double* x) except? -1 nogil
    cdef int gradient_at(self, const double* x, double* gradient) except -1 nogil
    cdef int measure_noise(self, const Point* point) except -1 nogil
    cdef int hessian(self, const Point* point, const double* is_skipped,
                     double* H) except -1 nogil
    cdef int forward_hessian(self, const Point* point, const double* is_skipped,
                             double* H) except -1 nogil
