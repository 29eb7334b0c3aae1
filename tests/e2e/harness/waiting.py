"""Waiting for a condition instead of for a time."""

import selectors
import time

# Long enough for a sanitized build on an overloaded machine. Only a failing test waits this long.
PATIENCE_S = 30


def wait_until(condition, what=None, timeout=PATIENCE_S):
    """Returns the first true value of condition(), or fails the test."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what or 'a condition'}; last saw {value!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value


def readable(files, timeout=None):
    """Those that can be read, once any can. select() would fail on a descriptor over 1023."""
    with selectors.PollSelector() as selector:
        for file in files:
            selector.register(file, selectors.EVENT_READ)
        return [key.fileobj for key, _ in selector.select(timeout)]
