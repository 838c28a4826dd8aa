"""`ggjit draw` makes a picture of a model's plan."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import ggjit as gg
from ggjit.cli.measuring import AnyModelName, BalanceOption, Dims, DryRun, PolicyOption, Profiled, Request, TokensOption
from ggjit.cli.options import ContextOption, DevicesOption, Quantize, Revision, Threads
from ggjit.cli.terminal import note
from ggjit.formats.location import model_title

if TYPE_CHECKING:
    from ggjit.viz.subject import Drawable


def draw(
    name: AnyModelName,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="A .html, .svg, .png or .dot file.")],
    profile: Profiled = False,
    dims: Dims = None,
    tokens: TokensOption = None,
    context: ContextOption = None,
    quantize: Quantize = None,
    devices: DevicesOption = None,
    threads: Threads = None,
    revision: Revision = None,
    view: Annotated[str, Option(help="For a picture: graph, timeline or memory. A page has all three.")] = "graph",
    dry_run: DryRun = False,
    policy: PolicyOption = None,
    balance: BalanceOption = None,
) -> None:
    """Draw a model's plan, as a picture or as an interactive page."""
    from ggjit.viz.picture import checked_suffix

    checked_suffix(output, needs_layout=view == "graph")  # before the wait for the model
    request = Request(name, dims, tokens, context, quantize, devices, threads, revision)
    if request.is_dry(dry_run, profile, policy, balance):
        shown: Drawable = request.schedule(policy, balance)
    else:
        shown = request.call().profile() if profile else request.call().shown
    gg.draw(shown, output, view=view, title=model_title(name))
    note(f"wrote {output}")
