"""Writes a chart as SVG, or as DOT with every shape in its place, from which Graphviz makes a PNG."""

from __future__ import annotations

import html
from collections.abc import Iterator

from ggjit.viz.charts import WIDTH, Box, Chart, text_width
from ggjit.viz.dot import FONT, styled


def to_svg(chart: Chart) -> str:
    size = f'width="{WIDTH}" height="{chart.height:.0f}" viewBox="0 0 {WIDTH} {chart.height:.0f}"'
    font = 'font-family="Helvetica,Arial,sans-serif" font-size="11" style="max-width: 100%; height: auto"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>', *_elements(chart), "</svg>\n"])


def _elements(chart: Chart) -> Iterator[str]:
    yield '<rect width="100%" height="100%" fill="white"/>'
    for shape in chart.shapes:
        if isinstance(shape, Box):
            box = f'x="{shape.x:.2f}" y="{shape.y:.2f}" width="{shape.width:.2f}" height="{shape.height:.2f}"'
            hint = f"<title>{html.escape(shape.hint)}</title>" * bool(shape.hint)
            yield f'<rect {box} fill="{shape.fill}">{hint}</rect>'
        else:
            style = f'fill="{shape.colour}"' + ' font-weight="bold"' * shape.is_bold
            yield f'<text x="{shape.x:.2f}" y="{shape.y + 4:.2f}" {style}>{html.escape(shape.text)}</text>'


def to_dot(chart: Chart) -> str:
    lines = ['digraph { layout=nop2 pad=0 node [shape=box fixedsize=true margin=0 penwidth=0 label=""]']
    for number, shape in enumerate([Box(0, 0, WIDTH, chart.height, "white"), *chart.shapes]):
        if isinstance(shape, Box):
            (x, y, width, height, *_), style = shape, f'style=filled fillcolor="{shape.fill}"'
        else:
            x, y, width, height = shape.x, shape.y - 8, min(1.2 * text_width(shape.text) + 4, WIDTH - shape.x), 16
            cell = f'<td align="left" width="{width:.0f}">{styled(shape.text, shape.colour, 11, shape.is_bold)}</td>'
            style = f'{FONT} label=<<table border="0" cellspacing="0" cellpadding="0"><tr>{cell}</tr></table>>'
        if min(width, height) >= 0.1:
            place = f'pos="{x + width / 2:.2f},{chart.height - y - height / 2:.2f}"'
            lines.append(f"n{number} [{place} width={width / 72:.5f} height={height / 72:.5f} {style}]")
    return "\n".join([*lines, "}\n"])
