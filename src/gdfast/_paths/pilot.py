"""The one threshold or dispersion of a path, under which its strengths and folds compare."""

import numpy as np

from gdfast._data.data import Data
from gdfast._design.design import Design
from gdfast._fitting.options import Options
from gdfast._inputs.encoding import Encoding
from gdfast._linear.pilot import with_parameter
from gdfast._linear.problem import Problem
from gdfast._losses.family import Family
from gdfast._losses.penalty import NO_PENALTY
from gdfast._paths.folds import read_folds
from gdfast._paths.follower import Settings
from gdfast._paths.model import PathModel
from gdfast._paths.points import Tally
from gdfast._paths.strengths import choose_strengths
from gdfast._paths.validation import Validation
from gdfast._types import Floats

_LEAST_SPARE_ROWS = 30  # So many rows beyond one for each parameter show the size of the errors.
# With so many counts above zero for each parameter, a fit absorbs only about 3% of their variance.
_COUNTS_EACH = 30
_FOLDS, _STRENGTHS = 5, 12  # The pilot needs a strength that is only near the best.
_MOST_ROUNDS, _SETTLED = 3, 0.5  # A dispersion that keeps this share would change the fits little.


def shared_family(problem: Problem, options: Options, encoding: Encoding | None) -> Family:
    """From the unpenalised fit, if the rows are so many that its residuals show the noise."""
    data, rank = problem.data, 1 + problem.design.greatest_rank
    if problem.family.is_robust:
        is_tall = data.n_weighted > rank + min(rank, _LEAST_SPARE_ROWS)
    else:
        is_tall = data.gather(_count_positive) >= _COUNTS_EACH * rank
    if is_tall:
        return with_parameter(problem, NO_PENALTY)
    family = with_parameter(problem.of_columns(np.empty(0, np.intp)), NO_PENALTY)
    if family.is_robust or data.n_weighted < _FOLDS:
        return family
    settings = Settings(options.control._replace(progress=None), encoding, Tally(None))
    for _ in range(_MOST_ROUNDS):
        z = _fair_predictions(PathModel(Problem(problem.design, family), options, settings))
        known = Data(np.empty((data.n_rows, 0)), data.y, data.weight, data.n_threads, z)
        known.weight_unit, before = data.weight_unit, family.parameter
        family = with_parameter(Problem(Design(known, True), problem.family), NO_PENALTY)
        if family.parameter >= _SETTLED * before:
            break
    return family


def _count_positive(data: Data) -> int:
    return int(np.count_nonzero((data.y > 0) & (data.weight is None or data.weight > 0)))


def _fair_predictions(model: PathModel) -> Floats:
    """Linear predictions, with any offset, that are about as far from y as the true ones.

    At the strength that cross-validation chooses, a row's fitted value is too near by its leverage,
    and its held-out prediction is too far by as much. Halfway between them, those errors cancel.
    """
    problem, data = model.problem, model.problem.data
    folds = read_folds(_FOLDS, None, data, problem.family, data.n_rows, 0)
    validation = Validation(model, folds)
    grid = choose_strengths(problem, model.penalty, model.moments, model.strongest, _STRENGTHS)
    validation.run(grid, may_extend=True)
    best = validation.scores.mean(axis=0).argmin()
    (z,), _ = data.predict(validation.points.parameters[best], 1)
    for fold in validation.folds:
        rows = folds.test_rows(fold.number, 0, data.n_rows)
        (held_out,), _ = data.predict(fold.parameters_at(validation.points.strengths[best]), 1)
        z[rows] = (z[rows] + held_out[rows]) / 2
    return z if data.offset is None else z + data.offset
