"""The parser fuzzer: a random GGUF file has its counts, lengths, types, offsets or plain bytes damaged.

Whatever opens must hold what a naive parser reads there, and whatever is refused must trouble that one too.
"""

import io
import itertools
import math
import struct
from pathlib import Path

import gguf
import numpy as np

import ggjit as gg
from tests.fuzz.files import INTEGERS

STRING, ARRAY = 8, 9
NUMBERS = dict(zip([0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12], "BbHhIif?Qqd", strict=True))
PLAIN_TYPES = {0: "<f4", 1: "<f2", 24: "i1", 25: "<i2", 26: "<i4", 27: "<i8", 28: "<f8"}
WORDS = [b"", b"a", b"\0", b"the", "é😀".encode(), b"\xf0\x9f", b"x" * 255, b"y" * 256, struct.pack("<Q", 1) + b"z"]
KEYS = [b"general.alignment", b"split.count", b"split.no"]


def fuzz(trial, folder):
    data, is_damaged = _Writer(trial).file()
    path = Path(folder) / "model.gguf"
    path.unlink(missing_ok=True)  # a file that is still mapped must not be overwritten
    path.write_bytes(data)
    try:
        weights = gg.load_weights(path)
    except gg.FormatError as error:
        trial.note(str(error))
        assert len(str(error)) <= 2000
        assert str(error).isprintable()
        assert is_damaged
        assert not _is_sound(data)
        return "refused"
    metadata, tensors = _parsed(data)
    assert repr(dict(weights.metadata)) == repr(metadata)  # which takes NaN as equal, and True as other than 1
    assert list(weights) == list(tensors)
    for name, (shape, kind, start) in tensors.items():
        try:
            values = weights[name].numpy()
        except gg.FormatError:
            assert kind not in PLAIN_TYPES or 0 in shape  # the other sizes of an empty tensor may be too large
        else:
            assert values.shape == shape
            assert not values.size or np.array_equal(values.ravel(), _values(data, shape, kind, start), equal_nan=True)
    return "opened though damaged" if is_damaged else "opened"


class _Writer:
    """Keeps each field apart, so that damage can be aimed at the numbers that steer the parser."""

    def __init__(self, trial):
        self._random, self._note = trial.random, trial.note
        self._fields, self._steering = [b"GGUF"], {}

    def file(self):
        choice = self._random.choice
        keys, tensors, alignment = choice([0, 1, 2, 5]), choice([0, 1, 2, 4]), choice([1, 8, 32, 256])
        self._steer("version", "I", choice([2, 3]))
        self._steer("count", "Q", tensors)
        self._steer("count", "Q", keys + 1)
        for number in range(keys):
            self._string(b"key %d" % number)
            self._value(self._kind(), depth=0)
        self._string(KEYS[0])
        self._steer("value type", "I", 4)
        self._steer("alignment", "I", alignment)
        body = b""
        for number in range(tensors):
            body += self._random.randbytes(self._tensor(b"tensor %d" % number, len(body)))
            body += bytes(-len(body) % alignment)
        header = b"".join(self._fields)
        sound = header + bytes(-len(header) % alignment) + body
        for _ in range(choice([0, 1, 1, 1, 2])):
            self._misdirect()
        data = bytearray(b"".join(self._fields) + sound[len(header) :])
        for _ in range(choice([0, 0, 0, 1, 1, 4])):
            self._scramble(data, len(header))
        return bytes(data), data != sound

    def _steer(self, role, code, number):
        self._steering.setdefault(role, []).append((len(self._fields), code, number))
        self._fields.append(struct.pack(f"<{code}", number))

    def _string(self, text):
        self._steer("length", "Q", len(text))
        self._fields.append(text)

    def _kind(self):
        kind = self._random.choice([self._random.choice(list(NUMBERS)), STRING, STRING, ARRAY, ARRAY])
        self._steer("value type", "I", kind)
        return kind

    def _value(self, kind, depth):
        choice = self._random.choice
        if kind == STRING:  # mostly short and plain, so that there are runs of them to read at once
            self._string(choice(WORDS) if self._random.random() < 0.1 else b"w" * self._random.randint(1, 200))
        elif kind in NUMBERS:
            self._fields.append(self._random.randbytes(struct.calcsize(NUMBERS[kind])))
        else:
            if depth < 7:
                kind = self._kind()
            else:
                self._steer("value type", "I", kind := STRING)
            count = choice([0, 1, 2] if kind == ARRAY else [0, 1, 3, 32, 33, 70, choice([100, 100, 100, 900])])
            self._steer("count", "Q", count)
            for _ in range(count):
                self._value(kind, depth + 1)

    def _tensor(self, name, offset):
        """Returns the size of its data."""
        choice = self._random.choice
        kind = choice([choice(list(PLAIN_TYPES)), choice(list(gguf.GGML_QUANT_SIZES))])
        block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        shape = [block * choice([1, 2]), *(choice([0, 1, 2, 2, 3]) for _ in range(choice([0, 1, 1, 3])))]
        self._string(name)
        self._steer("rank", "I", len(shape))
        for size in shape:
            self._steer("size", "Q", size)
        self._steer("tensor type", "I", kind)
        self._steer("offset", "Q", offset)
        return math.prod(shape) // block * block_bytes

    def _misdirect(self):
        choice = self._random.choice
        role = choice(list(self._steering))
        at, code, old = choice(self._steering[role])
        bits = 8 * struct.calcsize(code)
        near = [old - 1, old + 1, old * 2, old + 32, old ^ 1 << self._random.randrange(bits), 2**bits - old]
        new = choice([choice(INTEGERS), choice(near), self._random.randrange(45)]) % 2**bits
        self._fields[at] = struct.pack(f"<{code}", new)
        self._note(f"field {at}: the {role} {old} becomes {new}")
        if role == "length" and self._random.random() < 0.2:
            text = choice([*KEYS, *WORDS, b"key 0", b"tensor 0", b"\x1b[2J\n"])
            self._fields[at : at + 2] = struct.pack("<Q", len(text)), text
            self._note(f"and then its string becomes {text!r}"[:100])

    def _scramble(self, data, end):
        choice = self._random.choice
        at = self._random.randrange(choice([end, end, len(data) + 1]))
        noise, integer = self._random.randbytes(choice([1, 1, 4])), struct.pack("<Q", choice(INTEGERS[:-1]))
        new = choice([noise, b"\0", b"\xff", integer])
        length = choice([len(new)] * 6 + [0, 5, len(data)])
        self._note(f"{length} bytes at {at} become {new!r}")
        data[at : at + length] = new


def _parsed(data):
    """The metadata, and each tensor's shape, type and place, read a field at a time."""
    file = io.BytesIO(data)

    def number(code):
        return struct.unpack(f"<{code}", file.read(struct.calcsize(code)))[0]

    def value(kind, depth=0):
        if kind == STRING:
            return number(f"{min(number('Q'), len(data))}s").decode(errors="replace")
        if kind != ARRAY:
            return number(NUMBERS[kind])
        kind, count = number("I"), number("Q")
        assert depth + (kind == ARRAY) < 8
        assert kind in (*NUMBERS, STRING, ARRAY)
        return [value(kind, depth + 1) for _ in range(count)]

    assert (number("4s"), number("I")) in ((b"GGUF", 2), (b"GGUF", 3))
    tensor_count, key_count = number("Q"), number("Q")
    metadata = {value(STRING): value(number("I")) for _ in range(key_count)}
    tensors = {
        value(STRING): (tuple(number("Q") for _ in range(number("I")))[::-1], number("I"), number("Q"))
        for _ in range(tensor_count)
    }
    assert (len(tensors), len(metadata)) == (tensor_count, key_count)
    alignment = metadata.get("general.alignment", 32)
    assert alignment in [2**power for power in range(64)]
    assert type(alignment) is int
    assert repr(metadata.get("split.count", 1)) in ("0", "1")
    assert all(len(shape) <= 16 and offset % alignment == 0 for shape, _, offset in tensors.values())
    start = -(-file.tell() // alignment) * alignment
    return metadata, {name: (shape, kind, start + offset) for name, (shape, kind, offset) in tensors.items()}


def _end(shape, kind, start):
    block, block_bytes = gguf.GGML_QUANT_SIZES.get(kind, (1, 0))
    assert math.prod(shape[-1:]) % block == 0
    return start + math.prod(shape) // block * block_bytes


def _is_sound(data):
    try:
        places = sorted((tensor[2], _end(*tensor)) for tensor in _parsed(data)[1].values())
    except (AssertionError, KeyError, struct.error):
        return False
    filled = [(start, end) for start, end in places if start < end]
    is_apart = all(first[1] <= second[0] for first, second in itertools.pairwise(filled))
    return is_apart and all(end <= len(data) for _, end in places)


def _values(data, shape, kind, start):
    raw = np.frombuffer(data[start : _end(shape, kind, start)], np.uint8)
    if kind in PLAIN_TYPES:
        return raw.view(PLAIN_TYPES[kind])
    with np.errstate(all="ignore"):
        return gguf.dequantize(raw, gguf.GGMLQuantizationType(kind))
