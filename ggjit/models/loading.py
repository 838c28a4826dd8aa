"""Turns a path or a hub repository into a model that is ready to run, or into its tokenizer."""

import os
from collections.abc import Callable, Sequence

import ggjit as gg
from ggjit.formats.location import Location, model_title, open_model
from ggjit.models.arguments import check_integer
from ggjit.models.batch import Batch
from ggjit.models.checkpoint import Checkpoint
from ggjit.models.model import Model
from ggjit.models.sequences import Plans, Sequences
from ggjit.models.settings import Settings
from ggjit.models.source import ModelFiles
from ggjit.models.tokenizer import Tokenizer
from ggjit.models.tokenizer_bytes import ByteLevelTokenizer
from ggjit.models.tokenizer_json import JsonTokenizer
from ggjit.models.tokenizer_pieces import GemmaTokenizer, SentencePieceTokenizer
from ggjit.runtime.collector import with_fewer_collections
from ggjit.scheduler.options import Balance, as_balance

DEFAULT_CONTEXT = 4096

_GGUF_TOKENIZERS: dict[str, Callable[[Settings], Tokenizer]] = {
    "gpt2": ByteLevelTokenizer,
    "llama": SentencePieceTokenizer,
    "gemma4": GemmaTokenizer,
}


def load(
    path_or_repo: str | os.PathLike[str],
    *,
    context: int | None = None,
    quantize: str | None = None,
    devices: Sequence[str | gg.Device] | None = None,
    threads: int | None = None,
    balance: Balance = False,
    revision: str | None = None,
    sequences: int = 1,
) -> Model:
    """Loads a GGUF file or a transformers checkpoint, and compiles one plan for prompts and decoding.

    `context` is the number of tokens that the cache holds: by default as many as the model was trained
    on, up to 4,096. `quantize` names a dtype for the matrices that are stored as floats. `devices`,
    `threads` and `balance` go to `compile`. With `balance=True` a long prompt is pipelined over the devices,
    and with "tensor" they all work on each token.
    `revision` names a branch, a tag or a commit of a hub repository. Each of `sequences` has a cache of its own.
    """
    check_integer("sequences", sequences, minimum=1)
    balance = as_balance("load", balance)
    is_pipelined = balance is True

    def read(location: Location) -> Model:
        source = ModelFiles(location)
        checkpoint = Checkpoint(source, quantize)
        tokenizer = _find_tokenizer(source)
        length = context_of(checkpoint, context)

        def compiled(batch: Batch) -> gg.Plan:
            graph = batch.graph(checkpoint.architecture(checkpoint, batch).logits())
            checkpoint.check_all_used()
            graph.title = model_title(path_or_repo)
            return gg.compile(graph, devices=devices, threads=threads, balance=balance)

        def compile_plans(cache_dtype: str) -> Plans:
            settings = length, is_pipelined, cache_dtype, int(sequences)
            alone = compiled(batch := Batch(*settings))
            return Plans(alone, compiled(Batch(*settings, beside=batch)) if sequences > 1 else None, batch.rewind)

        return Model(Sequences(compile_plans, sequences, length, is_pipelined), tokenizer, length)

    return with_fewer_collections(lambda: open_model(path_or_repo, revision, read))


def context_of(checkpoint: Checkpoint, asked: int | None) -> int:
    if asked is not None:
        check_integer("context", asked, minimum=1)
    return int(asked or min(checkpoint.size("context_length", DEFAULT_CONTEXT), DEFAULT_CONTEXT))


def load_tokenizer(path: str | os.PathLike[str], *, revision: str | None = None) -> Tokenizer:
    """Loads the tokenizer of anything that `load` accepts, or a tokenizer.json on its own."""
    return open_model(path, revision, _read_tokenizer)


def _read_tokenizer(location: Location) -> Tokenizer:
    name = location.file_name or "tokenizer.json"
    if name.lower().endswith(".json") and not name.endswith(".index.json") and (found := location.folder.fetch(name)):
        return JsonTokenizer(found, location.folder)
    tokenizer = _find_tokenizer(ModelFiles(location))
    if tokenizer is None:
        raise location.lacks("there is no tokenizer.json, and no vocabulary in the model")
    return tokenizer


def _find_tokenizer(source: ModelFiles) -> Tokenizer | None:
    if not source.is_gguf:
        path = source.location.folder.fetch("tokenizer.json")
        return JsonTokenizer(path, source.location.folder) if path else None
    if "tokenizer.ggml.tokens" not in source.settings:
        return None
    kind = source.settings.choice("tokenizer.ggml.model", "kind of tokenizer", _GGUF_TOKENIZERS)
    return _GGUF_TOKENIZERS[kind](source.settings)
