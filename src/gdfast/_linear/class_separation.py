"""The check for separation in a model whose steps come from `ClassBlocks`."""

import numpy as np

from gdfast._design.geometry import Geometry
from gdfast._linear.gains import Iterate
from gdfast._linear.newton_step import ClassStep
from gdfast._linear.preconditioners import Block
from gdfast._linear.separation import SeparationCheck
from gdfast._linear.separation_search import search_direction
from gdfast._types import Floats


class ClassSeparationCheck(SeparationCheck):
    """The steps are inexact, so it has no `geometry`. That of the `columns` helps its search.

    If it `may_factor` a matrix as large as the Hessian, it finds the null space outright.
    """

    columns: Geometry
    may_factor: bool
    step: ClassStep

    def _sees_every_direction(self) -> bool:
        return self.step.sees_every_direction()

    def _search(self, at: Iterate, step: Floats) -> "Floats | None":
        if self.may_factor:
            return self._within_null_space(self.columns, at, step)
        W = self.columns.whitener.matrix
        _, lengths, axes = np.linalg.svd(W[W.any(axis=1)], full_matrices=False)
        block = Block(np.arange(self.rows.width), axes, lengths)
        return search_direction(self.rows, at, block, None)
