"""The kernels of one CPU level. The parts share one C file so that they inline into each other."""
from cpython.pycapsule cimport PyCapsule_New
from libc.math cimport INFINITY, NAN, ldexp, sqrt
from libc.stdint cimport (
    int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)
from libc.string cimport memcpy, memset

from gdfast._kernels.table cimport (
    Element, Kernels, Layout, Loss, Matrix, Pass, PassKind, Rows, Rule, RuleKind, Scaling, Sweep,
    TargetSums,
)

include "vectors.pxi"
include "convert.pxi"
include "elementary.pxi"
include "losses.pxi"
include "products.pxi"
include "many_outputs.pxi"
include "packed_outputs.pxi"
include "sparse.pxi"
include "gradient.pxi"
include "sparse_outputs.pxi"
include "sparse_classes.pxi"
include "exact.pxi"
include "moments.pxi"
include "narrow.pxi"
include "gram.pxi"
include "cholesky.pxi"
include "rules.pxi"
include "sweep.pxi"
include "four_rows.pxi"
include "visits.pxi"
include "sparse_sweep.pxi"


cdef void configure(Pass* task) noexcept nogil:
    task.table_size = 0
    if task.kind == PassKind.EXACT_GRADIENT:
        configure_exact_gradient(task)
    elif task.kind == PassKind.COLUMN_PRODUCTS and task.rows.X.layout == Layout.SPARSE:
        configure_sparse_outputs(task)
    elif has_sparse_classes(task):
        configure_sparse_classes(task)
    elif task.kind == PassKind.MOMENTS and task.rows.X.layout == Layout.SPARSE:
        configure_sparse_moments(task)
    elif task.kind == PassKind.MOMENTS:
        configure_moments(task)
    elif task.kind in (PassKind.GRAM, PassKind.HESSIAN, PassKind.SCATTER) or has_blocks(task):
        configure_gram(task)
    else:
        configure_gradient(task)


cdef Kernels kernels = Kernels(
    lanes=LANES,
    configure=configure,
    interleave=interleave,
    entries_per_row=entries_per_row,
    summarise=summarise,
    read_row=read_row,
    uncentre=uncentre,
    update=update,
    sweep_scratch=sweep_scratch,
    sweep_slice=sweep_slice,
    sweep=sweep,
    finish_batch=finish_batch,
    evaluate_visits=evaluate_visits,
    shuffle=shuffle_part,
    dot=dot,
    add_scaled=add_scaled,
    multiply=multiply,
    add_rows=add_rows,
    add_squares=add_squares,
    eliminate=eliminate,
)
table = PyCapsule_New(&kernels, b"gdfast.kernels", NULL)
