"""Listening sockets outlive a restart. A stand-in plays systemd's part here; test_service.py has the real one."""

import os
import select
import signal
import socket
import sys

import pytest

from harness import PATIENCE_S, Client, free_port, is_listening, wait_until
from harness.budgets import budget, hourly, one_tier

# Takes descriptors from a Unix socket, and passes them on as sd_listen_fds(3) describes.
LAUNCHER = """
import fcntl, os, socket, sys
with socket.socket(socket.AF_UNIX) as manager:
    manager.connect(sys.argv[1])
    fds = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 100) for fd in socket.recv_fds(manager, 1, 64)[1]]
os.closerange(3, 100)
for number, fd in enumerate(fds, 3):
    os.dup2(fd, number)
os.execve(sys.argv[2], sys.argv[2:], os.environ | {"LISTEN_PID": str(os.getpid()), "LISTEN_FDS": str(len(fds))})
"""


class Manager:
    def __init__(self, folder, cleanup):
        self._cleanup, self._stored = cleanup, {}
        self._notify = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        self._notify.bind(str(folder / "notify"))
        self._notify.settimeout(PATIENCE_S)
        self._launch = cleanup.enter_context(socket.create_server(str(folder / "launch"), family=socket.AF_UNIX))
        self._launch.settimeout(PATIENCE_S)

    def adopt(self, gw):
        gw.env = gw.env | {"NOTIFY_SOCKET": self._notify.getsockname(), "FDSTORE": "64"}
        gw.command[:0] = [sys.executable, "-S", "-c", LAUNCHER, self._launch.getsockname()]
        return self.start(gw)

    def start(self, gw):
        gw.launch()
        with self._launch.accept()[0] as launcher:
            socket.send_fds(launcher, [b"."], [it.fileno() for it in self.stored()])
        self.read_until(b"READY=1")
        return gw

    def read_until(self, wanted):
        text = b""
        while not text.startswith(wanted):
            text, fds, _, _ = socket.recv_fds(self._notify, 200, 1)
            for fd in fds:
                self._stored.setdefault(os.fstat(fd).st_ino, self._cleanup.enter_context(socket.socket(fileno=fd)))
        return text

    def stored(self):
        """Those that have not hung up."""
        poll = select.poll()
        for it in self._stored.values():
            poll.register(it, select.POLLHUP)
        gone = dict(poll.poll(0))
        return [it for it in self._stored.values() if it.fileno() not in gone]

    def addresses(self):
        return {it.getsockname() for it in self.stored()}


@pytest.fixture
def manager(tmp_path, cleanup):
    return Manager(tmp_path, cleanup)


@pytest.mark.parametrize("workers", [(1, 3), (3, 1)], ids=str)
def test_clients_that_come_between_two_processes_are_served(gateway, manager, connect, cleanup, tmp_path, workers):
    port, path = free_port(), str(tmp_path / "s")
    settings = one_tier({"listen": [f"127.0.0.1:{port}", f"unix:{path}"]}, hour=hourly(50))
    gw = manager.adopt(gateway(settings | {"workers": workers[0]}, port=port, start=False))
    assert budget(gw.get())[1] == 49
    gw.stop()

    waiting = [connect(gw).send(gw.encode()) for _ in range(20)]
    admin = connect(gw.admin).send(gw.encode(target="/healthz"))
    local = cleanup.enter_context(socket.socket(socket.AF_UNIX))
    local.settimeout(PATIENCE_S)
    local.connect(path)
    local.sendall(gw.encode(target="/_weir/healthz"))
    gw.configure(settings | {"workers": workers[1]})
    manager.start(gw)

    assert sorted(budget(it.read_response())[1] for it in waiting) == list(range(29, 49))
    assert admin.read_response().status == 200 and local.recv(12) == b"HTTP/1.1 200"
    assert len(manager.stored()) == 3 + 2


def test_the_file_says_where_to_listen_after_a_reload_or_a_restart(gateway, manager):
    first, second, third = free_port(), free_port(), free_port()
    gw = manager.adopt(gateway({"listen": f"127.0.0.1:{first}", "admin": "off"}, port=first, start=False))
    gw.reload({"listen": [f"127.0.0.1:{second}", f"127.0.0.1:{third}"], "admin": "off"})
    assert not is_listening(first)
    gw.stop()
    manager.read_until(b"STOPPING=1")
    assert manager.addresses() == {("127.0.0.1", second), ("127.0.0.1", third)}

    # This address overlaps the stored one, and still takes nothing but loopback.
    gw.configure({"listen": f"[::ffff:127.0.0.1]:{second}", "admin": "off"})
    manager.start(gw)
    assert Client(second).get().status == 200 and not is_listening(third)
    assert {address[:2] for address in manager.addresses()} == {("::ffff:127.0.0.1", second)}


def test_a_stop_asks_for_the_time_that_it_may_need(gateway, manager):
    gw = manager.adopt(gateway({"shutdown_delay": "10min", "drain_timeout": "5min"}, start=False))
    gw.signal(signal.SIGTERM)
    assert manager.read_until(b"STOPPING=1") == b"STOPPING=1\nEXTEND_TIMEOUT_USEC=910000000"


@pytest.mark.slow
def test_a_connection_that_never_ends_does_not_cost_the_last_requests(gateway, manager, upstream, connect, held):
    gw = manager.adopt(gateway({"drain_timeout": "10s"}, start=False))
    connect(gw).send(gw.encode())
    upstream.wait_for_requests(1)
    gw.signal(signal.SIGTERM)

    def stays_unanswered():
        last[:] = [connect(gw).send(gw.encode(target="/_weir/healthz"))]
        return last[0].is_silent(0.5) or last[0].close()

    last = []
    wait_until(stays_unanswered, "the ports to close")
    assert gw.wait() == 0
    assert manager.start(gw) and last[0].read_response().status == 200
