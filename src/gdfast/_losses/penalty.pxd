from gdfast._data.units cimport Units


cdef class Penalty:
    cdef readonly object l1, l2, bounds
    cdef readonly bint has_lasso, has_ridge, is_smooth, is_zero, is_uniform, has_free_columns
    cdef readonly double largest_l2
    cdef double uniform_l1, uniform_l2
    cdef const double[::1] each_l1, each_l2, lower, upper

    cdef void in_units(self, Units units, Py_ssize_t outputs, double* ridge,
                       double* lasso) noexcept nogil
    cdef void bounds_in_units(self, Units units, Py_ssize_t outputs, double* lower,
                              double* upper) noexcept nogil
    cdef void snap_to_bounds(self, double* coef) noexcept nogil
