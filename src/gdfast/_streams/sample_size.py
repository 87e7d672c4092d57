"""How many rows a stream's sample keeps after a thinning. It is full at twice that number.

With m sampled rows and p parameters, fitting the sample of a sorted stream raises the objective by
a share of about p / m. If the rows can be separated and the optimum L is small, only about m L of
them carry the loss. That share is then 0.15 p / (m L), and the objective's relative standard error
is 1 / sqrt(m L).
"""

import math

from gdfast._data.data import Data

FIRST_ROWS = 1 << 14  # Streams of up to twice this are kept whole.
LEAST_ROWS = 1 << 13  # They give a mean loss with a standard error of up to 1.3%.
LEAST_SKEWED_ROWS = 1 << 14  # The same for skewed targets, such as counts.
_USUAL_ROWS_PER_PARAMETER = 500
_USUAL_ENTRIES = 1 << 22  # Wide rows get a smaller sample, so that the full one takes 67 MB.

_LOSS_ROWS, _LOSS_ROWS_PER_PARAMETER = 1500, 50  # These values of m L give errors of 2.5% and 0.3%.
_BUDGET_BYTES = 1 << 27  # A small L enlarges the full sample up to this.

# These keep the objective within 5% and the fit within 1%, and may use up to 540 MB to do so.
_NEEDED_ROWS, _NEEDED_ROWS_PER_PARAMETER, _NEEDED_SORTED_ROWS_PER_PARAMETER = 2048, 32, 160
_MOST_ENTRIES = 1 << 25
_LEAST_ROWS_PER_PARAMETER = 6  # With fewer, the weights cannot be calibrated.


def sample_size(
    like: Data, n_parameters: int, least: int, optimum: float = math.inf, is_sorted: bool = False
) -> int:
    """The m for rows `like` these. `optimum` is L if rows can separate, and otherwise infinite."""
    entries = int(like.entries_per_row) + 1
    usual = max(least, _USUAL_ROWS_PER_PARAMETER * n_parameters)
    per_parameter = _NEEDED_SORTED_ROWS_PER_PARAMETER if is_sorted else _NEEDED_ROWS_PER_PARAMETER
    needed = max(_NEEDED_ROWS, per_parameter * n_parameters)
    loss_rows = _LOSS_ROWS + _LOSS_ROWS_PER_PARAMETER * n_parameters
    # A sparse entry has an index. A row has a weight, and a record with a slope for each output.
    extras = 2 + like.has_offset + n_parameters // (like.n_cols + 1)
    row_bytes = 8 * (entries * (1 + like.is_sparse) + extras)
    affordable = _BUDGET_BYTES // (2 * row_bytes)
    return max(
        min(usual, _USUAL_ENTRIES // entries),
        affordable if optimum * affordable <= loss_rows else int(loss_rows / optimum),
        min(needed, _MOST_ENTRIES // entries),
        _LEAST_ROWS_PER_PARAMETER * max(n_parameters, 1),
    )
