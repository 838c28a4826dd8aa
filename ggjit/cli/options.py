"""The arguments that every command on a model shares, and the loading that they control."""

import sys
import time
from typing import Annotated

import typer

from ggjit.cli.terminal import note
from ggjit.models import load
from ggjit.models.checkpoint import ENCODABLE
from ggjit.models.model import Model

ModelName = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="A GGUF file, a checkpoint's folder, or a hub repository: owner/name or owner/name:Q4_K_M.",
    ),
]
Context = Annotated[
    int | None, typer.Option(help="Tokens that the cache holds; by default the model's own, up to 4096.")
]
Quantize = Annotated[
    str | None, typer.Option(metavar="DTYPE", help=f"Quantise float matrices: {', '.join(ENCODABLE)}.")
]
Threads = Annotated[int | None, typer.Option(help="CPU threads; by default one per core.")]
Devices = Annotated[
    list[str] | None, typer.Option("--device", metavar="NAME", help="Use this device; repeat for several.")
]
Temperature = Annotated[float, typer.Option(help="0 always picks the likeliest token.")]
TopK = Annotated[int, typer.Option(help="Keep this many tokens; 0 keeps all.")]
TopP = Annotated[float, typer.Option(help="Keep this much of the probability.")]
MinP = Annotated[float, typer.Option(help="Keep tokens this likely, relative to the best.")]
Seed = Annotated[int | None, typer.Option(help="Makes the sampling repeatable.")]


def load_model(
    name: str, context: int | None, quantize: str | None, devices: list[str] | None, threads: int | None
) -> Model:
    start = time.perf_counter()
    if sys.stderr.isatty():  # elsewhere, a failure leaves its one line and no other
        note(f"loading {name}")
    model = load(name, context=context, quantize=quantize, devices=devices or None, threads=threads)
    note(f"loaded in {time.perf_counter() - start:.1f} s")
    return model
