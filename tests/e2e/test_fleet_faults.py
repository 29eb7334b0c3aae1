"""Whatever befalls a node or the store, ordinary requests under way get no 5xx, and the fleet recovers unaided."""

import signal
import threading
import time

import pytest

from harness import PATIENCE_S, Reply, wait_until
from harness.budgets import hourly, one_tier
from harness.fleet import Traffic, metric, shared, wait_for_health, wait_for_key
from harness.redis import Relay

CONFIG = one_tier({"auth": "required"}, hour=hourly(1_000_000))


@pytest.fixture
def fleet(gateway):
    """fleet(store, count=2, **options) gives gateways with the usual timeout, and a key that they know."""
    def start(store, count=2, config=CONFIG, **options):
        nodes = [gateway(config | shared(store, **{"timeout": "250ms"} | options), start=False) for _ in range(count)]
        key = nodes[0].create_key()
        for gw in nodes:
            gw.start()
        wait_for_key(nodes, key)
        return nodes, key
    return start


def post(gw, key, name):
    return gw.post(key=key, headers={"Idempotency-Key": name}, body="amount=5")


def answered(gw, key, name):
    """The first answer that is not a request to try again."""
    return wait_until(lambda: (response := post(gw, key, name)).status not in (409, 503) and response, "an answer")


def assert_recovered(nodes, key):
    """The request "before" ran before the fault."""
    wait_for_health(nodes)
    assert answered(nodes[1], key, "before").headers["Idempotent-Replayed"] == "true"
    assert [answered(gw, key, "after").headers.get("Idempotent-Replayed") for gw in nodes] == [None, "true"]
    wait_for_key(nodes, nodes[0].create_key())


def survive(nodes, key, fault):
    assert answered(nodes[0], key, "before").status == 200
    with Traffic(nodes, key) as traffic:
        traffic.flow()
        fault(traffic)
        assert_recovered(nodes, key)
        traffic.flow()
    assert set(traffic.tally) == {200}


def test_killing_a_node_leaves_the_others_within_the_limit(fleet, redis):
    config = one_tier({"auth": "required", "routes": [{"match": "/", "cost": 100}]}, hour=hourly(200 * 100))
    nodes, key = fleet(redis, 3, config, timeout="10s")
    with Traffic(nodes[1:], key) as traffic:
        assert nodes[0].statuses(30, key=key) == [200] * 30
        nodes[0].kill()
        wait_until(lambda: traffic.tally[429] + traffic.tally[503] > 20, "the budget to be spent")
    # A node that has yet to hear of the others may lease half of what is free.
    assert set(traffic.tally) <= {200, 429, 503} and 70 <= traffic.tally[200] <= 170
    assert traffic.tally[200] == 170 or not traffic.tally[429]


@pytest.mark.threads
def test_pausing_the_store(fleet, redis):
    nodes, key = fleet(redis)

    def pause(traffic):
        redis.pause()
        wait_for_health(nodes, failing=True)
        traffic.flow()
        assert post(nodes[0], key, "after").status == 503
        redis.resume()
    survive(nodes, key, pause)
    for gw in nodes:
        assert metric(gw, "store_failures_total") > 0
        gw.wait_for_log(f"cannot use the store at {redis.address}: it does not answer in time")
        gw.wait_for_log(f"the store at {redis.address} answers again")


def test_a_gateway_that_stalls_while_it_waits_does_not_blame_the_store(fleet, redis, connect):
    (gw,), key = fleet(redis, 1, timeout="1s")
    assert gw.get(key=key).status == 200
    redis.pause()
    client = connect(gw).send(gw.encode(key=key))
    assert client.is_silent(0.1)
    gw.signal(signal.SIGSTOP)
    time.sleep(1)
    gw.signal(signal.SIGCONT)
    assert client.is_silent(0.05)
    redis.resume()
    assert client.read_response().status == 200
    assert metric(gw, "store_failures_total") == 0


def test_restarting_the_store_or_cutting_its_connections(fleet, redis):
    nodes, key = fleet(redis)

    def restart(traffic):
        redis.call("CLIENT", "KILL", "TYPE", "normal")
        traffic.flow()
        redis.restart()
    survive(nodes, key, restart)


@pytest.mark.parametrize("fault", ["kill_primary", pytest.param("fail_over", marks=pytest.mark.slow)])
def test_losing_the_primary_that_sentinels_watch(fleet, redis_sentinel, fault):
    nodes, key = fleet(redis_sentinel)

    def fail(_traffic):
        getattr(redis_sentinel, fault)()
        for gw in nodes:
            gw.wait_for_log(f"primary is now {redis_sentinel.primary.address}")
        # Each of a gateway's connections moves by itself, and a write to the old primary meanwhile is lost.
        old = redis_sentinel.replica
        wait_until(lambda: not old.is_running() or b"cmd=eval" not in old.call("CLIENT", "LIST"), "all to have moved")
    survive(nodes, key, fail)


def test_a_primary_that_is_made_a_replica_is_left_until_it_is_promoted_again(fleet, redis, make_redis):
    nodes, key = fleet(redis)
    other = make_redis(f"replicaof 127.0.0.1 {redis.port}")

    def demote(traffic):
        redis.wait_for_replica()
        other.call("REPLICAOF", "NO", "ONE")
        redis.call("REPLICAOF", "127.0.0.1", other.port)
        wait_for_health(nodes, failing=True)
        traffic.flow()
        redis.call("REPLICAOF", "NO", "ONE")
    survive(nodes, key, demote)


def test_a_sentinel_that_is_cut_off_with_the_old_primary_is_not_believed_for_ever(fleet, make_redis):
    old, new = make_redis(), make_redis()
    stale, informed = (make_redis(f"sentinel monitor main 127.0.0.1 {primary.port} 2", flags=["--sentinel"])
                       for primary in (old, new))
    informed.stop()
    (gw,), _ = fleet(old, 1, url=f"redis+sentinel://{stale.address},{informed.address}/main")
    informed.start()
    gw.wait_for_log(f"the sentinel at {informed.address} answers again")
    old.call("CONFIG", "SET", "min-replicas-to-write", 1)
    gw.wait_for_log(f"primary is now {new.address}")


def test_moving_every_slot_in_use_in_a_cluster_named_by_a_plain_url(fleet, redis_cluster):
    nodes, key = fleet(redis_cluster, url=redis_cluster.nodes[2].url)

    def move(traffic):
        for slot in {redis_cluster.slot(name) for name in redis_cluster.keys()}:
            redis_cluster.move_slot(slot, midway=lambda: traffic.flow(10))
    survive(nodes, key, move)
    assert any(node.info("errorstat_ASK") for node in redis_cluster.nodes)


@pytest.mark.slow
def test_killing_primaries_of_a_cluster(fleet, redis_cluster):
    slots = [redis_cluster.slot(tag) for tag in ("keys", "records")]
    survivor = next(node for node in redis_cluster.nodes if node not in map(redis_cluster.owner, slots))
    nodes, key = fleet(redis_cluster, url=f"{redis_cluster.url},{survivor.address}")

    def kill(_traffic):
        for slot in slots:
            redis_cluster.kill_primary(slot)
    survive(nodes, key, kill)


def test_a_claim_that_the_store_runs_too_late_is_withdrawn_and_its_retry_runs(fleet, redis, upstream, cleanup):
    relay = cleanup.enter_context(Relay(redis))
    (gw,), key = fleet(relay, 1)
    assert answered(gw, key, "warm").status == 200
    relay.mute_from(b"86400000")  # how long to keep the record, which only a claim says
    wait_until(lambda: post(gw, key, "order").status == 503 and relay.muted, "a claim to go unanswered")
    assert answered(gw, key, "order").status == 200
    assert len(upstream.requests) == 2


def test_a_reply_that_came_during_an_outage_is_delivered_and_saved_afterwards(fleet, redis, upstream, connect):
    nodes, key = fleet(redis)
    assert answered(nodes[0], key, "warm").status == 200
    release = threading.Event()
    upstream.handler = lambda request: release.wait(PATIENCE_S) and Reply(201, "made")
    client = connect(nodes[0]).send(nodes[0].encode("POST", key=key, headers={"Idempotency-Key": "a"}, body="amount=5"))
    upstream.wait_for_requests(2)
    redis.stop()
    release.set()
    assert client.read_response().body == b"made"
    redis.start()
    wait_until(lambda: post(nodes[1], key, "a").status == 201, "the saved reply")
    assert len(upstream.requests) == 2
