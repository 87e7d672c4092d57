from gdfast._kernels.table cimport Kernels

cdef const Kernels* kernels
