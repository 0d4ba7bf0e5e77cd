"""Draws what Python and the device were doing, side by side in time."""

from tarry._explain.account import Account, Activity, Span
from tarry._explain.markup import Markup, join, tag
from tarry._explain.words import clip, duration

_WIDTH, _MARGIN, _LANE = 1040, 70, 28
_LANE_NAMES = "Python", "programs", "kernels"
_LANES = {
    Activity.CUT: 0,
    Activity.WAIT: 0,
    Activity.CALL: 0,
    Activity.COMPILE: 1,
    Activity.BIND: 1,
    Activity.RUN: 1,
    Activity.KERNEL: 2,
}
_CLOSE_UP_RUNS = 4


def draw_timelines(account: Account) -> Markup:
    runs = [span for span in account.spans if span.entry.activity == Activity.RUN]
    if not runs:
        return join([])
    start = min(span.begin for span in account.spans)
    kinds = [tag("span", kind.name.lower(), class_=f"key {kind.name.lower()}") for kind in _LANES]
    parts = [tag("h2", "Timeline"), tag("p", *kinds), _draw(account.spans, start, runs[-1].end)]
    # Compiles dominate the full timeline, so add a close-up of the steady steps.
    if len(runs) > _CLOSE_UP_RUNS:
        parts.append(tag("h3", f"The last {_CLOSE_UP_RUNS} programs"))
        parts.append(_draw(account.spans, runs[-_CLOSE_UP_RUNS - 1].end, runs[-1].end))
    return join(parts)


def _label(span: Span) -> str:
    entry = span.entry
    name = f"program {entry.program}" if not entry.text and entry.program else entry.text
    return f"{name} at {entry.site}" if entry.site else name


def _draw(spans: list[Span], start: float, stop: float) -> Markup:
    scale = (_WIDTH - _MARGIN) / (stop - start)
    bottom = len(_LANE_NAMES) * _LANE
    parts = [tag("text", name, x=0, y=lane * _LANE + 16) for lane, name in enumerate(_LANE_NAMES)]
    parts.append(tag("text", duration(start), x=_MARGIN, y=bottom + 12))
    parts.append(
        tag("text", f"{duration(stop - start)} later", x=_WIDTH, y=bottom + 12, class_="end")
    )
    painted = dict.fromkeys(_LANES, 0.0)
    for span in sorted(spans, key=lambda span: span.entry.activity == Activity.CUT):
        kind = span.entry.activity
        left, right = (_MARGIN + (min(max(t, start), stop) - start) * scale for t in span[1:])
        # One bar for each pixel is enough, and bounds the page's size.
        if span.end < start or span.begin > stop or right < painted[kind]:
            continue
        if kind == Activity.CALL and span.begin == span.end:  # it ran later, as a kernel
            continue
        width = max(right - left, 1.5)
        painted[kind] = left + width
        label = _label(span)
        tip = tag("title", f"{kind.name.lower()}: {label}, {duration(span.end - span.begin)}")
        y = _LANES[kind] * _LANE
        parts.append(
            tag("rect", tip, x=left, y=y, width=width, height=_LANE - 4, class_=kind.name.lower())
        )
        if width > 56:
            parts.append(
                tag("text", clip(label, int(width / 7)), x=left + 4, y=y + 16, class_="on")
            )
    return tag("svg", *parts, viewBox=f"0 0 {_WIDTH + 2} {bottom + 18}", class_="timeline")
