"""`ggjit run` answers a prompt, or continues it."""

import sys
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from ggjit.cli import options
from ggjit.cli.terminal import note, write
from ggjit.errors import ArgumentError
from ggjit.formats.files import MAX_TEXT_BYTES, decode_text, read_text
from ggjit.models.model import DEFAULT_MAX_TOKENS, Model
from ggjit.models.sampling import Sampler


def run(
    name: options.ModelName,
    prompt: Annotated[str | None, Option("--prompt", "-p", help="The text to answer or continue.")] = None,
    prompt_file: Annotated[str | None, Option(metavar="PATH", help="A file of that text; - is stdin.")] = None,
    raw: Annotated[bool, Option("--raw", help="Continue the text, even if the model has a chat template.")] = False,
    stop: Annotated[list[str] | None, Option(metavar="TEXT", help="Stop before this text; it may be repeated.")] = None,
    max_tokens: Annotated[int, Option(min=0, help="Stop after this many tokens.")] = DEFAULT_MAX_TOKENS,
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
    """Answer a prompt, or continue it. The text goes to stdout, and the speed to stderr."""
    sampling = asdict(Sampler(temperature, top_k, top_p, min_p, seed))  # checked before the wait for the model
    prompt = _read_prompt(prompt, prompt_file)
    model = options.load_model(name, context, quantize, devices, threads, revision)
    is_question = not raw and model.tokenizer.has_chat_template
    asked = [{"role": "user", "content": prompt}] if is_question else prompt
    pieces = model.generate(asked, max_tokens=max_tokens, stop=stop or (), **sampling)
    if sys.stdout.isatty() and not is_question:
        write(prompt)
    _stream(model, pieces)


def _read_prompt(prompt: str | None, file: str | None) -> str:
    if prompt is not None and file is None:
        return prompt
    if prompt is not None or file is None:
        raise ArgumentError("give the prompt with either --prompt or --prompt-file")
    text = decode_text(sys.stdin.buffer.read(MAX_TEXT_BYTES + 1), "stdin") if file == "-" else read_text(Path(file))
    return text.removesuffix("\n")  # editors end a file with one


def _stream(model: Model, pieces: Iterator[str]) -> None:
    start = time.perf_counter()
    try:
        write(next(pieces, ""))
        prompt_tokens, prompt_end = model.position, time.perf_counter()
        for piece in pieces:
            write(piece)
        end = time.perf_counter()
    finally:
        write("\n")
    _report("prompt", prompt_tokens, prompt_end - start)
    _report("decode", model.position - prompt_tokens, end - prompt_end)


def _report(phase: str, tokens: int, seconds: float) -> None:
    if tokens:
        note(f"{phase}: {tokens} tokens in {seconds:.2f} s, {tokens / seconds:,.1f} tokens/s")
