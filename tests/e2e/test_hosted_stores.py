"""Hosted stores that speak Redis's protocol but run fewer scripts: a real Redis behind a proxy with their rules."""

import binascii
import re
import socket

import pytest

from harness import in_parallel
from harness.fleet import metric, shared
from harness.server import ThreadedServer


def slot(key):
    tag = re.match(rb"[^{]*\{([^}]+)\}", key)
    return binascii.crc_hqx(tag[1] if tag else key, 0) % 16384


def needs_a_key(keys):
    return None if keys else "ERR Lua scripts without any input keys are not supported"


def needs_one_slot(keys):
    return "CROSSSLOT Keys in request don't hash to the same slot" if len(set(map(slot, keys))) > 1 else None


class HostedStore(ThreadedServer):
    """Answers a script with the error that objection(keys) gives, and passes every other command on."""

    def __init__(self, redis, objection):
        self._redis, self._objection = redis, objection
        super().__init__()
        self.url = f"redis://{self.address}"

    def serve(self, connection, _number):
        connection.socket.settimeout(None)
        with socket.create_connection(("127.0.0.1", self._redis.port)) as store, store.makefile("rb") as answers, \
                connection.socket.makefile("rb") as commands:
            while True:
                command, words = self._read(commands)
                error = words[0].startswith(b"EVAL") and self._objection(words[3:3 + int(words[2])])
                if not error:
                    store.sendall(command)
                connection.send(f"-{error}\r\n".encode() if error else self._read(answers)[0])

    def _read(self, stream):
        """One message: its bytes, and its value if it is a string or an array."""
        if not (line := stream.readline()):
            raise EOFError
        if line.startswith(b"*"):
            parts = [self._read(stream) for _ in range(int(line[1:]))]
            return line + b"".join(raw for raw, _ in parts), [value for _, value in parts]
        body = stream.read(int(line[1:]) + 2) if line.startswith(b"$") and int(line[1:]) >= 0 else b""
        return line + body, body[:-2]


@pytest.mark.parametrize("objection", [needs_a_key, needs_one_slot])
def test_a_fleet_works_on_a_hosted_store(gateway, redis, upstream, cleanup, objection):
    store = cleanup.enter_context(HostedStore(redis, objection))
    config = {**shared(store), "on_store_failure": "deny", "tiers": {"tiny": {"hour": {"sliding_window": "3/h"}}}}
    nodes = [gateway(config), gateway(config)]
    keys = [nodes[0].issue_key() for _ in range(40)]
    nodes[1].restart()

    statuses = in_parallel(160, lambda n: nodes[n // 40 % 2].get(key=keys[n % 40]).status)
    assert (statuses.count(200), statuses.count(429), len(upstream.requests)) == (120, 40, 120)

    payer = nodes[0].create_key()
    for node in nodes:
        node.restart()
        assert node.post(key=payer, headers={"Idempotency-Key": "order-1"}).status == 200
        assert metric(node, "store_failures_total") == 0
    assert len(upstream.requests) == 121
    assert nodes[0].admin.get("/v1/usage").json()["totals"]["refused"] == 40
