"""One `capacity` among three gateways, counted at the upstream."""

import os

import pytest

from harness import in_parallel, wait_until
from harness.crowd import UNLIMITED, Loops, Work, capacity_of
from harness.fleet import shared, wait_for_health, wait_for_key


@pytest.fixture
def shared_store(request):
    return request.getfixturevalue(os.environ.get("SHARED_STORE", "redis"))


@pytest.fixture
def work(upstream):
    upstream.handler = Work()
    return upstream.handler


@pytest.fixture
def fleet(gateway, shared_store):
    return lambda capacity, store=shared_store, **options: [
        gateway(UNLIMITED | shared(store, **options) | {"capacity": capacity, "workers": 1}) for _ in range(3)]


def issue(nodes, **fields):
    key = nodes[0].issue_key(**fields)
    wait_for_key(nodes, key)
    return key


def wait_for_peak(work, seats):
    def reached():
        work.watch(4 * seats)
        return work.most_in_flight == seats
    wait_until(reached, f"a peak of {seats} in flight")


@pytest.mark.threads
def test_the_gateways_fill_the_seats_and_no_more(fleet, work, cleanup):
    nodes = fleet(6)
    for number, gw in enumerate(nodes):
        cleanup.enter_context(Loops(gw, 8, f"/{number}/40", key=issue(nodes)))
    wait_until(lambda: work.most_in_flight >= 6 and min(work.served[tenant] for tenant in "012") >= 20)
    assert work.most_in_flight == 6


@pytest.mark.slow
def test_shares_hold_wherever_the_requests_arrive(fleet, work, cleanup):
    nodes = fleet({"requests": 6, "weights": {"gold": 2}})
    wide, slow, gold = issue(nodes), issue(nodes), issue(nodes, tier="gold")
    for gw in nodes:
        cleanup.enter_context(Loops(gw, 8, "/wide/40", key=wide))
    with Loops(nodes[0], 8, "/slow/120", key=slow), Loops(nodes[2], 10, "/gold/40", key=gold):
        work.watch(60)
        shares = work.watch(400)
        assert work.most_in_flight == 6
    assert shares == pytest.approx({"wide": 0.25, "slow": 0.25, "gold": 0.5}, rel=0.1)


@pytest.mark.slow
def test_one_gateway_may_have_every_seat_and_a_dead_ones_come_back(fleet, work):
    first, second, _ = fleet(4)
    with Loops(first, 8, "/a/30"):
        wait_for_peak(work, 4)
        with Loops(second, 8, "/b/30") as loops:
            wait_until(lambda: loops.statuses[200], "the second gateway to get a seat")
            first.kill()
            wait_until(lambda: capacity_of(second)["in_flight"] == 4, "the dead gateway's seats")
            wait_for_peak(work, 4)
            assert set(loops.statuses) == {200}


def test_a_gateway_that_stops_leaves_nothing_in_the_store(fleet, redis):
    nodes = fleet(4, redis)
    wait_until(lambda: redis.call("HLEN", "weir:capacity:default") == 3, "three gateways")
    assert [gw.get().status for gw in nodes] == [200] * 3
    assert [gw.stop() for gw in nodes] == [0] * 3
    assert redis.call("HLEN", "weir:capacity:default") == 0


def test_without_the_store_each_gateway_takes_an_even_share(fleet, work, redis, cleanup):
    nodes = fleet(7, redis)
    all_loops = [cleanup.enter_context(Loops(gw, 8, "/a/30")) for gw in nodes]
    wait_for_peak(work, 7)
    redis.stop()
    wait_for_health(nodes, failing=True)
    wait_until(lambda: sorted(capacity_of(gw)["in_flight"] for gw in nodes) == [2, 2, 3], "even shares")
    redis.start()
    for loops in all_loops[1:]:
        loops.__exit__()
    wait_until(lambda: capacity_of(nodes[0])["in_flight"] == 7, "one gateway to get every seat again")
    assert {status for loops in all_loops for status in loops.statuses} == {200}


def test_a_rate_is_the_whole_fleets(fleet, upstream):
    nodes = fleet({"rate": "1/h", "wait": "3s"})
    answers = [nodes[0].get(), *in_parallel(2, lambda number: nodes[1 + number].get())]
    assert [answer.status for answer in answers] == [200, 503, 503]
    assert all(3500 < int(answer.headers["Retry-After"]) <= 3600 for answer in answers[1:])
    assert len(upstream.requests) == 1


@pytest.mark.slow
def test_a_rate_is_shared_by_tenant_and_not_by_gateway(fleet, work, cleanup):
    nodes = fleet({"rate": "100/s"})
    wide, narrow = issue(nodes), issue(nodes)
    for gw in nodes:
        cleanup.enter_context(Loops(gw, 8, "/wide/0", key=wide))
    with Loops(nodes[1], 12, "/narrow/0", key=narrow):
        work.watch(50)
        work.watch(400)
        assert work.served["wide"] / work.served["narrow"] == pytest.approx(1, rel=0.15)


@pytest.mark.slow
def test_auto_finds_one_figure_for_the_fleet(fleet, upstream, cleanup):
    upstream.handler = work = Work(seats=3)
    nodes = fleet("auto")
    for gw in nodes:
        cleanup.enter_context(Loops(gw, 15, "/busy/20"))
    wait_until(lambda: all(3 <= (capacity_of(gw)["requests"] or 0) <= 10 for gw in nodes) and work.in_flight <= 10,
               "a small figure on every gateway")
