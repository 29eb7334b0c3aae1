"""A wall clock that a test can step, for the processes that it starts with `env`. It is libfaketime's."""

from pathlib import Path

[LIBRARY] = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
HOUR, DAY = 3600, 86400


class Clock:
    """It runs at the true speed, `offset` seconds ahead of the machine's. The monotonic clocks are left alone."""

    def __init__(self, folder, offset=0):
        self._file = folder / "offset"
        self.set(offset)
        # libfaketime allocates, so it deadlocks with an allocator that reads the clock. The C library's takes the
        # place of Redis's, and ASan's is told not to.
        self.env = {"LD_PRELOAD": f"{LIBRARY} libc.so.6", "ASAN_OPTIONS": "allocator_release_to_os_interval_ms=-1",
                    "FAKETIME_TIMESTAMP_FILE": str(self._file), "FAKETIME_NO_CACHE": "1", "NO_FAKE_STAT": "1",
                    "FAKETIME_DONT_FAKE_MONOTONIC": "1", "FAKETIME_FORCE_MONOTONIC_FIX": "0"}

    def set(self, offset):
        self.offset = offset
        draft = self._file.with_suffix(".new")
        draft.write_text(f"{round(offset):+d}\n")
        draft.replace(self._file)
