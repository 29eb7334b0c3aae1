"""The work that every gateway in a comparison is given."""

from dataclasses import dataclass

# bench_load fills these in: with a number below the job's count of keys, and with one that never repeats.
KEY_NUMBER = "########"
SERIAL = "@@@@@@@@@@@@"

KEY_PREFIX = "bench_5f3a9c1e7b2d4860af_"


def request(line: str = "GET /v2/projects/4711/deployments?state=live", fields: str = "", body: str = "") -> str:
    """A typical API call. `fields` is more header lines, each ending in CRLF."""
    length = f"Content-Length: {len(body)}\r\n" if body else ""
    return (f"{line} HTTP/1.1\r\nHost: api.example.com\r\nUser-Agent: deploy-bot/1.9\r\nAccept: application/json\r\n"
            f"X-API-Key: {KEY_PREFIX}{KEY_NUMBER}\r\n{fields}{length}\r\n{body}")


def key(number: int) -> str:
    return f"{KEY_PREFIX}{number:0{len(KEY_NUMBER)}}"


@dataclass(frozen=True)
class Job:
    request: str = request()
    reply_bytes: int = 256
    keys: int = 10_000
    connections: int = 128
    sockets_each: float = 2.2  # that nginx sets aside for a connection: its own, the upstream's, and a margin
    workers: int = 1
    refuse: bool = False  # every key has one request an hour, instead of more than it can use
    per_second: int = 500_000  # each key's limit, unless `refuse`
    floods: bool = False  # the load goes past its limits, so any answer is right
    spare_connections: int = 100  # that a gateway takes besides the load's
    rate: int = 0  # if set, latency is also measured, at so many requests a second
    tls: bool = False  # clients come over TLS, and may choose HTTP/2
    h2c: bool = False  # the origin speaks HTTP/2, which only Weir and HAProxy can
    admin_port: int = 0  # Weir's; 0 for any
    settings: str = ""  # more lines for Weir's configuration
    contenders: tuple[str, ...] = ("weir", "nginx", "nginx-lua", "haproxy")
