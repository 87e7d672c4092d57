"""A `Formula` as JSON. It names functions from a fixed list, so a file can hold no code."""

import math
from typing import Any

import numpy as np

from gdfast._inputs.encoding import Encoding, Variable
from gdfast._inputs.formulas.expressions import FUNCTIONS, NUMPY_FUNCTIONS, TRANSFORMS, Expression
from gdfast._inputs.formulas.terms import Formula, Part, Term
from gdfast._results.archives import read_variable


def describe_formula(formula: Formula) -> dict[str, Any]:
    return {
        "text": formula.text,
        "parts": [
            {"expression": _describe(variable.name, expression), "variable": variable._asdict()}
            for expression, variable in formula.parts
        ],
        "terms": [
            {
                "parts": term.parts,
                "rule": term.rule and term.rule._asdict(),
                "cells": None if term.cells is None else term.cells.tolist(),
                "places": None if term.places is None else term.places.tolist(),
            }
            for term in formula.terms
        ],
        "offset": formula.offset and _describe("the offset", formula.offset),
    }


def _describe(name: str, expression: Expression) -> dict[str, Any]:
    if expression.kind == "other":
        raise ValueError(
            f"The model cannot be saved, since {name} calls a function or a method that a file "
            "would have to hold as code. Add its values to the table as a column, or pickle the "
            f"model. A saved formula may use operators, C, I, Q, {', '.join(TRANSFORMS)}, and "
            f"NumPy's {', '.join(NUMPY_FUNCTIONS)}."
        )
    if expression.kind != "listed":
        return {expression.kind: _as_json(name, expression.value)}
    return {
        "function": expression.value,
        "arguments": [_describe(name, child) for child in expression.arguments],
        "keywords": {key: _describe(name, child) for key, child in expression.keywords},
        "state": _as_json(name, expression.state),
    }


def _as_json(name: str, value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return {"array": value.tolist()}
    if isinstance(value, dict):  # JSON would turn its numeric keys into text.
        return {"items": _as_json(name, list(value.items()))}
    if isinstance(value, (list, tuple, range)):
        return [_as_json(name, item) for item in value]
    value = value.item() if isinstance(value, (np.number, np.bool_, np.str_)) else value
    if value is None or type(value) in (str, int, float, bool):
        return value
    raise ValueError(
        f"The model cannot be saved, since {name} uses {value!r:.60}, which is neither a number "
        "nor text. Add its values to the table as a column, or pickle the model."
    )


def _from_json(value: Any) -> Any:
    if isinstance(value, dict):
        return (
            np.array(value["array"], float)
            if "array" in value
            else dict(_from_json(value["items"]))
        )
    return list(map(_from_json, value)) if isinstance(value, list) else value


def _read(described: dict[str, Any]) -> Expression:
    if "column" in described:
        return Expression("column", described["column"])
    if "constant" in described:
        return Expression("constant", _from_json(described["constant"]))
    name, state = described["function"], _from_json(described["state"])
    if name not in (FUNCTIONS if state is None else TRANSFORMS):
        raise ValueError(f"its formula calls {name!r:.60}, which no saved formula may")
    keywords = tuple((key, _read(child)) for key, child in described["keywords"].items())
    return Expression("listed", name, tuple(map(_read, described["arguments"])), keywords, state)


def with_formula(encoding: Encoding, described: dict[str, Any]) -> Encoding:
    parts = [Part(_read(p["expression"]), read_variable(p["variable"])) for p in described["parts"]]
    terms = [
        Term(
            tuple(term["parts"]),
            term["rule"] and read_variable(term["rule"]),
            *(
                None if term[k] is None else np.array(term[k], np.int64)
                for k in ("cells", "places")
            ),
        )
        for term in described["terms"]
    ]
    for term, variable in zip(terms, encoding.variables, strict=True):
        if _width(term, [parts[k].variable for k in term.parts]) != variable.width:
            raise ValueError("its parts do not agree in size")
    offset = described["offset"] and _read(described["offset"])
    return encoding._replace(formula=Formula(described["text"], tuple(parts), tuple(terms), offset))


def _width(term: Term, parts: list[Variable]) -> int | None:
    """The number of columns that the term would fill, or None if it contradicts itself."""
    width = math.prod(part.width for part in parts if part.levels is None)
    sizes = [len(part.levels) for part in parts if part.levels is not None]
    if term.rule is None:
        return None if sizes else width
    if term.cells is None and term.places is None:
        return width * (sizes[0] - bool(term.rule.drops_first)) if len(sizes) == 1 else None
    if term.cells is None or term.places is None or term.cells.shape != term.places.shape:
        return None
    turns = term.places[term.places != -1]
    return width * len(turns) if np.array_equal(turns, np.arange(len(turns))) else None
