"""The file fuzzer: a tiny model is damaged, and each use of it gives a result or a clear error.

Flipped bytes seldom get past the parser, so most damage is done to keys and tensors before they are written.
"""

import contextlib
import copy
import json
import math
import shutil
import struct
from pathlib import Path

import gguf

import ggjit as gg
from ggjit.models import load, load_tokenizer
from tests.models import test_gpt2, test_sentencepiece
from tests.models.tiny import LLAMA3, VOCABULARY, YARN, TinyLlama

TEXTS = ["", " the flow", "1234 é😀\n\n'S", "<|start|>abc </s><|end|>  a", "\0\x7f▁"]
INTEGERS = [0, 1, 2, 3, 4, 7, 16, 31, 32, 64, 65, 96, 271, 4096, 65536, 2**31 - 1, 2**31, 2**32, 2**62, 2**64 - 1, -1]
FLOATS = [0.0, -1.0, 0.5, 1.0, 1.0000001, 2.0, 1e-45, 5e-324, 1e30, 3e38, 1e308, math.inf, math.nan]
STRINGS = [
    *("", " ", "\0", "a b", "<0x00>", "\x1b[2J", "x" * 300, "{{", "{{ 1 // 0 }}", "{{ messages.pop() }}"),
    *("llama", "mistral", "qwen2", "qwen3", "gpt2", "phi3", "linear", "yarn", "llama3", "none", "llama-bpe", "gpt-2"),
]
SETTINGS = [
    *(f"rope.scaling.{name}" for name in ("type", "factor", "attn_factor", "original_context_length")),
    *(f"rope.scaling.yarn_{name}" for name in ("attn_factor", "beta_fast", "beta_slow", "truncate", "ext_factor")),
    *("rope.dimension_count", "attention.sliding_window", "attention.causal", "attention.value_length"),
]
KEYS = [
    *("general.alignment", "general.name", "split.count", "split.no", "split.tensors.count"),
    *(f"tokenizer.ggml.{name}" for name in ("add_bos_token", "add_eos_token", "add_space_prefix", "eot_token_id")),
    *("tokenizer.ggml.unknown_token_id", *(f"llama.{name}" for name in SETTINGS)),
]
CONFIG_KEYS = [
    *("sliding_window", "use_sliding_window", "max_window_layers", "layer_types", "partial_rotary_factor", "mscale"),
    *("mscale_all_dim", "beta_fast", "beta_slow", "attention_factor", "rope_parameters", "chat_template", "bos_token"),
]
_PIECES = [*test_sentencepiece.SPECIAL, *test_sentencepiece.PIECES, *test_sentencepiece.BYTES]
SENTENCEPIECE = {
    "tokenizer.ggml.model": "llama",
    "tokenizer.ggml.tokens": _PIECES,
    "tokenizer.ggml.scores": [-float(index) for index in range(len(_PIECES))],
    "tokenizer.ggml.token_type": [3] * 5 + [1] * 8 + [6] * 256,
}


class Files:
    def __init__(self, folder):
        self._folder = Path(folder) / "model"
        self._folder.mkdir()
        small = {"num_hidden_layers": 1}
        llamas = [TinyLlama(**small, rope_scaling=scaling) for scaling in (None, YARN, LLAMA3)]
        llamas.append(TinyLlama(**small, model_type="qwen3", tie_word_embeddings=True))
        self._ggufs = [_parsed(model.save_gguf(self._folder)) for model in llamas]
        self._ggufs.append(_parsed(llamas[0].save_gguf(self._folder, SENTENCEPIECE, dtype="q4_0")))
        metadata, tensors = _parsed(test_gpt2.save_gguf(self._folder))
        self._ggufs.append((metadata | VOCABULARY, tensors))
        self._checkpoints = [self._saved(model.save_checkpoint) for model in llamas]
        self._checkpoints.append(self._checkpoints[0] | self._saved(test_gpt2.save_checkpoint))

    def _saved(self, save):
        self._clear()
        files = {path.name: path.read_bytes() for path in save(self._folder).iterdir()}
        files["tokenizer_config.json"] = json.dumps({"chat_template": "{{ messages }}", "eos_token": {}}).encode()
        return files

    def _clear(self):
        shutil.rmtree(self._folder)  # a file that is still mapped must not be overwritten
        self._folder.mkdir()

    def fuzz(self, trial, device):
        damage = Damage(trial)
        self._clear()
        choice = damage.random.choice
        files = damage.to_gguf(*choice(self._ggufs)) if trial.seed % 4 else damage.to_folder(choice(self._checkpoints))
        for name, data in files.items():
            (self._folder / name).write_bytes(data)
        options = {"devices": [device if damage.random.random() < 0.1 else "reference"]}
        options |= {"quantize": choice([None, None, None, "q8_0"]), "context": choice([None, 32, 32])}
        trial.note(f"load(..., **{options})")
        uses = {"opened": _open, "tokenized": _tokenize, "generated": lambda path: _generate(path, options)}
        ending = "refused"
        for name, use in uses.items():
            try:
                use(self._folder)
                ending = name
            except gg.Error as error:
                assert len(str(error)) <= 2000, f"the message has {len(str(error))} characters"
        return ending


def _open(path):
    weights = gg.load_weights(path)
    for name in weights:
        with contextlib.suppress(gg.Error):
            assert weights[name].numpy().shape == weights[name].shape


def _tokenize(path):
    tokenizer = load_tokenizer(path)
    for text in TEXTS:
        with contextlib.suppress(gg.Error):
            tokenizer.decode(tokenizer.encode(text))
    tokenizer.decode(range(260))


def _generate(path, options):
    model = load(path, **options)
    assert model.logits([0, 1]).shape == (model.vocabulary,)
    "".join(model.generate(TEXTS[1], max_tokens=2, seed=0))
    "".join(model.generate([{"role": "user", "content": "a"}], max_tokens=1, seed=0))


def _parsed(path):
    reader = gguf.GGUFReader(path)
    metadata = {name: field.contents() for name, field in reader.fields.items() if not name.startswith("GGUF.")}
    return metadata, [
        {"name": each.name, "shape": each.shape.tolist(), "type": int(each.tensor_type), "data": each.data.tobytes()}
        for each in reader.tensors
    ]


class Damage:
    def __init__(self, trial):
        self.random, self._note = trial.random, trial.note

    def to_gguf(self, metadata, tensors):
        metadata, tensors = copy.copy(metadata), [dict(tensor) for tensor in tensors]
        for _ in range(self.random.randint(1, 3)):
            if self.random.random() < 0.7:
                self._change(metadata, KEYS)
            else:
                self._change_tensor(tensors)
        header, data = _encoded(metadata, tensors)
        data = header + data
        return {"model.gguf": self._scrambled(data, len(header)) if self.random.random() < 0.25 else data}

    def to_folder(self, files):
        name = self.random.choice([*files, "config.json", "config.json", "config.json"])
        self._note(f"in {name}:")
        data, is_weights = files[name], name.endswith(".safetensors")
        start, end = (8, 8 + int.from_bytes(data[:8], "little")) if is_weights else (0, len(data))
        if self.random.random() < 0.15:
            return files | {name: self._scrambled(data, end)}
        tree = json.loads(data[start:end])
        for _ in range(self.random.randint(1, 2)):
            self._change(tree, CONFIG_KEYS)
        text = json.dumps(tree).encode()
        return files | {name: struct.pack("<Q", len(text)) + text + data[end:] if is_weights else text}

    def _change(self, mapping, new_keys):
        name = self.random.choice(list(mapping) if mapping and self.random.random() < 0.7 else new_keys)
        if isinstance(mapping.get(name), dict) and self.random.random() < 0.85:
            self._note(f"in {name!r}:")
            return self._change(mapping[name], new_keys)
        if self.random.random() < 0.1:
            self._note(f"without {name!r}")
            mapping.pop(name, None)
        else:
            mapping[name] = self._value(mapping.get(name), new_keys)
            self._note(f"{name!r} is {mapping[name]!r}"[:200])

    def _value(self, old, new_keys):
        choice = self.random.choice
        if old is None or self.random.random() < 0.15:
            old = choice([0, 0, 0.0, 0.0, "", True, [0], [""], [[0.0]]])
        match old:
            case bool():
                return choice([True, False])
            case int():
                return choice([*INTEGERS, old + 1, old // 2, old * 2 % 2**64, 10**400])
            case float():
                return choice(FLOATS)
            case str():
                return choice([*STRINGS, "\ud800", old[: len(old) // 2], "x" * 5000])
            case dict():
                self._change(old := dict(old), new_keys)
                return old
        items, at = list(old), self.random.randrange(len(old) or 1)
        changed = [self._value(item, new_keys) for item in items[at : at + 1]]
        self._note(f"perhaps item {at} is {changed!r}"[:200])
        items[at : at + 1] = choice([changed, changed, changed, [], items[at : at + 1] * 2])
        return choice([items, items, items, items[:at], items[::-1], items * 2, changed * len(items)])

    def _change_tensor(self, tensors):
        choice = self.random.choice
        tensor = choice(tensors)
        self._note(f"tensor {tensor['name']!r}:")
        shape = tensor["shape"]
        part, value = choice(
            [
                ("name", choice([choice(tensors)["name"], "rope_freqs.weight", "output.bias", choice(STRINGS)])),
                ("shape", choice([shape[::-1], shape[1:], [*shape, 1], [*shape, *[1] * 14], [0, 2**63, 2**63]])),
                ("shape", [choice([size, choice(INTEGERS) % 2**64]) for size in shape]),
                ("type", self.random.randrange(45)),
                ("offset", choice(INTEGERS) % 2**64),
                ("data", choice([b"\0", b"\xff", b"\x7f", b"\x7b"]) * len(tensor["data"])),
            ]
        )
        tensor[part] = value
        self._note(f"its {part} is {value!r}"[:100])

    def _scrambled(self, data, end):
        """Overwrites, drops or adds some bytes before `end`, or cuts the file off."""
        data = bytearray(data)
        for _ in range(self.random.randint(1, 3)):
            at = self.random.choice([self.random.randrange(end), int(end * self.random.random() ** 4)])
            new = self.random.choice([self.random.randbytes(1), struct.pack("<Q", self.random.choice(INTEGERS[:-1]))])
            length = self.random.choice([len(new)] * 8 + [0, 5, len(data)])
            self._note(f"{length} bytes at {at} become {new!r}")
            data[at : at + length] = new
        return bytes(data)


def _encoded(metadata, tensors):
    """A GGUF file's header and data. Unlike the gguf package, this writes whatever it is given."""
    header, data = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata)), b""
    for name, value in metadata.items():
        kind, payload = _typed(value)
        header += _typed(name)[1] + struct.pack("<I", kind) + payload
    for tensor in tensors:
        shape, offset = tensor["shape"], tensor.get("offset", len(data))
        header += _typed(tensor["name"])[1]
        header += struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, tensor["type"], offset)
        data += tensor["data"] + bytes(-len(tensor["data"]) % 32)
    return header + bytes(-len(header) % 32), data


def _typed(value):
    match value:
        case bool():
            return 7, struct.pack("<?", value)
        case int():
            return (11 if value < 2**63 else 10), struct.pack("<Q", value % 2**64)
        case float():
            return 12, struct.pack("<d", value)
        case str():
            text = value.encode(errors="surrogatepass")
            return 8, struct.pack("<Q", len(text)) + text
    items = [*map(_typed, value)]
    return 9, struct.pack("<IQ", items[0][0] if items else 0, len(items)) + b"".join(data for _, data in items)
