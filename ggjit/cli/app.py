"""Gathers the commands, and decides how the process ends when one of them fails."""

import errno
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from ggjit import __version__
from ggjit.cli.bench import bench
from ggjit.cli.chat import chat
from ggjit.cli.check import check
from ggjit.cli.demo import demo
from ggjit.cli.devices import devices
from ggjit.cli.draw import draw
from ggjit.cli.explain import explain
from ggjit.cli.run import run
from ggjit.cli.terminal import note
from ggjit.errors import Error

app = typer.Typer(
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (demo, run, chat, bench, devices, explain, draw, check):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"ggjit {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Run tensor graphs and language models on kernels generated for this machine."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command and exits. Typer itself ends quietly on Ctrl-C and on a closed pipe."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # the process was started with it closed
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace", line_buffering=True)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
        try:
            app(args=arguments, prog_name="ggjit")
        except Error as error:
            note(f"error: {error}")
            sys.exit(1)
        except (OSError, MemoryError) as error:  # such as a full disk behind stdout
            is_closed_pipe = os.name == "nt" and isinstance(error, OSError) and error.errno == errno.EINVAL
            if not is_closed_pipe or getattr(error, "filename", None):
                note(f"error: {str(error) or 'out of memory'}")
            sys.stdout = None  # or the exit would try to flush it, and fail again
            sys.exit(1)
