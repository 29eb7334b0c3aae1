"""The limits of docs/bounds.md at the edge, one past it and ten times past it, under caps on memory and time.

An attempt returns None if it worked, and otherwise the refusal, which must name its cause.
"""

import contextlib
import itertools
import json
import os
import re
import resource
from dataclasses import dataclass
from typing import Callable

import h2.exceptions
import pytest

from harness import Client, Connection, Reply, free_port, run_weir, wait_until
from harness.http2 import Http2Client
from heap import SANITIZED

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
MOST_MEMORY, MOST_PROCESSOR_S = GIB, 20
CAPPED = {"ASAN_OPTIONS": f"hard_rss_limit_mb={MOST_MEMORY // MIB}"}


def cap(pid=0):
    resource.prlimit(pid, resource.RLIMIT_CPU, (MOST_PROCESSOR_S,) * 2)
    if not SANITIZED:
        resource.prlimit(pid, resource.RLIMIT_DATA, (MOST_MEMORY,) * 2)


@dataclass
class Bound:
    name: str
    edge: int
    cause: str
    attempt: Callable
    further_cause: str = ""  # another limit, which ten times as much meets first
    slow: bool = False


class Rig:
    def __init__(self, request, gateway, upstream, folder):
        self.fixture, self.gateway, self.upstream, self.folder = request.getfixturevalue, gateway, upstream, folder
        self.gw, self.numbers = None, itertools.count()

    def file(self, text):
        path = self.folder / f"input-{next(self.numbers)}"
        path.write_text(text)
        return path

    def run(self, *args):
        done = run_weir(*args, status=None, env=CAPPED, cwd=self.folder, preexec_fn=cap, timeout=120)
        assert done.returncode >= 0, done.stderr
        return done.stderr if done.returncode else None

    def serve(self, **config):
        """The test's one gateway."""
        if not self.gw:
            self.gw = self.gateway({"tiers": {"any": {"hour": {"sliding_window": "1M/h"}}}} | config, env=CAPPED)
            cap(self.gw.pid)
        return self.gw


def refusal(response):
    return None if response.status < 400 else f"{response.status} {response.json()['detail']}"


def send(port, data):
    """The gateway may answer before it has read everything."""
    with Connection.to(port) as connection:
        with contextlib.suppress(ConnectionError):
            connection.send(data)
        while (response := connection.read_response()).status < 200:
            pass
        return refusal(response)


def padded(size, start, end="", filler="x"):
    return start + filler * (size - len(start) - len(end)) + end


def many(count, item):
    return [item.replace("#", str(number)) for number in range(count)]


def flow(count, item):
    return ", ".join(many(count, item))


def lines(count, item):
    return "".join(many(count, item + "\n"))


# The configuration

UPSTREAM = "http://127.0.0.1:3000"
TOO_LARGE, TOO_MANY_NAMES = "1048576 bytes", "1024"


def setting(text):
    """text(n) is a file, which gets an upstream if it has none."""
    def attempt(rig, n):
        flags = [] if text(1).startswith("upstream:") else ["--upstream", UPSTREAM]
        return rig.run("check", "-c", rig.file(text(n)), *flags)
    return attempt


def limit(text):
    return setting(lambda n: "limits: {a: {%s}}" % text(n))


def spread_limits(count):
    names = many(count, "n#: {concurrent: 1}")
    return "tiers: {t: {}}\nfailed_auth: off\npreflight: off\nroutes:\n" + "".join(
        "- {match: /%d, limits: {%s}}\n" % (at, ", ".join(names[at:at + 8])) for at in range(0, count, 8))


def certificates(rig, count):
    own = rig.fixture("certificate")()
    pairs = flow(count, "{cert: %s, key: %s}" % (own.cert, own.setting["key"]))
    return setting(lambda _: "listen: {address: 8443, tls: [%s]}" % pairs)(rig, count)


CONFIGURATION = [
    Bound("file", MIB, TOO_LARGE, setting(lambda n: padded(n, "auth: required\n#"))),
    Bound("depth", 16, "16 deep", setting(lambda n: "{<<: " * (n - 1) + "{auth: required}" + "}" * (n - 1))),
    Bound("anchors", 1024, "1024 anchors", setting(lambda n: "routes:\n" + lines(n, "- &a# {match: /#}"))),
    Bound("value", 4096, "4096 bytes", setting(lambda n: "admin_token: " + "x" * n)),
    Bound("name", 64, "64", setting(lambda n: "tiers: {%s: {}}" % ("x" * n))),
    Bound("tiers", 256, "256", setting(lambda n: "default_tier: t0\ntiers: {%s}" % flow(n, "t#: {}")), TOO_MANY_NAMES),
    Bound("limits", 8192, "8192 limits", setting(spread_limits), TOO_LARGE),
    Bound("limits on a request", 14, "14", setting(lambda n: "tiers: {t: {%s}}" % flow(n, "n#: {concurrent: 1}"))),
    Bound("count", 10 ** 12, r"1\D?000\D?000\D?000\D?000|10\^12", limit(lambda n: f"sliding_window: {n}/h")),
    Bound("burst", 10 ** 12, r"1\D?000\D?000\D?000\D?000", limit(lambda n: f"token_bucket: 1M/s, burst: {n}")),
    Bound("cost", 10 ** 9, r"1\D?000\D?000\D?000", setting(lambda n: "tiers: {t: {}}\ncost: %d" % n)),
    Bound("period", 10, "10 years", limit(lambda n: f"sliding_window: 1/{n}years")),
    Bound("ban", 10, "10 years|3660d", limit(lambda n: "sliding_window: 1/s, ban: {after: 1, for: %dyears}" % n)),
    Bound("matches", 4096, "4096", setting(lambda n: "routes:\n" + lines(n, "- match: /#"))),
    Bound("segments", 32, "32 segments", setting(lambda n: "routes: [{match: %s}]" % ("/a" * n))),
    Bound("parts in per", 4, "4", limit(lambda n: "concurrent: 1, per: [%s]" % flow(n, "'header:h#'"))),
    Bound("key_from", 8, "8", setting(lambda n: "key_from: [%s]" % flow(n, "'header:h#'"))),
    Bound("listeners", 32, "32", setting(lambda n: "listen: [%s]" % flow(n, "'unix:s#'"))),
    Bound("certificates", 256, "256", certificates, slow=True),
    Bound("upstreams", 256, "256 different",
          setting(lambda n: "upstream: unix:s\nroutes:\n" + lines(n - 1, "- {match: /#, upstream: 'unix:s#'}"))),
    Bound("servers", 64, "64", setting(lambda n: "upstream: [%s]" % flow(n, "'unix:s#'"))),
    Bound("host", 255, "255", setting(lambda n: "upstream: http://" + ("x" * 49 + ".") * (n // 50) + "x" * (n % 50))),
    Bound("prefix", 511, "511", setting(lambda n: f"upstream: {UPSTREAM}{padded(n, '/')}"), "4096 bytes"),
    Bound("socket path", 107, "107", setting(lambda n: "upstream: unix:" + padded(n, "/"))),
    Bound("store's hosts", 64, "64 hosts",
          setting(lambda n: "store: redis+cluster://" + ",".join([f"127.0.0.1:{free_port()}"] * n)), "4096"),
    Bound("trusted_proxies", 1024, "1024", setting(lambda n: "trusted_proxies: [%s]" % flow(n, "'fd00::0:#'"))),
    Bound("cors_origins", 256, "256", setting(lambda n: "cors_origins: [%s]" % flow(n, "'https://h#.example'"))),
    Bound("cookies", 16, "16", setting(lambda n: "idempotency: {cookies: [%s]}" % flow(n, "c#"))),
    Bound("support_url", 512, "512", setting(lambda n: "support_url: " + padded(n, "https://example.com/")), "4096"),
    Bound("workers", 256, "256", setting(lambda n: f"workers: {n}")),
    Bound("memory", 1 << 40, "1TiB", setting(lambda n: f"memory: {n}")),
    Bound("max_connections", 10 ** 7, r"10\D?000\D?000", setting(lambda n: f"max_connections: {n}")),
    Bound("max_head_size", MIB, "1MiB", setting(lambda n: f"max_head_size: {n}")),
    Bound("max_head_fields", 4096, "4096", setting(lambda n: f"max_head_fields: {n}")),
    Bound("drain_timeout", 7 * 86400, "7d", setting(lambda n: f"drain_timeout: {n}s")),
    Bound("timeouts", 7 * 86400, "7d", setting(lambda n: "timeouts: {tunnel: %ds}" % n)),
]


# Keys

def import_keys(text):
    """text(n, key) is a file with a key that is new each time."""
    return lambda rig, n: rig.run("key", "import", "--skip-unknown-columns", rig.file(text(n, f"secret-{n}-")))


def override(rig, count):
    config = rig.file(f"upstream: {UPSTREAM}\nroutes:\n" + lines(count, "- {match: /#, limits: {n#: {concurrent: 1}}}"))
    return rig.run("key", "create", "-c", config, *many(count, "--limit=n#=2"))


def rotate(rig, grace_days):
    made = json.loads(run_weir("key", "create", "--json", cwd=rig.folder).stdout)
    return rig.run("key", "rotate", made["id"], f"--grace={grace_days}d")


def keep_former_secrets(rig, count):
    gw = rig.serve(auth="required")
    first = gw.issue_key()
    later = [gw.admin.post(f"/v1/keys/{first.id}/rotate", json={"grace": "1h"}).json()["key"] for _ in range(count)]
    return refusal(gw.get(key=first)) or refusal(gw.get(key=later[0]))


KEYS = [
    Bound("key's name", 200, "to 200", lambda rig, n: rig.run("key", "create", "--name", "x" * n)),
    Bound("key's account", 200, "to 200", lambda rig, n: rig.run("key", "create", "--account", "x" * n)),
    Bound("imported secret", 4096, "4096", import_keys(lambda n, key: "key\n" + padded(n, key))),
    Bound("imported columns", 64, "64", import_keys(lambda n, key: f"key, {flow(n - 1, 'c#')}\n{key}{',' * (n - 1)}")),
    Bound("imported header's line", 20, "20", import_keys(lambda n, key: "title\n" * (n - 1) + "key\n" + key)),
    Bound("overrides", 16, "16", override),
    Bound("grace", 366, "366", rotate),
    Bound("former secrets", 8, "401", keep_former_secrets),
]


# Requests and responses

START, CHUNKED = "GET / HTTP/1.1\r\nHost: a\r\n", "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n"
PER_FIELD = {"limits": {"field": {"sliding_window": "100/s", "per": "body:email"}}}
JSON = {"Content-Type": "application/json"}


def raw(text):
    return lambda rig, n: send(rig.serve().port, text(n))


def request(parts, **config):
    return lambda rig, n: send(rig.serve(**config).port, rig.gw.encode(**parts(n)))


class Verbatim(str):
    """In place of a Reply."""

    headers = Reply().headers

    def send(self, connection, request):
        connection.send(self)


def response(text):
    def attempt(rig, n):
        rig.upstream.answer(Verbatim(text(n)))
        return refusal(rig.serve().get())
    return attempt


def over_http2(headers):
    def attempt(rig, n):
        with Connection.to(rig.serve().port) as connection, contextlib.suppress(ConnectionError):
            client = Http2Client(connection)
            stream = client.start(headers=headers(n))
            if client.pump_until(lambda: stream in client.ended):
                return refusal(client.response(stream))
        return "the connection ended"
    return attempt


def open_streams(rig, count):
    with Connection.to(rig.serve().port) as connection, contextlib.suppress(ConnectionError, h2.exceptions.H2Error):
        client = Http2Client(connection)
        streams = [client.start(method="POST", end=False) for _ in range(count)]
        client.flush()
        for stream in streams:
            client.h2.end_stream(stream)
        if client.pump_until(lambda: len(client.ended | client.resets.keys()) == count):
            return repr(client.resets.popitem()) if client.resets else None
    return "the connection ended"


def save_reply(rig, size):
    rig.upstream.answer(Verbatim(f"HTTP/1.1 200 OK\r\nContent-Length: {size}\r\n\r\n" + "x" * size))
    first, repeat = (rig.serve().post(key="own", headers={"Idempotency-Key": size}) for _ in range(2))
    assert len(first.body) == size
    return refusal(repeat)


PROXY = [
    Bound("head", 32 * KIB, "431", raw(lambda n: padded(n, START + "A: ", "\r\n\r\n"))),
    Bound("fields", 100, "431", raw(lambda n: START + lines(n - 1, "A#: 1\r") + "\r\n")),
    Bound("target", 32 * KIB, "414|431", raw(lambda n: padded(n, "GET /", " HTTP/1.1\r\nHost: a\r\n\r\n"))),
    Bound("chunk's size line", KIB, "400 .*extensions",
          raw(lambda n: CHUNKED + padded(n, "1;", "\r\n") + "x\r\n0\r\n\r\n")),
    Bound("trailers", 8 * KIB, "400 .*trailers", raw(lambda n: CHUNKED + "0\r\n" + padded(n, "A: ", "\r\n\r\n"))),
    Bound("HTTP/2 fields", 100, "431", over_http2(lambda n: [(name, "1") for name in many(n - 1, "a#")])),
    Bound("HTTP/2 header block", 32, "431",
          over_http2(lambda n: [(name, "x" * 1000) for name in many(n, "a#")]), "ended"),
    Bound("HTTP/2 streams", 128, "REFUSED_STREAM", open_streams, "ended"),
    Bound("response's head", 64 * KIB, "502 .*large",
          response(lambda n: padded(n, "HTTP/1.1 204 OK\r\nA: ", "\r\n\r\n"))),
    Bound("response's fields", 256, "502 .*large",
          response(lambda n: "HTTP/1.1 204 OK\r\n" + lines(n, "A#: 1\r") + "\r\n")),
    Bound("interim responses", 32, "502",
          response(lambda n: "HTTP/1.1 103 Early Hints\r\n\r\n" * n + "HTTP/1.1 204 OK\r\n\r\n")),
    Bound("credentials", 2, "400 .*credentials",
          request(lambda n: {"headers": [("X-API-Key", key) for key in many(n, "k#")]})),
    Bound("searched body", 64 * KIB, "413 .*64KiB",
          request(lambda n: {"method": "POST", "headers": JSON, "body": padded(n, '{"email": "', '"}')}, **PER_FIELD)),
    Bound("searched body's depth", 128, "400 .*128", request(lambda n: {
        "method": "POST", "headers": JSON, "body": '{"a":' * (n - 1) + "{}" + "}" * (n - 2) + ', "email": "a"}'},
        **PER_FIELD)),
    Bound("path with two readings", 64 * KIB, "400 .*path",
          request(lambda n: {"target": padded(n, "/a;")}, max_head_size="1MiB", routes=[{"match": "/a", "cost": 2}])),
    Bound("Idempotency-Key", 255, "400 .*255",
          request(lambda n: {"method": "POST", "key": "own", "headers": {"Idempotency-Key": "x" * n}})),
    Bound("saved reply", MIB, "410 .*too large", save_reply),
]


# The admin API and decisions

def admin(parts):
    return lambda rig, n: send(rig.serve().admin_port, rig.gw.admin.encode(**parts(n)))


def read_own_usage(rig, count):
    key = rig.serve().issue_key()
    with Connection.to(rig.gw.port) as connection:
        asking = rig.gw.encode(target="/_weir/usage", key=key)
        answers = [refusal(connection.send(asking).read_response()) for _ in range(count)]
    return next(filter(None, answers), None)


def decide(body):
    def attempt(rig, n):
        port = rig.fixture("decisions_port")
        return send(port, rig.serve(decisions=port).encode("POST", "/v1/decide", body=body(n)))
    return attempt


SERVICES = [
    Bound("admin body", 64 * KIB, "413 .*64 KiB",
          admin(lambda n: {"method": "POST", "target": "/v1/keys", "body": padded(n, "{", "}", " ")})),
    Bound("page of keys", 1000, "400 .*1000", admin(lambda n: {"target": f"/v1/keys?limit={n}"})),
    Bound("holder's reports", 600, "429", read_own_usage, slow=True),
    Bound("subject", 255, "400 .*255", decide(lambda n: json.dumps({"subject": "x" * n}))),
    Bound("account", 255, "400 .*255", decide(lambda n: json.dumps({"subject": "a", "account": "x" * n}))),
    Bound("questions", 1000, "400 .*1000", decide(lambda n: json.dumps([{"subject": "a"}] * n))),
    Bound("questions' body", 256 * KIB, "413 .*256 KiB", decide(lambda n: padded(n, '{"subject": "a"', "}", " "))),
]


# The client

def fetch(flags, answer=lambda n, request: Reply()):
    def attempt(rig, n):
        rig.upstream.handler = lambda request: rig.upstream.requests.clear() or answer(n, request)
        return rig.run("fetch", *flags(n), rig.upstream.url + "/1")
    return attempt


def chain(status, name, form):
    """/1 leads to /2, and so on up to /n."""
    def answer(n, request):
        at = int(request.path[1:])
        return Reply(status, f"[{at}]", {name: form % (at + 1)}) if at < n else Reply()
    return answer


def long_head(size, _):
    fields, end = "HTTP/1.1 204 OK\r\n", "\r\n\r\n"
    while size - len(fields) > 8 * KIB:
        fields += padded(4 * KIB, "A: ", "\r\n")
    return Verbatim(padded(size, fields + "A: ", end))


def retry_through_pace(rig, size):
    """A body that is too large to hold has one attempt."""
    port = free_port()
    cap(rig.fixture("spawn")("pace", "--upstream", rig.upstream.url, "--listen", port, port=port, env=CAPPED).pid)
    rig.upstream.answer(Reply(503, headers={"Retry-After": 0}, json={"detail": "tried once"}), Reply())
    return refusal(Client(port).post(body=bytes(size)))


CLIENT = [
    Bound("--parallel", 500, "500", fetch(lambda n: ["--parallel", n])),
    Bound("--retry", 1000, "1000", fetch(lambda n: ["--retry", n])),
    Bound("request's headers", 100, "100 headers", fetch(lambda n: many(n, "-HA#: 1"))),
    Bound("fetched head", 256 * KIB, "256 KiB", fetch(lambda n: [], long_head)),
    Bound("redirects", 20, "20 redirects",
          fetch(lambda n: ["-L"], lambda n, at: chain(302, "Location", "/%d")(n + 1, at))),
    Bound("body held by pace", 16 * MIB, "tried once", retry_through_pace, slow=True),
    Bound("pages", 100_000, "100000 pages", fetch(lambda n: ["--paginate"], chain(200, "Link", '</%d>; rel="next"')),
          slow=True),
]

BOUNDS = CONFIGURATION + KEYS + PROXY + SERVICES + CLIENT


@pytest.fixture
def decisions_port():
    return free_port()


@pytest.mark.parametrize("bound", [pytest.param(bound, id=bound.name, marks=[pytest.mark.slow] * bound.slow)
                                   for bound in BOUNDS])
def test_a_limit_is_where_it_is_said_to_be(request, gateway, upstream, tmp_path, bound):
    rig = Rig(request, gateway, upstream, tmp_path)

    def attempt(amount):
        return re.sub(rf"{tmp_path}\S*", "", bound.attempt(rig, amount) or "")

    assert attempt(bound.edge) == ""
    assert re.search(bound.cause, attempt(bound.edge + 1))
    assert re.search(f"{bound.cause}|{bound.further_cause or bound.cause}", attempt(bound.edge * 10))
    wait_until(lambda: not rig.gw or rig.gw.get("/_weir/healthz").status == 200)


@pytest.mark.parametrize("size, command", [(GIB, ["fetch", "http://127.0.0.1:1/", "--data-binary"]),
                                           (2 * GIB, ["key", "import"])])
def test_a_file_past_its_limit_is_refused_unread(request, tmp_path, size, command):
    rig = Rig(request, None, None, tmp_path)
    for excess in (size + 1, size * 10):
        os.truncate(path := rig.file(""), excess)
        assert f"limit of {size} bytes" in rig.run(*command, f"@{path}" if "fetch" in command else path)
