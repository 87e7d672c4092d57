"""What the kernels take and offer. Every CPU level fills in the same table.

A *padded* vector comes from `Arena.vector`: its entry 1 starts a cache line, and zeros lie on
both sides, so kernels run over whole registers. Entry 0 belongs to the intercept.
"""
from libc.stdint cimport int64_t, uint64_t


cdef enum Element:
    FLOAT64, FLOAT32, FLOAT16, LONG_DOUBLE
    INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64, BOOLEAN

cdef enum Layout:
    ROW_MAJOR  # native floats with contiguous rows, read in place
    COLUMN_MAJOR  # native floats with contiguous columns, read in place
    CONVERTED  # anything else, converted block by block
    COLUMNS  # separate vectors, each a Matrix of one column in `parts`
    SPARSE  # compressed rows: `data` holds the values, and the strides are zero

cdef struct Matrix:
    const char* data
    Py_ssize_t n_rows, n_cols
    Py_ssize_t row_stride, col_stride, item_size  # in bytes
    Element element
    bint swapped
    Layout layout
    const Matrix* parts
    const int64_t* starts
    const void* columns
    bint has_wide_columns  # 64-bit indices

cdef struct Traits:  # `Family` explains them.
    bint is_quadratic, is_residual, is_robust, has_dispersion, has_classes, has_proportions
    bint has_counts, has_unit_information, is_canonical, is_custom
    double lower_limit, upper_limit, curvature_span, variance_share

cdef struct Loss:
    int kind  # which terms the kernels use; see `losses.pxi`
    Py_ssize_t outputs  # predictions per row; each has an intercept and coefficients, in turn
    double delta  # the threshold of a robust loss, in the solver's units
    # Beyond delta the true curvature is zero. Hessians get this share of delta / |residual| there,
    # so 1 gives the steps of reweighted least squares and 0 those of Newton's method.
    double tail_curvature
    Traits traits
    double parameter  # any other number that the terms read
    # A loss in NumPy has no kernel terms. A pass reads its rows' values, slopes and curvatures from
    # three planes in `given`, and a sweep has `find_slopes` replace n predictions by their slopes.
    const double* given
    void (*find_slopes)(void* owner, const double* y, double* z, Py_ssize_t n) noexcept nogil
    void* owner

cdef struct Rows:
    Matrix X
    const double* y
    const double* offset  # or NULL
    const double* weight  # NULL for equal weights
    double weight_scale  # a power of two that brings the sum of the weights near 1
    Loss loss

cdef struct TargetSums:  # of the targets of the rows with some weight
    double low, high
    double total, fractional  # the weighted sums of y and of y * (1 - y)

# The affine change from the user's numbers to the solver's.
cdef struct Scaling:
    const double* centre  # padded; column j is read as (x - centre[1 + j]) * scale[1 + j]
    const double* scale
    const double* stored_centre  # or NULL; `centre` for sparse columns that have no gaps, else 0
    double y_centre, y_factor  # y is read as (y - y_centre) * y_factor, a power of two


cdef enum PassKind:
    GRADIENT  # result: the loss, then the gradient for the centred, unscaled columns
    EXACT_GRADIENT  # the same for least squares, in double-double arithmetic
    HESSIAN_TIMES  # the same layout, with the Hessian times `direction` for the gradient
    PREDICTIONS  # `per_row` gets a plane of n values per output; the result is their sum
    ROW_TERMS  # likewise, with planes of slopes and then of curvatures (see `apply_loss`)
    INFORMATION  # likewise, with the weighted expected curvatures
    MODELS  # result: the GRADIENT with an output for each of `models`, and then each one's loss
    COLUMN_PRODUCTS  # result: the GRADIENT that the planes of slopes in `per_row` give
    MOMENTS  # result: the weighted sums of the columns [1, X], their squares, products with y, y^2
    GRAM  # result: the square of weighted products of the columns [1, X, y]
    HESSIAN  # result: the GRADIENT, then a GRAM weighted by curvature, or one per pair of classes
    SCATTER  # for one output; likewise, with the GRAM weighted by the squares of the slopes
    # These give the Hessian's diagonal blocks. Class k weights a row by p_k * (1 - p_k).
    CLASS_BLOCKS  # result: a GRADIENT with those weights for slopes, then a GRAM for each class
    POOLED_BLOCKS  # likewise, with only the sum of those GRAMs

# A sum over rows. `run` adds some rows to `sums`, which starts at zero, `merge` adds two such sums,
# and `finish` turns the total into the result that `PassKind` describes.
cdef struct Pass:
    PassKind kind
    bint single  # multiply the columns in float32
    Rows rows
    Scaling scaling
    const double* coef  # padded; for the centred, unscaled columns
    const double* direction  # likewise
    double* per_row
    const Pass* models  # for MODELS: the targets, weights and loss of each output
    # Set by `configure`:
    Py_ssize_t sums_size, scratch_size, block_rows
    Py_ssize_t table_size  # unless 0, `coef` and `direction` must be tables from `interleave`
    double row_cost  # rough nanoseconds per row; a formula, so that the chunks are repeatable
    void (*run)(const Pass*, Py_ssize_t start, Py_ssize_t stop, double* sums,
                double* scratch) noexcept nogil
    void (*merge)(double* sums, const double* more, Py_ssize_t size) noexcept nogil
    void (*finish)(const Pass*, const double* sums, double* result) noexcept nogil


cdef enum RuleKind:
    DESCENT, MOMENTUM, NESTEROV, ADAM

cdef struct Rule:
    RuleKind kind
    double rate
    double momentum  # Adam's beta1
    double gain  # the gradient's share of the velocity: 1, or 1 - momentum when dampened
    double beta2, epsilon
    double momentum_power, beta2_power  # for Adam's bias correction
    int64_t steps
    double* velocity  # padded, as are the next two
    double* squares  # Adam's; under an l1 penalty, Nesterov's point before its look ahead
    double* average  # NULL unless the iterates are averaged
    const double* l1  # padded strength per parameter, or NULL
    const double* lower  # the padded bounds, or NULL; they need an `l1`, which may be zeros
    const double* upper

# Stochastic steps over rows. It may stop after any row: an unfinished batch waits in `gradient`.
cdef struct Sweep:
    Rows rows
    Scaling scaling  # with NULL vectors for the user's own units
    const int64_t* order  # NULL for the stored order
    Py_ssize_t n_visits, batch_size
    double mean_weight
    bint summed, fit_intercept
    bint has_uneven_penalty  # the ridge differs from column to column
    const double* penalty  # padded ridge strength per parameter, or NULL
    const double* anchor  # padded, or NULL; SVRG subtracts each row's gradient at this point
    const double* drift  # padded, or NULL; the full gradient there, which SVRG adds back
    double* gradient  # padded
    Py_ssize_t waiting  # the rows in `gradient`
    double* scratch
    double* slopes  # sparse rows: those of the waiting rows, which are not yet in `gradient`
    const double* rarity  # sparse SVRG: 1 / the share of the visits that have each column


cdef struct Kernels:
    int lanes
    void (*configure)(Pass*) noexcept nogil
    void (*interleave)(const Pass*, const double* coef, double* table) noexcept nogil
    double (*entries_per_row)(const Matrix*) noexcept nogil
    void (*summarise)(const Rows*, TargetSums*) noexcept nogil
    void (*read_row)(const Matrix*, Py_ssize_t row, double* out) noexcept nogil
    void (*uncentre)(const Scaling*, const double* coef, Py_ssize_t d,
                     double* high, double* low) noexcept nogil

    void (*update)(Rule*, double* x, const double* gradient, Py_ssize_t size) noexcept nogil
    Py_ssize_t (*sweep_scratch)(const Rows*) noexcept nogil
    Py_ssize_t (*sweep_slice)(const Sweep*, const Rule*) noexcept nogil
    void (*sweep)(Sweep*, Rule*, double* x, Py_ssize_t start, Py_ssize_t stop) noexcept nogil
    void (*finish_batch)(Sweep*, Rule*, double* x) noexcept nogil
    double (*evaluate_visits)(const Sweep*, const double* x, double* gradient, Py_ssize_t start,
                              Py_ssize_t stop) noexcept nogil
    void (*shuffle)(int64_t* order, Py_ssize_t n, Py_ssize_t start, Py_ssize_t stop,
                    uint64_t* state) noexcept nogil

    double (*dot)(const double* a, const double* b, Py_ssize_t n) noexcept nogil
    void (*add_scaled)(double a, const double* x, double* y, Py_ssize_t n) noexcept nogil
    void (*multiply)(const double* A, Py_ssize_t stride, Py_ssize_t m, Py_ssize_t n,
                     const double* x, double* out) noexcept nogil
    void (*add_rows)(const double* A, Py_ssize_t stride, Py_ssize_t m, Py_ssize_t n,
                     const double* weights, double* out) noexcept nogil
    void (*add_squares)(const double* A, Py_ssize_t stride, Py_ssize_t m, Py_ssize_t n,
                        double* out) noexcept nogil
    void (*eliminate)(double* A, Py_ssize_t stride, Py_ssize_t size, Py_ssize_t start,
                      Py_ssize_t stop, double* pivots) noexcept nogil
