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
from ggjit.models.chat import Messages
from ggjit.models.model import Model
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
    opening = [] if system is None else [{"role": "system", "content": system}]
    encode_prompt(model.tokenizer, [*opening, {"role": "user", "content": "Hi"}], model.context)  # fails early
    turns: list[dict[str, str]] = []
    for line in _typed_lines() if sys.stdin.isatty() else _piped_lines():
        if line.strip() == "/exit":
            return
        if line.strip() == "/clear":
            turns.clear()
        elif line.strip():
            turns.append({"role": "user", "content": line})
            room = _make_room(model, opening, turns, min(max_tokens or model.context, model.context // 4))
            pieces = model.generate([*opening, *turns], max_tokens=min(max_tokens or room, room), **sampling)
            turns.append({"role": "assistant", "content": _show_reply(pieces)})
            if model.position == model.context:
                note("The reply filled the context, and ends here; --context sets a larger one.")


def _make_room(model: Model, opening: Messages, turns: list[dict[str, str]], wanted: int) -> int:
    """Drops the oldest exchanges until a reply of `wanted` tokens fits. Returns how many tokens it can have."""
    before = len(turns)
    while True:
        ids = encode_prompt(model.tokenizer, [*opening, *turns], model.context)
        room = 0 if ids is None else max(0, model.context + 1 - len(ids))
        if room > wanted or len(turns) == 1:
            break
        del turns[:2]
    if dropped := before - len(turns):
        note(f"The context is full, so the model forgets the oldest {dropped} messages.")
    return room


def _typed_lines() -> Iterator[str]:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 - gives `input` line editing and history
    note("Ctrl-C stops a reply, /clear starts afresh, and /exit or Ctrl-D ends the chat.")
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
