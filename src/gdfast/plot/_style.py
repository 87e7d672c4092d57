"""What all figures share: colours, layout, and the escaping of text."""

import html
from collections.abc import Sequence
from typing import Any

import plotly.graph_objects as go

# Okabe and Ito's palette, which colour-blind readers can tell apart, without its pale yellow.
_COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("solid", "dash", "dot", "dashdot")
INK = "#2A3F5F"
AXIS = {"exponentformat": "power", "zeroline": False}


def plain(text: object) -> str:
    """Escape a label, in which Plotly would otherwise interpret tags, `$..$` and `%{..}`."""
    return html.escape(str(text), quote=False).replace("$", "&#36;").replace("%{", "&#37;{")


def plain_in_3d(text: str) -> str:
    """WebGL labels interpret tags but not entities, so break each tag with a zero-width space."""
    return text.replace("<", "<\u200b")


def as_labels(labels: Sequence[str] | None, default: Sequence[str]) -> list[str]:
    if labels is not None and (isinstance(labels, str) or len(labels) != 2):
        raise ValueError(f"labels must be two names, one for each axis, not {labels!r:.60}")
    return [str(label) for label in (default if labels is None else labels)]


def line_style(number: int) -> dict[str, Any]:
    """The line of a run. The dashes change when the colours run out."""
    cycle, place = divmod(number, len(_COLOURS))
    return {"color": _COLOURS[place], "dash": _DASHES[cycle % len(_DASHES)], "width": 2}


def finish(figure: go.Figure, title: str | None, height: int, top: int = 30) -> go.Figure:
    """`top` is the room above the axes that the figure needs besides its title."""
    return figure.update_layout(
        template="plotly_white",
        height=height,
        margin={"l": 70, "r": 30, "b": 60, "t": top + (40 if title else 0)},
        title={"text": plain(title), "y": 1, "yanchor": "top", "pad": {"t": 14}} if title else None,
        legend={"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"},
        hoverlabel={"namelength": -1},
    )


def slider(
    prefix: str, labels: list[str], styles: list[Any], traces: list[int], active: int, row: int = 0
) -> dict[str, Any]:
    """Each step applies its style to the traces. `row` counts sliders down from the axes."""
    steps = [
        {"label": label, "method": "restyle", "args": [style, traces]}
        for label, style in zip(labels, styles, strict=True)
    ]
    return {
        "steps": steps,
        "active": active,
        "currentvalue": {"prefix": prefix, "font": {"size": 14}},
        "pad": {"t": 50 + 85 * row},
        "transition": {"duration": 0},
    }
