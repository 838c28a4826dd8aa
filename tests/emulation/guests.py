"""The emulated machines, and the set-up that they need on an x86-64 Debian host.

Packages are unpacked into a cache folder, not installed, so nothing needs root and the host stays as it is.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import platformdirs

FOLDER = platformdirs.user_cache_path("ggjit-emulation", appauthor=False)
ROOT = Path(__file__).parents[2]
_WHEELS = ("numpy", "llvmlite", "numba", "ml_dtypes", "gguf", "pyyaml", "platformdirs", "psutil", "threadpoolctl")


class Guest(NamedTuple):
    architecture: str
    cpu: str
    """QEMU's name for it. It has the ISA and nothing better, so that a stray instruction is fatal."""
    isa: str
    differs_in: str = ""
    """A pattern for the cases in which its code differs from plain `neon`'s."""
    must_be_named: bool = False

    @property
    def triple(self):
        return f"{self.architecture}-unknown-linux-gnu"

    def python(self):
        """The command that starts Python on this machine, and its environment. Sets up what is missing."""
        qemu = _debian("amd64", "qemu-user-static") / f"usr/bin/qemu-{self.architecture}-static"
        forcing = ("GGJIT_ISA", "OPENBLAS")  # these would name the host's instructions
        environment = {name: value for name, value in os.environ.items() if not name.startswith(forcing)}
        environment |= {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": str(ROOT)}
        environment |= {"GGJIT_ISA": self.isa} if self.must_be_named else {}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        if self.architecture == "x86_64":
            return [qemu, "-cpu", self.cpu, sys.executable], environment
        system = _debian("arm64", "python3", "libstdc++6")
        python = (system / "usr/bin/python3").resolve()
        environment["PYTHONPATH"] += f":{_wheels(python.name.removeprefix('python'))}"
        return [qemu, "-cpu", self.cpu, "-L", system, python], environment


_NEWEST_ARM = "max,sve=off,sme=off,pauth=off"
GUESTS = {  # the slowest first, so that the jobs end together
    "neon": Guest("aarch64", "cortex-a72", "neon"),
    "nehalem": Guest("x86_64", "Nehalem", "generic"),
    "haswell": Guest("x86_64", "Haswell-noTSX,check=off", "avx2"),
    "neon_dotprod": Guest("aarch64", "neoverse-n1", "neon_dotprod", "^linear"),
    "neon_i8mm": Guest("aarch64", _NEWEST_ARM, "neon_i8mm", "^linear"),
    "neon_bf16": Guest("aarch64", _NEWEST_ARM, "neon_bf16", "^linear.*bfloat16", must_be_named=True),
}


def _made(name, make):
    """A folder in the cache. It appears only once `make` has filled it."""
    folder = FOLDER / name
    if not folder.exists():
        print(f"setting up {folder}", flush=True)
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as work:
            make(Path(work, "made"), Path(work))
            shutil.move(Path(work, "made"), folder)
    return folder


def _debian(architecture, *packages):
    """Packages and all that they depend on, from the host's own apt sources."""

    def make(folder, work):
        for part in ("lists/partial", "archives/partial"):
            (work / part).mkdir(parents=True)
        (work / "status").touch()
        options = {
            "Dir::State": work,
            "Dir::State::status": work / "status",
            "Dir::Cache": work,
            "APT::Architecture": architecture,
            "APT::Architectures": architecture,
            "APT::Install-Recommends": "false",
            "Debug::NoLocking": "true",
        }
        apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in options.items())]
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "install", "--download-only", *packages], check=True)
        for package in (work / "archives").glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, folder], check=True)
        if not (folder / "lib").exists():  # newer releases leave this link to the installer
            (folder / "lib").symlink_to("usr/lib")

    return _made(f"{packages[0]}-{architecture}", make)


def _wheels(python):
    """The ARM builds of the host's own versions."""

    def make(folder, work):
        platforms = [f"--platform=manylinux{tag}_aarch64" for tag in ("2014", "_2_27", "_2_28")]
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--compile", "--no-deps", "--only-binary=:all:"]
        pins = [f"{name}=={version(name)}" for name in _WHEELS]
        subprocess.run([*pip, *platforms, "--python-version", python, "--target", folder, *pins], check=True)

    return _made("-".join(["wheels", python, *map(version, _WHEELS)]), make)
