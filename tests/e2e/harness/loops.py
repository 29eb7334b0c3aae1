"""Callers that never stop."""

import contextlib
import threading

from .wire import Connection


@contextlib.contextmanager
def looping(port, request, loops=1, source=None, pause_s=0):
    """Sends `request()` over and over on connections that stay open. Yields the list of the responses."""
    responses, failures, stop = [], [], threading.Event()

    def loop():
        try:
            with Connection.to(port, source=source) as connection:
                while not stop.wait(pause_s):
                    connection.send(request())
                    responses.append(connection.read_response())
        except Exception as failure:
            failures.append(failure)
    threads = [threading.Thread(target=loop) for _ in range(loops)]
    for thread in threads:
        thread.start()
    try:
        yield responses
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert failures == []
