"""Average marginal effects, with errors by the delta method."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from gdfast._data.data import Data
from gdfast._design.rows import ScaledRows
from gdfast._inputs import arrays, containers, frames, series
from gdfast._inputs.encoding import as_key
from gdfast._inputs.forms import NewRows
from gdfast._inputs.formulas.terms import Part
from gdfast._inputs.formulas.values import RawRows
from gdfast._linear.gains import column_sums
from gdfast._losses import family_of
from gdfast._results.covariance import Covariance
from gdfast._results.estimates import Estimates, degrees_of
from gdfast._results.intervals import require_nothing_absorbed
from gdfast._results.messages import warn_caller
from gdfast._results.runs import Status
from gdfast._types import Floats

if TYPE_CHECKING:
    from gdfast._results.model import Fit, FittedRows

_STEP = 1e-5  # Differences over this share of a column's spread leave errors of about its square.
_SAME_LOSS = 1e-7
# A separated row's mean moves by less than this share of an average row's. The fit stopped short of
# the limit, so the share can grow when another column is changed.
_AT_LIMIT, _STILL_AT_LIMIT = 1e-6, 1e-3


class _Mean(NamedTuple):
    """For each output, the average of its mean, and the gradient of that by all the parameters."""

    value: Floats
    gradient: Floats


def marginal_effects(
    model: "Fit", name: Any, X: Any, sample_weight: Any, offset: Any, level: float
) -> Estimates:
    covariance, encoding = Covariance(model, "effects"), model.encoding
    name = _read_name(model, name)
    if not family_of(model.loss).has_identity_link:
        require_nothing_absorbed(model, "An effect on the mean", ", or see to_frame(exp=True)")
    if model.formula or not family_of(model.loss).has_identity_link:
        rows = _Rows(model, X, sample_weight, offset)
        levels = _levels(model, name, rows)
        found = list(rows.slope(name) if levels is None else rows.changes(name, levels))
    else:
        found = list(_coefficients(model, name))
    labels = [label for label, _ in found]
    if model.coef.ndim > 1 and model.classes is not None:
        labels = [f"{own}: {label}" for label in labels for own in model.classes]
    gradient = np.concatenate([mean.gradient for _, mean in found])
    if encoding and np.delete(gradient, np.r_[0, covariance.places], axis=2).any():
        require_nothing_absorbed(model, f"The effect of {name!r}")
    is_open = gradient[:, :, list(model.details.undetermined)].any(axis=(1, 2))
    if is_open.any() and model.status is Status.separated:
        names = ", ".join(labels[k] for k in np.flatnonzero(is_open))
        warn_caller(
            UserWarning(
                f"The effects of {names} are NaN: they rest on coefficients that separation leaves "
                "without an optimum. Add l2, or drop the separated rows."
            )
        )
    weights = gradient[:, :, covariance.places].reshape(len(gradient), -1)
    values = np.where(is_open, np.nan, np.concatenate([mean.value for _, mean in found]))
    errors = np.sqrt(covariance.variances(weights))
    return Estimates(tuple(labels), values, errors, level, degrees_of(model))


def _read_name(model: "Fit", name: Any) -> Any:
    """A column of the table. Those of an array are known by their positions, or as in summaries."""
    known: dict[Any, Any] = {f"x{j}": j for j in range(model.coef.shape[-1])}
    known |= {j: j for j in known.values()}
    if model.encoding:
        known = {own: own for own in model.encoding.inputs}
    if as_key(name) not in known:
        raise ValueError(f"effects needs a column that the model reads: {list(known)!r:.200}.")
    return known[as_key(name)]


def _coefficients(model: "Fit", name: Any) -> Iterator[tuple[str, _Mean]]:
    """In a model that is linear in each column, the effects are the same in all rows."""
    x = np.r_[model.intercept, model.coef]
    places: dict[str, int] = {f"x{name}": 1 + name} if model.encoding is None else {}
    base = np.zeros(len(x))
    for variable, span in model.encoding.spans() if model.encoding else ():
        if variable.name == name:
            if variable.is_absorbed:
                require_nothing_absorbed(model, f"The effect of {name!r}")
            places = dict(zip(variable.column_names, range(1 + span.start, len(x)), strict=False))
            if variable.levels and not variable.drops_first:
                base[places.pop(variable.column_names[0])] = 1
    for label, place in places.items():
        weights = np.eye(1, len(x), place) - base
        yield label, _Mean(weights @ x, weights[:, None])


def _levels(model: "Fit", name: Any, rows: "_Rows") -> "list[Any] | None":
    """Those of the column if the model takes it as levels, with the reference first."""
    if model.encoding is None:
        return None
    variables = [(v.name, v) for v in model.encoding.variables]
    if formula := model.encoding.formula:
        plain = (part for part in formula.parts if part.expression.kind == "column")
        variables = [(part.expression.value, part.variable) for part in plain]
        for part in formula.parts:
            is_computed = part.expression.kind != "column" and name in part.expression.inputs
            if part.variable.levels and is_computed:
                _refuse_steps(part.variable.name, name)
    return next((list(v.levels) for own, v in variables if own == name and v.levels), None)


def _refuse_steps(term: str, name: Any) -> NoReturn:
    raise ValueError(
        f"{term} changes in steps or has an infinite slope on these rows, so {name!r} has no "
        "marginal effect. Add that term to the table as a column."
    )


class _Rows:
    """The rows to average over, which can be encoded with one column changed."""

    def __init__(self, model: "Fit", X: Any, sample_weight: Any, offset: Any) -> None:
        fitted = model._fitted_rows if X is None else None
        if X is None and (fitted is None or sample_weight is not None or offset is not None):
            raise ValueError(
                "Pass the rows to average over as X, with any sample_weight and offset. A model "
                "keeps them only if it was fitted in memory, and has not been saved or pickled."
            )
        formula = model.encoding and model.encoding.formula
        # An offset that the user passes here stays as it is, whichever column changes.
        self.offset_inputs = (
            formula.offset.inputs if formula and formula.offset and offset is None else ()
        )
        if fitted:
            X, offset, sample_weight = fitted.X, fitted.offset, fitted.data.weight
        self.model, self.family = model, family_of(model.loss)
        self.x = arrays.by_output(model.intercept, model.coef)
        self.columns: Any = None
        if model.encoding and (containers.is_frame(X) or isinstance(X, dict)):
            wanted = None if model.formula else set(model.encoding.inputs)
            self.columns, n_rows = frames.named_columns(containers.unwrap(X), wanted)
            if isinstance(sample_weight, str) and formula:
                sample_weight = self.columns.get(sample_weight, sample_weight)
            if (weight := arrays.read_weights(sample_weight, n_rows)) is not None:
                kept = np.flatnonzero(weight)  # The others may hold anything.
                self.columns = {k: series.to_numpy(v)[kept] for k, v in self.columns.items()}
                sample_weight = weight[kept]
                offset = offset if np.ndim(offset) == 0 else arrays.as_array("offset", offset)[kept]
            X = self.columns
        self.rows = rows = model._encode(X, offset)
        weight = arrays.read_weights(sample_weight, rows.table.shape[0])
        weight = np.ones(rows.table.shape[0]) if weight is None else weight
        weight = weight if rows.dropped is None else weight * ~rows.dropped
        if not weight.any():
            raise ValueError("There are no complete rows with any weight to average over.")
        self.shares = weight / weight.sum()
        if self.columns:  # This refuses levels that the fit did not see.
            model.predict_linear(X, offset=rows.offset, unseen="error")
        if fitted:
            self._require_unchanged(fitted)
        # Separated rows are at the limit of their mean, so no parameter moves them.
        self.limits: Floats | float = 0.0
        if model.status is Status.separated:
            sizes = np.abs(self.family.mean_and_jacobian(self._predictions(rows))[1])
            usual = (sizes @ self.shares)[..., None]
            self.limits = np.where(sizes < _AT_LIMIT * usual, _STILL_AT_LIMIT * usual, 0)

    def _require_unchanged(self, fitted: "FittedRows") -> None:
        data, table, model = fitted.data, self.rows.table, self.model
        if data.weight is not None and table.shape[0] < data.n_rows:
            data = data.take(np.flatnonzero(data.weight))
        loss, expected = np.nan, model.deviance / 2 / model.details.total_weight
        if table.shape[0] == data.n_rows:
            same = Data(table, data.y, data.weight, 0, data.offset)
            loss, _ = ScaledRows(same, True, None, fitted.family).loss_and_gradient(self.x.ravel())
        margin = _SAME_LOSS * max(
            abs(model.objective), 1e-6 * (model.null_deviance or 0) / data.n_rows
        )
        if not abs(loss + fitted.family.constant - expected) <= margin + 1e-12:
            raise ValueError("X has changed since the fit. Pass the rows to average over as X.")

    def _mean(
        self, rows: NewRows, shift: "Floats | float" = 0.0, factors: "Floats | float" = 1.0
    ) -> _Mean:
        """`shift` is added to each output's linear predictions. `factors` multiply the means."""
        z = self._predictions(rows) + np.reshape(shift, (-1, 1))
        means, jacobian = self.family.mean_and_jacobian(z)
        jacobian = np.where(np.abs(jacobian) < self.limits, 0, jacobian)
        plain, shares = ScaledRows(Data(rows.table), True), self.shares * factors
        sums = [[column_sums(plain, shares * own) for own in line] for line in jacobian]
        return _Mean(means @ shares, np.array(sums))

    def _predictions(self, rows: NewRows) -> Floats:
        """Rows with no share take those of another, since a mean need not be finite at zero."""
        z = Data(rows.table).predict(self.x.ravel(), len(self.x))[0].reshape(len(self.x), -1)
        z = z + (0 if rows.offset is None else rows.offset)
        return np.where(self.shares > 0, z, z[:, [self.shares.argmax()]])

    def _with(self, name: Any, values: Any) -> NewRows:
        offset = None if name in self.offset_inputs else self.rows.offset
        return self.model._encode(self.columns | {name: values}, offset)

    def changes(self, name: Any, levels: list[Any]) -> Iterator[tuple[str, _Mean]]:
        """From giving every row the first level, to giving it each other one."""
        rows = (self._with(name, level) for level in levels)
        first, *others = map(self._known_mean, rows)
        for level, mean in zip(levels[1:], others, strict=True):
            yield f"{name}[{level}]", _combine([mean, _Mean(-first.value, -first.gradient)], 1)

    def _known_mean(self, rows: NewRows) -> _Mean:
        """It is NaN if some row has a combination of levels that the fit did not see."""
        mean = self._mean(rows)
        is_unseen = any(
            ((f.codes < 0) & (self.shares > 0)).any() and not f.variable.is_penalised
            for f in rows.factors
        )
        return _Mean(mean.value * np.nan, mean.gradient * np.nan) if is_unseen else mean

    def slope(self, name: Any) -> Iterator[tuple[str, _Mean]]:
        label = str(name) if self.model.encoding else f"x{name}"
        yield label, self._by_formula(name) if self.model.formula else self._by_coefficient(name)

    def _by_formula(self, name: Any) -> _Mean:
        """By a parabola through three values, all within the column's range as splines need."""
        values, is_used = series.to_numpy(self.columns[name]), self.shares > 0
        if not arrays.is_numeric(values[is_used]):
            _refuse_steps("A term that reads text", name)
        values = arrays.as_real(name, values).astype(float)
        used = values[is_used]
        step = _STEP * (min(used.std(), 100 * np.abs(used[used != 0]).min(initial=np.inf)) or 1)
        side = 1.0 * (values - step < used.min()) - (values + step > used.max())
        self._require_slopes(name, values, side, step)
        below, middle, above = (
            self._mean(self._with(name, values + (side + k) * step), factors=factors)
            for k, factors in ((-1, -0.5 - side), (0, 2 * side), (1, 0.5 - side))
        )
        return _combine([below, middle, above], 1 / step)

    def _require_slopes(self, name: Any, values: Floats, side: Floats, step: float) -> None:
        """Across a jump, the slope of a term depends on the step that it is measured over."""
        assert self.model.encoding
        assert self.model.encoding.formula
        rows = RawRows(self.columns, len(values), self.shares == 0)

        def at(part: Part, change: Floats) -> Floats:
            moved = rows._replace(columns=self.columns | {name: values + change})
            return np.asarray(moved.evaluate(part.variable.name, part.expression), float)

        for part in self.model.encoding.formula.parts:
            if part.expression.kind != "column" and name in part.expression.inputs:
                wide, narrow = (
                    np.abs(at(part, (side + 1) * h) - at(part, (side - 1) * h)).max() / h
                    for h in (step, step / 16)
                )
                is_flat = not wide and np.ptp(at(part, 0 * side), axis=0).any()
                if is_flat or max(wide, narrow) > 2 * min(wide, narrow):
                    _refuse_steps(part.variable.name, name)

    def _by_coefficient(self, name: Any) -> _Mean:
        """A change of the column shifts the predictions, so the rows need no new encoding."""
        span = self.model.encoding and self.model.encoding.columns_of(name)
        place = 1 + (span.start if span else name)
        step = self.family.mean_step(self._predictions(self.rows))
        step /= np.abs(self.x[:, place]).max() or 1

        def at(sign: int) -> _Mean:
            mean = self._mean(self.rows, sign * step * self.x[:, place], sign)
            mean.gradient[:, :, place] += sign * step * mean.gradient[:, :, 0]
            return mean

        return _combine([at(1), at(-1)], 0.5 / step)


def _combine(means: list[_Mean], factor: float) -> _Mean:
    """Their sum. What cancels but for rounding is zero, as its parameter may have no error."""
    gradients = np.array([mean.gradient for mean in means])
    total = gradients.sum(axis=0)
    total[np.abs(total) <= 1e-13 * np.abs(gradients).max(axis=0)] = 0
    return _Mean(np.sum([mean.value for mean in means], axis=0) * factor, total * factor)
