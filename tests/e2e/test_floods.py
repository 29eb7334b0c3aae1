"""A caller that keeps knocking waits for its refusals while others are being served, and nobody else waits."""

import contextlib
import itertools
import random
import re
import signal
import time

import pytest
from h2.settings import SettingCodes

from harness import Client, Connection, Process, free_port, in_parallel, wait_until
from harness.budgets import hourly, problem, remaining
from harness.http2 import Http2Client
from harness.loops import looping

ALLOWED = 32  # refusals before a caller is a flood
TIERS = {"tiny": {"hour": hourly(1)}, "ample": {"hour": hourly(10_000_000)}}


def metric(weir, name):
    return int(re.search(rf"^weir_{name} (\d+)$", weir.admin.get("/metrics").body.decode(), re.MULTILINE)[1])


def deferrals(weir):
    return metric(weir, "deferrals_total")


@pytest.fixture
def start(gateway):
    """A gateway of one worker, with a `spent` key and an `ample` one."""
    def make(**settings):
        port = free_port()
        weir = gateway({"workers": 1, "tiers": TIERS, "default_tier": "tiny", "auth": "required",
                        "decisions": f"127.0.0.1:{port}", "routes": [{"match": "/other", "cost": 1}]} | settings)
        weir.wait_for_port(port)
        weir.decisions, weir.spent, weir.ample = Client(port), weir.issue_key(), weir.issue_key(tier="ample")
        assert weir.get(key=weir.spent).status == 200
        return weir
    return make


@contextlib.contextmanager
def others(weir, front=None, source="127.0.0.2"):
    """Keeps the worker busy with a caller who must be served throughout."""
    request = weir.encode(target="/other", key=weir.ample)
    with looping((front or weir).port, lambda: request, loops=2, source=source, pause_s=0.002) as responses:
        wait_until(lambda: responses)
        yield responses
    assert {response.status for response in responses} == {200}


def become_a_flood(weir, **request):
    assert set(weir.statuses(ALLOWED + 10, **request)) == {429}


def send_until_deferred(weir, connection, request):
    """Leaves a request unanswered. On a loaded machine the worker may fall quiet, so this takes some tries."""
    def attempt():
        before = deferrals(weir)
        connection.send(request)
        if connection.is_silent(0.02) and deferrals(weir) > before:
            return True
        connection.read_response()
    wait_until(attempt, "a deferral")


def test_a_flood_alone_is_answered_at_once(start):
    weir = start(tiers=TIERS | {"tiny": {"second": {"token_bucket": "200/s", "burst": 1}}})
    with looping(weir.port, lambda: weir.encode(key=weir.spent), loops=4) as responses:
        wait_until(lambda: [response.status for response in responses].count(429) > 20 * ALLOWED)
    assert deferrals(weir) == 0


@pytest.mark.both_stores(always=True)
def test_a_flood_waits_for_others_and_is_told_the_truth(start, upstream):
    weir = start()
    become_a_flood(weir, key=weir.spent)
    with others(weir), looping(weir.port, lambda: weir.encode(key=weir.spent), loops=8) as responses:
        wait_until(lambda: metric(weir, "deferred_refusals") == 8 and len(responses) >= 8)
    for response in responses:
        assert problem(response, 429)["violated-policies"] == ["hour"] and remaining(response) == {"hour": 0}
    assert [request.target for request in upstream.requests].count("/") == 1
    assert metric(weir, "deferred_refusals") == 0


def test_a_flood_waits_for_a_transfer_that_began_before_it(start, connect):
    weir = start()
    upload = connect(weir)
    upload.send(weir.encode("PUT", key=weir.ample, headers={"Transfer-Encoding": "chunked"}))
    with looping(weir.port, lambda: weir.encode(key=weir.spent)):
        wait_until(lambda: upload.send(b"1\r\nx\r\n") or deferrals(weir))
    upload.send(b"0\r\n\r\n")
    assert upload.read_response().status == 200


def test_a_caller_refused_now_and_then_never_waits_even_at_the_floods_address(start):
    weir = start()
    neighbour = weir.issue_key()
    become_a_flood(weir, key=weir.spent)
    with others(weir):
        assert weir.statuses(ALLOWED, key=neighbour) == [200] + [429] * (ALLOWED - 1)
        assert weir.statuses(3) == [401] * 3
    assert deferrals(weir) == 0


@pytest.mark.parametrize("kind", ["invented keys", "no key", "banned", "forward-auth", "decide", "decide batch"])
def test_every_kind_of_refusal_is_knocking(start, kind):
    ban = {"after": 2, "within": "1min", "for": "1h"}
    weir = start(tiers=TIERS | {"tiny": {"hour": hourly(1, ban=ban)}}) if kind == "banned" else start()
    numbers, question = itertools.count(), {"subject": "loop"}
    target, request = {
        "invented keys": (weir, lambda: weir.encode(key=f"invented-{next(numbers)}")),
        "no key": (weir, weir.encode),
        "banned": (weir, lambda: weir.encode(key=weir.spent)),
        "forward-auth": (weir.decisions, lambda: weir.encode(
            target="/forward-auth", key=weir.spent, headers={"X-Forwarded-Uri": "/", "X-Forwarded-Method": "GET"})),
        "decide": (weir.decisions, lambda: weir.encode("POST", "/v1/decide", json=question)),
        "decide batch": (weir.decisions, lambda: weir.encode("POST", "/v1/decide", json=[question] * 2)),
    }[kind]
    with looping(target.port, request, loops=4) as responses, others(weir):
        wait_until(lambda: metric(weir, "deferred_refusals") == 4)
    if kind.startswith("decide"):
        assert b"".join(response.body for response in responses).count(b'"allowed":true') == 1
    else:
        assert {response.status for response in responses} <= {401, 429}


@pytest.mark.both_stores
def test_a_request_passes_if_its_budget_refills_while_it_waits(start, connect):
    weir = start(tiers=TIERS | {"tiny": {"second": {"token_bucket": "4/s", "burst": 1}}})
    wait_until(lambda: weir.statuses(ALLOWED * 2, key=weir.spent).count(429) > ALLOWED + 8)
    connection = connect(weir)

    def passes_after_waiting():
        send_until_deferred(weir, connection, weir.encode(key=weir.spent))
        return connection.read_response().status == 200
    with others(weir):
        wait_until(passes_after_waiting)


def test_a_deferred_refusal_counts_once_towards_a_ban_and_in_usage(start):
    count = 60
    weir = start(tiers=TIERS | {"tiny": {"hour": hourly(1, ban={"after": count, "within": "1h", "for": "1h"})}})
    sent = ALLOWED + 10
    become_a_flood(weir, key=weir.spent)
    with others(weir), contextlib.ExitStack() as stack:
        connections = [stack.enter_context(Connection.to(weir.port)) for _ in range(count - 1 - sent)]
        bystander = stack.enter_context(Connection.to(weir.port))
        for connection in bystander, *connections:
            connection.send(weir.encode(target="/_weir/healthz")).read_response()
        weir.signal(signal.SIGSTOP)  # so that it reads them in one turn, just after another caller's request
        bystander.send(weir.encode(target="/other", key=weir.ample))
        for connection in connections:
            connection.send(weir.encode(key=weir.spent))
        weir.signal(signal.SIGCONT)
        wait_until(lambda: deferrals(weir))
        connections.pop().reset()
        assert {connection.read_response().status for connection in connections} == {429}
    assert metric(weir, "bans_total") == 0
    assert "Banned" in weir.get(key=weir.spent).json()["detail"]
    refused = r'^weir_requests_total\{[^}]*"refused"[^}]*\} (\d+)$'
    wait_until(lambda: sum(map(int, re.findall(refused, weir.admin.get("/metrics").body.decode(), re.M))) == count)


@pytest.mark.parametrize("ending", ["stop", "reload", "half close"])
def test_a_deferred_request_gets_its_answer_however_the_wait_ends(start, connect, ending):
    weir = start()
    connection = connect(weir)
    become_a_flood(weir, key=weir.spent)
    with others(weir):
        send_until_deferred(weir, connection, weir.encode(key=weir.spent))
        if ending == "reload":
            weir.signal(signal.SIGHUP)
        elif ending == "half close":
            connection.finish_sending()
    if ending == "stop":
        weir.signal(signal.SIGTERM)
    problem(connection.read_response(), 429)
    if ending == "stop":
        assert weir.wait() == 0


@pytest.mark.parametrize("body", [None, "a\r\n\r\nb"])
def test_pipelined_requests_wait_once_and_together(start, connect, body):
    weir = start()
    connection = connect(weir)
    become_a_flood(weir, key=weir.spent)
    batch = weir.encode("POST", key=weir.spent, body=body) + b"".join(
        weir.encode(target=f"/{number}", key=weir.spent) for number in range(19))

    def waits_once():
        before = deferrals(weir)
        connection.send(batch)
        waited = connection.is_silent(0.3)
        assert [connection.read_response().status for _ in range(20)] == [429] * 20
        return waited and deferrals(weir) == before + 1
    with others(weir):
        wait_until(waits_once)


def test_another_callers_request_is_not_kept_behind_a_deferred_one(start, connect):
    weir = start()
    connection = connect(weir)
    become_a_flood(weir, key=weir.spent)
    rounds = 100  # were each to wait, they would outlast the test's patience
    began = time.monotonic()
    with others(weir):
        for _ in range(rounds):
            connection.send(weir.encode(key=weir.spent) * 2 + weir.encode(key=weir.ample))
            assert [connection.read_response().status for _ in range(3)] == [429, 429, 200]
    assert deferrals(weir) > 0 and time.monotonic() - began < rounds * 0.3


def test_deferred_streams_leave_room_on_a_shared_http2_connection(start, connect):
    weir = start()
    client = Http2Client(connect(weir))
    flood, polite = ({"x-api-key": key} for key in (weir.spent, weir.ample))
    become_a_flood(weir, key=weir.spent)

    def overtakes_a_connection_full():
        streams = [client.start(headers=flood) for _ in range(120)]
        assert client.response(client.start(headers=polite)).status == 200
        if client.h2.remote_settings[SettingCodes.MAX_CONCURRENT_STREAMS] > 300:
            streams += [client.start(headers=flood) for _ in range(180)]
            assert client.response(client.start(headers=polite)).status == 200
        waiting = len(set(streams) - client.ended)
        assert {client.response(stream).status for stream in streams} == {429}
        return waiting > 128
    with others(weir):
        wait_until(overtakes_a_connection_full)


def test_the_bodies_of_deferred_requests_are_bounded(start, connect):
    weir = start()
    become_a_flood(weir, key=weir.spent)
    clients = [Http2Client(connect(weir)) for _ in range(3)]
    most = 0
    with others(weir):
        for client in clients:
            for _ in range(100):
                client.start(method="POST", headers={"x-api-key": weir.spent}, end=False)
            client.flush()
        while not deferrals(weir) or (waiting := metric(weir, "deferred_refusals")):
            most = max(most, metric(weir, "deferred_refusals"))
    assert waiting == 0 and most <= (16 << 20) // (128 << 10)
    for client in clients:
        assert client.pump_until(lambda: len(client.responses) == 100)


@pytest.mark.slow
@pytest.mark.threads
@pytest.mark.both_stores
def test_floods_of_every_shape_that_leave_at_any_moment_leave_nothing_behind(start):
    queues = {"all": {"leaky_bucket": "200/s", "queue": 8, "per": "global"},
              "own": {"leaky_bucket": "150/s", "queue": 6}, "slots": {"concurrent": 20, "per": "global"}}
    weir = start(workers=2, tiers=TIERS | {"tiny": {"hour": hourly(3)}}, routes=[
        {"match": "/queue", "limits": queues}, {"match": "/dear", "cost": 3, "limits": queues},
        {"match": "/login", "limits": {"login": {"token_bucket": "20/s", "per": "body:user"}}}])
    keys = [weir.spent, "invented", *(weir.issue_key(tier="ample") for _ in range(3))]

    def knock(number):
        dice = random.Random(number)
        key, target = dice.choice(keys), dice.choice(["/queue", "/dear", "/login"])
        fields = {"Idempotency-Key": str(dice.randrange(500))} if dice.random() < 0.3 else {}
        count = dice.choice([1, 1, 5])
        with Connection.to(weir.port) as connection:
            if number % 4 == 0:
                client = Http2Client(connection)
                for _ in range(count * 4):
                    client.start(target, headers={"x-api-key": key}, end=dice.random() < 0.8)
                client.flush()
            else:
                connection.send(weir.encode("POST", target, key=key, headers=fields, json={"user": "a"}) * count)
            connection.is_silent(dice.choice([0.001, 0.02, 0.1]))
            dice.choice([connection.reset, connection.close, connection.finish_sending])()
        if number % 1000 == 999:
            weir.signal(signal.SIGHUP)
    with others(weir):
        in_parallel(4000, knock)
    assert deferrals(weir) > 0
    wait_until(lambda: metric(weir, "deferred_refusals") == 0)
    wait_until(lambda: weir.statuses(25, "/queue", key=keys[-1]) == [200] * 25, "every place and slot to be free")


HAPROXY = """
defaults
    mode http
    timeout connect 30s
    timeout client 30s
    timeout server 30s
    http-reuse always
listen front
    bind 127.0.0.1:{port}
    server weir {address} {options}
"""


@pytest.fixture
def make_front(nginx, supervise, new_folder):
    def make(name, weir, options=""):
        if name == "nginx":
            return nginx('keepalive_requests 1000000; location / { proxy_pass http://weir; proxy_http_version 1.1; '
                         'proxy_set_header Connection ""; }',
                         http=f"upstream weir {{ server {weir.address}; keepalive 16; }}")
        folder, port = new_folder("haproxy"), free_port()
        (folder / "haproxy.cfg").write_text(HAPROXY.format(port=port, address=weir.address, options=options))
        return supervise(Process(folder, ["/usr/sbin/haproxy", "-db", "-f", "haproxy.cfg"], port)).start()
    return make


@pytest.mark.parametrize("name, options", [("nginx", ""), ("haproxy", ""), ("haproxy", "proto h2")])
def test_others_overtake_a_flood_that_shares_their_proxy(start, make_front, name, options):
    weir = start()
    front, loops = make_front(name, weir, options), 150
    with others(weir, front) as served, looping(front.port, lambda: weir.encode(key=weir.spent), loops) as refused:
        def overtaken():
            counts = len(served), len(refused)
            wait_until(lambda: len(served) > counts[0] + 20)
            return metric(weir, "deferred_refusals") > 128 and len(refused) < counts[1] + loops
        wait_until(overtaken)
    assert {response.status for response in refused} == {429}


def test_a_proxy_with_few_connections_is_not_left_without_any(start, make_front):
    weir = start()
    front = make_front("haproxy", weir, "maxconn 4")
    become_a_flood(weir, key=weir.spent)
    with others(weir, front) as served, looping(front.port, lambda: weir.encode(key=weir.spent), loops=12):
        def served_without_a_pause():
            before, count = deferrals(weir), len(served)
            wait_until(lambda: len(served) > count + 20)
            return deferrals(weir) == before > 0
        wait_until(served_without_a_pause)
