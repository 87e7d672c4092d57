"""Learning a `Formula` from the training rows: its levels, its transforms and its columns."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from gdfast._data.tables import Table
from gdfast._inputs.contents import Categories, Contents, match_levels
from gdfast._inputs.encoding import Coding, Encoding, Levels, Shares, Variable
from gdfast._inputs.formulas.expressions import Expression
from gdfast._inputs.formulas.parsing import Ingredient, ParsedFormula
from gdfast._inputs.formulas.terms import Formula, Matched, Part, Term
from gdfast._inputs.formulas.values import RawRows
from gdfast._inputs.labels import factorise_values
from gdfast._inputs.levels import as_level, find_levels
from gdfast._types import Array, Floats

_WHOLE = Coding(is_penalised=True)  # It keeps every level.


class Learned(NamedTuple):
    """A part with its values. `source` is the same for `g` and `C(g)`."""

    part: Part
    values: "Array | Matched"
    source: str


class Draft(NamedTuple):
    """A term before it has columns. `factors` and `numbers` are the sources of its parts."""

    name: str
    positions: tuple[int, ...]
    parts: list[Learned]
    factors: frozenset[str]
    numbers: frozenset[str]
    is_penalised: bool
    is_free: bool
    is_absorbed: bool


def encode_formula(
    parsed: ParsedFormula,
    rows: RawRows,
    weight: "Floats | None",
    offset: Expression | None,
    coding: Coding,
) -> tuple[Table, Encoding]:
    ingredients = {(i.name, i.is_named): i for term in parsed.terms.values() for i in term}
    parts = [_learn(ingredient, rows, weight) for ingredient in ingredients.values()]
    drafts = _draft_terms(parsed, list(ingredients), parts, coding)
    drafts = [draft for draft in drafts if not _is_within_absorbed(draft, drafts)]
    spanned, coded = _find_spanned(drafts, coding.fit_intercept, weight), []
    for draft in drafts:
        is_alone = not any(
            d.is_free and d.factors & draft.factors for d in drafts if d is not draft
        )
        coded.append(_code(draft, spanned[draft.name], is_alone, weight))
    terms = tuple(term for term, _ in coded)
    formula = Formula(parsed.text, tuple(p.part for p in parts), terms, offset)
    encoding = Encoding(coding.absorb(variable for _, variable in coded), formula)
    return formula.table([p.values for p in parts], encoding, rows)[0], encoding


def _learn(ingredient: Ingredient, rows: RawRows, weight: "Floats | None") -> Learned:
    name, source = ingredient.name, repr(ingredient.expression)
    expression, values = rows.learn(name, ingredient.expression)
    content = rows.read(name, values, ingredient.is_named, unifies=True)
    if not isinstance(content, Categories):
        labels = tuple(f"{name}[{j + 1}]" for j in range(content.shape[1]))
        variable = Variable(name, labels=labels if getattr(values, "ndim", 1) == 2 else None)
        return Learned(Part(expression, variable), content, source)
    if expression.kind != "column":  # The checks on text are for mistakes in reading a file.
        content = content._replace(is_text=False)
    (variable,) = (
        Contents({name: content}, (rows.n_rows, 1)).find_encoding(_WHOLE, weight).variables
    )
    if ingredient.reference is not None:
        variable = _with_reference(variable, ingredient.reference)
    assert variable.levels is not None
    return Learned(
        Part(expression, variable), Matched(*match_levels(content, variable.levels)), source
    )


def _with_reference(variable: Variable, reference: Any) -> Variable:
    levels, shares = list(variable.levels or ()), list(variable.shares or ())
    (place,) = find_levels(levels, [as_level(reference)])
    if place < 0:
        raise ValueError(
            f"The reference of {variable.name} is not among its levels, {levels!r:.200}."
        )
    for values in (levels, shares):
        values.insert(0, values.pop(place))
    return variable._replace(levels=Levels(levels), shares=Shares(shares))


def _draft_terms(
    parsed: ParsedFormula, keys: list[tuple[str, bool]], parts: list[Learned], coding: Coding
) -> list[Draft]:
    found = coding.constraints and coding.constraints(list(parsed.terms))
    drafts, place_of = [], {key: k for k, key in enumerate(keys)}
    for j, (name, ingredients) in enumerate(parsed.terms.items()):
        positions = tuple(place_of[i.name, i.is_named] for i in ingredients)
        own = [parts[k] for k in positions]
        factors = frozenset(p.source for p in own if isinstance(p.values, Matched))
        numbers = frozenset(p.source for p in own if not isinstance(p.values, Matched))
        is_penalised = bool(found[0][j]) if found else coding.is_penalised
        is_free = not (is_penalised or (found and found[1][j]))
        marks = is_penalised, is_free, name in parsed.absorbed
        drafts.append(Draft(name, positions, own, factors, numbers, *marks))
    return drafts


def _is_within_absorbed(draft: Draft, drafts: list[Draft]) -> bool:
    """Whether a factor after the bar gives all that this term before the bar does."""
    is_plain = draft.is_free and not (draft.is_absorbed or draft.numbers)
    return is_plain and any(
        d.is_absorbed and d.is_free and draft.factors <= d.factors for d in drafts
    )


def _find_spanned(
    drafts: list[Draft], has_intercept: bool, weight: "Floats | None"
) -> dict[str, list[frozenset[str]]]:
    """For each term, the largest sets of its factors whose effects simpler terms already give.

    As in `Coding.apply`, only terms without a penalty or bounds count, and only they lose columns.
    """
    constant = frozenset[str]()
    earlier: dict[frozenset[str], list[frozenset[str]]] = {constant: [constant] * has_intercept}
    spanned: dict[str, list[frozenset[str]]] = {}
    for draft in sorted(drafts, key=lambda d: (not d.is_absorbed, len(d.factors))):
        others = earlier.setdefault(draft.numbers, []) if draft.is_free else []
        if draft.is_free and draft.factors and _are_numbers_absorbed(draft, drafts, weight):
            others.append(constant)
        # Singletons and clusters are judged by an absorbed term's levels, so no cells may merge.
        own = constant if draft.is_absorbed else draft.factors
        shared = dict.fromkeys(own & factors for factors in others)
        if draft.factors and draft.factors in shared:
            raise ValueError(f"The term {draft.name} adds nothing to another term. Leave it out.")
        spanned[draft.name] = [s for s in shared if not any(s < other for other in shared)]
        others.append(draft.factors)
    return spanned


def _are_numbers_absorbed(draft: Draft, drafts: list[Draft], weight: "Floats | None") -> bool:
    """Whether the term has numbers, and they are the same within each level of an absorbed factor.

    Such is the mark of the treated units in an event study, which needs a reference period.
    """
    kept = slice(None) if weight is None else weight > 0
    numbers = [p.values for p in draft.parts if not isinstance(p.values, Matched)]
    for other in drafts if numbers else ():
        if other.is_absorbed and other.is_free and len(other.parts) == 1:
            codes = other.parts[0].values[1][kept]
            some_row = np.zeros(codes.max() + 1, np.intp)
            some_row[codes] = np.arange(len(codes))
            if all((v[kept] == v[kept][some_row[codes]]).all() for v in numbers):
                return True
    return False


def _code(
    draft: Draft, spanned: list[frozenset[str]], is_alone: bool, weight: "Floats | None"
) -> tuple[Term, Variable]:
    """The term and its variable, which has levels if the term has no numeric part."""
    factors = [p for p in draft.parts if isinstance(p.values, Matched)]
    if len(factors) > 1:
        return _code_cells(draft, factors, spanned, is_alone, weight)
    if not factors:
        variable = draft.parts[0].part.variable
        if len(draft.parts) > 1:
            variable = Variable(draft.name, labels=_labels(draft, np.empty((0, 1), np.intp)))
        return Term(draft.positions), variable
    whole = factors[0].part.variable._replace(
        drops_first=bool(spanned), is_penalised=draft.is_penalised
    )
    term = Term(draft.positions, whole._replace(levels=None))
    if len(draft.parts) == 1:
        return term, whole
    cells = np.arange(whole.drops_first, len(whole.levels or ()))[None]
    return term, Variable(draft.name, labels=_labels(draft, cells))


def _code_cells(
    draft: Draft,
    factors: list[Learned],
    spanned: list[frozenset[str]],
    is_alone: bool,
    weight: "Floats | None",
) -> tuple[Term, Variable]:
    """Only the combinations of levels that occur get a column, so there are fewer than rows."""
    levels = [p.part.variable.levels or Levels() for p in factors]
    sizes, kept = list(map(len, levels)), slice(None) if weight is None else weight > 0
    if math.prod(sizes) >= 2**63:
        raise ValueError(f"{draft.name} has too many combinations of levels. Use fewer factors.")
    keys = np.ravel_multi_index([p.values[1][kept] for p in factors], sizes)
    cells, codes = factorise_values(keys)
    weights: Array = np.bincount(codes, None if weight is None else weight[kept] / weight.max())
    indexes = np.array(np.unravel_index(cells, sizes))
    masks = [np.array([p.source in sources for p in factors]) for sources in spanned]
    has_column = ~_reference_cells(indexes, sizes, masks)
    labels = _labels(draft, indexes[:, has_column])

    rule = Variable(draft.name, drops_first=bool(spanned), is_penalised=draft.is_penalised)
    # Beside a term with one of its factors, a mean effect would depend on the reference levels.
    rule = rule.with_weights(weights) if is_alone else rule
    term = Term(draft.positions, rule, cells, np.where(has_column, np.cumsum(has_column) - 1, -1))
    if draft.numbers:
        return term, Variable(draft.name, labels=labels)
    texts = _joined([list(map(str, own)) for own in levels], list(indexes))
    if spanned:  # The cells with no column are together its reference level.
        first = texts[0] if np.count_nonzero(~has_column) == 1 else "others"
        texts = [first, *itertools.compress(texts, has_column)]
        weights = np.r_[weights[~has_column].sum(), weights[has_column]]
    return term, rule._replace(levels=Levels(texts), labels=labels).with_weights(weights)


def _reference_cells(indexes: Array, sizes: list[int], spanned: list[Array]) -> Array:
    """Which cells get no column, since simpler terms can already give each of them any value.

    `indexes` has a row per factor with each cell's level, and each of `spanned` marks the factors
    of a simpler term. In a full table these are the cells whose other factors are at their first
    level, which is treatment coding. Where such a cell is empty, another must take its place.
    """
    is_first = np.zeros(indexes.shape[1], bool)
    for mask in spanned:
        is_first |= ~indexes[~mask].any(axis=0)
    if not 1 <= len(spanned) <= 2:
        return is_first
    from scipy.sparse import coo_array, csgraph

    # Each cell joins its levels in the two simpler terms. They can fit any values on a spanning
    # forest of that graph, and on no more cells. A single term's levels are joined to a constant.
    ends = [np.ravel_multi_index(tuple(indexes * mask[:, None]), sizes) for mask in spanned]
    first, second = (factorise_values(keys)[1] for keys in [*ends, 0 * ends[0]][:2])
    second = second + first.max() + 1
    order, size = np.argsort(~is_first, kind="stable"), int(second.max()) + 1
    # Of several cells that join the same two levels, only the first can be in the forest.
    order = order[np.sort(np.unique((first * size + second)[order], return_index=True)[1])]
    edges = first[order].astype(np.int32), second[order].astype(np.int32)
    graph = coo_array((np.arange(1.0, len(order) + 1), edges), (size, size))
    chosen = order[csgraph.minimum_spanning_tree(graph).data.astype(np.intp) - 1]
    return np.isin(np.arange(len(is_first)), chosen)


def _labels(draft: Draft, cells: Array) -> tuple[str, ...]:
    """A name for each numeric column within each cell, such as `age:region[north]`.

    `cells` has a row per factor, with each cell's level.
    """
    variables = [p.part.variable._replace(drops_first=False) for p in draft.parts]
    widths = [v.width for v in variables if v.levels is None]
    cell, *columns = np.indices((cells.shape[1], *widths)).reshape(1 + len(widths), -1)
    levels, numbers = iter(cells[:, cell]), iter(columns)
    choices = [next(numbers if v.levels is None else levels) for v in variables]
    return tuple(_joined([v.column_names for v in variables], choices))


def _joined(names: list[Any], choices: list[Array]) -> list[str]:
    """For each position in the `choices`, the names that they pick, with colons between."""
    picked = (np.array(own, object)[k].tolist() for own, k in zip(names, choices, strict=True))
    return list(map(":".join, zip(*picked, strict=True)))
