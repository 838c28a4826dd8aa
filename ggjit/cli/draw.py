"""`ggjit draw` makes a picture of a model's plan."""

from pathlib import Path
from typing import Annotated

from typer import Option

import ggjit as gg
from ggjit.cli.measuring import Profiled, Tokens, profile_of, variant_of
from ggjit.cli.options import Context, Devices, ModelName, Quantize, Threads, load_model
from ggjit.cli.terminal import note


def draw(
    name: ModelName,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="A .html, .svg, .png or .dot file.")],
    profile: Profiled = False,
    tokens: Tokens = None,
    context: Context = None,
    quantize: Quantize = None,
    devices: Devices = None,
    threads: Threads = None,
) -> None:
    """Draw a model's plan, as a picture or as an interactive page."""
    from ggjit.viz.picture import checked_suffix

    checked_suffix(output)  # before the wait for the model
    model = load_model(name, context, quantize, devices, threads)
    gg.draw(profile_of(model, tokens) if profile else variant_of(model, tokens), output)
    note(f"wrote {output}")
