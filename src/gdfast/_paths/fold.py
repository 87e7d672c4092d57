"""`Fold`: the path of one fold's training rows, and its scores on the others."""

from functools import cached_property

import numpy as np

from gdfast._data.data import Data
from gdfast._design.design import Design
from gdfast._design.geometry import FactoredGram
from gdfast._design.moments import Moments
from gdfast._design.rows import ScaledRows
from gdfast._inputs.encoding import Encoding
from gdfast._linear.problem import Problem
from gdfast._losses.penalty import Penalty
from gdfast._paths.fold_rows import FoldGrams, held_out_losses, training_data
from gdfast._paths.folds import Folds
from gdfast._paths.follower import Trace
from gdfast._paths.gram_path import FOR_A_SCORE, GramPath, losses_on
from gdfast._paths.model import PathModel
from gdfast._paths.points import Points
from gdfast._results.runs import Status
from gdfast._types import Array, Floats

_ABSENT = 1e-13  # A level's share of the weight that is below this is the rounding of zero.


class Fold:
    """`lacks_class` and `lacking_factors` say what its training rows turned out not to have."""

    def __init__(self, whole: PathModel, folds: Folds, number: int, n_threads: int) -> None:
        self.whole, self.folds, self.number, self.n_threads = whole, folds, number, n_threads
        self.lacks_class, self.lacking_factors = False, set[object]()
        self.failures: dict[float, tuple[Status, str]] = {}
        self.last: Floats | None = None  # The user's parameters at the weakest strength so far.
        self._numbers: Array | None = None

    @cached_property
    def model(self) -> PathModel | None:
        """None if the training rows have only one class, which no strength can improve on."""
        whole = self.whole.problem
        data, family = self._training_data(), whole.family
        if family.has_output_per_class:
            is_present = data.class_shares(family.outputs) > 0
            if not is_present.all():
                self.lacks_class, family = True, family.with_classes(int(is_present.sum()))
                self._numbers = numbers = np.where(is_present, np.cumsum(is_present) - 1, -1)
                data = data.with_targets(numbers.clip(0)[data.y.astype(np.intp)].astype(float))
        targets = data.summary()
        if family.has_classes and targets.low == targets.high and not targets.fractional:
            self.lacks_class = True
            return None
        family = family.replace(constant=0.0).for_targets(data)
        problem = Problem(Design(data, whole.fit_intercept), family)
        return PathModel(
            problem, self.whole.options, self.whole.settings._replace(is_for_scores=True)
        )

    def _training_data(self) -> Data:
        data = training_data(self.whole.problem.data, self.folds, self.number, self.n_threads)
        if data is None:
            raise ValueError(f"The training rows of fold {self.number} all have a weight of zero.")
        return data

    def release(self) -> None:
        """Free the weights and the copies of columns, which many folds could not all keep."""
        vars(self).pop("model", None)

    def score_by_gram(
        self, grams: FoldGrams, strengths: Floats, continues: bool
    ) -> "Floats | None":
        """None if the Gram matrices are not accurate enough for this fold."""
        whole, design, gram = (
            self.whole,
            self.whole.problem.design,
            grams.training_gram(self.number),
        )
        factored, encoding = FactoredGram(gram), self._encoding(gram)
        # Columns that a fold holds constant look dependent, but so do those with a far outlier.
        n_absent = sum(v.shares.count(0) for v in encoding.variables if v.shares) if encoding else 0
        if not (whole.factored and gram.finite and grams.weights[self.number]):
            return None
        if not factored.settle().is_settled or factored.rank < whole.factored.rank - n_absent:
            return None
        if not design.fit_intercept and whole.options.is_standardised is not None:
            design = Design(self._training_data(), False)  # These products have no means.
        penalty = whole.options.penalty_for(design, gram)
        path = GramPath(gram, factored.factor.condition, penalty, strengths)
        start = self.last if continues and self.last is not None else whole.strongest.parameters
        if not (path.solve(start) and path.is_within(FOR_A_SCORE, design.data.n_weighted)):
            return None
        table, units = self._for_predictions(path.points(), penalty, gram), gram.rows.units
        scores, rounding = losses_on(grams.test_products(self.number), units.coordinates_of(table))
        if not (rounding <= FOR_A_SCORE.objective * scores).all():
            return None
        whole.settings.tally.add(len(strengths), path.losses[-1] / units.y_factor**2)
        return scores / units.y_factor / units.y_factor

    def traces(self, points: Points, continues: bool, shared: ScaledRows | None) -> list[Trace]:
        start = self.last if continues else None
        return [self.model.trace(points, start, shared)] if self.model else []

    def new_points(self, strengths: Floats) -> Points:
        return Points(strengths, self.model.problem.size if self.model else 0)

    def score(self, points: Points) -> Floats:
        if self.model is None:
            return np.zeros(len(points.strengths))
        problem, self.failures = self.model.problem, self.failures | points.failures
        table = self._for_predictions(points, self.model.penalty, problem.design.moments())
        data = self.whole.problem.data
        return held_out_losses(data, self.folds, self.number, problem.family, table, self._numbers)

    def parameters_at(self, strength: float) -> Floats:
        """Those that predict the test rows, for a loss with no classes."""
        assert self.model
        points, moments = (
            self.model.solve(np.array([strength])),
            self.model.problem.design.moments(),
        )
        parameters = self._for_predictions(points, self.model.penalty, moments)[0]
        self.release()
        return parameters

    def _encoding(self, moments: Moments) -> Encoding | None:
        """With the levels' shares of the training rows, which are their dummies' mean squares."""
        encoding = self.whole.settings.encoding
        if not (encoding and encoding.has_factors):
            return None
        squares, variables = (moments.uncentred_norm / moments.rows.units.scale) ** 2, []
        for variable, span in encoding.spans():
            if variable.levels:
                shares = np.r_[[1 - squares[span].sum()] * variable.drops_first, squares[span]]
                variable = variable.with_weights(shares * (shares > _ABSENT))
            variables.append(variable)
        return Encoding(tuple(variables))

    def _for_predictions(self, points: Points, penalty: Penalty, moments: Moments) -> Floats:
        """The parameters that predict as a fit of the training rows would, with `unseen="mean"`."""
        self.last, encoding = points.parameters[-1].copy(), self._encoding(moments)
        table = points.parameters.reshape(len(points.strengths), -1, self.whole.problem.width)
        table = table[:, 0] if table.shape[1] == 1 else table
        coef, intercept = table[..., 1:], table[..., 0]
        intercept[:] = self.whole.settle_ties(coef, intercept, penalty, moments, encoding)
        for variable, span in encoding.spans() if encoding else ():
            if variable.shares and not variable.is_penalised and 0 in variable.shares:
                self.lacking_factors.add(variable.name)
                shares = np.array(variable.shares[variable.drops_first :])
                mean = coef[..., span] @ shares
                coef[..., span] = np.where(shares > 0, coef[..., span], mean[..., None])
                if variable.drops_first and not variable.shares[0]:
                    # The reference level has an effect of zero, so the mean must be zero too.
                    coef[..., span] -= mean[..., None]
                    intercept += mean
        return points.parameters
