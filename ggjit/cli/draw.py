"""`ggjit draw` makes a picture of a model's plan."""

from pathlib import Path
from typing import Annotated

from typer import Option

import ggjit as gg
from ggjit.cli.measuring import AnyModelName, BalanceOption, Dims, DryRun, PolicyOption, Profiled, Request, TokensOption
from ggjit.cli.options import ContextOption, DevicesOption, Quantize, Revision, Threads
from ggjit.cli.terminal import note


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
    dry_run: DryRun = False,
    policy: PolicyOption = None,
    balance: BalanceOption = None,
) -> None:
    """Draw a model's plan, as a picture or as an interactive page."""
    from ggjit.viz.picture import checked_suffix

    checked_suffix(output)  # before the wait for the model
    request = Request(name, dims, tokens, context, quantize, devices, threads, revision)
    if request.is_dry(dry_run, profile, policy, balance):
        gg.draw(request.schedule(policy, balance), output)
    else:
        gg.draw(request.call().profile() if profile else request.call().shown, output)
    note(f"wrote {output}")
