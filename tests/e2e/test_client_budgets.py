"""Budgets by route and model, refusals in any form, declared limits, priorities, and `weir budget`."""

import gzip
import json
import subprocess
import threading
import time

import pytest

from consumer import KEY, fetch
from harness import PATIENCE_S, WEIR, Reply, in_parallel, run_weir

SOON = {"Retry-After": "0.01"}
JSON = {"Content-Type": "application/json"}
SPENT = {"X-RateLimit-Limit": 5, "X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 600}


def budgets():
    return json.loads(run_weir("budget", "--json").stdout)


def prompt(model, tokens):
    return json.dumps({"model": model, "max_tokens": 1, "messages": [{"role": "user", "content": "word" * tokens}]})


def tokens_left(limit, remaining):
    return {"x-ratelimit-limit-tokens": limit, "x-ratelimit-remaining-tokens": remaining,
            "x-ratelimit-reset-tokens": f"{60 * (limit - remaining) / limit:.3f}s"}


@pytest.mark.parametrize("reply", [Reply(headers=SPENT), Reply(429, headers={"Retry-After": 3600})])
def test_one_route_holds_no_other_in_later_processes(upstream, reply):
    upstream.handler = lambda request: reply if request.path == "/slow" else Reply()
    fetch("-m", "20", f"{upstream.url}/slow", status=None)
    fetch("-m", "20", f"{upstream.url}/fast", f"{upstream.url}/fast")
    assert "not sent" in fetch("-m", "20", f"{upstream.url}/slow", status=28).stderr


def test_each_model_has_a_budget_and_a_prompt_waits_for_its_own_tokens(upstream, pace):
    upstream.handler = lambda request: Reply(
        headers=tokens_left(30_000, 500) if b"small" in request.body else tokens_left(2_000_000, 1_900_000))
    proxy = pace("--max-wait", "10")

    def status_of(model, tokens):
        return proxy.request("POST", "/v1/chat/completions", body=prompt(model, tokens)).status

    assert [status_of("small", 100), status_of("small", 20_000)] == [200, 429]
    assert [status_of("large", 20_000), status_of("small", 10)] == [200, 200]
    assert len(upstream.requests) == 3
    assert {(each["route"], each["limit"]) for each in budgets()} == {
        ("POST /v1/chat/completions small", 30_000), ("POST /v1/chat/completions large", 2_000_000)}


@pytest.mark.parametrize("body", ['{"error": {"code": "insufficient_quota"}}',
                                  '{"error": {"message": "Request too large for big on tokens per min"}}'])
def test_a_429_that_no_wait_cures_comes_back_at_once_and_pauses_nothing(upstream, pace, body):
    upstream.answer(Reply(429, gzip.compress(body.encode()), {"Content-Encoding": "gzip", "Retry-After": 60}), Reply())
    proxy = pace("--max-wait", "100")
    assert [proxy.post(body="{}").status, proxy.post(body="{}").status] == [429, 200]
    assert not any(each["paused"] for each in budgets())


THROTTLED = json.dumps({"errors": [{"extensions": {"code": "THROTTLED"}}], "extensions": {"cost": {
    "requestedQueryCost": 10, "throttleStatus": {"maximumAvailable": 1000.0, "currentlyAvailable": 5,
                                                 "restoreRate": 500.0}}}})


@pytest.mark.parametrize("refusal", [
    Reply(403, headers=SOON), Reply(420, headers=SOON), Reply(400, '{"__type": "ThrottlingException"}', SOON),
    Reply(200, THROTTLED, JSON), Reply(200, gzip.compress(THROTTLED.encode()), JSON | {"Content-Encoding": "gzip"})])
def test_a_refusal_of_a_post_is_retried_whatever_its_status(upstream, pace, refusal):
    upstream.answer(refusal, Reply(201), refusal, Reply(201, "done"))
    assert pace("--no-share").request("POST", "/graphql.json", body="{}").status == 201
    assert fetch("--json", "{}", f"{upstream.url}/graphql.json").stdout == "done"


def test_a_compressed_403_is_read(upstream, pace):
    upstream.answer(Reply(403, gzip.compress(b"API rate limit exceeded"), {"Content-Encoding": "gzip"}))
    response = pace("--max-wait", "5").request("GET", "/a", headers={"Accept-Encoding": "br, gzip, zstd"})
    assert response.headers["Retry-After"] == "60"
    assert upstream.requests[0].headers["Accept-Encoding"] == "gzip"


def test_shopifys_cost_is_read_from_the_end_of_a_long_result(upstream):
    cost = {"requestedQueryCost": 900, "throttleStatus": {"maximumAvailable": 1000.0, "currentlyAvailable": 100,
                                                          "restoreRate": 10.0}}
    body = json.dumps({"data": {"text": "THROTTLED", "more": "x" * 500_000}, "extensions": {"cost": cost}})
    upstream.answer(Reply(200, body, JSON))
    query = ("-m", "20", "--json", "{}", f"{upstream.url}/admin/api/graphql.json")
    assert fetch(*query).stdout == body
    assert "not sent" in fetch(*query, status=28).stderr


@pytest.mark.parametrize("headers, name", [
    ({"Zendesk-RateLimit-tickets-index": "total=100; remaining=0; resets=600"}, "tickets-index"),
    ({"x-user-limit-24hour-limit": 100, "x-user-limit-24hour-remaining": 0, "x-user-limit-24hour-reset": 600},
     "user-limit-24hour")])
def test_vendors_own_headers_are_read(upstream, headers, name):
    upstream.answer(Reply(headers=headers))
    fetch(f"{upstream.url}/tickets")
    fetch("-m", "20", f"{upstream.url}/tickets", status=28)
    assert [(each["name"], each["limit"], each["remaining"], each["paused"]) for each in budgets()] == [
        (name, 100, 0, True)]


def test_declared_limits_hold_together_and_across_processes(upstream, pace):
    limits = ("--limit", "100/s", "--limit", "4/day", "--limit", "POST 1/h", "--limit", "/search 1/h")
    attempts = [("-d", "x", "/a"), ("-d", "x", "/b"), ("/search/x",), ("/search",), ("/searches",)]
    statuses = [fetch("-m", "20", *limits, *flags, upstream.url + path, status=None).returncode
                for *flags, path in attempts]
    assert statuses == [0, 28, 0, 28, 0]
    proxy = pace(*limits)
    assert [proxy.get().status, proxy.get().status] == [200, 429]
    assert len(upstream.requests) == 4


def test_a_declared_limit_holds_at_the_server_though_connecting_is_slow(make_upstream, certificate):
    own, greeted, arrivals = certificate(), [], []

    def greet_slowly(*_):
        time.sleep(0.4)
        greeted.append(time.monotonic())

    # The first request counts from its handshake, since a busy server may be late to read the request itself.
    def one_a_second(_):
        arrivals.append(time.monotonic())
        return Reply(429 if len(arrivals) > 1 and arrivals[-1] - greeted[0] < 1 else 200)

    context = own.server()
    context.sni_callback = greet_slowly
    url = f"https://localhost:{make_upstream(one_a_second, tls=context).port}/a"
    fetch("--cacert", own.cert, "--retry", "0", "--limit", "1/s", url, url)
    assert len(arrivals) == 2


@pytest.mark.parametrize("flag, value", [("--limit", "POST"), ("--limit", "10"), ("--limit", "0/s"),
                                         ("--concurrency", "0"), ("--priority", "urgent")])
def test_a_bad_declaration_is_named(upstream, flag, value):
    assert flag in fetch(flag, value, upstream.url, status=2).stderr


def test_a_concurrency_is_shared_and_a_killed_process_frees_its_part(upstream):
    ended, lock, now, most = threading.Event(), threading.Lock(), [0], [0]

    def answer(request):
        if request.path == "/stall":
            return ended.wait(PATIENCE_S) and None
        with lock:
            now[0] += 1
            most[0] = max(most[0], now[0])
        time.sleep(0.03)
        with lock:
            now[0] -= 1
        return Reply()

    upstream.handler = answer
    fetch(f"{upstream.url}/0")
    with subprocess.Popen([WEIR, "fetch", "--concurrency", "2", f"{upstream.url}/stall"]) as victim:
        upstream.wait_for_requests(2)
        flags = ("--concurrency", "2", "--parallel", "4")
        in_parallel(3, lambda n: fetch(*flags, *(f"{upstream.url}/{n}{i}" for i in range(4))))
        assert most[0] == 1
        victim.kill()
    fetch("-m", "20", "--concurrency", "1", f"{upstream.url}/1")
    ended.set()


@pytest.mark.parametrize("through", ["pace", "fetch"])
def test_a_high_priority_goes_before_a_batch(upstream, pace, through):
    arrived = threading.Event()

    def answer(request):
        if request.path == "/items/99":
            arrived.set()
        arrived.wait(0.5)  # so that the batch outlasts a slow start of the other
        return Reply()
    upstream.handler = answer
    limits = ("--limit", "20/s", "--concurrency", "1")
    proxy = pace(*limits)
    batch = [threading.Thread(target=proxy.request, args=("GET", f"/items/{n}")) for n in range(40)]
    for thread in batch:
        thread.start()
    upstream.wait_for_requests(1)
    if through == "pace":
        proxy.request("GET", "/items/99", headers={"Weir-Priority": "high"})
    else:
        fetch(*limits, "--priority", "high", f"{upstream.url}/items/99")
    for thread in batch:
        thread.join()
    assert [request.path for request in upstream.requests].index("/items/99") < 35
    assert not any("Weir-Priority" in request.headers for request in upstream.requests)


def test_an_unknown_priority_is_refused(upstream, pace):
    assert pace().request("GET", "/", headers={"Weir-Priority": "now"}).status == 400


def test_budget_shows_a_pause_and_forgets_it(upstream):
    assert budgets() == []
    upstream.answer(Reply(429, headers={"Retry-After": 3600}), Reply())
    fetch("-m", "5", *KEY, "--limit", "10/day", f"{upstream.url}/reports/7?key=s3cret", status=22)
    shown = run_weir("budget").stdout
    assert all(words in shown for words in (upstream.url, "GET /reports/*", "paused for", "9 of 10"))
    run_weir("budget", "--forget", f"{upstream.url}/reports")
    assert budgets() == []
    fetch("-m", "5", *KEY, f"{upstream.url}/reports/7?key=s3cret")
