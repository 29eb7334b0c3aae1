"""`capacity` on one gateway. The seating's own promises are tested in simulated time, in tests/unit."""

import itertools
import queue
import re
import threading

import pytest

from harness import Reply, wait_until
from harness.crowd import UNLIMITED, Loops, Work, capacity_of, wait_for_capacity
from harness.described import described
from harness.http2 import Http2Client
from harness.loops import looping

COUNTED = {"tiers": {"basic": {"hour": {"sliding_window": "100/h"}, "running": {"concurrent": 50}}}}
PATIENT = {"requests": 1, "wait": "60s"}


@pytest.fixture
def send(connect):
    """send(gw, target, ...) returns the connection on which the answer will come."""
    return lambda gw, target="/", method="GET", **parts: connect(gw).send(gw.encode(method, target, **parts))


@pytest.fixture
def fill(send, upstream, held):
    """fill(gw, seats=1) takes seats until `held` is set."""
    def take(gw, seats=1):
        before = len(upstream.requests)
        connections = [send(gw, "/first") for _ in range(seats)]
        upstream.wait_for_requests(before + seats)
        return connections
    return take


def targets(upstream):
    return [request.target for request in upstream.requests]


def remaining(gw, key):
    budgets = gw.get("/_weir/usage", key=key).json()["budgets"]
    return {budget["name"]: budget["remaining"] for budget in budgets}


@pytest.mark.threads
@pytest.mark.both_stores
def test_a_quiet_tenant_goes_ahead_of_a_busy_ones_backlog_which_keeps_its_order(gateway, upstream, held, fill, send):
    gw = gateway(UNLIMITED | {"capacity": PATIENT})
    busy, also_busy, quiet = (gw.issue_key(account=name) for name in ("acme", "acme", "globex"))
    connections = fill(gw)
    for number, key in enumerate([busy, also_busy] * 3 + [quiet]):
        connections.append(send(gw, "/quiet" if key == quiet else f"/busy/{number}", key=key))
        wait_for_capacity(gw, waiting=number + 1)
    held.set()
    assert {connection.read_response().status for connection in connections} == {200}
    assert targets(upstream).index("/quiet") <= 2
    assert [target for target in targets(upstream) if "busy" in target] == [f"/busy/{n}" for n in range(6)]


def test_a_tier_with_far_more_weight_goes_ahead(gateway, upstream, held, fill, send):
    gw = gateway(UNLIMITED | {"capacity": PATIENT | {"weights": {"gold": 1000}}})
    keys = {tier: gw.issue_key(tier=tier) for tier in ("basic", "gold")}
    connections = fill(gw) + [send(gw, f"/{tier}/20", key=key) for tier, key in keys.items() for _ in range(6)]
    wait_for_capacity(gw, waiting=12)
    upstream.handler = Work()
    held.set()
    assert {connection.read_response().status for connection in connections} == {200}
    assert targets(upstream)[-4:] == ["/basic/20"] * 4


@pytest.mark.threads
def test_two_workers_fill_the_seats_and_no_more(gateway, upstream):
    upstream.handler = work = Work()
    gw = gateway(UNLIMITED | {"capacity": 4})
    with Loops(gw, 8, "/fast/10", key=gw.issue_key()), Loops(gw, 8, "/slow/30", key=gw.issue_key()):
        wait_until(lambda: work.most_in_flight >= 4 and min(work.served["fast"], work.served["slow"]) >= 20)
    assert work.most_in_flight == 4


@pytest.mark.slow
def test_two_workers_share_the_upstreams_time_by_weight(gateway, upstream):
    upstream.handler = work = Work()
    gw = gateway(UNLIMITED | {"capacity": {"requests": 4, "weights": {"gold": 2}}})
    fast, slow, gold = gw.issue_key(), gw.issue_key(), gw.issue_key(tier="gold")
    with Loops(gw, 24, "/fast/30", key=fast), Loops(gw, 8, "/slow/90", key=slow), Loops(gw, 8, "/gold/30", key=gold):
        work.watch(30)
        shares = work.watch(300)
    assert shares == pytest.approx({"fast": 0.25, "slow": 0.25, "gold": 0.5}, rel=0.1)
    assert work.most_in_flight == 4


def test_invented_credentials_are_one_tenant_with_their_address(gateway, upstream, held, fill, send):
    gw = gateway(UNLIMITED | {"capacity": PATIENT, "auth": "upstream"})
    held.set()
    assert gw.get("/known", key="customer").status == 200
    held.clear()
    connections = fill(gw) + [send(gw, "/invented", key=f"invented-{number}") for number in range(10)]
    wait_for_capacity(gw, waiting=10)
    connections.append(send(gw, "/quiet", key="customer"))
    wait_for_capacity(gw, waiting=11)
    held.set()
    assert {connection.read_response().status for connection in connections} == {200}
    assert targets(upstream).index("/quiet") <= 3


@pytest.mark.slow
@pytest.mark.both_stores
def test_strangers_at_ever_new_addresses_leave_half_to_a_key(gateway, upstream):
    upstream.handler = work = Work()
    gw = gateway(UNLIMITED | {"capacity": 4, "trusted_proxies": ["127.0.0.1"]})
    numbers = itertools.count()

    def stranger():
        return gw.encode(target="/strangers/20", headers={"X-Forwarded-For": f"2001:db8:{next(numbers):x}::1"})
    with looping(gw.port, stranger, loops=30), Loops(gw, 8, "/key/20", key=gw.issue_key()):
        work.watch(30)
        assert work.watch(200)["key"] == pytest.approx(0.5, rel=0.1)


@pytest.mark.both_stores(always=True)
def test_a_request_that_waits_too_long_gets_503_and_leaves_no_trace(gateway, upstream, held, fill):
    gw = gateway(COUNTED | {"capacity": PATIENT})
    key = gw.issue_key()
    [first] = fill(gw)  # in a fleet it waits for a sync
    gw.reload(COUNTED | {"capacity": PATIENT | {"wait": "200ms"}})
    payment = {"key": key, "headers": {"Idempotency-Key": "4f9d0c1e-8a52-4c7b-9e63-0b1d2a3c4e5f"}, "json": {"cents": 5}}

    refused = gw.post("/pay", **payment)

    assert refused.status == 503 and refused.headers["Content-Type"] == "application/problem+json"
    assert refused.json()["type"] == "https://iana.org/assignments/http-problem-types#temporary-reduced-capacity"
    assert int(refused.headers["Retry-After"]) >= 1
    wait_until(lambda: remaining(gw, key) == {"hour": 100, "running": 50}, "the refund")
    held.set()
    assert first.read_response().status == 200
    gw.reload(COUNTED | {"capacity": PATIENT})
    assert [gw.post("/pay", **payment).headers.get("Idempotent-Replayed") for _ in range(2)] == [None, "true"]
    assert targets(upstream) == ["/first", "/pay"]
    assert 'weir_capacity_refused_total{upstream="default"} 1\n' in gw.admin.get("/metrics").text


def test_repeats_that_wait_together_run_once_and_a_replay_needs_no_seat(gateway, upstream, held, fill, send):
    gw = gateway(UNLIMITED | {"capacity": PATIENT})
    payment = {"key": gw.issue_key(), "headers": {"Idempotency-Key": "one"}, "body": "5"}
    fill(gw)
    repeats = [send(gw, "/pay", "POST", **payment) for _ in range(3)]
    wait_for_capacity(gw, waiting=3)
    held.set()
    assert {repeat.read_response().status for repeat in repeats} <= {200, 409}
    wait_for_capacity(gw, in_flight=0)
    held.clear()
    fill(gw)
    assert gw.post("/pay", **payment).headers["Idempotent-Replayed"] == "true"
    held.set()
    assert targets(upstream).count("/pay") == 1


@pytest.mark.both_stores
@pytest.mark.parametrize("parts", [{}, {"body": "x" * 100}, {"body": "x" * 90_000},
                                   {"body": "x", "headers": {"Idempotency-Key": "one"}}],
                         ids=["plain", "body", "long body", "idempotent"])
def test_a_request_whose_client_left_is_never_sent_and_spends_nothing(gateway, upstream, held, fill, send, parts):
    gw = gateway(COUNTED | {"capacity": PATIENT})
    key = gw.issue_key()
    fill(gw)
    patient = send(gw, "/left", "POST", key=key, **parts)
    wait_for_capacity(gw, waiting=1)
    patient.close()
    send(gw, "/left", "POST", key=key, **parts).close()
    last = send(gw, "/last", key=key)
    counts = r'^weir_capacity_(?:waiting|abandoned_total)\{upstream="default"\} (\d+)$'
    wait_until(lambda: sum(map(int, re.findall(counts, gw.admin.get("/metrics").text, re.MULTILINE))) == 3,
               "all three to be admitted")
    held.set()
    assert last.read_response().status == 200
    wait_for_capacity(gw, waiting=0, in_flight=0)
    assert targets(upstream) == ["/first", "/last"]
    wait_until(lambda: remaining(gw, key) == {"hour": 99, "running": 50}, "the refunds")


def test_http2_streams_wait_and_one_that_is_cancelled_is_never_sent(gateway, upstream, held, fill, connect):
    gw = gateway(UNLIMITED | {"capacity": PATIENT})
    fill(gw)
    client = Http2Client(connect(gw))
    streams = [client.start(f"/{number}") for number in range(3)]
    client.flush()
    wait_for_capacity(gw, waiting=3)
    client.h2.reset_stream(streams.pop(1))
    client.flush()
    wait_for_capacity(gw, waiting=2)
    held.set()
    assert [client.response(stream).status for stream in streams] == [200, 200]
    assert targets(upstream) == ["/first", "/0", "/2"]


def test_a_websocket_gives_up_its_seat_at_the_101(gateway, scripted, send):
    def echo(connection):
        connection.read_request()
        connection.send("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
        connection.send(connection.read(2))

    gw = gateway(UNLIMITED | {"upstream": scripted(echo, echo).url, "capacity": PATIENT})
    sockets = [send(gw, headers={"Connection": "Upgrade", "Upgrade": "websocket"}) for _ in range(2)]
    assert [socket.read_response().status for socket in sockets] == [101, 101]
    assert capacity_of(gw)["in_flight"] == 0
    assert [socket.send("hi").read(2) for socket in sockets] == [b"hi", b"hi"]


def test_a_stream_keeps_its_seat_to_its_end_and_a_failure_frees_one(gateway, upstream, send):
    chunks = queue.Queue()
    upstream.answer(Reply(body=iter(chunks.get, None)), None, Reply())
    gw = gateway(UNLIMITED | {"capacity": PATIENT})
    stream = send(gw)
    stream.read_until(b"\r\n\r\n")
    failing = send(gw, method="POST")
    wait_for_capacity(gw, in_flight=1, waiting=1)
    chunks.put(None)
    assert failing.read_response().status == 502
    assert gw.get().status == 200


@pytest.mark.parametrize("stall", ["sending", "reading"])
def test_clients_that_stall_give_way_to_a_tenant_with_no_seat(gateway, upstream, send, stall):
    upstream.handler = lambda request: Reply(body=itertools.repeat(bytes(65536), 1 if request.target == "/" else 1000))
    gw = gateway(UNLIMITED | {"capacity": PATIENT | {"requests": 2}, "workers": 1})
    parts = {"key": gw.issue_key(), "headers": {"Content-Length": 100} if stall == "sending" else {}}
    stalled = [send(gw, "/large", "POST", **parts) for _ in range(2)]
    wait_for_capacity(gw, in_flight=2)
    assert gw.get(key=gw.issue_key()).status == 200
    wait_for_capacity(gw, in_flight=1)
    if stall == "sending":
        assert stalled[1].read_response().status == 408


@pytest.mark.threads
@pytest.mark.both_stores
def test_a_reload_keeps_the_count_and_the_queue(gateway, upstream, held, fill, send):
    gw = gateway(UNLIMITED | {"capacity": PATIENT | {"requests": 2}})
    connections = fill(gw, 2) + [send(gw) for _ in range(3)]
    wait_for_capacity(gw, waiting=3)
    gw.reload(UNLIMITED | {"capacity": PATIENT | {"requests": 3}})
    connections.append(send(gw))
    wait_for_capacity(gw, in_flight=3, waiting=3)
    assert len(upstream.wait_for_requests(3)) == 3
    gw.reload(UNLIMITED)
    upstream.wait_for_requests(6)
    held.set()
    assert {connection.read_response().status for connection in connections} == {200}


def test_a_stop_serves_those_that_wait(gateway, held, fill, send):
    gw = gateway(UNLIMITED | {"capacity": PATIENT})
    connections = fill(gw) + [send(gw)]
    wait_for_capacity(gw, waiting=1)
    threading.Timer(0.2, held.set).start()
    assert gw.stop() == 0
    assert [connection.read_response().status for connection in connections] == [200, 200]


def test_routes_to_one_upstream_share_its_capacity_and_others_are_free(gateway, upstream, make_upstream, held, send):
    other = make_upstream()
    gw = gateway(UNLIMITED | {"upstream": other.url, "routes": [
        {"match": "/exports", "upstream": upstream.url},
        {"match": "/reports", "upstream": upstream.url, "capacity": {"requests": 1, "wait": 0}}]})
    first = send(gw, "/reports")
    upstream.wait_for_requests(1)
    assert [gw.get(path).status for path in ("/reports", "/exports", "/other")] == [503, 503, 200]
    assert capacity_of(gw, upstream.address)["refused"] == 2
    held.set()
    assert first.read_response().status == 200


@pytest.mark.both_stores(always=True)
def test_under_a_rate_retry_after_is_the_time_to_the_next_start(gateway, upstream):
    gw = gateway(UNLIMITED | {"capacity": {"rate": "1/h", "wait": "20s"}})
    assert gw.get().status == 200
    refused = gw.get()
    assert refused.status == 503 and 3500 < int(refused.headers["Retry-After"]) <= 3600
    assert len(upstream.requests) == 1


@pytest.mark.slow
def test_a_rate_is_shared_by_weight(gateway, upstream):
    upstream.handler = work = Work()
    gw = gateway(UNLIMITED | {"capacity": {"rate": "100/s", "weights": {"gold": 3}}})
    with Loops(gw, 20, "/basic/0", key=gw.issue_key()), Loops(gw, 20, "/gold/0", key=gw.issue_key(tier="gold")):
        work.watch(20)
        work.watch(120)
        assert work.served["gold"] / work.served["basic"] == pytest.approx(3, rel=0.15)


@pytest.mark.slow
def test_auto_finds_a_small_upstream(gateway, upstream):
    upstream.handler = work = Work(seats=2)
    gw = gateway(UNLIMITED | {"capacity": "auto"})
    with Loops(gw, 30, "/busy/20"):
        wait_until(lambda: 2 <= (capacity_of(gw)["requests"] or 0) <= 8 and work.in_flight <= 8, "a small figure")


@pytest.mark.parametrize("status", [503, 429])
def test_auto_finds_an_upstream_that_sheds_load(gateway, upstream, status):
    work, seats = Work(), threading.Semaphore(4)

    def serve_or_shed(request):
        if not seats.acquire(blocking=False):
            return Reply(status)
        reply = work(request)
        seats.release()
        return reply
    upstream.handler = serve_or_shed
    gw = gateway(UNLIMITED | {"capacity": "auto"})
    quiet = gw.issue_key()
    with Loops(gw, 12, "/busy/30"):
        wait_until(lambda: {gw.get("/quiet/1", key=quiet).status for _ in range(10)} == {200} and
                   2 <= (capacity_of(gw)["requests"] or 0) <= 6, "ten to be served, under a figure near 4")


@pytest.mark.slow
def test_auto_leaves_an_upstream_with_slow_routes_alone(gateway, upstream):
    upstream.handler = work = Work()
    gw = gateway(UNLIMITED | {"capacity": "auto"})
    with Loops(gw, 2, "/fast/40"), Loops(gw, 30, "/slow/400"):
        work.watch(200)
    assert capacity_of(gw)["delayed"] == 0


def test_the_admin_api_says_who_waits_and_why(gateway, held, fill, send):
    gw = gateway(UNLIMITED | {"capacity": PATIENT | {"weights": {"gold": 10}}, "routes": [
        {"match": "/mail", "limits": {"mail": {"leaky_bucket": "1/min", "queue": 5}}}]})
    key = gw.issue_key(tier="gold", account="acme")
    fill(gw)
    connections = [send(gw, "/", key=key) for _ in range(3)] + [send(gw, "/mail") for _ in range(3)]
    wait_until(lambda: gw.admin.get("/v1/waiting").json()["total"] == 6, "six to wait")

    waiting = described(gw.admin, "/v1/waiting")

    assert [[row[name] for name in ("caller", "account", "tier", "reason", "cause", "requests")]
            for row in waiting["callers"]] == [[key.id, "acme", "gold", "capacity", "default", 3],
                                               ["127.0.0.1", None, "basic", "leaky_bucket", "mail", 2],
                                               ["127.0.0.1", None, "basic", "capacity", "default", 1]]
    [capacity] = waiting["capacities"]
    assert (capacity["requests"], capacity["in_flight"], capacity["weights"]) == (1, 1, {"basic": 1, "gold": 10})
    assert re.search(r'^weir_capacity_waiting\{upstream="default"\} 4$', gw.admin.get("/metrics").text, re.MULTILINE)
    for connection in connections:
        connection.close()
    held.set()


def test_the_admin_api_names_a_flood(gateway):
    gw = gateway({"tiers": {"basic": {"hour": {"sliding_window": "1/h"}}, "gold": {}}, "default_tier": "basic",
                  "workers": 1})
    flood = gw.issue_key()
    with Loops(gw, 4, "/", key=flood), Loops(gw, 1, "/", key=gw.issue_key(tier="gold")):
        [row] = wait_until(lambda: described(gw.admin, "/v1/waiting")["callers"], "a deferred refusal")
    assert (row["caller"], row["reason"], row["cause"]) == (flood.id, "flood", "hour")


@pytest.mark.parametrize("capacity, words", [
    (8, "capacity: 8 requests in flight\n    the rest wait up to 10s, and then get 503; tenants share it equally"),
    ("auto", "as its latency shows"),
    ({"requests": 2, "rate": "5/s", "weights": {"gold": 10}}, "2 requests in flight, and 5/s at an even pace"),
    ({"rate": "5/s", "wait": "1min", "weights": {"gold": 10}}, "by weight: gold 10, others 1"),
])
def test_check_explains_it(gateway, capacity, words):
    assert words in gateway(UNLIMITED | {"capacity": capacity}, start=False).cli("check").stdout


def test_check_names_each_mistake(gateway):
    gw = gateway(start=False)
    for settings, words in itertools.chain((({"capacity": capacity}, words) for capacity, words in [
        (0, "write auto, or a number"), ("5/s", "{rate: 5/s}"), ({"wait": "1s"}, 'add "requests" or "rate"'),
        ({"requests": 1, "weights": {"glod": 2}}, 'did you mean "gold"'), ({"requests": 1, "wait": "2h"}, "1h"),
        ({"requests": 1, "weights": {"gold": 0}}, "1 or more"), ({"rate": "1/month"}, "at least 1/day"),
    ]), [({"routes": [{"match": "/", "capacity": 1}]}, 'put it beside "upstream"')]):
        gw.configure(UNLIMITED | settings)
        assert words in gw.cli("check", status=2).stderr
