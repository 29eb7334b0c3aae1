"""Tenants that share a leaky bucket share its queue's places, and take turns."""

import contextlib

import pytest

from harness import free_port, wait_until
from harness.budgets import hourly, one_tier, problem, remaining
from harness.crowd import UNLIMITED, Work
from harness.loops import looping

pytestmark = pytest.mark.both_stores(always=True)


def shared_bucket(rate, queue, **settings):
    limits = {"pace": {"leaky_bucket": rate, "queue": queue, "per": "global"}}
    return one_tier({"limits": limits, **settings}, hour=hourly(1_000_000))


def served(upstream):
    return [request.target for request in upstream.requests]


@contextlib.contextmanager
def hogging(weir, key, loops=14, target="/hog"):
    with looping(weir.port, lambda: weir.encode(target=target, key=key), loops, pause_s=0.005) as responses:
        yield responses


def fill(weir, connect, key, count):
    """Sends so many requests, each on its own connection."""
    connections = [connect(weir) for _ in range(count)]
    for connection in connections:
        connection.send(weir.encode(key=key))
    return connections


@pytest.mark.threads
@pytest.mark.parametrize("queue", [10, 13])
def test_a_polite_tenant_is_served_beside_fourteen_loops(gateway, upstream, queue):
    weir = gateway(shared_bucket("25/s", queue))
    hog, polite = weir.issue_key(), weir.issue_key()
    with hogging(weir, hog):
        upstream.wait_for_requests(3)
        assert weir.statuses(10, "/polite", key=polite) == [200] * 10


def test_a_tenant_takes_the_last_place_of_one_with_more_and_goes_ahead_of_the_rest(gateway, upstream, connect):
    weir = gateway(shared_bucket("2/s", 10))
    hog, polite = weir.issue_key(), weir.issue_key()
    fill(weir, connect, hog, 14)
    upstream.wait_for_requests(1)
    assert weir.get("/polite", key=polite).status == 200
    assert served(upstream).index("/polite") < 8


def test_a_displaced_request_is_refused_and_spends_nothing(gateway, upstream, connect):
    weir = gateway(shared_bucket("1/h", 4))
    hog, other, third = weir.issue_key(), weir.issue_key(), weir.issue_key()

    def spent(key):
        return 1_000_000 - remaining(weir.get("/_weir/usage", key=key))["hour"]
    assert weir.get(key=hog).status == 200
    waiting = fill(weir, connect, hog, 4)
    wait_until(lambda: spent(hog) == 5)
    assert weir.get(key=hog).status == 429
    for count in (1, 2):
        fill(weir, connect, other, 1)
        wait_until(lambda: (spent(hog), spent(other)) == (5 - count, count))
    assert weir.get(key=other).status == weir.get(key=hog).status == 429
    refusals = [connection.read_response() for connection in waiting if not connection.is_silent()]
    assert [problem(response, 429)["violated-policies"] for response in refusals] == [["pace"]] * 2
    fill(weir, connect, third, 1)
    wait_until(lambda: (spent(third), spent(hog) + spent(other)) == (1, 4))
    assert len(upstream.requests) == 1


def test_a_request_whose_body_comes_late_can_still_take_a_place(gateway, upstream, connect):
    routes = [{"match": "/login", "limits": {"login": hourly(9, per="body:user")}}]
    weir = gateway(shared_bucket("1/h", 2, routes=routes))
    hog, polite = weir.issue_key(), weir.issue_key()
    waiting = fill(weir, connect, hog, 4)
    wait_until(lambda: sum(not connection.is_silent(0.01) for connection in waiting) == 2)
    login = connect(weir)
    request = weir.encode("POST", "/login", key=polite, headers={"Expect": "100-continue"}, json={"user": "a"})
    head, body = request.split(b"\r\n\r\n")
    login.send(head + b"\r\n\r\n")
    assert login.read_response().status == 100
    login.send(body)
    wait_until(lambda: sum(not connection.is_silent(0.01) for connection in waiting) == 3)


# One loop misses its turn whenever a busy machine delays it by 40 ms.
@pytest.mark.parametrize("queue, few", [(10, 4), pytest.param(1, 1, marks=pytest.mark.slow)])
def test_tenants_get_equal_turns_however_many_loops_they_run(gateway, upstream, queue, few):
    weir = gateway(shared_bucket("25/s", queue))
    large, small = weir.issue_key(), weir.issue_key()
    with hogging(weir, large, 20, "/large"), hogging(weir, small, few, "/small"):
        wait_until(lambda: served(upstream).count("/small") >= 15)
    turns = served(upstream)
    turns = turns[turns.index("/small"):len(turns) - turns[::-1].index("/small")]
    assert 0.3 < turns.count("/small") / len(turns) < 0.7


@pytest.mark.embedded_only
def test_a_tenant_at_another_gateway_finds_a_place(gateway, upstream, redis):
    config = shared_bucket("25/s", 10, store={"url": redis.url, "timeout": "10s"})
    first, second = gateway(config), gateway(config)
    hog, polite = first.issue_key(), second.issue_key()
    with hogging(first, hog) as responses:
        upstream.wait_for_requests(12)
        assert second.statuses(5, "/polite", key=polite) == [200] * 5
    assert {response.status for response in responses} == {200, 429}


@pytest.mark.threads
@pytest.mark.parametrize("limit", [{"concurrent": 4}, {"token_bucket": "40/s", "burst": 8}, {"sliding_window": "40/s"}],
                         ids=["concurrent", "bucket", "window"])
def test_a_hog_leaves_room_at_a_global_limit_once_a_polite_tenant_wants_some(gateway, upstream, limit):
    upstream.handler = work = Work()
    weir = gateway(UNLIMITED | {"limits": {"all": limit | {"per": "global"}}})
    polite = weir.encode(target="/polite/0", key=weir.issue_key())
    with hogging(weir, weir.issue_key(), target="/hog/20") as responses:
        work.watch(30)
        with looping(weir.port, lambda: polite, pause_s=0.15) as answers:
            wait_until(lambda: [answer.status for answer in answers[-6:]] == [200] * 6, "six in a row to pass")
            work.watch(10)
    assert work.served["hog"] > work.served["polite"]
    assert {remaining(response)["all"] for response in responses if response.status == 429} == {0}


@pytest.mark.threads
def test_a_hog_leaves_room_at_a_global_limit_among_the_subjects_of_decide(gateway):
    port = free_port()
    limits = {"all": {"token_bucket": "40/s", "burst": 8, "per": "global"}}
    weir = gateway(UNLIMITED | {"limits": limits, "decisions": f"127.0.0.1:{port}"})

    def asking(subject, loops, pause_s):
        question = weir.encode("POST", "/v1/decide", json={"subject": subject})
        return looping(port, lambda: question, loops, pause_s=pause_s)

    def allowed(answers):
        return [answer.json()["allowed"] for answer in list(answers)]

    with asking("hog", 14, 0.005) as hogs:
        wait_until(lambda: sum(allowed(hogs)) >= 30, "the hog to lead")
        with asking("polite", 1, 0.15) as answers:
            wait_until(lambda: allowed(answers[-6:]) == [True] * 6, "six in a row to pass")
