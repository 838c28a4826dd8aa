"""Lays out a timeline, or the curves of memory, as rectangles and texts."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ggjit.reports.memory import LASTING, Place
from ggjit.reports.wording import node_text, printable, size_text, time_text
from ggjit.scheduler.timeline import Interval
from ggjit.viz.colours import FRAME, INK, MUTED, PAPER, colours_of, mixed

WIDTH, _LEFT, _RIGHT = 1000, 130, 20
_PLOT = WIDTH - _LEFT - _RIGHT
_LANE, _CURVE, _LETTER = 24, 110, 6.2
_CRITICAL = "#d11149"
_PART_COLOURS = {"weights": "#8793a1", "states": "#CC79A7", "outputs": "#009E73", "inputs": "#9371e1"}


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    fill: str
    hint: str = ""


class Text(NamedTuple):
    """`x` is its left end, and `y` its middle."""

    x: float
    y: float
    text: str
    colour: str = INK
    is_bold: bool = False


class Chart(NamedTuple):
    height: float
    shapes: list[Box | Text]


def text_width(text: str) -> float:
    return _LETTER * sum(1 if character.isascii() else 1.6 for character in text)


def _fitted(text: str, room: float) -> str:
    text = printable(text)
    if text_width(text) <= room:
        return text
    kept = int(len(text) * room / text_width(text)) - 1
    return f"{text[:kept]}…" if kept >= 3 else ""


def interval_text(interval: Interval) -> str:
    if interval.copy:
        return f"{node_text(interval.copy.tensor)} → {interval.copy.target}"
    assert interval.step
    return ", ".join(node_text(node) for node in interval.step.nodes if not node.number)


def lanes_of(timelines: Mapping[str, Sequence[Interval]]) -> list[tuple[str, str]]:
    """Each lane's name and its device's. A link follows its device."""
    every = (each for timeline in timelines.values() for each in timeline)
    lanes = {each.lane: each.lane.removesuffix(" link") if each.copy else each.lane for each in every}
    return sorted(lanes.items(), key=lambda item: (item[1] != "cpu", item[1], item[0]))


def timeline_chart(timelines: Mapping[str, Sequence[Interval]]) -> Chart:
    """Some timelines by their titles, one above another and to one scale."""
    lanes, shapes, y = lanes_of(timelines), list[Box | Text](), 8.0
    end = max((each.end for timeline in timelines.values() for each in timeline), default=0) or 1
    colours, scale = colours_of(device for _, device in lanes), _PLOT / end
    for title, timeline in timelines.items():
        last = max((each.end for each in timeline), default=0)
        shapes.append(Text(10, y + 12, printable(f"{title}: {time_text(last)}"), is_bold=True))
        y += 26
        for lane, device in lanes:
            shapes += [Box(_LEFT, y, _PLOT, _LANE, PAPER), Text(10, y + _LANE / 2, _fitted(lane, _LEFT - 14), MUTED)]
            shapes += _bars([each for each in timeline if each.lane == lane], y, scale, colours[device])
            y += _LANE + 4
    unit = 10 ** math.floor(math.log10(end / 4))
    unit *= next(factor for factor in (1, 2, 5, 10) if end / (factor * unit) <= 8)
    for tick in range(int(end / unit) + 1):
        x, label = _LEFT + tick * unit * scale, time_text(tick * unit) if tick else "0"
        shapes += [Box(x, y, 1, 5, MUTED), Text(min(x - text_width(label) / 2, WIDTH - 50), y + 14, label, MUTED)]
    shapes += [Box(10, y + 12, 14, 3, _CRITICAL), Text(28, y + 14, "critical path", MUTED)]
    return Chart(y + 30, shapes)


def _bars(intervals: Sequence[Interval], y: float, scale: float, colour: str) -> Iterator[Box | Text]:
    """Intervals that lie within one pixel share a bar."""
    for _, (first, *rest) in itertools.groupby(
        intervals, lambda each: (int(each.start * scale), int(each.end * scale))
    ):
        last, name = rest[-1] if rest else first, interval_text(first)
        x, width = _LEFT + first.start * scale, max(0.6, (last.end - first.start) * scale)
        hint = printable(f"{name}{f' and {len(rest)} more' * bool(rest)}: {time_text(last.end - first.start)}")
        yield Box(x, y + 1, width - (width > 3), _LANE - 2, mixed(colour, 255, 0.75 if first.copy else 0.5), hint)
        if first.critical or last.critical:
            yield Box(x, y + _LANE - 4, width, 3, _CRITICAL)
        if text := _fitted(name, width - 6):
            yield Text(x + 3, y + _LANE / 2 - 1, text)


def memory_chart(places: Sequence[tuple[str, Place]], colours: Mapping[str, str]) -> Chart:
    """For each place and its title, the live bytes at each step, on top of what is held all along."""
    shapes: list[Box | Text] = []
    y = 8.0
    for title, place in places:
        total, steps, peak = sum(place.parts.values()), max(1, len(place.live)), max(place.live, default=0)
        parts = " + ".join(f"{size_text(size)} {part}" for part, size in place.parts.items()) or "nothing"
        inputs = f"; the caller holds {size_text(place.inputs)} of inputs" * bool(place.inputs)
        shapes.append(Text(10, y + 12, _fitted(f"{title}: {size_text(total)}", 400), is_bold=True))
        shapes += [Text(10, y + 30, parts + inputs, MUTED), Box(_LEFT, (y := y + 44), _PLOT, _CURVE, PAPER)]
        scale, top = (_CURVE - 18) / (peak or 1), y + _CURVE
        for part, size in [*((part, place.parts.get(part, 0)) for part in LASTING), ("inputs", place.inputs)]:
            shapes.append(
                Box(_LEFT, (top := top - size * scale), _PLOT, size * scale, mixed(_PART_COLOURS[part], 255, 0.5))
            )
            shapes += [Text(_LEFT + 4, top + size * scale / 2, part)] * (size * scale > 12)
        columns = min(steps, _PLOT)
        tallest = (
            max(place.live[steps * n // columns : steps * (n + 1) // columns], default=0) for n in range(columns)
        )
        x = float(_LEFT)
        for size, run in itertools.groupby(tallest):
            width, height = len(list(run)) * _PLOT / columns, top - (y + _CURVE - size * scale)
            shapes.append(
                Box(
                    x,
                    top - height,
                    width,
                    max(0, height),
                    colours.get(place.name, colours.get("cpu", MUTED)),
                    size_text(size),
                )
            )
            x += width
        x, label = _LEFT + (place.peak_step + 0.5) * _PLOT / steps, f"peak: {size_text(peak)} at step {place.peak_step}"
        shapes += [Box(x - 1, y + 2, 2, 16, _CRITICAL), Text(10, y + 18, size_text(peak), MUTED)]
        shapes.append(Text(x + 5 if x < WIDTH - 220 else x - 5 - text_width(label), y + 9, label))
        shapes += [Box(_LEFT, (y := y + _CURVE), _PLOT, 1, FRAME), Text(_LEFT, y + 10, "step 0", MUTED)]
        shapes.append(Text(WIDTH - _RIGHT - text_width(label := f"step {steps - 1}"), y + 10, label, MUTED))
        y += 22
    return Chart(y + 4, shapes)
