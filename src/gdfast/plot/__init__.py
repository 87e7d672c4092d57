"""Pictures of descent, of penalty paths and of estimates. They need the `plot` extra.

Each function returns a Plotly figure, which shows in a notebook and which `write_html` saves as one
self-contained page. Where a function takes `runs`, it takes a result, a list of results, or a dict
from labels to results. The pair that `gradient_descent` returns counts as a result.
"""

try:
    import plotly  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'gdfast.plot needs Plotly. Run `pip install plotly`, or `pip install ".[plot]"` in a clone '
        "of gdfast.",
        name="plotly",
    ) from error

from gdfast.plot._coefficients import coefficient_path
from gdfast.plot._convergence import convergence
from gdfast.plot._curve import curve
from gdfast.plot._estimates import coefficients
from gdfast.plot._explorer import explorer
from gdfast.plot._grid import grid
from gdfast.plot._line import line
from gdfast.plot._path import path
from gdfast.plot._scores import scores
from gdfast.plot._surface import surface

__all__ = [
    "coefficient_path",
    "coefficients",
    "convergence",
    "curve",
    "explorer",
    "grid",
    "line",
    "path",
    "scores",
    "surface",
]
