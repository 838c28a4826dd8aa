"""Makes a shared library out of Python functions, with no compiler: its symbols are absolute addresses."""

import ctypes
import struct
import tempfile
from pathlib import Path

_HEADER, _SEGMENT, _SYMBOL = (struct.Struct(form) for form in ("<16sHHIQQQIHHHHHH", "<IIQQQQQQ", "<IBBHQQ"))
_LOAD, _DYNAMIC, _GNU_STACK = 1, 2, 0x6474E551
_HASH, _STRTAB, _SYMTAB, _STRSZ, _SYMENT, _SONAME = 4, 5, 6, 10, 11, 14
_SHARED_OBJECT, _X86_64, _READ_WRITE, _GLOBAL_FUNCTION, _ABSOLUTE = 3, 62, 6, 0x12, 0xFFF1


def image(soname, addresses):
    """An ELF file:  | header | 3 segments | symbols | dynamic section | hash table | strings |"""
    strings, symbols = b"\0" + soname.encode() + b"\0", bytes(_SYMBOL.size)
    for name, address in addresses.items():
        symbols += _SYMBOL.pack(len(strings), _GLOBAL_FUNCTION, 0, _ABSOLUTE, address, 0)
        strings += name.encode() + b"\0"
    count = len(addresses) + 1
    one_chain = struct.pack(f"<{3 + count}I", 1, count, count - 1, 0, *range(count - 1))

    symbols_at, dynamic_size = _HEADER.size + 3 * _SEGMENT.size, 7 * 16
    dynamic_at = symbols_at + len(symbols)
    hash_at = dynamic_at + dynamic_size
    strings_at = hash_at + len(one_chain)
    end = strings_at + len(strings)
    tags = {_HASH: hash_at, _STRTAB: strings_at, _SYMTAB: symbols_at, _STRSZ: len(strings), _SYMENT: _SYMBOL.size}
    dynamic = b"".join(struct.pack("<qQ", *entry) for entry in [*tags.items(), (_SONAME, 1), (0, 0)])
    sizes = _HEADER.size, _SEGMENT.size, 3, 0, 0, 0
    header = _HEADER.pack(b"\x7fELF\2\1\1", _SHARED_OBJECT, _X86_64, 1, 0, _HEADER.size, 0, 0, *sizes)
    segments = [(_LOAD, 0, end, 4096), (_DYNAMIC, dynamic_at, dynamic_size, 8), (_GNU_STACK, 0, 0, 16)]
    table = b"".join(
        _SEGMENT.pack(kind, _READ_WRITE, at, at, at, size, size, step) for kind, at, size, step in segments
    )
    return header + table + symbols + dynamic + one_chain + strings


def address_of(function):
    return ctypes.cast(function, ctypes.c_void_p).value


def load(soname, functions):
    """From now on, whatever asks this process for `soname` gets these ctypes functions, which must be kept alive."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, soname)
        path.write_bytes(image(soname, {name: address_of(function) for name, function in functions.items()}))
        return ctypes.CDLL(str(path))
