"""A POST or PATCH with an Idempotency-Key runs at most once."""

import contextlib
import re
import signal
import sqlite3
import threading
import time

import pytest

from harness import PATIENCE_S, Reply, free_port, in_parallel, wait_until

pytestmark = pytest.mark.both_stores

CONFIG = {"tiers": {"only": {"hour": {"sliding_window": "1000/h"}}},
          "routes": [{"match": "/heavy", "cost": 10}, {"match": "/off", "idempotency": "off"},
                     {"match": "/must", "idempotency": "required"}, {"match": "/free", "cost": 0}]}
DEFAULTS = {"key": "sk-caller", "body": "amount=5"}


def parts(name, headers=(), **others):
    return DEFAULTS | others | {"headers": {"Idempotency-Key": name, **dict(headers)}}


def post(gw, name="order-1", target="/pay", method="POST", **others):
    return gw.request(method, target, **parts(name, **others))


def encoded(gw, name="order-1", **others):
    return gw.encode("POST", "/pay", **parts(name, **others))


def settled(gw, **others):
    """The first answer to a repeat that is not "still running"."""
    return wait_until(lambda: (response := post(gw, **others)).status != 409 and response, "the request to end")


def replayed(response):
    return response.headers.get("Idempotent-Replayed") == "true"


def assert_problem(response, status, words):
    assert (response.status, response.headers["Content-Type"]) == (status, "application/problem+json")
    assert words in response.body.decode()
    assert "X-RateLimit-Remaining" in response.headers


def hold(upstream):
    """Makes the upstream wait for the event that is returned."""
    release = threading.Event()
    upstream.handler = lambda request: release.wait(PATIENCE_S) and Reply(201, "made")
    return release


@pytest.fixture
def gw(gateway):
    return gateway(CONFIG)


@pytest.mark.both_stores(always=True)
def test_a_repeat_gets_the_saved_reply_with_fresh_budgets_for_a_cost_of_1(gw, upstream):
    upstream.answer(Reply(201, "made", {"Location": "/o/1", "Set-Cookie": "session=s3cret"}))
    first, again = post(gw, target="/heavy"), post(gw, '"order-1"', target="/heavy")
    assert [request.headers["Idempotency-Key"] for request in upstream.requests] == ["order-1"]
    assert (first.headers["Set-Cookie"], replayed(first)) == ("session=s3cret", False)
    assert (again.status, again.body, again.headers["Location"], replayed(again)) == (201, b"made", "/o/1", True)
    assert "Set-Cookie" not in again.headers
    assert [response.headers["X-RateLimit-Remaining"] for response in (first, again)] == ["990", "989"]

    gw.restart()
    assert replayed(post(gw, target="/heavy"))
    stored = b"".join(file.read_bytes() for file in gw.data_dir.iterdir() if file.is_file())
    assert not any(secret in stored for secret in (b"sk-caller", b"order-1", b"amount=5", b"s3cret"))


@pytest.mark.both_stores(always=True)
def test_replies_of_every_shape_are_saved(gw, upstream):
    large = bytes(range(256)) * 3000
    for number, (status, sent, body) in enumerate([(204, b"", b""), (200, b"", b""), (200, b"x", b"x"),
                                                   (500, b"oops", b"oops"), (400, iter(["a", "b"]), b"ab"),
                                                   (200, large, large)]):
        upstream.answer(Reply(status, sent, {"X-Own": "1"}))
        for repeat in (False, True):
            response = post(gw, f"shape-{number}", method="PATCH", body=body)
            assert (response.status, response.body, response.headers["X-Own"]) == (status, body, "1")
            assert replayed(response) == repeat


@pytest.mark.both_stores(always=True)
def test_a_repeat_of_a_running_request_gets_409(gw, upstream, connect):
    release = hold(upstream)
    first = connect(gw).send(encoded(gw))
    upstream.wait_for_requests(1)
    running = post(gw)
    assert_problem(running, 409, "still running")
    assert running.headers["Retry-After"] == "1"
    wait_until(lambda: post(gw, body="amount=6").status == 422, "the store to know the first one's body")
    release.set()
    assert first.read_response().status == 201
    assert replayed(post(gw))


@pytest.mark.threads
def test_many_at_once_run_once_and_pay_the_weight_once(gw, upstream):
    responses = in_parallel(32, lambda _: post(gw, target="/heavy"))
    assert len(upstream.requests) == 1
    assert {response.status for response in responses} <= {200, 409}
    # On a shared store, the rest of a lease counts as spent until it has been given back.
    wait_until(lambda: gw.get("/free").headers["X-RateLimit-Remaining"] == str(1000 - 10 - 31))


def test_a_key_used_for_another_request_gets_422(gw, upstream):
    post(gw)
    for change in [{"method": "PATCH"}, {"target": "/pay?x=1"}, {"body": "amount=6"}, {"body": "amount=55"},
                   {"body": None}, {"headers": {"Cookie": "user=2"}}, {"headers": {"X-API-Key": "other"}}]:
        assert_problem(post(gw, **change), 422, "needs a new key")
    assert replayed(post(gw, body="3\r\namo\r\n5\r\nunt=5\r\n0\r\n\r\n", headers={"Transfer-Encoding": "chunked"}))
    assert len(upstream.requests) == 1


def test_a_record_belongs_to_its_key_or_credential(gateway, upstream):
    gw = gateway(CONFIG, start=False)
    key = gw.create_key()
    rotated = gw.cli_json("key", "rotate", key.id, "--grace", "1h")["key"]
    gw.start()
    for caller in [{"key": key}, {"key": "sk-1"}, {"key": "sk-2"},
                   {"key": None, "headers": {"Authorization": "Basic dTpw"}}]:
        assert [replayed(post(gw, **caller)) for _ in range(2)] == [False, True]
    assert replayed(post(gw, key=None, headers={"X-API-Key": rotated}))
    assert post(gw, key=None, headers={"X-API-Key": key, "Authorization": "Bearer user-2"}).status == 422


def test_other_requests_pass_through(gw, upstream):
    for other in [{"method": "GET"}, {"target": "/off"}] * 2:
        assert not replayed(post(gw, **other))
    assert len(upstream.requests) == 4


def test_an_unfit_or_missing_key_gets_400(gw, upstream):
    for name in ["", '""', '"open', '"a"b', "k" * 256]:
        assert_problem(post(gw, name), 400, "1 to 255")
    assert gw.post(key="sk", headers=[("Idempotency-Key", "a"), ("Idempotency-Key", "b")]).status == 400
    assert_problem(gw.post("/must", key="sk"), 400, "needs an Idempotency-Key")
    assert not upstream.requests
    assert post(gw, f'"{"k" * 254}\\""', "/must").status == gw.get("/must").status == 200


@pytest.mark.parametrize("leave", ["close", "reset"])
def test_a_request_completes_after_its_client_hangs_up(gw, upstream, connect, leave):
    release = hold(upstream)
    first = connect(gw).send(encoded(gw))
    upstream.wait_for_requests(1)
    getattr(first, leave)()
    assert post(gw).status == 409
    release.set()
    again = settled(gw)
    assert (again.body, replayed(again), len(upstream.requests)) == (b"made", True, 1)


@pytest.mark.both_stores(always=True)
def test_answers_that_invite_a_retry_are_not_saved(gw, upstream):
    for status in (401, 403, 408, 425, 429, 503):
        upstream.answer(Reply(status, "later", {"Retry-After": "1"}), Reply(201))
        assert [post(gw, f"try-{status}").status for _ in range(2)] == [status, 201]


def test_a_request_that_never_reached_the_upstream_runs_on_retry(gateway, make_upstream):
    port = free_port()
    gw = gateway(CONFIG | {"upstream": f"http://127.0.0.1:{port}"})
    assert [post(gw).status for _ in range(2)] == [502, 502]
    upstream = make_upstream(port=port)
    wait_until(lambda: post(gw).status == 200, "the upstream to be tried again")
    assert len(upstream.requests) == 1


def test_a_refused_request_leaves_no_record(gateway, upstream):
    gw = gateway({"tiers": {"only": {"hour": {"sliding_window": "1/h"}}}})
    assert [post(gw, name).status for name in ("a", "a", "b")] == [200, 429, 429]
    gw.reload(CONFIG)
    assert post(gw, "b").status == 200
    assert len(upstream.requests) == 2


@pytest.mark.both_stores(always=True)
def test_an_upstream_that_dies_is_never_asked_again(gateway, scripted):
    upstream = scripted(b"", b"HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nhalf")
    gw = gateway(CONFIG | {"upstream": upstream.url})
    assert post(gw, "silent").status == 502
    with pytest.raises(EOFError):
        post(gw, "cut")
    for name in ("silent", "cut"):
        assert_problem(post(gw, name), 410, "outcome is unknown")
    assert len(upstream.requests) == 2


def test_a_request_under_way_when_the_gateway_is_killed_is_never_run_again(gw, upstream, connect):
    release = hold(upstream)
    connect(gw).send(encoded(gw))
    upstream.wait_for_requests(1)
    gw.kill()
    release.set()
    assert_problem(settled(gw.start()), 410, "outcome is unknown")
    assert len(upstream.requests) == 1


def test_an_upload_that_is_broken_off_is_never_run_again(gateway, scripted, connect):
    upstream = scripted()
    gw = gateway(CONFIG | {"upstream": upstream.url})
    client = connect(gw).send(encoded(gw)[:-2])
    upstream.accept().read_until(b"amount")
    client.reset()
    assert_problem(settled(gw), 410, "outcome is unknown")
    assert post(gw, body="other").status == 422


def test_a_reply_too_large_to_keep_is_delivered_once(gw, upstream):
    upstream.answer(Reply(body=b"x" * (2 << 20)))
    assert len(post(gw).body) == 2 << 20
    assert_problem(post(gw), 410, "too large")
    assert len(upstream.requests) == 1


@pytest.mark.embedded_only
def test_both_bodies_stream_and_the_last_byte_waits_for_the_record(gateway, scripted, connect, cleanup):
    upstream = scripted()
    gw = gateway(CONFIG | {"upstream": upstream.url})
    client = connect(gw).send(encoded(gw)[:-2])
    peer = upstream.accept()
    peer.read_until(b"amount")
    client.send("=5")
    assert peer.read(2) == b"=5"
    peer.send("HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nabc")
    client.read_until(b"abc")

    database = cleanup.enter_context(contextlib.closing(sqlite3.connect(gw.data_dir / "idempotency.db")))
    database.execute("BEGIN IMMEDIATE")
    peer.send("def")
    assert client.read(2) == b"de" and client.is_silent()
    database.rollback()
    assert client.read(1) == b"f"
    gw.kill()
    assert post(gw.start()).body == b"abcdef"


@pytest.mark.both_stores(always=True)
def test_at_a_cap_new_requests_are_refused_for_free_until_records_expire(gateway, upstream):
    upstream.answer(Reply(body="x" * 5000))
    caps = {"max_per_caller": "4KiB", "max_total": "1MiB"}
    gw = gateway(CONFIG | {"auth": "upstream", "idempotency": caps})
    assert post(gw, "a").status == 200
    refused = post(gw, "b")
    assert_problem(refused, 503, "all of their storage")
    assert refused.headers["X-RateLimit-Remaining"] == "999"
    assert replayed(post(gw, "a"))

    gw.reload(CONFIG | {"auth": "upstream", "idempotency": caps | {"keep": "1s"}})
    assert post(gw, "c", key="sk-2").status == 200
    wait_until(lambda: post(gw, "d", key="sk-2").status == 200, "a record to expire")


def test_a_client_that_leaves_at_any_moment_gets_the_one_reply_on_retry(gw, upstream, connect):
    for number in range(40):
        client = connect(gw).send(encoded(gw, f"hasty-{number}"))
        time.sleep(number / 10000)
        client.reset() if number % 2 else client.close()
        assert settled(gw, name=f"hasty-{number}").status == 200
    assert len(upstream.requests) == 40


def test_a_stop_waits_for_a_request_whose_client_has_left(gateway, upstream, connect):
    gw = gateway(CONFIG | {"drain_timeout": "2s"})
    releases = []
    for name in ("ends", "hangs"):
        releases.append(hold(upstream))
        client = connect(gw).send(encoded(gw, name))
        upstream.wait_for_requests(len(releases))
        client.reset()
    gw.signal(signal.SIGTERM)
    gw.wait_for_log("stopping")
    releases[0].set()
    assert gw.wait() == 0
    releases[1].set()
    gw.start()
    assert [post(gw, name).status for name in ("ends", "hangs")] == [201, 410]


def test_only_the_named_cookies_must_stay_the_same(gateway):
    gw = gateway(CONFIG | {"idempotency": {"cookies": ["session"]}})
    post(gw, headers={"Cookie": "session=ann; _ga=1"})
    assert replayed(post(gw, headers={"Cookie": "_ga=2; session=ann"}))
    assert [post(gw, headers={"Cookie": cookies}).status for cookies in ["session=bob; _ga=1", "_ga=1"]] == [422, 422]
    gw.reload(CONFIG | {"idempotency": {"cookies": []}})
    assert [replayed(post(gw, "order-2", headers={"Cookie": f"session={name}"})) for name in "ab"] == [False, True]


def test_the_metrics_count_what_became_of_each_request(gateway, upstream):
    gw = gateway(CONFIG | {"idempotency": {"max_reply": "4KiB", "max_per_caller": "1KiB"}})
    upstream.answer(Reply(body="x" * 5000), Reply(body="x" * 2000))
    assert [post(gw, name).status for name in "aabbbc"] == [200, 410, 200, 200, 200, 503]
    assert post(gw, "b", body="other").status == 422
    counts = dict(re.findall(r"^weir_idempotent_(\w+)_total (\d+)$", gw.admin.get("/metrics").text, re.M))
    assert counts == {"runs": "2", "replays": "2", "conflicts": "1", "gone": "1", "unrecorded": "1"}
