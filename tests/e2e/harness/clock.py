"""A wall clock that a test can step, for the processes that it starts with `env`. It is libfaketime's."""

from pathlib import Path

[LIBRARY] = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
HOUR, DAY = 3600, 86400


class Clock:
    """It runs at the true speed, `offset` seconds ahead of the machine's.

    The monotonic clocks are left alone, unless it `moves_all`, as libfaketime does by default.
    """

    def __init__(self, folder, offset=0, moves_all=False):
        self._file = folder / "offset"
        self.set(offset)
        # libfaketime allocates, so it deadlocks with an allocator that reads the clock. The C library's takes the
        # place of Redis's, and ASan's is told not to.
        self.env = {"LD_PRELOAD": f"{LIBRARY} libc.so.6", "ASAN_OPTIONS": "allocator_release_to_os_interval_ms=-1",
                    "FAKETIME_TIMESTAMP_FILE": str(self._file), "FAKETIME_NO_CACHE": "1", "NO_FAKE_STAT": "1",
                    "FAKETIME_DONT_FAKE_MONOTONIC": str(int(not moves_all)), "FAKETIME_FORCE_MONOTONIC_FIX": "0"}

    def set(self, offset, speed=1):
        self.offset = offset
        draft = self._file.with_suffix(".new")
        draft.write_text(f"{round(offset):+d}" + (f" x{speed}\n" if speed != 1 else "\n"))
        draft.replace(self._file)
