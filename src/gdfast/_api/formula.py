"""`fit_formula`: a linear model from a formula and a table."""

import sys
from collections import ChainMap
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, get_args

from gdfast import _checks
from gdfast._api.fit import fit
from gdfast._inputs import arrays, containers, frames, missing, weightless
from gdfast._inputs.alignment import require_aligned
from gdfast._inputs.encoding import read_categorical
from gdfast._inputs.forms import Unencoded
from gdfast._results.model import Fit
from gdfast._types import Missing

if TYPE_CHECKING:
    from gdfast._inputs.formulas.expressions import Expression
    from gdfast._inputs.formulas.parsing import ParsedFormula, Parser
    from gdfast._inputs.formulas.values import RawRows


def fit_formula(formula: str, data: Any, **options: Any) -> Fit:
    """Fit the linear model that a formula describes. It needs the extra `formula`.

    The model predicts from a table with the same columns, by the levels, knots and means of the
    training rows.

    Parameters
    ----------
    formula
        Such as `"claims ~ age * region + bs(power, df=4) | firm"`. What follows a bar is taken as
        levels, and is `fit`'s `absorb`. A name that is no column is looked up where you call.
    data : data frame, or dict of columns
        From pandas, polars or PyArrow. Only the columns in use are read.
    **options
        Those of `fit`. `sample_weight`, `offset` and `clusters` may be names of columns, and the
        first two also expressions such as `"log(exposure)"`. `predict` reads such an offset from
        its own table. `l1`, `l2` and `bounds` go by the names of the terms.

    Examples
    --------
    >>> data = {"y": [1, 2, 4, 6, 8], "x": [1, 2, 1, 2, 3], "g": ["a", "a", "b", "b", "b"]}
    >>> model = fit_formula("y ~ x * g", data)
    >>> model.feature_names, model.coef.round(9)
    (('x', 'g[b]', 'x:g[b]'), array([1., 2., 1.]))
    >>> model.predict({"x": 10, "g": "b"}).round(9)
    array([22.])
    """
    from gdfast._inputs.formulas.coding import encode_formula
    from gdfast._inputs.formulas.parsing import Parser

    drops = _checks.choice("missing", options.pop("missing", "error"), get_args(Missing)) == "drop"
    rows, caller = _read_table(formula, data), sys._getframe(1)
    categorical = _read_categorical(options.pop("categorical", None), rows)
    parser = Parser(rows.columns, ChainMap(caller.f_locals, caller.f_globals), categorical)
    per_row, offset, reserved = _read_row_arguments(options, parser, rows)
    parsed = _parse(formula, parser, reserved, options)
    require_aligned(data, **per_row)
    n_missing = None
    if drops:
        per_row["sample_weight"], n_missing = _drop_missing(parsed, rows, per_row)
    weight = arrays.read_weights(per_row.get("sample_weight"), rows.n_rows)
    if weight is not None and not weight.any():
        raise ValueError("sample_weight is zero in every row. Give some row a positive weight.")
    rows = rows._replace(dropped=weightless.find(weight))
    _, y = rows.learn(parsed.response.name, parsed.response.expression)
    X = Unencoded(partial(encode_formula, parsed, rows, weight, offset), data)
    model = fit(X, y, **options, **per_row)
    model.details = model.details._replace(n_missing=n_missing)
    return model


def _read_table(formula: Any, data: Any) -> "RawRows":
    from gdfast._inputs.formulas.values import RawRows

    if not isinstance(formula, str):
        raise TypeError(
            f"formula must be text such as 'y ~ a + b', not a {type(formula).__name__}."
        )
    if not (containers.is_frame(data) or isinstance(data, Mapping)):
        raise TypeError(
            f"data must be a data frame in memory or a dict of columns, not this "
            f"{type(data).__name__}. For a lazy frame, pass data.collect() or data.compute()."
        )
    rows = RawRows(*frames.named_columns(containers.unwrap(data)))
    if not rows.n_rows:
        raise ValueError("data has no rows. Pass at least one.")
    return rows


def _read_categorical(categorical: Any, rows: "RawRows") -> tuple[Any, ...]:
    names = read_categorical(categorical)
    for name in set(names) - rows.columns.keys():
        raise ValueError(f"categorical names {name!r}, which is no column of the table.")
    return names


def _read_row_arguments(
    options: dict[str, Any], parser: "Parser", rows: "RawRows"
) -> "tuple[dict[str, Any], Expression | None, list[Any]]":
    """Take from `options` those with a value per row, and replace any names by their columns.

    Also returns the offset's expression, if it has one, and the columns that were named.
    """
    names = ("sample_weight", "offset", "clusters")
    per_row = {name: v for name in names if (v := options.pop(name, None)) is not None}
    expressions, used = {}, list[Any]()

    def column(name: str, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        expression = parser.ingredient(value).expression
        used.extend(expression.inputs)
        expressions[name], values = rows.with_gaps(name, expression, learns=True)
        return values

    def labels(value: Any) -> list[Any]:
        if not isinstance(value, str):
            return [value]
        names = [value] if value in rows.columns else [s.strip() for s in value.split("+")]
        for name in set(names) - rows.columns.keys():
            raise ValueError(f"clusters names {name!r}, which is no column of the table.")
        return [column("clusters", name) for name in names]

    for name, value in per_row.items():
        if name != "clusters":
            per_row[name] = column(name, value)
        elif isinstance(value, str) or (
            isinstance(value, (list, tuple)) and len(value) < rows.n_rows
        ):
            per_row[name] = [
                v for own in ([value] if type(value) is str else value) for v in labels(own)
            ]
    return per_row, expressions.get("offset"), used


def _parse(
    formula: str, parser: "Parser", reserved: list[Any], options: dict[str, Any]
) -> "ParsedFormula":
    """It also puts in `options` what the formula says of the intercept and of absorbed factors."""
    parsed = parser.formula(formula, reserved)
    wants_intercept = _checks.flag("fit_intercept", options.get("fit_intercept", True))
    options["fit_intercept"] = wants_intercept and parsed.has_intercept
    if absorbed := [*dict.fromkeys([*read_categorical(options.get("absorb")), *parsed.absorbed])]:
        options["absorb"] = absorbed
    return parsed._replace(absorbed=absorbed)


def _drop_missing(
    parsed: "ParsedFormula", rows: "RawRows", per_row: dict[str, Any]
) -> missing.Dropped:
    used = [ingredient for term in parsed.terms.values() for ingredient in term]
    named = [i.expression.value for i in used if i.is_named and i.expression.kind == "column"]
    columns = rows.only(tuple(name for i in used for name in i.expression.inputs))
    is_missing = missing.in_columns(columns, rows.n_rows, named)
    for column in rows.only(parsed.response.expression.inputs).values():
        is_missing |= missing.in_arguments(rows.n_rows, y=column)
    return missing.require_some(missing.drop_rows(is_missing, **{"sample_weight": None} | per_row))
