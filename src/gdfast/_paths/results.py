"""From checked options and rows to a `Path`, or to the `Fit` that cross-validation chooses."""

from typing import Any

import numpy as np

from gdfast._design.design import Design
from gdfast._fitting import caveats
from gdfast._fitting.options import Options
from gdfast._fitting.parameters import centre_classes
from gdfast._fitting.source import Source
from gdfast._linear.problem import Problem
from gdfast._linear.solution import NEWTON
from gdfast._losses.penalty import Penalty
from gdfast._paths.folds import read_folds
from gdfast._paths.follower import Settings
from gdfast._paths.model import PathModel
from gdfast._paths.pilot import shared_family
from gdfast._paths.points import Points, Tally
from gdfast._paths.strengths import choose_strengths
from gdfast._paths.validation import Validation
from gdfast._results.model import Details, Fit
from gdfast._results.path import CrossValidation, Path
from gdfast._results.runs import ConvergenceWarning, Status
from gdfast._runtime.resources import require_memory
from gdfast._types import Floats, History

_PATH_COPIES = 4  # They are the path of all the rows, its result, and those of two folds.
_MOST_NAMED = 5  # A warning gives more strengths than this by their range.


def trace_path(
    options: Options, source: Source, strengths: "int | Floats"
) -> tuple[Path, list[Warning]]:
    model = _whole_model(options, source, strengths)
    grid = _falling(model, strengths)
    model.settings.tally.expect(len(grid))
    path = _as_path(model, source, model.solve(grid), strengths)
    return path, _warnings_of(path)


def cross_validate(
    options: Options, source: Source, strengths: "int | Floats", cv: Any, groups: Any, rule: str
) -> tuple[Fit, list[Warning]]:
    data, family, _ = source.rows
    folds = read_folds(cv, groups, data, family, source.n_rows, options.control.seed)
    if folds.count < 2 and rule == "1se":
        raise ValueError("rule='1se' needs two folds or more, to have a standard error.")
    model = _whole_model(options, source, strengths)
    validation = Validation(model, folds)
    validation.run(_falling(model, strengths), may_extend=isinstance(strengths, int))
    path = _as_path(model, source, validation.points, strengths)
    scores = validation.scores[:, _places(validation.points, path.strengths)]
    result = CrossValidation(path, scores, rule)
    chosen = path[result.best_index]
    chosen.cv = result
    of_the_grid = [] if isinstance(strengths, int) else _grid_warnings(validation)
    return chosen, [*_warnings_of(path), *_fold_warnings(validation), *of_the_grid]


def _whole_model(options: Options, source: Source, strengths: "int | Floats") -> PathModel:
    data, family, _ = source.rows
    options.read_columns(data.n_cols, source.encoding)
    problem = Problem(Design(data, options.fit_intercept), family.adapted(data))
    count = strengths if isinstance(strengths, int) else len(strengths)
    what = f"A path of {count:,} strengths and {problem.size:,} parameters"
    require_memory(_PATH_COPIES * float(count) * problem.size, what, "Use fewer strengths.")
    if family.needs_pilot:
        problem = Problem(problem.design, shared_family(problem, options, source.encoding))
    control = options.control._replace(progress=None)
    return PathModel(problem, options, Settings(control, source.encoding, Tally(options.bar)))


def _falling(model: PathModel, strengths: "int | Floats") -> Floats:
    if isinstance(strengths, int):
        return choose_strengths(
            model.problem, model.penalty, model.moments, model.strongest, strengths
        )
    return np.unique(strengths)[::-1]


def _places(points: Points, strengths: Floats) -> Any:
    """An index for these strengths among the points'."""
    if np.array_equal(points.strengths, strengths):
        return slice(None)
    return np.searchsorted(-points.strengths, -strengths)


def _as_path(model: PathModel, source: Source, points: Points, asked: "int | Floats") -> Path:
    """Strengths that were given keep their order."""
    strengths = points.strengths if isinstance(asked, int) else asked
    places, penalty = _places(points, strengths), model.penalty
    table, objective = points.parameters[places], points.objective[places]
    coef, intercept = table[:, 1:], table[:, 0]
    if model.problem.family.outputs > 1:
        coef, intercept = centre_classes(
            table.reshape(len(table), -1, model.problem.width), penalty
        )
    intercept = model.settle_ties(coef, intercept, penalty, model.moments, source.encoding)
    failures = {k: points.failures[s] for k, s in enumerate(strengths) if s in points.failures}
    template = _template(model, source, penalty, coef[-1], intercept[-1])
    if points.separation:
        caveats.add_separation(template, points.separation)
    return Path(strengths, coef, intercept, objective, points.grad_norm[places], failures, template)


def _template(
    model: PathModel, source: Source, penalty: Penalty, coef: Floats, intercept: Any
) -> Fit:
    """A model with what all the points share, and with the penalty at a strength of 1."""
    problem, data = model.problem, model.problem.data
    details = Details(
        data.n_weighted,
        data.total_weight * data.weight_unit,
        problem.fit_intercept,
        source.has_offset,
        penalty.l2,
        penalty.l1,
        bounds=penalty.bounds,
        standardize=model.options.is_standardised is not None,
        n_missing=source.n_missing,
        spreads=model.options.spreads_of(problem.design, model.moments),
        remark=problem.family.remark,
    )
    run = Status.converged, "", 0, NEWTON, History(np.empty(0), np.empty(0), np.empty(0), None)
    loss, classes = problem.family.argument, source.rows.classes
    template = Fit(*run, loss, coef, intercept, 0.0, None, None, classes, details, source.encoding)
    if penalty.is_unpenalised.any():
        caveats.add_dependence_of_some(template, problem, penalty, None)
    return template


def _warnings_of(path: Path) -> list[Warning]:
    found: list[Warning] = []
    if path.failures:
        k, (_, message) = next(iter(path.failures.items()))
        found.append(
            ConvergenceWarning(
                f"The fits at {len(path.failures):,} of {len(path):,} strengths did not converge. "
                f"At {path.strengths[k]:.3g}: {message}"
            )
        )
    if path.template.details.caveat:
        found.append(UserWarning(path.template.details.caveat))
    return found


def _name_strengths(strengths: list[float]) -> str:
    if len(strengths) > _MOST_NAMED:
        return f"{len(strengths):,} strengths from {strengths[0]:.3g} to {strengths[-1]:.3g}"
    return f"the strength{'s' * (len(strengths) > 1)} " + ", ".join(f"{s:.3g}" for s in strengths)


def _grid_warnings(validation: Validation) -> list[Warning]:
    """For strengths that were given. No penalty is weaker than none, or stronger than all zeros."""
    points, whole = validation.points, validation.whole
    coef = points.parameters[0].reshape(-1, whole.problem.width)[:, 1:]
    if validation.falls_towards(-1) and points.strengths[-1] > 0:
        end, side, beyond = -1, "weakest", "weaker"
    elif validation.falls_towards(0) and whole.penalty.value(coef) > 0:
        end, side, beyond = 0, "strongest", "stronger"
    else:
        return []
    return [
        UserWarning(
            f"The best score is at the {side} of the given strengths, {points.strengths[end]:.3g}, "
            f"and the scores still fall there. Add {beyond} ones, or leave out strengths."
        )
    ]


def _fold_warnings(validation: Validation) -> list[Warning]:
    folds, found = validation.folds, list[Warning]()
    if failed := [fold for fold in folds if fold.failures]:
        strengths = sorted({strength for fold in failed for strength in fold.failures})[::-1]
        first, (_, message) = next(iter(failed[0].failures.items()))
        found.append(
            ConvergenceWarning(
                f"In {len(failed):,} of {len(folds):,} folds some fits did not converge, so the "
                f"scores are rough at {_name_strengths(strengths)}. In fold {failed[0].number}, at "
                f"{first:.3g}: {message}"
            )
        )
    if count := sum(fold.lacks_class for fold in folds):
        found.append(
            UserWarning(
                f"The training rows of {count:,} of {len(folds):,} folds lack a class. Its rows "
                "are left out of those folds' scores."
            )
        )
    if names := sorted({name for fold in folds for name in fold.lacking_factors}, key=repr):
        found.append(
            UserWarning(
                f"The training rows of some folds lack a level of {', '.join(map(repr, names))}. "
                "Its rows are scored with the mean effect of the others."
            )
        )
    return found
