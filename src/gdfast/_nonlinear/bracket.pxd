from gdfast._nonlinear.equations cimport Equations, Verdict
from gdfast._solvers.monitor cimport Monitor


cdef int close_in(Equations equation, Verdict verdict, Monitor monitor, double other_x,
                  double other_value) except -1 nogil
