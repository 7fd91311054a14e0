"""The report's charts, drawn by Matplotlib as inline SVG."""

from __future__ import annotations

import io
import math
import re
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from html import escape
from typing import Any

import matplotlib
import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from arrowgraph.inspection.report.facts import Facts
from arrowgraph.inspection.report.neighborhood import Neighborhood
from arrowgraph.inspection.report.timeline import Buckets
from arrowgraph.inspection.wording import printable
from arrowgraph.timedelta import TimeDeltaDG, to_datetime

BLUE, ORANGE, PALE, INK = "#2a6fb0", "#e07b28", "#b9cde2", "#3a4350"
_TYPE_COLORS = (BLUE, "#3d9970", "#8e6bbf", "#c4a21f", "#c2506d", "#7a8591")
_LONGEST_LABEL = 14
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # text stays text, and the browser has fonts for every script
    "svg.hashsalt": "arrowgraph",  # the same dataset gives the same bytes
    "text.parse_math": False,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#aab2bd",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e9ecf0",
    "legend.frameon": False,
    "timezone": "UTC",
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], INK),
}


def svg(title: str, draw: Callable[[Axes], None], width: float = 5.2, height: float = 2.9) -> str:
    """An <svg> element, whatever the user's own Matplotlib settings are."""
    text = io.StringIO()
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        figure = Figure(figsize=(width, height), layout="constrained")
        draw(figure.subplots())
        unsaid = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(text, format="svg", metadata=unsaid)
    # HTML needs no prologue and no namespaces, and the page should name no address at all.
    box = re.search(r'<svg [^>]*(viewBox="[^"]*")[^>]*>', text.getvalue())
    assert box is not None
    return f'<svg role="img" aria-label="{escape(title)}" {box[1]}>{text.getvalue()[box.end() :]}'


def draw_activity(axes: Axes, facts: Facts) -> None:
    assert facts.timeline is not None
    buckets = facts.timeline.buckets
    place = _time_axis(axes, buckets, facts.meta.time_unit)
    axes.stairs(facts.timeline.edges, _bucket_places(buckets, place), fill=True, color=BLUE)
    axes.set_ylim(0, 1.22 * max(facts.timeline.edges))  # room for the names of the parts
    split = facts.splits[0]
    starts = {"validation": split.train_end, "test": split.test_start}
    for name, start in starts.items():
        if name == "test" or split.train_end < split.test_start:
            x = place(min(max(start, buckets.first), buckets.last))
            axes.axvline(x, color=INK, linewidth=0.8, linestyle=(0, (4, 3)))
            at = (x, 0.86 if name == "test" else 0.94)
            beside: dict[str, Any] = {"xytext": (3, 0), "textcoords": "offset points"}
            axes.annotate(name, at, xycoords=axes.get_xaxis_transform(), **beside)
    _count_axis(axes, f"edges per {buckets.name}")


def draw_novelty(axes: Axes, facts: Facts) -> None:
    assert facts.timeline is not None
    buckets = facts.timeline.buckets
    places = _bucket_places(buckets, _time_axis(axes, buckets, facts.meta.time_unit))
    axes.stairs(facts.timeline.edges, places, fill=True, color=PALE, label="repeated pair")
    axes.stairs(facts.pairs.new, places, fill=True, color=ORANGE, label="new pair")
    axes.legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=2, borderaxespad=0)
    _count_axis(axes, f"edges per {buckets.name}")


def draw_degrees(axes: Axes, facts: Facts) -> None:
    """The share of nodes with at least each degree, which unlike a histogram needs no bins."""
    sides = [("out", facts.nodes.out_degrees, BLUE), ("in", facts.nodes.in_degrees, ORANGE)]
    for name, histogram, color in sides:
        at_least = np.cumsum(list(histogram.values())[::-1])[::-1]
        few = len(histogram) < 40
        axes.loglog(
            list(histogram),
            at_least,
            drawstyle="steps-pre",
            marker="o" if few else "",
            markersize=3,
            color=color,
            label=f"{name}-degree",
        )
    for axis, limit in ((axes.xaxis, axes.set_xlim), (axes.yaxis, axes.set_ylim)):
        axis.set_major_formatter(_short_number)
        axis.set_minor_formatter(ticker.NullFormatter())
        limit(0.8, max(12, axis.get_data_interval()[1] * 1.3))
    axes.set(xlabel="degree", ylabel="nodes with at least this degree")
    axes.legend()


def draw_neighborhood(axes: Axes, near: Neighborhood) -> None:
    places = _rings(near)
    tree = {frozenset((near.center, inner)) for inner in near.branches}
    tree |= {frozenset((inner, leaf)) for inner, own in near.branches.items() for leaf in own}
    heaviest = max(near.links.values(), default=1)
    for (src, dst), edges in near.links.items():
        if src != dst:
            arrow = {
                "arrowstyle": "-|>,head_length=0.45,head_width=0.18",
                "connectionstyle": "arc3,rad=0.08",
                "color": "#6d7886" if frozenset((src, dst)) in tree else "#dde2e8",
                "linewidth": 0.5 + 1.5 * math.log(edges) / math.log(heaviest + 1),
                "shrinkA": 5,
                "shrinkB": 6,
            }
            depth = 2 if frozenset((src, dst)) in tree else 1
            axes.annotate("", places[dst], places[src], arrowprops=arrow, zorder=depth)
    types = [name for name, _ in Counter(near.types[node] for node in places).most_common()]
    colors = [_TYPE_COLORS[min(number, len(_TYPE_COLORS) - 1)] for number in range(len(types))]
    dots = [_draw_nodes(axes, near, places, *each) for each in zip(types, colors, strict=True)]
    if len(types) > 1:
        labels = [_label(name or "unknown") for name in types[: len(_TYPE_COLORS)]]
        axes.legend(dots[: len(labels)], labels, loc="upper left", handletextpad=0, borderpad=0)
    axes.scatter(0, 0, s=190, facecolors="none", edgecolors=ORANGE, linewidths=2, zorder=4)
    axes.set(xlim=(-2.05, 2.05), ylim=(-1.17, 1.17))
    axes.set_axis_off()


def _draw_nodes(
    axes: Axes,
    near: Neighborhood,
    places: Mapping[int, tuple[float, float]],
    type_name: str | None,
    color: str,
) -> Any:
    own = {node: place for node, place in places.items() if near.types[node] == type_name}
    for node, (x, y) in own.items():
        outer = node != near.center and node not in near.branches
        sideways = outer and abs(y) < 0.85
        axes.annotate(
            _label(near.keys[node]),
            (x, y),
            xytext=(math.copysign(6, x), 0) if sideways else (0, -12 if y < 0 and outer else 12),
            textcoords="offset points",
            ha=("left" if x > 0 else "right") if sideways else "center",
            va="center",
            fontsize=7 if outer else 8,
            bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.75, "pad": 0.5},
            zorder=5,
        )
    sizes = [70 if node == near.center or node in near.branches else 28 for node in own]
    xs, ys = zip(*own.values(), strict=True)
    return axes.scatter(xs, ys, s=sizes, color=color, edgecolors="white", zorder=3)


def _rings(near: Neighborhood) -> dict[int, tuple[float, float]]:
    """The centre, its neighbours on an ellipse, and theirs behind them on a wider one."""

    def at(turn: float, radius: float) -> tuple[float, float]:
        return 1.55 * radius * math.cos(2 * math.pi * turn), radius * math.sin(2 * math.pi * turn)

    places = {near.center: (0.0, 0.0)}
    total = sum(max(1, len(leaves)) for leaves in near.branches.values())
    taken = 0
    for inner, leaves in near.branches.items():
        places[inner] = at((taken + max(1, len(leaves)) / 2) / total, 0.55)
        for number, leaf in enumerate(leaves):
            places[leaf] = at((taken + number + 0.5) / total, 1)
        taken += max(1, len(leaves))
    return places


def _label(text: str) -> str:
    text = printable(text)
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


def _time_axis(axes: Axes, buckets: Buckets, unit: TimeDeltaDG) -> Callable[[int], float]:
    """Label the x axis, and give the function from ticks to places on it."""
    axes.margins(x=0)
    span = buckets.count * buckets.width
    ends = [to_datetime(buckets.origin + times * span, unit) for times in (-1, 2)]
    if None not in ends and span * unit.nanoseconds >= 10**10:
        locator = dates.AutoDateLocator(minticks=3, maxticks=8)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
        return lambda ticks: float(dates.date2num(to_datetime(ticks, unit)))
    # Far from zero, floats would blur the ticks.
    zero = buckets.origin if abs(buckets.origin) > 10 * span else 0
    axes.set_xlabel(f"ticks after time {zero}" if zero else "time")
    axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True))
    axes.xaxis.set_major_formatter(_short_number)
    return lambda ticks: float(ticks - zero)


def _bucket_places(buckets: Buckets, place: Callable[[int], float]) -> Sequence[float]:
    return [place(buckets.origin + number * buckets.width) for number in range(buckets.count + 1)]


def _count_axis(axes: Axes, label: str) -> None:
    axes.set_ylabel(label)
    axes.yaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    axes.yaxis.set_major_formatter(_short_number)


def _short_number(value: float, position: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if size <= abs(value) < 1e12:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"
