"""What Hessians and preconditioners cost, beside the products of conjugate gradients."""

from typing import NamedTuple

import numpy as np

from gdfast._linear.problem import Problem
from gdfast._runtime.resources import memory_limit

HESSIANS_PER_FIT = 2  # Products get the time of so many Hessians before those take over.
_SMALL_BLOCKS = 1 << 22  # Blocks with so many entries in all are allowed for an X of any size.
_READING = 20  # A pass from disk or over a cluster takes about so many ns for each entry.
_LEAST_SQUARES_HESSIANS = 0.5  # Its one Hessian is quicker to form than a weighted one.
# The formulas were fitted to many classes. With few outputs and a large X, a product takes so many
# times as long: dense rows wait for memory, and sparse ones gather few coefficients.
_DENSE_PRODUCT, _SPARSE_PRODUCT = 2, 0.3
_MOST_ENTRIES = 1 << 26  # A larger Hessian, or copy of wide rows, takes over half a gigabyte.
_BYTES_PER_ENTRY = 128  # Its working copies must leave half of the memory free.


class Costs(NamedTuple):
    """The time that each takes, factors included, counted in products with the Hessian.

    They come from formulas, which were fitted to timings, so that every run chooses alike.
    """

    pooled: float
    separate: float
    whole: float

    @classmethod
    def of(cls, problem: Problem) -> "Costs":
        data, classes, width = problem.data, problem.family.outputs, problem.width
        n, entries = data.n_rows, data.entries_per_row
        if data.is_sparse:
            product = n * (3 * entries + classes * (0.2 * entries + 1))
            gram = n * (entries + 3) * entries / 2
            gradient = n * classes * (entries + 1)
        else:
            product = n * (0.2 * entries + classes * (0.07 * entries + 0.8))
            gram = n * (2 + 0.1 * entries + (entries + 8) ** 2 / 220)
            gradient = 0.7 * product
        reading = 0 if data.is_in_memory else _READING * n * entries
        factor = width**3 / 20 + 20 * width**2 + 2e4
        whole = max(classes * (classes - 1) / 2, 1) * gram + problem.size**3 / 20
        if (rows := data.n_weighted) < width:  # The Hessian is formed within the span of the rows.
            whole = rows * width * (rows / 50 + 5) + (rows * classes) ** 3 / 20
        work = gram + 3 * factor, classes * (gram + factor), whole
        found = cls(*((gradient + part + reading) / (product + reading) for part in work))
        # The blocks exist about five times over, as sums and as factors.
        fits = classes * width**2 <= max(_SMALL_BLOCKS, n * entries / 50)
        return found if fits else found._replace(separate=np.inf)


def affordable_products(problem: Problem) -> float:
    """So many products take as long as the Hessians of a fit. Infinity if those are too large."""
    entries = min(problem.data.n_weighted * problem.family.outputs, problem.size) * problem.size
    if entries > min(_MOST_ENTRIES, memory_limit() / _BYTES_PER_ENTRY):
        return np.inf
    hessians = _LEAST_SQUARES_HESSIANS if problem.family.is_quadratic else HESSIANS_PER_FIT
    product = _SPARSE_PRODUCT if problem.data.is_sparse else _DENSE_PRODUCT
    return hessians * Costs.of(problem).whole / product
