"""An API of limited capacity that counts what it does for whom, and clients that keep it busy."""

import contextlib
import threading
import time
from collections import Counter

from .upstream import Reply
from .waiting import wait_until
from .wire import Connection

UNLIMITED = {"tiers": {"basic": {}, "gold": {}}, "default_tier": "basic"}


class Work:
    """A handler for which /TENANT/MS takes MS milliseconds, on one of `seats` if it has any."""

    def __init__(self, seats=None):
        self.seats = threading.Semaphore(seats) if seats else contextlib.nullcontext()
        self.in_flight = self.most_in_flight = 0
        self.served, self.seconds = Counter(), Counter()
        self._lock = threading.Lock()

    def __call__(self, request):
        _, tenant, milliseconds = request.target.split("/")
        with self._lock:
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
        with self.seats:
            began = time.monotonic()
            time.sleep(int(milliseconds) / 1000)
        with self._lock:
            self.in_flight -= 1
            self.served[tenant] += 1
            self.seconds[tenant] += time.monotonic() - began
        return Reply()

    def watch(self, requests):
        """Counts afresh until so many more have been served. Returns each tenant's share of the time."""
        with self._lock:
            self.served, self.seconds, self.most_in_flight = Counter(), Counter(), self.in_flight
        wait_until(lambda: self.served.copy().total() >= requests, f"{requests} requests to be served")
        with self._lock:
            return {tenant: seconds / self.seconds.total() for tenant, seconds in self.seconds.items()}


class Loops:
    """While it is open, each of `count` connections sends one request after another."""

    def __init__(self, gw, count, target, **parts):
        self.statuses = Counter()
        self._done = threading.Event()
        self._request = gw.encode("GET", target, **parts)
        self._connections = [Connection.to(gw.port) for _ in range(count)]
        self._threads = [threading.Thread(target=self._send, args=(it,)) for it in self._connections]

    def _send(self, connection):
        with contextlib.suppress(OSError, EOFError), connection:
            while not self._done.is_set():
                self.statuses[connection.send(self._request).read_response().status] += 1

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        for connection in self._connections:
            with contextlib.suppress(OSError):
                connection.finish_sending()
        for thread in self._threads:
            thread.join()


def capacity_of(gw, name="default"):
    return next(it for it in gw.admin.get("/v1/waiting").json()["capacities"] if it["name"] == name)


def wait_for_capacity(gw, **wanted):
    wait_until(lambda: wanted.items() <= capacity_of(gw).items(), f"the capacity to have {wanted}")
