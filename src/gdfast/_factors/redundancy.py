"""Which levels of the eliminated factors are redundant, so that they can be held at zero.

Two factors split their levels into connected components, in which rows link one level with another.
Within each, the effects of one factor can rise as those of the other fall. Nothing else is
redundant unless there is a third factor, and then only linear algebra can tell.
"""

import numpy as np

from gdfast._factors.layout import Layout, Products
from gdfast._factors.level_system import LevelSystem
from gdfast._types import Array, Floats

_MOST_FACTORED = 3000  # The rank of more levels would take seconds, and cubic time.
_ROUNDING = 1e-11  # A smaller share of a level's weight is left of it only by rounding.


def hold_redundant_levels(
    layout: Layout, products: Products, ridge: Floats, is_held: Array
) -> bool:
    """Mark their coordinates in `is_held`, and return whether that is certain to be all."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    a, n = layout.n_first, layout.n_levels
    is_held[:n] |= products.diagonal + ridge[:n] == 0
    free = [span for span in layout.spans if not ridge[span].any()]
    if ridge[:a].any() or len(free) < 2:
        return len(free) < 2 or _hold_by_factoring(layout, products, ridge, is_held)
    for span in free[1:]:
        links = products.pairs[:, span.start - a : span.stop - a]
        links.eliminate_zeros()
        size, levels = sum(links.shape), np.r_[:a, span]
        starts = np.r_[links.indptr, np.full(links.shape[1], links.nnz)]
        graph = csr_array((links.data, links.indices + a, starts), (size, size))
        count, components = connected_components(graph, directed=False)
        # A component that has a level at zero already cannot shift.
        is_fixed = np.bincount(components, is_held[levels], count) > 0
        found, first = np.unique(components[a:], return_index=True)
        is_held[span.start + first[~is_fixed[found]]] = True
    return len(free) < 3 or _hold_by_factoring(layout, products, ridge, is_held)


def _hold_by_factoring(layout: Layout, products: Products, ridge: Floats, is_held: Array) -> bool:
    """Mark the levels that a pivoted Cholesky factor leaves over. False if there are too many."""
    from scipy.linalg.lapack import dpstrf

    a, n = layout.n_first, layout.n_levels
    if n - a > _MOST_FACTORED:
        return False
    diagonal = products.diagonal + ridge[:n]
    inverse = np.divide(1, diagonal[:a], out=np.zeros(a), where=~is_held[:a])
    system = LevelSystem(diagonal[a:], products.mixed, products.pairs, inverse, is_held[a:n], 1)
    if len(places := a + np.flatnonzero(system.is_free)):
        scale = diagonal[places] ** -0.5
        matrix = system.matrix.toarray() * scale * scale[:, None]
        # The damping adds to each pivot for every level that takes part in its dependency.
        matrix[np.diag_indices(len(places))] -= system.pivots[places - a] * scale**2 - 1
        _, order, rank, _ = dpstrf(matrix, _ROUNDING)
        is_held[places[order[rank * (matrix.diagonal().max() > _ROUNDING) :] - 1]] = True
    return True
