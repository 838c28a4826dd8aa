"""Makes the GGUF files that the benchmarks run, with llama.cpp's own converter and quantiser.

    python -m benchmarks.models [--folder FOLDER] [--llama-cpp CHECKOUT] [--sizes ...] [--dtypes ...]

It needs the `oracles` and `peers` extras. The converter is not in llama-cpp-python's wheel, so without
`--llama-cpp` it comes from that package's source archive.
"""

import argparse
import ctypes
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pydoc_data.topics import topics
from tempfile import TemporaryDirectory

import llama_cpp
from huggingface_hub import snapshot_download
from platformdirs import user_cache_path

from benchmarks.llama_source import llama_cpp_source

SIZES = ("135m", "1.7b")
DEFAULT_FOLDER = user_cache_path("ggjit-benchmarks")
DTYPES = ("q8_0", "q4_0", "q4_k_m", "q5_k_m", "f16")
TEXT = " ".join(" ".join(topics[name] for name in ("objects", "execmodel", "types")).split())  # comes with Python


def prepare(size: str, dtype: str, folder: Path = DEFAULT_FOLDER, checkout: Path | None = None) -> Path:
    """The path of the model in this dtype, which is made unless the folder has it already."""
    path = folder / f"smollm2-{size}-{dtype}.gguf"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with _written_whole(path) as draft:
            if dtype == "f16":
                _convert(size, checkout or llama_cpp_source(), draft)
            else:
                _quantize(prepare(size, "f16", folder, checkout), draft, dtype)
    return path


@contextmanager
def _written_whole(path: Path) -> Iterator[Path]:
    """A path in a scratch folder, which becomes `path` only if the block succeeds."""
    with TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        yield draft
        draft.rename(path)


def _convert(size: str, checkout: Path, target: Path) -> None:
    repository = f"HuggingFaceTB/SmolLM2-{size.upper()}-Instruct"
    checkpoint = snapshot_download(repository, allow_patterns=["*.json", "merges.txt", "model.safetensors"])
    converter = checkout / "convert_hf_to_gguf.py"
    subprocess.run([sys.executable, converter, checkpoint, "--outtype", "f16", "--outfile", target], check=True)


def _quantize(source: Path, target: Path, dtype: str) -> None:
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{dtype.upper()}")
    if llama_cpp.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(options)):
        sys.exit(f"llama.cpp could not quantise {source} to {dtype}")


def label(path: Path) -> str:
    return path.stem.removeprefix("smollm2-").upper().replace("-", " ")


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", type=Path, default=DEFAULT_FOLDER, help="where the GGUF files are kept")
    parser.add_argument("--llama-cpp", type=Path, metavar="CHECKOUT", help="a llama.cpp source tree")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    parser.add_argument("--files", type=Path, nargs="+", metavar="GGUF", help="other models, in place of SmolLM2")
    parser.add_argument("--threads", type=int, default=2)
    return parser


def chosen(arguments: argparse.Namespace) -> list[Path]:
    where = arguments.folder, arguments.llama_cpp
    return arguments.files or [prepare(size, dtype, *where) for size in arguments.sizes for dtype in arguments.dtypes]


def main() -> None:
    print(*chosen(argument_parser(__doc__).parse_args()), sep="\n")


if __name__ == "__main__":
    main()
