"""The arguments that every command on a model shares, and the loading that they control."""

import sys
import time
from typing import Annotated

import typer

from ggjit import start_mpi
from ggjit.cli.simulated import resolved
from ggjit.cli.terminal import note
from ggjit.models import load
from ggjit.models.checkpoint import ENCODABLE
from ggjit.models.model import Model


def _is_remote(device: str) -> bool:
    return device.partition(":")[0] == "mpi"


def _join_ranks(devices: list[str] | None) -> list[str] | None:
    """Under mpiexec every rank runs the command. All but rank 0 stay here, and serve it."""
    if any(map(_is_remote, devices or ())):
        start_mpi()
    return devices


ModelName = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="A GGUF file, a checkpoint's folder, or a hub repository: owner/name or owner/name:Q4_K_M.",
    ),
]
ContextOption = Annotated[
    int | None, typer.Option(help="Tokens that the cache holds; by default the model's own, up to 4096.")
]
Revision = Annotated[str | None, typer.Option(help="A branch, tag or commit of a hub repository; by default main.")]
Quantize = Annotated[
    str | None, typer.Option(metavar="DTYPE", help=f"Quantise float matrices: {', '.join(ENCODABLE)}.")
]
Threads = Annotated[int | None, typer.Option(help="CPU threads; by default one per core.")]
DevicesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--device",
        metavar="NAME",
        callback=_join_ranks,
        help="One that `ggjit devices` lists, or a simulated one: sim:gpu,speed=30,memory=24GiB. Repeat for several.",
    ),
]
Temperature = Annotated[float, typer.Option(help="0 always picks the likeliest token.")]
TopK = Annotated[int, typer.Option(help="Keep this many tokens; 0 keeps all.")]
TopP = Annotated[float, typer.Option(help="Keep this much of the probability.")]
MinP = Annotated[float, typer.Option(help="Keep tokens this likely, relative to the best.")]
Seed = Annotated[int | None, typer.Option(help="Makes the sampling repeatable.")]


def is_balanced(devices: list[str] | None) -> bool:
    return len(set(filter(_is_remote, devices or ()))) > 1


def load_model(
    name: str,
    context: int | None,
    quantize: str | None,
    devices: list[str] | None,
    threads: int | None,
    revision: str | None,
) -> Model:
    start = time.perf_counter()
    if sys.stderr.isatty():  # elsewhere, a failure leaves its one line and no other
        note(f"loading {name}")
    model = load(
        name,
        context=context,
        quantize=quantize,
        devices=resolved(devices),
        threads=threads,
        balance=is_balanced(devices),
        revision=revision,
    )
    note(f"loaded in {time.perf_counter() - start:.1f} s")
    return model
