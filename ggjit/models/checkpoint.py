"""Gives an architecture its sizes and weights by their GGUF names, whichever format holds them."""

import contextlib
import reprlib
from dataclasses import replace

import ggjit as gg
from ggjit.buffers.parts import Joined, QuantizedLater
from ggjit.caching import cached_property
from ggjit.errors import ArgumentError, DTypeError
from ggjit.graph import leaves
from ggjit.graph.dtypes import DType, as_dtype
from ggjit.graph.leaves import Constant
from ggjit.models import architectures
from ggjit.models.mxfp4 import joined
from ggjit.models.settings import Settings
from ggjit.models.source import ModelFiles

ENCODABLE = ("q8_0", "q5_1", "q5_0", "q4_1", "q4_0")  # the dtypes that `gg.quantize` can make
_EXPERT = "{expert}"  # in a stored name, it stands for the number of an expert


class Checkpoint:
    """Checks each weight's shape as it is taken, and remembers which were, so that none goes unnoticed."""

    def __init__(self, source: ModelFiles, quantize: str | None) -> None:
        self._target = _quantized_dtype(quantize)
        self._source = source
        self._used: set[str] = set()
        self._ignored: list[str] = []
        self.is_gguf = source.is_gguf
        key, known = "general.architecture" if self.is_gguf else "model_type", architectures.names(self.is_gguf)
        settings = source.settings
        text = {} if self.is_gguf else settings.section("text_config").values
        self._is_part = text.get("model_type") == f"{settings.values.get(key)}_text"  # beside vision or sound
        if self._is_part:
            settings = replace(settings, values={**text, **_given(settings, "tie_word_embeddings")})
        self._kind = settings.choice(key, "architecture", known)
        self.architecture = architectures.find(known[self._kind])
        defaults = {} if self.is_gguf else self.architecture.CONFIG_DEFAULTS
        self.settings = replace(settings, values={**defaults, **settings.values})

    def key(self, name: str) -> str:
        """What this file calls the setting that GGUF calls `<architecture>.<name>`."""
        spellings = [f"{self._kind}.{name}"] if self.is_gguf else self.architecture.CONFIG_KEYS.get(name, name).split()
        return next(filter(self.settings.__contains__, spellings), spellings[-1])

    def size(self, name: str, default: int | None = None, layer: int = 0) -> int:
        """GGUF may give a size for each layer."""
        key, is_varied = self.key(name), self.is_gguf and self.architecture.VARIED
        return (self.settings.for_layer(key, layer) if is_varied else self.settings).size(key, default)

    def number(self, name: str, default: float | None = None) -> float:
        return self.settings.number(self.key(name), default)

    def flag(self, name: str, default: bool) -> bool:
        return self.settings.flag(self.key(name), default)

    def require(self, name: str, supported: float | None) -> None:
        """Refuses a model that gives this setting any value but one."""
        key = self.key(name)
        if key in self.settings and (value := self.settings.values[key]) != supported:
            raise self.settings.error(f"{key} is {reprlib.repr(value)}; only {supported} is supported")

    def has(self, name: str) -> bool:
        return self._stored_name(name) in self._source.weights

    def floats(self, name: str, *shape: int | None) -> gg.Tensor:
        """A weight that is never quantised. A size of None accepts any number, here and in `matrix`."""
        return self._take(name, shape).astype("float32")

    def row(self, name: str, size: int) -> gg.Tensor:
        """A matrix of one row, which GGUF may store as a vector."""
        is_vector = self.is_gguf and self._source.weights[name].ndim == 1
        return self.floats(name, size)[None] if is_vector else self.floats(name, 1, size)

    def ignore(self, *beginnings: str) -> None:
        """Lets the tensors whose names begin so go unused."""
        self._ignored += [self._stored_name(each) for each in beginnings]

    def matrix(self, name: str, rows: int | None, columns: int) -> gg.Tensor:
        """A weight that is quantised on request, if its rows are whole blocks."""
        transposed = self.architecture.TRANSPOSED and not self.is_gguf and name.startswith("blk.")
        weight = self._take(name, (columns, rows) if transposed else (rows, columns))
        return self._quantized(name, weight.T if transposed else weight)

    def experts(self, name: str, count: int, rows: int, columns: int, transposed: bool = False) -> gg.Tensor:
        """A stack of matrices, which a checkpoint may store one by one."""
        if transposed:
            return self._quantized(name, self._take(name, (count, columns, rows)).mT)
        if _EXPERT not in (pattern := self._stored_name(name)):
            return self._quantized(name, self._take(name, (count, rows, columns)))
        parts = [self._take_stored(pattern.replace(_EXPERT, str(number)), (rows, columns)) for number in range(count)]
        sources = [part.source for part in parts if isinstance(part, Constant) and part.dtype is parts[0].dtype]
        if len(sources) < count:
            raise self.settings.error(f"the tensors {pattern!r} must all have one dtype, of at most 32 bits")
        return self._quantized(name, Constant(Joined(sources), (count, rows, columns), parts[0].dtype).named(pattern))

    def mxfp4(self, name: str, count: int, rows: int, columns: int) -> gg.Tensor:
        """A stack of matrices from `<name>.blocks` and `<name>.scales`."""
        if columns % 32:
            raise self.settings.error(f"rows of {columns} weights are no whole blocks of MXFP4")
        codes, exponents = (
            self._take_stored(self._stored_name(f"{name}.{part}"), (count, rows, columns // 32, *last), bytes=True)
            for part, last in (("blocks", [16]), ("scales", []))
        )
        assert isinstance(codes, Constant) and isinstance(exponents, Constant)
        return joined(codes, exponents).named(self._stored_name(f"{name}.blocks"))

    def _quantized(self, name: str, weight: gg.Tensor) -> gg.Tensor:
        target = self._target
        if not target or weight.dtype.is_quantized or int(weight.shape[-1]) % target.block_size:
            return weight
        if isinstance(weight.base, leaves.Placeholder):
            return gg.placeholder(weight.shape, target).named(self._stored_name(name))
        return Constant(QuantizedLater(weight, target), weight.shape, target).named(self._stored_name(name))

    def linear(self, name: str, x: gg.Tensor, size: int) -> gg.Tensor:
        """Applies `<name>.weight`, and `<name>.bias` if there is one, to give `size` features."""
        weight = self.matrix(f"{name}.weight", size, int(x.shape[-1]))
        return gg.linear(x, weight, self.floats(f"{name}.bias", size) if self.has(f"{name}.bias") else None)

    def check_all_used(self) -> None:
        derived = self.architecture.DERIVED
        stored = (name for name in self._source.weights if not self._is_part or "language_model." in name)
        left = (name for name in stored if name not in self._used)
        unused = [name for name in left if not (name.endswith(derived) or name.startswith(tuple(self._ignored)))]
        if unused:
            listed = ", ".join(map(repr, unused[:3])) + (f" and {len(unused) - 3} more" if unused[3:] else "")
            raise self.settings.error(f"{self._kind} has no use for {listed}, so this is some other model")

    def _stored_name(self, name: str) -> str:
        if self.is_gguf:
            return name
        parts, renamed = name.split("."), self.architecture.WEIGHT_NAMES
        parts = [*parts[:-2], ending] if (ending := ".".join(parts[-2:])) in renamed else parts
        full = ".".join(renamed.get(part, part) for part in parts)
        if self._is_part and not full.startswith("mtp."):
            inside = full.replace("model.", "model.language_model.", 1)
            full = f"language_model.{full}" if self._has_outer_prefix else inside
        bare = full.partition(".")[2]  # a model that was saved without its head, as GPT-2 was, has no prefix
        plain = full.replace(f".{_EXPERT}", "").removesuffix(".weight")  # a parameter that is in no layer of its own
        return next((each for each in (bare, plain) if each in self._source.weights), full)

    @cached_property
    def _has_outer_prefix(self) -> bool:
        return any(name.startswith("language_model.") for name in self._source.weights)

    def _take(self, name: str, shape: tuple[int | None, ...]) -> gg.Tensor:
        return self._take_stored(self._stored_name(name), shape)

    def _take_stored(self, stored: str, shape: tuple[int | None, ...], bytes: bool = False) -> gg.Tensor:
        weight = self._source.weights[stored]
        self._used.add(stored)
        fits = weight.ndim == len(shape) and all(
            size in (None, actual) for size, actual in zip(shape, weight.shape, strict=True)
        )
        if not fits:
            wanted = str(shape).replace("None", "any")
            raise self.settings.error(f"{stored!r} has shape {weight.shape}, but the settings imply {wanted}")
        if weight.dtype != "uint8" if bytes else weight.dtype.kind not in ("float", "quantized"):
            rule = "it must be uint8" if bytes else "a weight must be float or quantised"
            raise self.settings.error(f"{stored!r} is {weight.dtype}; {rule}")
        return weight.astype("float32") if weight.dtype == "float64" else weight


def _given(settings: Settings, key: str) -> dict[str, object]:
    return {key: settings.values[key]} if key in settings else {}


def _quantized_dtype(name: str | None) -> DType | None:
    with contextlib.suppress(DTypeError):
        if name not in (None, *ENCODABLE) and getattr(dtype := as_dtype(str(name)), "encode", None):  # a plug-in's
            return dtype
    if name is not None and name not in ENCODABLE:
        raise ArgumentError(
            f"quantize is {name!r}; it must be one of {', '.join(ENCODABLE)}. "
            "Other formats come ready-made in GGUF files, as in owner/name-GGUF:Q4_K_M"
        )
    return None if name is None else as_dtype(name)
