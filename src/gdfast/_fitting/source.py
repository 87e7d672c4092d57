"""`Source`: the checked rows of a fit, wherever they are."""

from collections.abc import Callable
from typing import NamedTuple, NoReturn

from gdfast._inputs.encoding import Encoding
from gdfast._inputs.targets import Prepared


class Source(NamedTuple):
    """`n_rows` counts those of zero weight too. `explain` raises the error for a sum that is not
    finite."""

    rows: Prepared
    encoding: Encoding | None
    has_offset: bool
    n_rows: int
    explain: Callable[[], NoReturn]
    n_missing: int | None = None
