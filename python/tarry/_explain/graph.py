"""Draws a program: a box for each kernel with its ops inside, and arrows where data flows."""

import os
from collections import defaultdict
from typing import NamedTuple

from tarry._explain.account import Entry, Op
from tarry._explain.markup import Markup, tag
from tarry._explain.words import clip, duration

_WIDTH, _BOX, _GAP, _LINE = 1040, 320, 26, 20
_ACROSS, _MOST_LINES = 3, 8


class _Box(NamedTuple):
    row: int
    x: float
    y: float
    height: float


def draw_graph(graph: list[Op], kernels: list[Entry], links: list[str]) -> Markup:
    sources = _find_sources(graph, kernels)
    boxes = _lay_out(kernels, sources)
    slowest = max(kernel.seconds for kernel in kernels) or 1
    arrows = [
        _arrow(boxes[i], box) for box, feeds in zip(boxes, sources, strict=True) for i in feeds
    ]
    groups = [
        tag("a", *_group(graph, kernel, box, kernel.seconds / slowest), href=link, class_="group")
        for kernel, box, link in zip(kernels, boxes, links, strict=True)
    ]
    height = max(box.y + box.height for box in boxes) + 4
    return tag("svg", *arrows, *groups, viewBox=f"0 0 {_WIDTH} {height:.0f}", class_="graph")


def _find_sources(graph: list[Op], kernels: list[Entry]) -> list[set[int]]:
    """For each kernel, the earlier ones whose results it reads."""
    computed = {op for kernel in kernels for op in kernel.members}
    # An op that no kernel computes, such as a copy that was not needed, passes its inputs on.
    reads: list[set[int]] = []
    for op in graph:
        reads.append({j for i in op.inputs for j in ([i] if i in computed else reads[i])})
    home: dict[int, int] = {}
    drawn: set[tuple[int, int]] = set()  # an op may span kernels, but gets each input only once
    sources = []
    for number, kernel in enumerate(kernels):
        inside = set(kernel.members)
        flows = {(i, op) for op in inside for i in reads[op] if i in home or i in inside} - drawn
        drawn |= flows
        sources.append({home[op] for op in {i for i, _ in flows} | inside if op in home})
        home.update(dict.fromkeys(inside, number))
    return sources


def _lay_out(kernels: list[Entry], sources: list[set[int]]) -> list[_Box]:
    """Lays kernels out in execution order, with independent ones side by side."""
    rows: dict[int, list[int]] = defaultdict(list)
    row = 0
    for number, feeds in enumerate(sources):
        if len(rows[row]) == _ACROSS or not feeds.isdisjoint(rows[row]):
            row += 1
        rows[row].append(number)
    boxes, y = [], 2.0
    for row, numbers in rows.items():
        left = (_WIDTH - len(numbers) * (_BOX + _GAP) + _GAP) / 2
        heights = [_LINE * (min(len(kernels[n].members), _MOST_LINES) + 1) + 8 for n in numbers]
        boxes += [
            _Box(row, left + i * (_BOX + _GAP), y, height) for i, height in enumerate(heights)
        ]
        y += max(heights) + _GAP
    return boxes


def _arrow(start: _Box, end: _Box) -> Markup:
    if end.row == start.row + 1:
        x1, y1, x2, y2 = start.x + _BOX / 2, start.y + start.height, end.x + _BOX / 2, end.y
        middle = y2 - _GAP / 2
        return tag(
            "path", d=f"M{x1},{y1} C{x1},{middle} {x2},{middle} {x2},{y2 - 5} v5 m-4,-6 l4,6 l4,-6"
        )
    # A longer one swings out to the side, around the boxes in between.
    x1, y1, x2, y2 = start.x + _BOX, start.y + start.height - 8, end.x + _BOX, end.y + 10
    side = min(max(x1, x2) + 30 + 12 * (end.row - start.row), _WIDTH)
    return tag(
        "path", d=f"M{x1},{y1} C{side},{y1} {side},{y2} {x2},{y2} m6,-4 l-6,4 l6,4", class_="far"
    )


def _group(graph: list[Op], kernel: Entry, box: _Box, heat: float) -> list[Markup]:
    _, x, y, height = box
    label = "ATen call" if kernel.is_call else kernel.detail.split()[0]
    parts = [
        tag("title", kernel.detail),
        tag(
            "rect",
            x=x,
            y=y,
            width=_BOX,
            height=height,
            rx=6,
            class_="call" if kernel.is_call else "fused",
        ),
        tag("rect", x=x + 6, y=y + 18, width=(_BOX - 12) * heat, height=2, class_="heat"),
        tag("text", label, x=x + 8, y=y + 14, class_="faint"),
        tag(
            "text",
            duration(kernel.seconds / kernel.count),
            x=x + _BOX - 8,
            y=y + 14,
            class_="faint end",
        ),
    ]
    ops = [graph[op] for op in kernel.members]
    lines = [(op.name.removeprefix("aten::"), op.site) for op in ops]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES - 1 :] = [(f"and {len(lines) - _MOST_LINES + 1} more", None)]
    for number, (name, site) in enumerate(lines, 1):
        top = y + number * _LINE + 4
        place = os.path.basename((site.library or site).place) if site else ""
        parts += [
            tag("rect", x=x + 6, y=top, width=_BOX - 12, height=_LINE - 2, rx=4, class_="op"),
            tag("text", clip(name, 27), x=x + 11, y=top + 13),
            tag(
                "text",
                place if len(place) < 21 else "..." + place[-18:],
                x=x + _BOX - 11,
                y=top + 13,
                class_="faint end",
            ),
        ]
    return parts
