"""`ggjit chat` holds a conversation."""

import contextlib
import io
import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated

from typer import Option

from ggjit.cli import options
from ggjit.cli.terminal import note, write
from ggjit.models.sampling import Sampler
from ggjit.models.tokenizer import encode_prompt


def chat(
    name: options.ModelName,
    system: Annotated[str | None, Option(help="The system message; by default the template's own.")] = None,
    max_tokens: Annotated[int | None, Option(min=1, help="Cut each reply off after this many tokens.")] = None,
    temperature: options.Temperature = Sampler.temperature,
    top_k: options.TopK = Sampler.top_k,
    top_p: options.TopP = Sampler.top_p,
    min_p: options.MinP = Sampler.min_p,
    seed: options.Seed = None,
    context: options.ContextOption = None,
    quantize: options.Quantize = None,
    devices: options.DevicesOption = None,
    threads: options.Threads = None,
    revision: options.Revision = None,
) -> None:
    """Talk to a model. Each line of stdin is a turn, and the replies go to stdout."""
    sampling = asdict(Sampler(temperature, top_k, top_p, min_p, seed))
    model = options.load_model(name, context, quantize, devices, threads, revision)
    messages = [] if system is None else [{"role": "system", "content": system}]
    encode_prompt(model.tokenizer, [*messages, {"role": "user", "content": "Hi"}], model.context)  # fails early
    for line in _typed_lines() if sys.stdin.isatty() else _piped_lines():
        if line.strip():
            messages.append({"role": "user", "content": line})
            pieces = model.generate(messages, max_tokens=max_tokens or model.context + 1, **sampling)
            messages.append({"role": "assistant", "content": _show_reply(pieces)})


def _typed_lines() -> Iterator[str]:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 - gives `input` line editing and history
    note("Ctrl-C stops a reply, and Ctrl-D ends the chat.")
    with contextlib.suppress(EOFError):
        while True:
            yield input("> " if sys.stdout.isatty() else "")
    note("")


def _piped_lines() -> Iterator[str]:
    if isinstance(sys.stdin, io.TextIOWrapper):  # the tokenizer then names a byte that is not UTF-8
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="surrogateescape", newline=None)
    return (line.removesuffix("\n") for line in sys.stdin)


def _show_reply(pieces: Iterator[str]) -> str:
    reply = ""
    try:
        for piece in pieces:
            reply += piece
            write(piece)
    except KeyboardInterrupt:
        if not sys.stdin.isatty():
            raise
    finally:
        write("\n")
    return reply
