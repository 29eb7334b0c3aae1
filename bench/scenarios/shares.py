"""A quiet key beside a caller that takes all the connections, descriptors or buffers that it can."""

import contextlib
import http.client
import re
import socket
import statistics
import struct
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from rig.bench import Bench, Server, free_port
from rig.gateways import serve_command, start_origin, write_config, write_keys
from rig.job import Job, key
from rig.table import Row

FILES = 2048
QUIET_REQUESTS = 50
SETTINGS = """routes:
- {{match: /slow, upstream: "http://127.0.0.1:{silent_port}"}}
- {{match: POST /login, auth: optional, limits: {{guesses: {{sliding_window: 10/h, per: "body:email"}}}}}}
"""


def head(line: str, fields: str = "") -> bytes:
    return f"{line} HTTP/1.1\r\nHost: a\r\nX-API-Key: {key(1)}\r\n{fields}\r\n".encode()


def frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload


def idle_connections() -> Iterator[bytes]:
    return (b"" for _ in range(2 * FILES))


def slow_requests() -> Iterator[bytes]:
    return (head("GET /slow") for _ in range(FILES))


def unfinished_bodies() -> Iterator[bytes]:
    post_login = b"\x83\x86\x04\x06/login\x01\x01a"
    streams = (frame(1, 4, stream, post_login) + 4 * frame(0, 0, stream, b" " * 16_000) for stream in range(1, 256, 2))
    opening = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0, b"") + b"".join(streams)
    return (opening for _ in range(60))


def unread_replays() -> Iterator[bytes]:
    return (head("POST /report", "Idempotency-Key: a-report\r\nContent-Length: 0\r\n") for _ in range(248))


def save_report(server: Server) -> None:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        connection.request("POST", "/report", headers={"Host": "a", "X-API-Key": key(1), "Idempotency-Key": "a-report"})
        connection.getresponse().read()


def hoard(bench: Bench, server: Server, openings: Iterator[bytes]) -> None:
    """Sends each opening on a connection of its own, which stays open and is never read."""
    for opening in openings:
        client = bench.enter_context(socket.socket())
        client.settimeout(5)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
        if opening.startswith(b"POST"):  # so the kernel takes little of the reply off the gateway's hands
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
        with contextlib.suppress(OSError):
            client.connect(("127.0.0.1", server.port))
            client.sendall(opening)


def quiet_seconds(server: Server) -> float | None:
    """None if the request was not served."""
    start = time.perf_counter()
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=0.5)) as connection:
        with contextlib.suppress(OSError, http.client.HTTPException):
            connection.request("HEAD", "/", headers={"X-API-Key": key(0)})
            if connection.getresponse().status == 200:
                return time.perf_counter() - start
    return None


def measure(bench: Bench, openings: Callable[[], Iterator[bytes]]) -> dict[str, float]:
    with bench.part() as part:
        silent = part.enter_context(socket.create_server(("127.0.0.1", 0), backlog=2 * FILES))
        job, port = Job(keys=2, settings=SETTINGS.format(silent_port=silent.getsockname()[1])), free_port()
        config = write_config(part, "weir", job, port, start_origin(part, 1_000_000))
        part.output([part.weir, "key", "import", "-c", config, write_keys(config.parent, job.keys)])
        server = part.start(["prlimit", f"--nofile={FILES}", *serve_command(part, config)], port)
        save_report(server)
        hoard(part, server, openings())
        served = [seconds for _ in range(QUIET_REQUESTS) if (seconds := quiet_seconds(server))]
        peak_kib = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[0]
    return {"quiet requests served, %": 100 * len(served) / QUIET_REQUESTS,
            "their p50 us": statistics.median(served or [0]) * 1e6, "peak resident MB": int(peak_kib) * 1024 / 1e6}


def run(bench: Bench) -> list[Row]:
    cases = {"4,096 silent connections": idle_connections, "2,048 requests that hang": slow_requests,
             "7,680 unfinished bodies": unfinished_bodies, "248 unread replays of 1 MB": unread_replays}
    rows = []
    for case, openings in cases.items():
        rows += bench.interleave(case, {"weir": lambda: measure(bench, openings)})
    return rows
