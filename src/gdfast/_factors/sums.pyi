from gdfast._data.tables import Sparse
from gdfast._types import Array, Floats

TILE: int

def pair_levels(
    codes: Array, first: int, n_first: int, offsets: Array, n_others: int
) -> tuple[Array, Array, Array]: ...
def add_products(
    X: Sparse,
    weights: Floats,
    places: Array,
    centre: Floats,
    scale: Floats,
    has_constant: bool,
    codes: Array,
    offsets: Array,
    diagonal: Floats,
    crosses: Floats,
    square: Floats | None,
) -> None: ...
def add_to_pairs(places: Array, weights: Floats, n_pairs: int) -> Floats: ...
def add_projections(
    X: Sparse,
    start: int,
    stop: int,
    centre: Floats,
    table: Floats,
    factors: Floats,
    targets: Array | None,
    out: Floats,
) -> None: ...
def subtract_through_levels(
    starts: Array, columns: Array, values: Floats, x: Floats, out: Floats
) -> None: ...
def count_kinds(codes: Array, offsets: Array, kinds: Array, is_removed: Array) -> Array: ...
def add_rows(block: Floats, factors: Floats, targets: Array, out: Floats) -> None: ...
def find_owners(levels: Array, n_levels: int, clusters: Array, weights: Floats | None) -> Array: ...
