"""A view into a running program's heap: see heap_probe.c."""

import ctypes
import mmap
import subprocess
from pathlib import Path

import pytest

from harness import WEIR

SANITIZED = WEIR.exists() and b"__sanitizer_" in WEIR.read_bytes()


def needs_own_allocator(test):
    """A sanitizer's cannot be made to fail, so the test goes among those of the optimised program."""
    return pytest.mark.slow(pytest.mark.skipif(SANITIZED, reason="needs a program without sanitizers")(test))


class Panel(ctypes.Structure):
    _fields_ = [(name, ctypes.c_longlong) for name in
                ("bytes", "blocks", "sqlite_bytes", "sqlite_blocks", "fail_one_in", "spared", "once", "failures")]


def probe_heap(process):
    """Returns the Panel of a Process that has yet to start."""
    library, path = process.folder / "heap_probe.so", process.folder / "heap.panel"
    subprocess.run(["cc", "-D_GNU_SOURCE", "-O1", "-shared", "-fPIC", Path(__file__).with_name("heap_probe.c"),
                    "-lsqlite3", "-o", library], check=True)
    path.write_bytes(bytes(Panel()))
    process.command[:0] = ["env", f"LD_PRELOAD={library}", f"HEAP_PROBE={path}"]
    with path.open("r+b") as file:
        return Panel.from_buffer(mmap.mmap(file.fileno(), 0))
