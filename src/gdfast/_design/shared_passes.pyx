"""Passes that serve several models of the same X, which is then read only once."""
from gdfast._design.rows cimport ScaledRows
from gdfast._kernels.dispatch cimport kernels
from gdfast._kernels.table cimport Pass, PassKind
from gdfast._linalg.vectors cimport add_scaled, dot
from gdfast._runtime.memory cimport Arena

from numpy import empty


def evaluate_together(ScaledRows shared not None, list models, const double[:, ::1] points):
    """Each model's mean loss and gradient at its row of `points`, all in its own units.

    A model is `ScaledRows` with one output and the X of `shared`, but with its own targets, weights
    and units. The pass centres X as `shared` does, so no model's centres may be far from those.
    """
    cdef Py_ssize_t c, j, count = len(models), width = shared.width
    cdef Arena arena = Arena.__new__(Arena)
    cdef Pass* tasks = <Pass*>arena.block(count * sizeof(Pass) // sizeof(double) + 1)
    cdef double* coef = arena.vector(count * width)
    cdef double* shifts = arena.block(count * width)  # Each model's centres, less the shared ones.
    cdef double* sums = arena.block(1 + count * (width + 1))
    cdef double* own
    cdef double[:, ::1] gradients = empty((count, width))
    cdef double[::1] values = empty(count)
    cdef ScaledRows model
    for c, model in enumerate(models):
        tasks[c].rows, tasks[c].scaling, own = model.view, model.scaling, coef + c * width
        for j in range(width):
            shifts[c * width + j] = model.units.centres[j] - shared.units.centres[j]
        model.unscale(&points[c, 0], own)
        own[0] -= dot(shifts + c * width, own, width)
    run_for_outputs(shared, PassKind.MODELS, count, coef, tasks, NULL, sums)
    for c, model in enumerate(models):
        own = sums + 1 + c * width
        add_scaled(-own[0], shifts + c * width, own, width)
        for j in range(width):
            gradients[c, j] = own[j] * model.units.scales[j] * model.per_weight
        gradients[c, 0] *= model.fit_intercept
        values[c] = sums[1 + count * width + c] * model.per_weight
    return values.base, gradients.base


def column_products(ScaledRows rows not None, const double[:, ::1] slopes):
    """For each row of `slopes`, which has a value per row of X, the gradient that it gives."""
    cdef Py_ssize_t c, j, count = slopes.shape[0], width = rows.width
    cdef Arena arena = Arena.__new__(Arena)
    cdef double* sums = arena.block(1 + count * width)
    cdef double[:, ::1] gradients = empty((count, width))
    run_for_outputs(rows, PassKind.COLUMN_PRODUCTS, count, NULL, NULL, <double*>&slopes[0, 0], sums)
    for c in range(count):
        for j in range(width):
            gradients[c, j] = sums[1 + c * width + j] * rows.units.scales[j]
        gradients[c, 0] *= rows.fit_intercept
    return gradients.base


cdef int run_for_outputs(ScaledRows rows, PassKind kind, Py_ssize_t count, const double* coef,
                         const Pass* models, double* slopes, double* sums) except -1:
    cdef Pass task
    task.kind, task.single, task.rows, task.scaling = kind, False, rows.view, rows.scaling
    task.rows.loss.outputs, task.coef, task.models, task.per_row = count, coef, models, slopes
    with nogil:
        kernels.configure(&task)
        return rows.data.reducer.run(&task, sums)
