"""The schema as a picture: node types on a ring, so that no arrow runs through a box."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations

from arrowgraph.inspection.report.markup import Markup, tag
from arrowgraph.inspection.report.relations import RelationFacts
from arrowgraph.inspection.wording import counted, printable
from arrowgraph.storage.meta import Meta

MOST_TYPES = 16

_WIDTH, _MARGIN = 1100, 44
_HALF_BOX = complex(88, 22)
_LONGEST_NAME, _LONGEST_LABEL = 22, 36
_LABEL_PLACES = (0.5, 0.38, 0.62, 0.27, 0.73, 0.18, 0.82)

Pair = tuple[int, int]


def picture(meta: Meta, relations: Sequence[RelationFacts]) -> Markup:
    """The `MOST_TYPES` largest node types, with an arrow for each pair that has relations."""
    types = sorted(range(len(meta.node_types)), key=lambda n: -meta.node_counts[n])[:MOST_TYPES]
    arrows: dict[Pair, list[RelationFacts]] = defaultdict(list)
    for each in relations:
        if {*(ends := (each.relation.src, each.relation.dst))} <= {*types}:
            arrows[ends].append(each)
    height = 150 if len(types) < 3 else 120 + 44 * len(types)
    width = min(140 + 320 * len(types), _WIDTH)
    places = _ring(_untangled(types, arrows), width, height)
    taken = [(at + row, _HALF_BOX.real) for at in places.values() for row in (-14j, 14j)]
    drawn = [
        list(_arrow(pair, own, places, arrows, taken, meta.temporal))
        for pair, own in arrows.items()
    ]
    svg = tag(
        "svg",
        *(line for parts in drawn for line in parts[:-1]),
        *(_box(meta, number, at) for number, at in places.items()),
        *(parts[-1] for parts in drawn),
        class_="schema",
        role="img",
        viewBox=f"0 0 {width} {height}",
        style=f"min-width: {0.7 * width:.0f}px; max-width: {width}px; margin: auto",
        **{"aria-label": "Schema"},
    )
    return tag("div", svg, style="overflow-x: auto")  # shrunk further, it could not be read


def _untangled(types: Sequence[int], pairs: Collection[Pair]) -> list[int]:
    """An order on the ring that no move of one type gives fewer crossings."""

    def crossings(order: Sequence[int]) -> int:
        place = {type: number for number, type in enumerate(order)}
        chords = sorted({tuple(sorted(map(place.__getitem__, pair))) for pair in pairs})
        return sum(a < c < b < d for (a, b), (c, d) in combinations(chords, 2))

    best = sorted(types)
    for _ in range(3):
        for type in types:
            others = [each for each in best if each != type]
            moved = ([*others[:at], type, *others[at:]] for at in range(len(best)))
            best = min([best, *moved], key=crossings)
    return best


def _ring(order: Sequence[int], width: int, height: int) -> dict[int, complex]:
    center = complex(width, height) / 2
    reach = center - _HALF_BOX - complex(_MARGIN, _MARGIN)
    across = min(reach.real, 130 * len(order)) * (len(order) > 1)
    angles = (math.pi + 2 * math.pi * number / len(order) for number in range(len(order)))
    return {
        type: center + complex(across * math.cos(angle), reach.imag * math.sin(angle))
        for type, angle in zip(order, angles, strict=True)
    }


def _box(meta: Meta, number: int, at: complex) -> Markup:
    name, timed = meta.node_types[number], number in meta.timed_node_types
    corner, size = at - _HALF_BOX, 2 * _HALF_BOX
    shape = {"width": f"{size.real:g}", "height": f"{size.imag:g}", "rx": "7"}
    return tag(
        "g",
        tag("title", name),
        tag("rect", **_at(corner), **shape, class_="timed" if timed else "timeless"),
        tag("text", _cut(name, _LONGEST_NAME), **_at(at - 3j), class_="name"),
        tag("text", counted(meta.node_counts[number], "node"), **_at(at + 14j)),
    )


def _arrow(
    pair: Pair,
    relations: Sequence[RelationFacts],
    places: dict[int, complex],
    pairs: Collection[Pair],
    taken: list[tuple[complex, float]],
    temporal: bool,
) -> Iterator[Markup]:
    """The line, its head and its label, which adds its middle and half width to `taken`."""
    start, end = (places[each] for each in pair)
    label = _cut(", ".join(dict.fromkeys(each.label for each in relations)), _LONGEST_LABEL)
    if start == end:
        top = start - 1j * _HALF_BOX.imag
        start, end, bend = top - 20, top + 20, top - 44j
        spots = [top - 24j]
    else:
        aside = 9j * (end - start) / abs(end - start) * (pair[::-1] in pairs)
        start, end = _on_border(start, end) + aside, _on_border(end, start) + aside
        bend, spots = (start + end) / 2, [start + (end - start) * t for t in _LABEL_PLACES]
    half = 3.3 * len(label)
    spot = min(
        spots,
        key=lambda at: sum(
            abs((at - other).real) < half + width and abs((at - other).imag) < 15
            for other, width in taken
        ),
    )
    taken.append((spot, half))
    kind = "faulty" if any(r.dangling.count or r.older.count for r in relations) else "sound"
    dashed = " dashed" * (temporal and not any(each.timed for each in relations))
    way = (end - bend) / abs(end - bend)
    head = (end, end - way * complex(10, 4), end - way * complex(10, -4))
    line = f"M{_point(start)} Q{_point(bend)} {_point(end)}"
    yield tag("path", d=line, fill="none", class_=kind + dashed)
    yield tag("polygon", points=" ".join(map(_point, head)), class_=kind)
    yield tag("text", label, **_at(spot + 4j), class_="label")


def _on_border(center: complex, towards: complex) -> complex:
    way = towards - center
    boxes = max(abs(way.real) / _HALF_BOX.real, abs(way.imag) / _HALF_BOX.imag)
    return center + way / boxes


def _at(place: complex) -> dict[str, str]:
    return {"x": f"{place.real:.0f}", "y": f"{place.imag:.0f}"}


def _point(place: complex) -> str:
    return f"{place.real:.1f},{place.imag:.1f}"


def _cut(text: str, most: int) -> str:
    text = printable(text)
    return text if len(text) <= most else text[: most - 1] + "…"
