"""Every kind of traffic at once, through reloads, failing upstreams and clients that vanish.

It runs in rounds. After each, no descriptor, connection or slot may be left over; over all of them, the live heap
must stay flat. So must resident memory, except under a sanitizer, whose own bookkeeping grows.
SOAK_SECONDS sets the length of the slow variant, and `pytest -s` shows each round's figures.
"""

import collections
import contextlib
import faulthandler
import itertools
import json
import os
import random
import re
import ssl
import threading
import time
from pathlib import Path

import pytest

from harness import Client, Connection, Reply, Upstream, free_port, in_parallel, wait_until
from harness.http2 import Http2Client
from harness.models import Model
from harness.tokens import Issuer, with_claims
from heap import SANITIZED, needs_own_allocator, probe_heap

SLOTS = 4
LARGE = os.urandom(300_000)
WEBSOCKET = {"Connection": "Upgrade", "Upgrade": "websocket"}
PLAIN_PER_SECOND, PIPELINED = 2000, 200

# What the gateway holds at rest. `heap` and `blocks` leave out SQLite's, whose caches fill as its files grow.
Held = collections.namedtuple("Held", "heap blocks sqlite resident")
# Pools keep what the busiest moment needed, so they creep up to a bound that the number of visitors sets.
# Each worker may also hold a TLS session with an upstream, of over 200 blocks.
MOST_GROWTH = Held(heap=128 << 10, blocks=600, sqlite=4 << 20, resident=8 << 20)
MOST_EXTRA_ROUNDS = 10


class Api(Upstream):
    """Behaves as the path's last segment says."""

    def __init__(self, everyone, **options):
        self.everyone = everyone
        super().__init__(self.reply, **options)

    def reply(self, request):
        self.requests.clear()
        manner = request.path.rpartition("/")[2]
        if manner == "slow":
            time.sleep(0.03)
        if manner == "together":
            self.everyone.wait()
        if manner == "torn":
            return Reply(body=self.tear())
        if manner == "tunnel":
            return self
        return None if manner == "mute" else Reply(body=LARGE if manner == "large" else request.body or "ok")

    @staticmethod
    def tear():
        yield LARGE
        raise ConnectionAbortedError

    @staticmethod
    def send(connection, request):
        """In place of a Reply: echoes a WebSocket."""
        connection.send("HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
        while True:
            connection.send(connection.read(4))


class Garbled(Exception):
    """A response that looks whole and is wrong, which no shortage excuses."""


class Visitor:
    """One visit on one connection. Each method of VISITS asserts whatever is certain about it."""

    def __init__(self, gw, key, rng):
        self.gw, self.key, self.rng = gw, key, rng
        self.prefix = rng.choice(["/pair", "/secure", "/slots", "/paced"])
        # Many addresses, so that a long run does not use up the ports of one.
        source = f"127.1.0.{rng.randrange(1, 200)}"
        secure = rng.random() < 0.3
        self.connection = Connection.to(gw.port if secure else gw.plain_port, source, gw.trust if secure else None)

    def ask(self, method, manner, **parts):
        self.connection.send(self.gw.encode(method, f"{self.prefix}/{manner}", key=self.key, **parts))

    def check(self, response, body):
        if response.status == 200 and response.body != body:
            raise Garbled(self.prefix, response.headers, len(response.body))
        limited = self.prefix in ("/slots", "/paced") and response.status == 429
        assert limited or response.status == 200, (self.prefix, response.headers)

    def pipeline(self):
        for _ in range(5):
            self.ask("GET", "small")
        for _ in range(5):
            self.check(self.connection.read_response(), b"ok")

    def download(self):
        self.prefix = self.prefix.replace("/pair", "/h2")  # one of the pair may stop in the middle
        self.ask("GET", "large")
        self.check(self.connection.read_response(), LARGE)

    def upload(self):
        self.prefix = self.prefix.replace("/pair", "/secure")
        self.ask("POST", "echo", body=b"%x\r\n%s\r\n0\r\n\r\n" % (len(LARGE), LARGE),
                 headers={"Transfer-Encoding": "chunked"})
        self.check(self.connection.read_response(), LARGE)

    def pay_twice(self):
        self.prefix = "/secure"
        once = {"Idempotency-Key": self.rng.randbytes(8).hex()}
        for replayed in (None, "true"):
            self.ask("POST", "echo", body="pay", headers=once)
            response = self.connection.read_response()
            self.check(response, b"pay")
            assert response.headers.get("Idempotent-Replayed") == replayed

    def meet_a_failing_upstream(self):
        self.prefix = self.prefix.replace("/pair", "/secure")  # or the steady one of the pair would be skipped
        self.ask(self.rng.choice(["GET", "POST"]), self.rng.choice(["mute", "torn"]))
        with contextlib.suppress(EOFError):
            assert self.connection.read_response().status in (429, 502)

    def tunnel(self):
        self.prefix = "/secure"
        self.ask("GET", "tunnel", headers=WEBSOCKET)
        assert self.connection.read_response().status == 101
        assert self.connection.send("ping").read(4) == b"ping"

    def vanish(self):
        self.prefix = self.prefix.replace("/pair", "/secure")
        once = {"Idempotency-Key": self.rng.randbytes(8).hex()} if self.rng.random() < 0.5 else {}
        whole = self.gw.encode("POST", f"{self.prefix}/{self.rng.choice(['slow', 'large', 'mute'])}", key=self.key,
                               headers=once, body=LARGE[:self.rng.choice([10, 100_000])])
        self.connection.send(whole[:self.rng.choice([20, len(whole) - 5, len(whole), len(whole)])])
        time.sleep(self.rng.random() / 100)

    def multiplex(self):
        client = Http2Client(self.connection)
        self.prefix = self.rng.choice(["/secure", "/slots", "/paced", "/h2"])
        signed = {"authorization": f"Bearer {self.key}"}
        small, large, *unwanted = [client.start(f"{self.prefix}/{manner}", headers=signed)
                                   for manner in ("small", "large", "large", "slow", "torn")]
        client.unread.update(unwanted)
        client.h2.send_data(client.start(f"{self.prefix}/upload", "PUT", signed, end=False), b"unfinished")
        client.flush()
        client.h2.reset_stream(self.rng.choice(unwanted))
        self.check(client.response(small), b"ok")
        self.check(client.response(large), LARGE)

    VISITS = [pipeline, download, upload, pay_twice, meet_a_failing_upstream, tunnel, vanish, vanish, multiplex]

    def visit(self):
        with self.connection:
            self.rng.choice(self.VISITS)(self)
            if self.rng.random() < 0.5:
                self.connection.reset()


def descriptors(gw):
    """Each thread opens a database when it first needs it, so those are held to a bound and not counted."""
    opened = collections.Counter(os.path.realpath(link) for link in Path(f"/proc/{gw.pid}/fd").iterdir())
    databases = {path: count for path, count in opened.items() if re.search(r"\.db(-wal|-shm)?$", path)}
    assert max(databases.values()) <= 4, databases
    return opened.total() - sum(databases.values())


def resident_bytes(gw):
    return int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{gw.pid}/status").read_text())[1]) << 10


def least(rounds):
    """Which leaves out whatever was only waiting to be saved or logged."""
    return Held(*map(min, zip(*rounds)))


class Soak:
    def __init__(self, gateway, certificate, nginx, cleanup):
        self.cleanup = cleanup
        self.everyone = threading.Barrier(SLOTS, timeout=30)
        own, http2 = certificate(), nginx(listen="http2", server="access_log off;")
        steady, secure, self.flaky = self.api(), self.api(tls=own.server()), self.api(port=free_port())
        (http2.files / "h2").mkdir()
        (http2.files / "h2/small").write_text("ok")
        (http2.files / "h2/large").write_bytes(LARGE)
        quick = nginx(server="access_log off; location / { return 200; }")
        port, plain_port = free_port(), free_port()
        self.gw = gateway(self.extended({
            "listen": [plain_port, {"address": port, "tls": own.setting}],
            "upstream": steady.url,
            "tiers": {"any": {"second": {"token_bucket": "100000/s"}}},
            "timeouts": {"upstream_idle": "200ms"},
            # Few and small records, so that SQLite has little to cache.
            "idempotency": {"keep": "10s", "max_reply": "2KiB"},
            "routes": [
                {"match": "/pair/*", "upstream": [steady.url, self.flaky.url]},
                {"match": "/secure/*", "upstream": {"url": secure.url, "ca": own.cert}},
                {"match": "/h2/*", "upstream": f"h2c://{http2.address}"},
                {"match": "/plain/*", "upstream": quick.url},
                {"match": "/plain/refused", "limits": {"once": {"sliding_window": "1/day"}}},
                {"match": "/slots/*", "limits": {"slots": {"concurrent": SLOTS}}},
                {"match": "/paced/*", "limits": {"pace": {"leaky_bucket": "200/s", "queue": 8}}},
            ],
        }), port=port, start=False)
        self.heap = probe_heap(self.gw)
        self.gw.start()
        self.gw.plain_port, self.gw.trust = plain_port, own.client()
        self.key = self.gw.create_key()
        self.seeds = itertools.count()

    def extended(self, config):
        return config

    def api(self, **options):
        return self.cleanup.enter_context(Api(self.everyone, **options))

    def visit_until(self, end):
        rng = random.Random(next(self.seeds))
        for visits in itertools.count(1):
            Visitor(self.gw, self.key, rng).visit()
            if visits >= 10 and time.monotonic() > end:
                return visits

    def disturb_until(self, end):
        while True:
            self.flaky.stop()
            time.sleep(0.1)
            self.flaky = self.api(port=self.flaky.port)
            assert self.gw.admin.post("/v1/reload", source="127.1.0.200").status == 200
            time.sleep(0.3)
            if time.monotonic() > end:
                return

    def jobs(self, seconds):
        return [lambda _: self.send_plain(int(PLAIN_PER_SECOND * seconds)), self.disturb_until, *[self.visit_until] * 6]

    def run_round(self, seconds):
        """Returns how many visits it had."""
        end, jobs = time.monotonic() + seconds, self.jobs(seconds)
        return sum(in_parallel(len(jobs), lambda number: jobs[number](end) or 0))

    def send_plain(self, count):
        """So many requests, half of them refused, that a few bytes lost on each add up."""
        pair = b"".join(self.gw.encode(target=f"/plain/{fate}", key=self.key) for fate in ("passed", "refused"))
        with Connection.to(self.gw.plain_port) as connection:
            for _ in range(count // PIPELINED):
                connection.send(pair * (PIPELINED // 2))
                for _ in range(PIPELINED):
                    connection.read_until(b"X-RateLimit-Remaining: ")

    def operate(self, rng):
        method, target, body = rng.choice([
            *(("GET", target, None) for target in ("/v1/keys", "/v1/usage", "/v1/ranking", "/v1/status", "/v1/bans",
                                                   f"/v1/keys/{self.key.id}/usage")),
            ("PATCH", f"/v1/keys/{self.key.id}", {"name": "soak"}), ("POST", "/v1/reload", None)])
        response = self.gw.admin.request(method, target, json=body)
        json.loads(response.body)
        assert response.status == 200

    def starve(self, seconds, one_in):
        """A request may be refused or broken off, but neither garbled nor left waiting."""
        end = time.monotonic() + seconds

        def work(number):
            rng = random.Random(next(self.seeds))
            while time.monotonic() < end:
                with contextlib.suppress(AssertionError, EOFError, ConnectionError, ssl.SSLError):
                    Visitor(self.gw, self.key, rng).visit() if number else self.operate(rng)
        self.heap.fail_one_in = one_in
        try:
            in_parallel(6, work)
        finally:
            self.heap.fail_one_in = 0

    def use_every_slot(self):
        """The upstream answers only once it has all of these requests."""
        return in_parallel(SLOTS, lambda _: self.gw.get("/slots/together", key=self.key, tls=self.gw.trust).status)

    def come_to_rest(self, at_rest):
        wait_until(lambda: "\nweir_connections 0\n" in self.gw.admin.get("/metrics").text, "no client to be counted")
        assert self.use_every_slot() == [200] * SLOTS
        wait_until(lambda: descriptors(self.gw) <= at_rest, "every descriptor to close")
        heap = self.heap
        return Held(heap.bytes - heap.sqlite_bytes, heap.blocks - heap.sqlite_blocks, heap.sqlite_bytes,
                    0 if SANITIZED else resident_bytes(self.gw))

    def run(self, rounds, seconds):
        """On a busy machine the gateway frees some of a round's memory a second or two after it. So while it holds
        too much, the soak goes on for some short rounds with pauses: what has leaked never comes back."""
        at_rest, held, quarter = descriptors(self.gw), [], rounds // 4

        def measure(length, pause=0):
            visits = self.run_round(length)
            time.sleep(pause)
            held.append(self.come_to_rest(at_rest))
            print(f"round {len(held)}: {visits} visits, {held[-1]}")

        def excess():
            warm, last = least(held[quarter:2 * quarter]), least(held[rounds - quarter:])
            assert warm.blocks > 0, "the probe sees no heap"
            return {name: now - was for name, was, now, most in zip(Held._fields, warm, last, MOST_GROWTH)
                    if now - was > most}

        for _ in range(rounds):
            measure(seconds)
        while excess() and len(held) < rounds + MOST_EXTRA_ROUNDS:
            measure(0.5, pause=3)
        assert excess() == {}


class FullSoak(Soak):
    """With every optional feature on as well."""

    def __init__(self, *parts):
        super().__init__(*parts)
        self.gw.cli("ban", "add", "127.2.0.0/16")
        wait_until(lambda: Client(self.gw.plain_port).get(source="127.2.0.1").status == 429, "the bans to be opened")

    def extended(self, config):
        self.issuer, self.receiver, self.model = self.cleanup.enter_context(Issuer()), self.api(), Model()
        self.provider = self.cleanup.enter_context(Upstream(self.model))
        plenty = {"token_bucket": "100M/s"}
        return config | {
            "capacity": "auto", "access_log": "/dev/null", "time_zone": "Europe/Kyiv",
            "jwt": self.issuer.setting(account="org"),
            "webhook": {"url": f"{self.receiver.url}/small", "secret": "whsec_" + "c29h" * 8},
            "admin_tokens": {"support": {"token": "a token for the soak test", "role": "keys"}},
            "prices": {"*": {"input": 1}},
            "limits": {"billed": {"fixed_window": "3/10s", "per": "account", "over": "allow", "notify": "100%"}},
            "routes": [
                *config["routes"],
                {"match": "/*", "when": {"header:X-Robot": "*"}, "deny": True},
                {"match": "/v1/*", "llm": "openai", "capacity": 2,
                 "upstream": {"url": self.provider.url, "set_headers": {"Authorization": "Bearer the-providers-key"}},
                 "limits": {"tokens": plenty | {"counts": "tokens", "per": ["key", "body:model"]},
                            "money": {"fixed_window": "100000/day", "counts": "money"}}},
            ],
        }

    def jobs(self, seconds):
        return [*super().jobs(seconds), *[self.chat_until] * 3, self.operate_until]

    def chat_until(self, end):
        rng, plain = random.Random(next(self.seeds)), Client(self.gw.plain_port)
        while time.monotonic() < end:
            user = rng.randrange(5)
            token = self.issuer.token(f"user-{user}", org=f"org-{user % 2}")
            prompt = {"model": rng.choice(["big", "small"]), "stream": rng.random() < 0.7, "messages": []}
            source = f"127.1.0.{rng.randrange(1, 200)}"
            asked = {"key": token, "json": prompt, "source": source}
            assert plain.post("/v1/chat/completions", **asked).status == 200
            assert plain.post("/v1/chat/completions", headers={"X-Robot": "1"}, **asked).status == 403
            assert plain.get("/v1/models", key=with_claims(token, sub="other"), source=source).status in (401, 429)
            with Connection.to(plain.port, source) as leaving:
                leaving.send(plain.encode("POST", "/v1/chat/completions", key=token, json=prompt))
                time.sleep(rng.random() / 20)
            for kept in self.provider.requests, self.model.served, self.model.sent:
                kept.clear()

    def operate_until(self, end):
        rng = random.Random(next(self.seeds))
        for words in ("ban", "add", "192.0.2.0/24"), ("backup", "backup"), ("ban", "lift", "192.0.2.0/24"):
            self.gw.cli(*words)
        while time.monotonic() < end:
            self.operate(rng)
            time.sleep(0.2)


@pytest.fixture
def soak(gateway, certificate, nginx, cleanup):
    return Soak(gateway, certificate, nginx, cleanup)


@pytest.mark.threads
def test_a_short_soak_leaves_nothing_behind(soak):
    soak.run(rounds=4, seconds=0.5)


@pytest.mark.slow
def test_a_long_soak_leaves_nothing_behind(gateway, certificate, nginx, cleanup):
    # With every feature on, the caches take minutes to fill, which a short run would take for a leak.
    soak = (FullSoak if "SOAK_SECONDS" in os.environ else Soak)(gateway, certificate, nginx, cleanup)
    faulthandler.cancel_dump_traceback_later()  # it is long by design, and each wait in it has a deadline
    soak.run(rounds=20, seconds=float(os.environ.get("SOAK_SECONDS", 60)) / 20)


@needs_own_allocator
@pytest.mark.both_stores
def test_failing_allocations_cost_requests_and_nothing_else(soak):
    at_rest = descriptors(soak.gw)
    for one_in in (10_000, 1000, 100, 10, 1):
        soak.starve(3, one_in)
    assert soak.heap.failures > 100 and "out of memory" in soak.gw.log()

    def has_a_clean_round():
        with contextlib.suppress(AssertionError):
            return soak.run_round(0.5)
    wait_until(has_a_clean_round)
    soak.come_to_rest(at_rest)
