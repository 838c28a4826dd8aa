import os
import subprocess
import sys

import pytest

import ggjit as gg
from ggjit.kernels.jit import cache
from tests.platforms import not_on_windows

SCRIPT = """
import sys
from ggjit.kernels.jit import llvm
compiled = []
object_code = llvm.object_code
llvm.object_code = lambda *args: compiled.append(1) or object_code(*args)
assert gg.compile(gg.input("x", (3,)) * 2 + 1, devices=["cpu"])(x=[1, 2, 3]).tolist() == [3, 5, 7]
print(len(compiled))
"""


def test_a_warm_start_compiles_nothing_and_damaged_entries_are_rebuilt(run_python, tmp_path):
    def compilations():
        return int(run_python(SCRIPT, GGJIT_CACHE_DIR=str(tmp_path / "not" / "there")))

    assert compilations() == 2  # the kernel and the loop
    assert compilations() == 0
    first, second = (tmp_path / "not" / "there").iterdir()
    first.write_bytes(first.read_bytes()[:100])
    altered = bytearray(second.read_bytes())
    altered[200] ^= 1
    second.write_bytes(altered)
    assert compilations() == 2
    assert compilations() == 0


def test_a_cache_folder_that_cannot_be_made_costs_only_time(run_python, tmp_path):
    (tmp_path / "file").touch()
    assert int(run_python(SCRIPT, GGJIT_CACHE_DIR=str(tmp_path / "file" / "cache"))) == 2


@not_on_windows("it fills the disk by a resource limit")
def test_a_full_disk_leaves_no_litter(run_python, tmp_path):
    limit = "import resource, signal; signal.signal(signal.SIGXFSZ, signal.SIG_IGN)\n"
    limit += "resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))\n"
    assert int(run_python(limit + SCRIPT, GGJIT_CACHE_DIR=str(tmp_path))) == 2
    assert list(tmp_path.iterdir()) == []


@pytest.mark.full
def test_eight_processes_fill_one_cache_at_once(run_python, tmp_path):
    command = [sys.executable, "-c", "import ggjit as gg" + SCRIPT]
    environment = os.environ | {"GGJIT_CACHE_DIR": str(tmp_path)}
    processes = [subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) for _ in range(8)]
    assert [process.wait(120) for process in processes] == [0] * 8
    assert len(list(tmp_path.iterdir())) == 2
    assert int(run_python(SCRIPT, GGJIT_CACHE_DIR=str(tmp_path))) == 0


def test_the_entries_used_longest_ago_are_pruned_and_no_other_file(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_BYTES", 3 * 4096)
    read_lately, written_lately, old, litter = (digit * 40 for digit in "abcd")
    times = {
        f"{read_lately}.o": (900, 100),
        f"{written_lately}.s": (100, 800),
        f"{old}.o": (500, 500),
        f"{litter}.o.x1_z.tmp": (400, 400),
        "mine.o": (1, 1),
    }
    for name, read_and_written in times.items():
        (tmp_path / name).write_bytes(b"code")
        os.utime(tmp_path / name, read_and_written)
    new = "0" * 40  # a name that sets off pruning
    cache._write(tmp_path / f"{new}.o", b"code")
    assert {path.stem for path in tmp_path.iterdir()} == {new, read_lately, written_lately, "mine"}


def test_a_new_number_as_an_operand_needs_no_new_kernel():
    x = gg.input("x", (3,))
    plans = [gg.compile(x - rate * gg.clip(x, -rate, rate), devices=["cpu"]) for rate in (0.5, 0.25)]
    first, second = (plan.steps[0].work[0].key(None) for plan in plans)
    assert first == second
    assert [plan(x=[1, 1, 1])[0] for plan in plans] == [0.75, 0.9375]


def test_memory_levels_off_as_code_is_loaded_and_dropped(run_python):
    script = """
    import psutil
    from ggjit.kernels.jit import llvm
    code = llvm.object_code("define i64 @f() nounwind { ret i64 7 }", llvm.Machine(""))
    kept = llvm.Library(code, ["f"], {})
    def resident_after(count):
        for _ in range(count):
            llvm.Library(code, ["f"], {})
        return psutil.Process().memory_info().rss
    before = resident_after(300)
    print((resident_after(2000) - before) // 2000)
    import ctypes
    assert ctypes.CFUNCTYPE(ctypes.c_int64)(kept.addresses["f"])() == 7
    """
    assert int(run_python(script)) < 1500


def test_compiling_keeps_none_of_a_kernels_constants(run_python):
    script = """
    import os, psutil
    from ggjit.kernels.jit import llvm
    def resident_after(count):
        for _ in range(count):
            llvm.object_code(f'@table = constant [100000 x i8] c"{os.urandom(50_000).hex()}"', llvm.Machine(""))
        return psutil.Process().memory_info().rss
    before = resident_after(20)
    print((resident_after(100) - before) // 100)
    """
    assert int(run_python(script)) < 30_000
