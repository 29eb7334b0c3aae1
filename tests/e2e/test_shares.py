"""Whoever takes all the connections, sockets or buffers that it can, a quiet tenant is served throughout."""

import contextlib
import json
import os
import random
import re
import socket
import threading
from pathlib import Path

import pytest
import yaml

from harness import ROOT, Connection, Reply, free_port, in_parallel, wait_until
from harness.described import described
from harness.http2 import DATA, Http2Client, frame
from harness.waiting import PATIENCE_S
from heap import needs_own_allocator

MIB = 1 << 20
ROOMY = {"tiers": {"only": {"hour": {"sliding_window": "1000000/h"}}}}
LOGIN = {name: value for name, value in yaml.safe_load((ROOT / "examples/login.yaml").read_text()).items()
         if name != "upstream"}
JSON = {"content-type": "application/json"}


def metric(gw, name, resource=None):
    label = f'{{resource="{resource}"}}' if resource else ""
    return int(re.search(rf"^weir_{name}{label} (\d+)", gw.admin.get("/metrics").text, re.MULTILINE)[1])


def memory(gw, field="VmRSS"):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{gw.pid}/status").read_text())[1]) << 10


def with_files(gw, count):
    gw.command[:0] = ["prlimit", f"--nofile={count}"]
    return gw.start()


@contextlib.contextmanager
def served_throughout(gw, key, tls=None, **parts):
    """A quiet tenant, a probe and the operator ask in turn, each on a new connection, until the block has ended."""
    done, answers = threading.Event(), []

    def ask():
        for last in iter(done.is_set, None):
            try:
                answers.extend([gw.request("POST" if parts else "GET", "/quiet", key=key, tls=tls, **parts).status,
                                gw.get("/_weir/healthz", tls=tls).status, gw.admin.get("/v1/status").status])
            except (OSError, EOFError) as error:
                answers.append(error)
            if last:
                return
            done.wait(0.02)

    thread = threading.Thread(target=ask)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    assert set(answers) == {200}


def hoard(connect, port, count, data=b"", sources=("127.0.0.2",)):
    """Opens connections and sends `data` on each, as far as the gateway lets it."""
    opened = []
    for number in range(count):
        with contextlib.suppress(ConnectionError):
            opened.append(connect(port, source=sources[number % len(sources)]))
            opened[-1].send(data)
    return opened


def addresses(count):
    return [f"127.0.{1 + number // 200}.{1 + number % 200}" for number in range(count)]


def ask(gw, connection, **parts):
    return connection.send(gw.encode(**parts)).read_response().status


@pytest.fixture
def slow(upstream, cleanup):
    """The upstream answers /slow once this event is set."""
    event = threading.Event()
    upstream.handler = lambda request: (request.target != "/slow" or event.wait()) and Reply(body="ok")
    cleanup.callback(event.set)
    return event


def slow_count(upstream):
    return sum(request.target == "/slow" for request in upstream.requests)


# Connections

@pytest.mark.threads
@pytest.mark.parametrize("data, sources", [
    pytest.param(b"", ["127.0.0.1"], id="silent, at the tenant's own address"),
    pytest.param(b"GET / HTTP/1.1\r\nHost", ["127.0.0.2"], id="half a head"),
    pytest.param(b"GET /_weir/healthz HTTP/1.1\r\nHost: a\r\n\r\n", addresses(300), id="kept alive, many addresses"),
    pytest.param(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", ["127.0.0.2"], id="HTTP/2")])
def test_idle_connections_give_way(gateway, connect, data, sources):
    gw = gateway(ROOMY | {"max_connections": 40, "timeouts": {"request_head": "1h"}})
    key, kept = gw.issue_key(), connect(gw)
    assert ask(gw, kept, key=key) == 200
    with served_throughout(gw, key):
        hoard(connect, gw, 300, data, sources)
        wait_until(lambda: metric(gw, "idle_gave_way_total", "connections") >= 279)
    assert ask(gw, kept, key=key) == 200
    assert metric(gw, "busy_gave_way_total", "connections") == 0
    gw.wait_for_log("raise max_connections")


def test_idle_strangers_keep_only_half_even_while_there_is_room(gateway, connect):
    gw = gateway(ROOMY | {"max_connections": 40, "timeouts": {"request_head": "1h"}})
    hoard(connect, gw, 30, sources=addresses(30))
    wait_until(lambda: metric(gw, "idle_gave_way_total", "connections") == 10)
    wait_until(lambda: metric(gw, "connections") == 20)


def test_handshakes_that_never_finish_give_way(secure_gateway, connect):
    gw = with_files(secure_gateway(ROOMY | {"timeouts": {"request_head": "1h"}}, start=False), 400)
    with served_throughout(gw, gw.issue_key(), tls=gw.certificate.client()):
        hoard(connect, gw, 800, b"\x16\x03\x01\x02\x00\x01")
        wait_until(lambda: metric(gw, "idle_gave_way_total", "sockets") >= 600)
    assert "Too many open files" not in gw.log()


def test_the_admin_address_answers_when_its_connections_are_hoarded(gateway, connect):
    gw = with_files(gateway(ROOMY, start=False), 400)
    with served_throughout(gw, gw.issue_key()):
        hoard(connect, gw.admin_port, 500)
    assert "Too many open files" not in gw.log()


def test_one_tenant_may_use_all_the_room_and_gives_up_its_idle_connections_first(gateway, upstream, slow, connect):
    gw = gateway(ROOMY | {"max_connections": 20})
    big, small = gw.issue_key(), gw.issue_key()
    busy = hoard(connect, gw, 10, gw.encode(target="/slow", key=big))
    upstream.wait_for_requests(10)
    assert [ask(gw, connect(gw), key=big) for _ in range(10)] == [200] * 10
    assert metric(gw, "idle_gave_way_total", "connections") == 0
    assert [ask(gw, connect(gw), key=small) for _ in range(8)] == [200] * 8
    wait_until(lambda: metric(gw, "connections") == 20)
    slow.set()
    assert {connection.read_response().status for connection in busy} == {200}


def test_callers_without_a_key_always_leave_half_to_keys(gateway, upstream, slow, connect):
    gw = gateway(ROOMY | {"max_connections": 40, "auth": "upstream"})
    hoard(connect, gw, 50, gw.encode(target="/slow"), addresses(50))
    for number in range(10):
        connect(gw).send(gw.encode(target="/slow", key=f"invented-{number}"))
    wait_until(lambda: slow_count(upstream) + metric(gw, "busy_gave_way_total", "connections") >= 60)
    # Connections that were idle at first may have taken more than half by now. That part must give way.
    keyed = []
    for _ in range(20):
        keyed.append(connect(gw).send(gw.encode(target="/slow", key=gw.issue_key(), headers={"X-Keyed": "1"})))
        wait_until(lambda: sum("X-Keyed" in it.headers for it in upstream.requests) == len(keyed), "room for a key")
    wait_until(lambda: metric(gw, "resource_used", "connections") <= 40, "the others to be down to half")
    assert connect(gw, source="127.0.0.2").send(gw.encode()).read_response().status == 503
    slow.set()
    assert [connection.read_response().status for connection in keyed] == [200] * 20


def test_a_request_that_finds_no_room_has_not_run(gateway, upstream, slow, connect):
    gw = gateway(ROOMY | {"max_connections": 8, "workers": 1})
    request = gw.encode("POST", "/slow", key=gw.issue_key(), body="pay")
    hoard(connect, gw, 8, request)
    upstream.wait_for_requests(8)
    for _ in range(10):
        response = connect(gw).send(request).read_response()
        assert (response.status, response.headers["Retry-After"]) == (503, "1")
    assert len(upstream.requests) == 8
    [shown] = [it for it in described(gw.admin, "/v1/waiting")["resources"] if it["name"] == "connections"]
    assert (shown["cap"], shown["busy_gave_way"]) == (8, 10)


def test_websockets_give_way(gateway, upstream, connect):
    class Tunnel(Reply):
        def send(self, connection, request):
            connection.send("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")

    upstream.handler = lambda request: Tunnel() if "Upgrade" in request.headers else Reply()
    gw = gateway(ROOMY | {"max_connections": 20})
    big, upgrade = gw.issue_key(), {"Connection": "Upgrade", "Upgrade": "websocket"}
    tunnels = [connect(gw) for _ in range(20)]
    assert {ask(gw, tunnel, key=big, headers=upgrade) for tunnel in tunnels} == {101}
    assert gw.get(key=gw.issue_key()).status == 200
    assert metric(gw, "busy_gave_way_total", "connections") == 1


def test_a_reload_lowers_the_cap(gateway, connect):
    gw = gateway(ROOMY)
    key = gw.issue_key()
    assert {ask(gw, connect(gw), key=key) for _ in range(30)} == {200}
    gw.reload(ROOMY | {"max_connections": 10})
    wait_until(lambda: metric(gw, "connections") == 10)


# Upstream connections

@pytest.mark.threads
@pytest.mark.parametrize("protocol", ["HTTP/1", "HTTP/2"])
def test_one_key_cannot_take_every_descriptor(gateway, upstream, slow, connect, protocol):
    gw = with_files(gateway(ROOMY, start=False), 400)
    big, cap = gw.issue_key(), metric(gw, "resource_cap", "sockets")
    with served_throughout(gw, gw.issue_key()):
        if protocol == "HTTP/1":
            hoard(connect, gw, 500, gw.encode(target="/slow", key=big))
        for client in (Http2Client(connect(gw)) for _ in range(5 if protocol == "HTTP/2" else 0)):
            for _ in range(100):
                client.start("/slow", headers={"authorization": f"Bearer {big}"})
            client.flush()
        wait_until(lambda: slow_count(upstream) >= cap * 0.4)
        wait_until(lambda: metric(gw, "busy_gave_way_total", "sockets") >= 500 - cap)
    assert "for want of open files" not in gw.log() and "Too many open files" not in gw.log()
    gw.reload()


def test_a_proxys_connection_outlasts_the_tenant_that_gives_way(gateway, upstream, slow, connect):
    gw = with_files(gateway(ROOMY | {"trusted_proxies": ["127.0.0.1"]}, start=False), 200)
    proxy = Http2Client(connect(gw))

    def start(path, address):
        return proxy.start(path, headers={"x-forwarded-for": address})

    first = start("/slow", "192.0.2.1")
    for _ in range(120):
        start("/slow", "192.0.2.66")
    proxy.flush()
    wait_until(lambda: metric(gw, "busy_gave_way_total", "sockets") >= 70)
    assert [proxy.response(start("/", "192.0.2.2")).status for _ in range(5)] == [200] * 5
    slow.set()
    assert proxy.response(first).status == 200


def test_pooled_connections_to_one_upstream_make_room_for_another(gateway, upstream, make_upstream, slow):
    other = make_upstream()
    gw = with_files(gateway(ROOMY | {"routes": [{"match": "/other", "upstream": other.url}]}, start=False), 200)
    key, count = gw.issue_key(), metric(gw, "resource_cap", "sockets") // 2 - 2
    for server, target in ((upstream, "/"), (other, "/other")):
        together = threading.Barrier(count)
        server.handler = lambda request: (together.wait(), Reply())[1]
        assert set(in_parallel(count, lambda _: gw.get(target, key=key).status, threads=count)) == {200}
    assert metric(gw, "idle_gave_way_total", "sockets") > 0


# Buffers

def send_unfinished_bodies(connect, gw, connections, size=48_000):
    """Returns the clients, each with 100 streams that lack the end of their bodies."""
    clients = [Http2Client(connect(gw, source="127.0.0.2")) for _ in range(connections)]
    for client in clients:
        streams = [client.start("/v1/login", "POST", JSON, end=False) for _ in range(100)]
        assert client.pump_until(lambda: client.h2.outbound_flow_control_window > MIB)
        client.socket.sendall(b"".join(frame(DATA, 0, stream, b" " * 16_000) * (size // 16_000) for stream in streams))
    return clients


@pytest.mark.both_stores(always=True)
def test_a_banned_or_spent_caller_is_refused_before_its_body(gateway, upstream, connect):
    gw = gateway(LOGIN | ROOMY)
    head = gw.encode("POST", "/v1/login", headers=JSON | {"Content-Length": 24, "Expect": "100-continue"})
    for number in range(5):
        client = connect(gw).send(head)
        assert client.read_response().status == 100
        assert client.send(json.dumps({"email": f"{number}@a.example"})).read_response().status == 200
    waits = [int(connect(gw).send(head).read_response().headers["Retry-After"]) for _ in range(21)]
    assert waits[0] <= 60 < waits[-1]
    client = Http2Client(connect(gw))
    assert client.response(client.start("/v1/login", "POST", JSON, end=False)).status == 429


@pytest.mark.threads
def test_unfinished_bodies_stay_under_the_cap(gateway, connect):
    gw = gateway(LOGIN | ROOMY | {"max_buffered": "16MiB"})
    visitor = Http2Client(connect(gw, source="127.0.0.3"))
    stream = visitor.start("/v1/login", "POST", JSON, end=False)
    visitor.h2.send_data(stream, b'{"email": "a@example.com"' + b" " * 10_000)
    visitor.flush()
    with served_throughout(gw, gw.issue_key()):
        send_unfinished_bodies(connect, gw, 6)
        wait_until(lambda: metric(gw, "busy_gave_way_total", "buffers") >= 430)
    wait_until(lambda: metric(gw, "resource_used", "buffers") <= 8 * MIB)
    visitor.h2.send_data(stream, b"}", end_stream=True)
    assert visitor.response(stream).status == 200


@pytest.mark.slow
@needs_own_allocator
def test_memory_stays_under_the_default_cap_and_is_given_back(gateway, connect):
    gw = gateway(LOGIN | ROOMY)
    before = memory(gw)
    with served_throughout(gw, gw.issue_key()):
        clients = send_unfinished_bodies(connect, gw, 60, 64_000)
    assert memory(gw, "VmHWM") < before + 128 * MIB
    for client in clients:
        client.socket.close()
    wait_until(lambda: memory(gw) < before + 16 * MIB)


def test_a_byte_now_and_then_does_not_keep_a_body_open(gateway, connect):
    gw = gateway(LOGIN | {"timeouts": {"request_body": "500ms"}})
    client = connect(gw).send(gw.encode("POST", "/v1/login", headers=JSON | {"Content-Length": 200}))
    while client.is_silent(0.05):
        client.send(" ")
    assert client.read_response().status == 408


def send_and_never_read(cleanup, gw, request):
    sock = cleanup.enter_context(socket.socket())
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)  # so the kernel takes little off the gateway's hands
    sock.connect(("127.0.0.1", gw.port))
    return Connection(sock).send(request)


def replay_unread(gw, upstream, cleanup, count):
    upstream.handler = lambda request: Reply(body=bytes(1_000_000 if request.target == "/report" else 10))
    big, once = gw.issue_key(), {"Idempotency-Key": "a-report"}
    assert gw.post("/report", key=big, headers=once).status == 200
    with served_throughout(gw, gw.issue_key(), headers={"Idempotency-Key": "a-payment"}):
        for _ in range(count):
            send_and_never_read(cleanup, gw, gw.encode("POST", "/report", key=big, headers=once))
        # Some give way instead, if one worker let them in while another was late for a census.
        wait_until(lambda: metric(gw, "waiting_bodies") + metric(gw, "busy_gave_way_total", "buffers") > count / 2)


@pytest.mark.both_stores
def test_unread_replays_stay_under_the_cap(gateway, upstream, cleanup):
    gw = gateway(ROOMY | {"max_buffered": "16MiB"})
    replay_unread(gw, upstream, cleanup, 60)
    assert metric(gw, "resource_used", "buffers") <= 16 * MIB


@pytest.mark.slow
@needs_own_allocator
def test_unread_replays_stay_under_the_default_cap(gateway, upstream, cleanup):
    gw = gateway(ROOMY)
    before = memory(gw)
    replay_unread(gw, upstream, cleanup, 248)
    assert memory(gw, "VmHWM") < before + 128 * MIB


def test_slow_readers_give_way(gateway, upstream, connect):
    upstream.handler = lambda request: Reply(body=bytes(MIB if request.target == "/large" else 10))
    gw = gateway(ROOMY | {"max_buffered": "8MiB"})
    big = gw.issue_key()
    with served_throughout(gw, gw.issue_key()):
        for client in (Http2Client(connect(gw)) for _ in range(5)):
            for _ in range(120):
                client.start("/large", headers={"authorization": f"Bearer {big}"})
            client.flush()
        wait_until(lambda: metric(gw, "busy_gave_way_total", "buffers") > 0)
    wait_until(lambda: metric(gw, "resource_used", "buffers") <= 8 * MIB)


def test_bodies_that_do_not_fit_at_once_take_turns(gateway, connect):
    port = free_port()
    gw = gateway(ROOMY | {"max_buffered": "8MiB", "decisions": f"127.0.0.1:{port}"})
    body = json.dumps({"subject": "a"}).encode().ljust(250_000)
    request = gw.encode("POST", "/v1/decide", headers=JSON, body=body)
    clients = [connect(port).send(request[:-len(body)]) for _ in range(60)]
    wait_until(lambda: metric(gw, "waiting_bodies") >= 30)
    statuses = in_parallel(60, lambda number: clients[number].send(body).read_response().status, threads=60)
    assert set(statuses) == {200}


def test_many_slow_downloads_fit_in_little_memory(gateway, upstream, cleanup):
    upstream.answer(Reply(body=bytes(MIB)))
    gw = gateway(ROOMY | {"max_buffered": "16MiB"})
    readers = []
    for _ in range(100):
        readers.append(send_and_never_read(cleanup, gw, gw.encode()))
        assert readers[-1].read_response(body=False).status == 200
    assert readers[-1].read(MIB) == bytes(MIB)
    assert metric(gw, "busy_gave_way_total", "buffers") == 0


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_of_any_size_passes_whole_after_its_start_was_read(gateway, upstream, chunked):
    gw = gateway(ROOMY | {"routes": [{"match": "DELETE /a", "limits": {"deletions": {"sliding_window": "1/h"}}}]})
    body = b"a=" + os.urandom(MIB).hex().encode()
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    if chunked:
        headers["Transfer-Encoding"] = "chunked"
    sent = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body) if chunked else body
    assert gw.post("/a", headers=headers, body=sent).status == 200
    assert upstream.requests[0].body == body


@pytest.mark.slow
@needs_own_allocator
@pytest.mark.parametrize("key_count, chunked", [(0, False), (1, False), (1, True), (100, False)])
def test_a_hundred_large_bodies_are_all_served_under_the_cap(gateway, upstream, key_count, chunked):
    together = threading.Barrier(100)

    def answer(request):
        request.body = len(request.body)
        together.wait(PATIENCE_S)
        return Reply()

    upstream.handler = answer
    limits = {"hour": {"sliding_window": "1000/h", "per": "body:model"}}
    gw = gateway({"max_body_read": "20MB", "tiers": {"only": limits}})
    keys, before = [gw.issue_key() for _ in range(key_count)] or [None], memory(gw)
    body = json.dumps({"model": "a", "prompt": "x" * 10_000_000}).encode()
    framing = {"Transfer-Encoding": "chunked"} if chunked else {"Content-Length": len(body)}
    sent = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body) if chunked else body

    def post(number):
        with Connection.to(gw.port) as client:
            client.send(gw.encode("POST", key=keys[number % len(keys)], headers=JSON | framing)).send(sent)
            return client.read_response().status

    assert set(in_parallel(100, post, threads=100)) == {200}
    assert {request.body for request in upstream.requests} == {len(body)}
    assert memory(gw, "VmHWM") < before + 128 * MIB


@pytest.mark.slow
@pytest.mark.parametrize("has_key", [True, False])
def test_a_quiet_tenants_large_bodies_pass_hundreds_that_wait(gateway, connect, has_key):
    limits = {"hour": {"sliding_window": "100000/h", "per": "body:model"}}
    gw = gateway({"max_body_read": "20MB", "max_buffered": "32MiB", "tiers": {"only": limits}})
    big, quiet = (gw.issue_key(), gw.issue_key()) if has_key else (None, None)
    start = gw.encode("POST", key=big, headers=JSON | {"Content-Length": 5_000_000}) + b" " * 300_000
    with served_throughout(gw, quiet, json={"model": "a", "prompt": "x" * 2_000_000}):
        for _ in range(900):
            connect(gw, source="127.0.0.2").socket.send(start, socket.MSG_DONTWAIT)
        wait_until(lambda: metric(gw, "busy_gave_way_total", "buffers") > 100, "the biggest holder to give way")
    wait_until(lambda: metric(gw, "resource_used", "buffers") <= 32 * MIB)


# All at once

@pytest.mark.threads
def test_nothing_is_left_held_when_clients_come_and_go_at_every_cap(gateway, upstream):
    upstream.handler = lambda request: Reply(body=bytes(400_000))
    limits = {"hour": {"sliding_window": "1000000/h", "per": "body:model"}}
    gw = with_files(gateway({"max_connections": 24, "max_buffered": "8MiB", "max_body_read": "2MB",
                             "tiers": {"only": limits}}, start=False), 200)
    keys = [None, gw.issue_key(), gw.issue_key()]

    def visit(number):
        pick = random.Random(number).choice
        headers = JSON | pick([{}, {"idempotency-key": str(number % 5)}])
        request = gw.encode("POST", key=pick(keys), headers=headers, body=b"{}".ljust(pick([2, 70_000, 900_000])))
        with contextlib.suppress(OSError), Connection.to(gw.port) as connection:
            connection.socket.settimeout(0.2)
            if number % 4:
                connection.send(request[:pick([0, 20, 50_000, None, None])])
            else:
                client = Http2Client(connection)
                for _ in range(30):
                    client.start("/", "POST", headers, end=pick([False, True]))
                client.flush()
            connection.is_silent(pick([0.001, 0.05, 0.2]))
            pick([connection.close, connection.reset])()

    in_parallel(500, visit, threads=60)
    assert metric(gw, "busy_gave_way_total", "sockets") + metric(gw, "busy_gave_way_total", "connections") > 0
    wait_until(lambda: metric(gw, "connections") == metric(gw, "resource_used", "buffers") == 0)
    assert gw.post(key=keys[1], json={}).status == 200
    assert "open files;" not in gw.log()
