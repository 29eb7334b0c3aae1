"""Nothing that Weir writes makes a shared store evict, and idempotency records leave room for the rest."""

import re
import time

import pytest

from harness import Reply, in_parallel
from harness.fleet import metric, shared, wait_for_health

CONFIG = {"tiers": {"only": {"month": {"fixed_window": "100000/month"}}},
          "routes": [{"match": "/report", "limits": {"quota": {"fixed_window": "1/month"}}},
                     {"match": "/each", "limits": {"each": {"fixed_window": "1/month", "per": "param:who"}}}]}


def post(gw, name, key="stranger"):
    return gw.post(key=key, headers={"Idempotency-Key": name}, body="amount=5")


@pytest.fixture(params=["allkeys-lru"])
def small(request, make_redis):
    return make_redis("maxmemory 4mb", f"maxmemory-policy {request.param}")


@pytest.fixture
def gw(gateway, small):
    """Has a payment and a spent quota in the small store, and must still have them at the end."""
    made = gateway(CONFIG | shared(small))
    key = made.issue_key()
    assert [post(made, "payment", key).status, made.get("/report", key=key).status] == [200, 200]
    yield made
    assert small.info("evicted_keys") == "0"
    assert post(made, "payment", key).headers["Idempotent-Replayed"] == "true"
    assert made.get("/report", key=key).status == 429


def leave_free(redis, share, size):
    """Fills the store as other data would, until `size` bytes are left of that share of it."""
    while (int(redis.info("used_memory")) + size) < share * (4 << 20):
        redis.call("RPUSH", "ballast", b"x" * 16_000)


@pytest.mark.parametrize("small", ["allkeys-lru", "volatile-ttl", "noeviction"], indirect=True)
def test_replies_of_any_size_leave_room_for_budgets_and_keys(gw, upstream):
    for size, count in [(1_000_000, 6), (100_000, 40)]:
        upstream.answer(Reply(body=b"x" * size))
        replies = in_parallel(count, lambda number: post(gw, f"{size}-{number}"), threads=8)
        assert {len(reply.body) for reply in replies} == {size}
        repeats = in_parallel(count, lambda number: post(gw, f"{size}-{number}"))
        assert {reply.status for reply in repeats} <= {200, 409, 410}
    assert len(upstream.requests) == 2 + 46

    upstream.answer(Reply(body=b"x" * 4000))
    statuses = in_parallel(300, lambda number: post(gw, number).status, threads=4)
    assert set(statuses) == {200, 503}
    gw.wait_for_log("raise its maxmemory")
    assert post(gw, 0).headers["Idempotent-Replayed"] == "true"
    assert gw.statuses(2, "/report", key=gw.issue_key()) == [200, 429]
    assert metric(gw, "store_failing") == 0


def test_an_import_stops_short_of_eviction(gw):
    keys = "key\n" + "".join(f"imported-secret-{number:06}\n" for number in range(30_000))
    assert "maxmemory" in gw.cli("key", "import", "-", input=keys, status=1).stderr


def test_budgets_and_usage_stop_short_of_eviction(gw, small):
    leave_free(small, 0.875, 50_000)
    statuses = in_parallel(3000, lambda number: gw.get(f"/each?who={number}", source="127.0.0.2").status, threads=4)
    assert set(statuses) <= {200, 429}
    gw.wait_for_log("maxmemory")
    small.call("DEL", "ballast")
    wait_for_health([gw])


def test_few_writes_look_at_the_memory_of_a_store_with_room(gateway, small):
    gw = gateway(CONFIG | shared(small))
    began = time.monotonic()
    small.call("CONFIG", "RESETSTAT")
    assert {gw.get(f"/each?who={number}").status for number in range(500)} == {200}
    looks = int(re.search(rb"cmdstat_info:calls=(\d+)", small.call("INFO", "commandstats"))[1])
    # Swaps look ten times a second and every 16 KiB. Statements, usage and heartbeats look too.
    assert looks < 40 + 20 * (time.monotonic() - began)
