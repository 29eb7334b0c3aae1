"""Three gateways on one store: one exact budget while it answers, and a share each while it does not."""

import threading
import time

import pytest
from harness import PATIENCE_S, Reply, in_parallel, wait_until
from harness.budgets import budget, hourly, one_tier, problem, remaining
from harness.fleet import metric, shared, wait_for_health, wait_for_key


@pytest.fixture
def fleet(gateway):
    """fleet(store, config, size=3) starts gateways. Unless a test is about outages, a busy machine is not one."""
    def start(store, config, size=3, **options):
        return [gateway(shared(store, **options) | config) for _ in range(size)]
    return start


def routes(cost=1, **limits):
    """A route for each limit, at its name."""
    listed = [{"match": f"/{name}", "cost": cost, "limits": {name: limit}} for name, limit in limits.items()]
    return one_tier({"routes": listed}, roomy=hourly(10**6))


def passes(nodes, count, target="/", **options):
    """Of `count` requests at once, spread over the nodes."""
    statuses = in_parallel(count, lambda i: nodes[i % len(nodes)].get(target, **options).status, threads=12)
    assert set(statuses) <= {200, 429}
    return statuses.count(200)


def in_turn(nodes, count, target="/", **options):
    return [nodes[i % len(nodes)].get(target, **options) for i in range(count)]


def statuses(nodes, count, target="/", **options):
    return [response.status for response in in_turn(nodes, count, target, **options)]


def issue(nodes, **flags):
    """A key that every node knows."""
    key = nodes[0].create_key(**flags)
    wait_for_key(nodes, key)
    return key


def wait_for_heartbeats(redis, count):
    """Until every node has had one since the last of them started."""
    def beats():
        fields = redis.call("HGETALL", "weir:fleet")
        return {pair for pair in zip(fields[::2], fields[1::2]) if pair[0].startswith(b"node:")}
    before = beats()
    wait_until(lambda: len(beats() - before) == count)


@pytest.mark.threads
def test_under_overload_every_kind_admits_its_limit_and_no_more(fleet, redis):
    # 200 requests each, in enough units to be leased.
    nodes = fleet(redis, routes(cost=100, sliding=hourly(20000), fixed={"fixed_window": "20000/120month"},
                                bucket={"token_bucket": "100/day", "burst": 20000}))
    for target in "/sliding", "/fixed", "/bucket":
        passed = passes(nodes, 260, target)
        # What a lease held when its node's callers had gone comes back within a moment.
        while passed < 200:
            passed += wait_until(lambda path=target: passes(nodes, 3, path))
        assert passed + passes(nodes, 6, target) == 200


def test_a_slow_caller_spends_everything_and_passes_anywhere_after_its_wait(fleet, redis):
    nodes = fleet(redis, routes(hour=hourly(4), quick={"token_bucket": "5/6s", "burst": 1}))
    assert [budget(response)[1] for response in in_turn(nodes, 4, "/hour")] == [3, 2, 1, 0]
    assert statuses(nodes, 3, "/hour") == [429] * 3

    refusal = wait_until(lambda: next((r for r in in_turn(nodes[:2], 2, "/quick") if r.status == 429), None))
    time.sleep(int(refusal.headers["Retry-After"]))
    assert nodes[2].get("/quick").status == 200


def test_a_queue_and_a_concurrency_limit_span_the_nodes(fleet, redis, upstream):
    nodes = fleet(redis, routes(mail={"leaky_bucket": "10/s", "queue": 20}, slow={"concurrent": 2}))
    start = time.monotonic()
    assert passes(nodes, 9, "/mail") == 9
    assert time.monotonic() - start >= 0.79

    release = threading.Event()
    upstream.handler = lambda request: release.wait(PATIENCE_S) and Reply()
    holders = [threading.Thread(target=node.get, args=["/slow"]) for node in nodes[:2]]
    for holder in holders:
        holder.start()
    upstream.wait_for_requests(11)
    assert statuses(nodes, 3, "/slow") == [429] * 3
    release.set()
    for holder in holders:
        holder.join()
    wait_until(lambda: passes(nodes[1:], 2, "/slow") == 2)


def test_a_busy_key_seldom_needs_the_store_and_a_stop_strands_nothing(fleet, redis, connect):
    first, second = fleet(redis, one_tier(hour=hourly(10**6)), size=2)
    connection = connect(first)
    batch = first.encode() * 100
    start = time.monotonic()
    for _ in range(6):
        connection.send(batch)
        assert {connection.read_response().status for _ in range(100)} == {200}
    # A few swaps while it warms up, and then a few for each lease's term.
    assert int(redis.info("cmdstat_mget").split(",")[0].split("=")[1]) < 30 + 30 * (time.monotonic() - start)
    first.stop()
    assert remaining(second.get())["hour"] == 10**6 - 601


def test_key_and_account_limits_both_hold_on_a_cluster(fleet, redis_cluster):
    nodes = fleet(redis_cluster, one_tier({"limits": {"account": hourly(10, per="account")}}, own=hourly(5)))
    first, second, third = (issue(nodes, account="acme") for _ in range(3))
    assert statuses(nodes, 8, key=first) == [200] * 5 + [429] * 3
    assert statuses(nodes, 5, key=second) == [200] * 5
    assert statuses(nodes, 3, key=third) == [429] * 3


def test_counts_stay_right_when_scripts_are_flushed(fleet, redis):
    nodes = fleet(redis, one_tier(hour=hourly(40)))
    passed = 0
    for _ in range(4):
        passed += passes(nodes, 15)
        redis.call("SCRIPT", "FLUSH")
    assert passed == 40


def test_counts_carry_on_when_the_primary_is_demoted(fleet, redis_sentinel):
    nodes = fleet(redis_sentinel, one_tier(hour=hourly(6)), size=2)
    assert statuses(nodes, 2) == [200] * 2
    redis_sentinel.fail_over()
    redis_sentinel.replica.call("REPLICAOF", "127.0.0.1", redis_sentinel.primary.port)
    for node in nodes:
        node.wait_for_log("primary is now")
    wait_for_health(nodes)
    assert statuses(nodes, 6) == [200] * 4 + [429] * 2


def test_bans_and_resets_reach_every_node(fleet, redis):
    nodes = fleet(redis, one_tier(hour=hourly(2, ban={"after": 2, "within": "1min", "for": "2h"})))
    key = issue(nodes)
    assert statuses(nodes, 4, key=key) == statuses(nodes, 4) == [200, 200, 429, 429]
    assert int(nodes[2].get().headers["Retry-After"]) > 7000
    banned = {f"key:{key.id}", "ip:127.0.0.1"}
    wait_until(lambda: {ban["subject"] for ban in nodes[1].cli_json("ban", "list")} == banned)

    nodes[0].cli("ban", "lift", "127.0.0.1")
    nodes[0].cli("key", "reset", key.id)
    assert nodes[1].cli_json("ban", "list") == []
    wait_until(lambda: int(nodes[2].get().headers["Retry-After"]) <= 3600)
    assert wait_until(lambda: nodes[1].get(key=key).headers.get("X-RateLimit-Remaining") == "1")


def test_while_the_store_is_silent_nodes_keep_their_shares_and_then_write_back(fleet, redis):
    nodes = fleet(redis, routes(roomier=hourly(33), spent=hourly(3)), timeout="1s")
    wait_for_heartbeats(redis, 3)
    assert statuses(nodes, 3, "/roomier") + statuses(nodes, 6, "/spent") == [200] * 6 + [429] * 3

    redis.pause()
    assert nodes[0].get("/spent").status == 429
    start = time.monotonic()
    assert nodes[0].statuses(12, "/roomier") == [200] * 10 + [503] * 2
    assert time.monotonic() - start < 6, "twelve requests that each waited for the store would take twelve seconds"
    assert metric(nodes[0], "store_failing") == 1

    redis.resume()
    wait_for_health(nodes)
    assert remaining(nodes[1].get("/roomier"))["roomier"] == 19


def test_a_fleet_can_deny_instead_and_a_gateway_can_start_before_its_store(fleet, redis):
    redis.pause()
    (node,) = fleet(redis, one_tier({"on_store_failure": "deny"}, hour=hourly(5)), size=1, timeout="500ms")
    problem(node.get(), 503)
    redis.resume()
    assert budget(wait_until(lambda: (response := node.get()).status == 200 and response))[1] == 4


def test_budgets_and_bans_are_copied_from_a_single_gateway(gateway, redis):
    config = routes(hour=hourly(5), login=hourly(1, ban={"after": 1, "within": "1min", "for": "2h"}))
    node = gateway(config)
    assert node.statuses(3, "/hour") + node.statuses(2, "/login") == [200] * 4 + [429]
    node.stop()
    node.configure(config | {"store": redis.url})
    for _ in range(2):
        node.cli("store", "copy")
    assert [ban["limit"] for ban in node.cli_json("ban", "list")] == ["login"]
    assert node.start().statuses(3, "/hour") == [200, 200, 429]
