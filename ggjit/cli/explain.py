"""`ggjit explain` says what a model's plan runs where, and what that costs."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ggjit.cli.measuring import AnyModelName, BalanceOption, Dims, DryRun, PolicyOption, Profiled, Request, TokensOption
from ggjit.cli.options import ContextOption, DevicesOption, Quantize, Revision, Threads
from ggjit.cli.terminal import note
from ggjit.errors import ArgumentError


def explain(
    name: AnyModelName,
    profile: Profiled = False,
    trace: Annotated[Path | None, Option(metavar="FILE", help="Profile, and write a Chrome trace.")] = None,
    json: Annotated[bool, Option("--json", help="Print every step as JSON.")] = False,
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
    """Show or profile the steps of a model's plan. Each has its device, its kernel, and why."""
    if json and profile:
        raise ArgumentError("--json cannot be mixed with the tables of --profile; --trace writes times as JSON")
    request = Request(name, dims, tokens, context, quantize, devices, threads, revision)
    if request.is_dry(dry_run, bool(profile or trace), policy, balance):
        print(request.schedule(policy, balance).explain("json" if json else "text"))
        return
    call = request.call()
    print(call.shown.explain("json" if json else "text"))
    if profile or trace:
        measured = call.profile()
        if profile:
            print(f"\n{measured}")
        if trace:
            measured.save_trace(trace)
            note(f"wrote {trace}")
