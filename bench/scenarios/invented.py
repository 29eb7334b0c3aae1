"""One address invents tokens, logins or idempotent requests flat out, while new callers come from elsewhere."""

import http.client
import itertools
import uuid
from dataclasses import replace

from rig.bench import Bench, free_port
from rig.gateways import serve_command, start_origin, write_config
from rig.job import SERIAL, Job
from rig.load import Load
from rig.table import Row

SETTINGS = """memory: 2MiB
idempotency: {max_total: 2MiB}
trusted_proxies: [127.0.0.1/32]
routes:
- {match: /*, auth: upstream}
- {match: /login, limits: {login: {sliding_window: 5/h, per: "body:user"}}}
"""
CALLERS = 50  # in a round


def raw(path: str, fields: str, body: str) -> str:
    return (f"POST {path} HTTP/1.1\r\nHost: api.example.com\r\nX-Forwarded-For: 203.0.113.1\r\n{fields}"
            f"Content-Type: application/x-www-form-urlencoded\r\nContent-Length: {len(body)}\r\n\r\n{body}")


FLOODS = {
    "Invented tokens": raw("/", f"X-API-Key: invented-{SERIAL}\r\n", "a=1"),
    "Invented logins": raw("/login", "", f"user={SERIAL}"),
    "Invented idempotent requests": raw("/", f"Idempotency-Key: order-{SERIAL}\r\n", "a=1"),
}


class Siege:
    def __init__(self, bench: Bench, flood: str) -> None:
        job, port = Job(settings=SETTINGS, connections=16), free_port()
        config = write_config(bench, "weir", job, port, start_origin(bench))
        self.server = bench.start(serve_command(bench, config), port)
        self.load = Load(bench, "weir", self.server, replace(job, request=flood))
        self.numbers = itertools.count()

    def serves_a_new_caller(self) -> bool:
        """It has a new address, token, user name and Idempotency-Key."""
        number = next(self.numbers)
        connection = http.client.HTTPConnection("127.0.0.1", self.server.port, timeout=20)
        try:
            connection.request("POST", "/login", f"user=real-{number}", {
                "Content-Type": "application/x-www-form-urlencoded", "X-API-Key": f"real-{number}",
                "X-Forwarded-For": f"198.18.{number // 256 % 256}.{number % 256}",
                "Idempotency-Key": str(uuid.uuid4())})
            return connection.getresponse().status == 200
        finally:
            connection.close()

    def round(self) -> dict[str, float]:
        self.load.begin(self.load.seconds, 0)
        served = sum(self.serves_a_new_caller() for _ in range(CALLERS))
        tally = self.load.end()
        return {"% of new callers served": 100 * served / CALLERS,
                "flood's requests/s": (tally.requests + tally.failed) / tally.seconds}


def run(bench: Bench) -> list[Row]:
    rows = []
    for case, flood in FLOODS.items():
        with bench.part() as part:
            rows += part.interleave(case, {"weir": Siege(part, flood).round})
    return rows
