"""Graphs to draw, and readers of what was drawn."""

import xml.etree.ElementTree as ElementTree

import numpy as np

import ggjit as gg

AWKWARD = "\"a'\\N\\\\</script><b>&amp;名前Ж$x\\"
SVG = "{http://www.w3.org/2000/svg}"


def layers(count, odd_one=None):
    """Each layer is a softmax, then a product with an `add` that reads the layer's input."""
    x = gg.input("x", (gg.Dim("n", max=8), 16))
    for layer in range(count):
        with gg.scope(f"layer.{layer}"):
            h = gg.layer_norm(x) if layer == odd_one else gg.softmax(x, axis=-1)
            x = x + gg.linear(h, gg.constant(np.eye(16) * layer, "float32").named(f"w{layer}"))
    return x


def to_and_fro(count):
    """Each layer is a softmax and then a product."""
    x = gg.input("x", (gg.Dim("n", max=512), 16))
    for layer in range(count):
        with gg.scope(f"layer.{layer}"):
            x = gg.linear(gg.softmax(x), np.eye(16) * layer).named(f"y{layer}")
    return x


def awkward():
    """`AWKWARD` stands wherever a user can put text."""
    x = gg.input(AWKWARD, (gg.Dim(AWKWARD, max=4),))
    with gg.scope(AWKWARD):
        return gg.Graph({AWKWARD: gg.exp(x).named(AWKWARD)})


def texts(element):
    return [text for node in element.iter(f"{SVG}text") if (text := (node.text or "").replace("\xa0", " ").strip())]


def drawn(drawable, **options):
    return ElementTree.fromstring(gg.draw(drawable, **options)._repr_svg_())


def parts(svg, kind):
    """The elements of an SVG's "node"s, "edge"s or "cluster"s."""
    return [group for group in svg.iter(f"{SVG}g") if group.get("class") == kind]
